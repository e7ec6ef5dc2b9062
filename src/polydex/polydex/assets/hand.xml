<!-- A four-fingered hand on three slides, and a box. Every visible geom is a box or a cylinder. -->
<mujoco model="hand">
  <compiler angle="radian"/>
  <option timestep="0.005" integrator="implicitfast" cone="elliptic" impratio="10"/>
  <default>
    <geom type="box" friction="0.8" solref="0.01 1"/>
    <default class="hand">
      <geom contype="2" conaffinity="1" rgba="0.16 0.2 0.28 1"/>
    </default>
    <default class="slide">
      <joint type="slide" armature="0.5"/>
      <position kp="4000" kv="110" timeconst="0.04" forcerange="-20 20"/>
    </default>
    <default class="finger">
      <joint axis="0 1 0" armature="0.0005" damping="0.01" range="-0.7 0.9"/>
      <position kp="1.5" kv="0.04" timeconst="0.02" forcerange="-0.4 0.4"/>
    </default>
    <default class="paint">
      <geom type="cylinder" contype="0" conaffinity="0"/>
    </default>
  </default>

  <worldbody>
    <geom type="plane" size="2 2 0.1" group="3"/>
    <!-- The floor darkens in rings towards the boundary, 0.7 m from its centre. -->
    <geom class="paint" size="2 0.001" pos="0 0 -0.005" rgba="0.05 0.05 0.05 1"/>
    <geom class="paint" size="0.7 0.001" pos="0 0 -0.003" rgba="0.33 0.33 0.33 1"/>
    <geom class="paint" size="0.45 0.001" pos="0 0 -0.001" rgba="0.46 0.48 0.46 1"/>

    <body name="hand" pos="0 0 0.105" childclass="hand" gravcomp="1">
      <joint name="x" class="slide" axis="1 0 0"/>
      <joint name="y" class="slide" axis="0 1 0"/>
      <joint name="z" class="slide" axis="0 0 1"/>
      <geom type="cylinder" size="0.045 0.006" mass="0.3"/>
      <geom type="cylinder" size="0.016 0.03" pos="0 0 0.036" mass="0.1"/>
      <camera name="wrist" pos="0.15 0 0.07" xyaxes="0 1 0  -0.77 0 0.64" fovy="75"/>
      <frame euler="0 0 0.7853982">
        <replicate count="4" euler="0 0 1.5707963">
          <body name="proximal" pos="0.042 0 -0.004" gravcomp="1">
            <joint name="knuckle" class="finger"/>
            <geom size="0.005 0.009 0.027" pos="0 0 -0.027" mass="0.02"/>
            <body name="distal" pos="0 0 -0.054" gravcomp="1">
              <joint name="middle" class="finger"/>
              <geom size="0.005 0.009 0.021" pos="0 0 -0.021" mass="0.015" rgba="0.1 0.12 0.16 1"/>
            </body>
          </body>
        </replicate>
      </frame>
    </body>

    <body name="box">
      <freejoint name="box"/>
      <geom name="box" size="0.03 0.03 0.03" mass="0.1" rgba="0.98 0.86 0.6 1"/>
    </body>
  </worldbody>

  <actuator>
    <position class="slide" joint="x"/>
    <position class="slide" joint="y"/>
    <position class="slide" joint="z"/>
    <position class="finger" joint="knuckle"/>
    <position class="finger" joint="middle"/>
  </actuator>
</mujoco>

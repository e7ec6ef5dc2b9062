<?xml version="1.0"?>
<!-- Primitive shapes. "use" says whether a shape is drawn, collides, or both. -->
<robot xmlns:xacro="http://www.ros.org/wiki/xacro">
  <material name="steel"><color rgba="0.74 0.76 0.78 1"/></material>
  <material name="blue"><color rgba="0.45 0.66 0.82 1"/></material>
  <material name="grey"><color rgba="0.36 0.38 0.41 1"/></material>
  <material name="black"><color rgba="0.14 0.14 0.15 1"/></material>
  <material name="belt"><color rgba="0.24 0.36 0.33 1"/></material>
  <material name="wood"><color rgba="0.66 0.55 0.40 1"/></material>
  <material name="orange"><color rgba="0.92 0.55 0.18 1"/></material>
  <material name="floor"><color rgba="0.82 0.82 0.80 1"/></material>

  <xacro:macro name="shape" params="xyz rpy color use *geometry">
    <xacro:unless value="${use == 'collision'}">
      <visual>
        <origin xyz="${xyz}" rpy="${rpy}"/>
        <geometry><xacro:insert_block name="geometry"/></geometry>
        <material name="${color}"/>
      </visual>
    </xacro:unless>
    <xacro:unless value="${use == 'visual'}">
      <collision>
        <origin xyz="${xyz}" rpy="${rpy}"/>
        <geometry><xacro:insert_block name="geometry"/></geometry>
      </collision>
    </xacro:unless>
  </xacro:macro>

  <xacro:macro name="box" params="xyz size color:=steel use:=both">
    <xacro:shape xyz="${xyz}" rpy="0 0 0" color="${color}" use="${use}"><box size="${size}"/></xacro:shape>
  </xacro:macro>

  <xacro:macro name="cylinder" params="xyz radius length axis:=z color:=steel use:=both">
    <xacro:shape xyz="${xyz}" rpy="${pi/2 if axis == 'y' else 0} ${pi/2 if axis == 'x' else 0} 0" color="${color}" use="${use}">
      <cylinder radius="${radius}" length="${length}"/>
    </xacro:shape>
  </xacro:macro>

  <xacro:macro name="inertial" params="mass xyz ixx iyy izz">
    <inertial>
      <origin xyz="${xyz}"/>
      <mass value="${mass}"/>
      <inertia ixx="${ixx}" iyy="${iyy}" izz="${izz}" ixy="0" ixz="0" iyz="0"/>
    </inertial>
  </xacro:macro>

  <xacro:macro name="fix" params="parent child xyz:='0 0 0' rpy:='0 0 0'">
    <joint name="${child}_joint" type="fixed">
      <parent link="${parent}"/>
      <child link="${child}"/>
      <origin xyz="${xyz}" rpy="${rpy}"/>
    </joint>
  </xacro:macro>
</robot>

# 40 N on two pads at friction 0.5 holds 40 N; the cube weighs 15 N. Expected: placed 1.
objects:
  - {shape: box, size: [0.04, 0.04, 0.04], position: [0, 0, 0.02], mass: 1.5, friction: 0.5}
actions:
  - {kind: grasp, position: [0, 0, 0.01], yaw: 0, width: 0.07}

# At 90 mm the fingertips stand 27 mm higher than when shut, and pass over. Expected: placed 0.
objects:
  - {shape: box, size: [0.09, 0.05, 0.015], position: [0, 0, 0.0075], mass: 0.05, friction: 0.3}
actions:
  - {kind: grasp, position: [0, 0, 0.017], yaw: 0, width: 0.1}

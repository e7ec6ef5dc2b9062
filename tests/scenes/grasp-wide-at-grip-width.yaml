# The position is given for an 80 mm grip. Expected: placed 1.
objects:
  - {shape: box, size: [0.05, 0.08, 0.06], position: [0.1, -0.1, 0.03], mass: 0.2}
actions:
  - {kind: grasp, position: [0.1, -0.1, 0.035], yaw: 1.5708, width: 0.1, grip_width: 0.08}

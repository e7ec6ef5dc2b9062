# The jaw holds a ball by its equator. Expected: placed 1.
objects:
  - {shape: sphere, size: [0.05], position: [0, 0, 0.025], mass: 0.1, porous: true}
actions:
  - {kind: grasp, position: [0, 0, 0.005], yaw: 0.5, width: 0.08}

# The rim cannot follow a 24 mm rod. Expected: placed 0.
objects:
  - {shape: cylinder, size: [0.024, 0.1], position: [0, 0, 0.012], rpy: [1.5708, 0, 0], mass: 0.02}
actions:
  - {kind: suction, position: [0, 0, 0.024]}

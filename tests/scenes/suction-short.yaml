# The cup stops 15 mm above the box. Expected: placed 0.
objects:
  - {shape: box, size: [0.08, 0.08, 0.03], position: [0, 0, 0.015], mass: 0.05}
actions:
  - {kind: suction, position: [0, 0, 0.045]}

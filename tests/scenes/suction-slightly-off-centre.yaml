# 200 g held 15 mm off its centre is 0.03 N·m; the cup holds 0.05. Expected: placed 1.
objects:
  - {shape: box, size: [0.14, 0.1, 0.015], position: [0, 0, 0.0075], mass: 0.2}
actions:
  - {kind: suction, position: [0.015, 0, 0.015]}

# The cup comes in 20 degrees off the normal, and still seals. Expected: placed 1.
objects:
  - {shape: box, size: [0.08, 0.08, 0.02], position: [0, 0, 0.01], mass: 0.1}
actions:
  - {kind: suction, position: [0, 0, 0.02], normal: [0.342, 0, 0.94]}

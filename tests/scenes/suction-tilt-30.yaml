# The cup comes in 30 degrees off the normal; it seals up to 25. Expected: placed 0.
objects:
  - {shape: box, size: [0.08, 0.08, 0.02], position: [0, 0, 0.01], mass: 0.1}
actions:
  - {kind: suction, position: [0, 0, 0.02], normal: [0.5, 0, 0.866]}

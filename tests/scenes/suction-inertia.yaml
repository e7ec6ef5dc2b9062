# 880 g weighs 8.6 N, under the 9 N that the cup holds, but not once it accelerates. Expected: placed 0.
objects:
  - {shape: box, size: [0.08, 0.08, 0.02], position: [0, 0, 0.01], mass: 0.88}
actions:
  - {kind: suction, position: [0, 0, 0.02]}

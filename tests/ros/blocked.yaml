# For the table cell. The first object is the target, and three others block the way to it.
objects:
  - {shape: cylinder, size: [0.05, 0.1], position: [0.12, 0, 0.05], color: [0.85, 0.2, 0.2]}
  - {shape: cylinder, size: [0.055, 0.09], position: [-0.08, 0.02, 0.045]}
  - {shape: box, size: [0.045, 0.04, 0.08], position: [0.0, 0.035, 0.04]}
  - {shape: cylinder, size: [0.05, 0.11], position: [0.02, -0.03, 0.055]}
  - {shape: cylinder, size: [0.04, 0.1], position: [0.05, 0.26, 0.05]}

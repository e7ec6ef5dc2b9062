# Four boxes within the load that air.yaml states.
objects:
  - {shape: box, size: [0.04, 0.04, 0.04], position: [-0.1, -0.1, 0.02], mass: 0.06}
  - {shape: box, size: [0.04, 0.04, 0.04], position: [-0.1, 0.1, 0.02], mass: 0.06}
  - {shape: box, size: [0.04, 0.04, 0.04], position: [0.1, -0.1, 0.02], mass: 0.06}
  - {shape: box, size: [0.04, 0.04, 0.04], position: [0.1, 0.1, 0.02], mass: 0.06}

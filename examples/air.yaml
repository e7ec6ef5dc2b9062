
# Append this to a cell file. docs/air.md explains each key.
air:
  supply_bar: 6.0
  sensor: true
  load: {mass: 0.06, offset: 0.01, depth: 0.025}
  ejector:
    # The last row and the curve are a Piab COAX Si08-3's. The other rows are assumed:
    # measure yours before a real cell relies on them.
    table:  # feed in bar, air used in l/min, deepest vacuum in kPa, open suction in l/min
      - [1.0, 7.5, 15, 33]
      - [2.0, 11.3, 30, 46]
      - [3.0, 15.1, 45, 57]
      - [4.0, 18.9, 60, 66]
      - [5.0, 22.6, 72, 73]
      - [6.0, 26.4, 75, 80.4]
    curve: [1, 0.573, 0.427, 0.289, 0.194, 0.141, 0.108, 0.076, 0]

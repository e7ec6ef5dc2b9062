builtin_interfaces/Time stamp
float64[6] joints
float64 wrist_force
string owner             # who has claimed the cell; empty for nobody
MotionStatus[] motions   # the latest few

uint8[16] goal_id
string state       # running, done, guarded, cancelled or refused
float64 progress   # s along the trajectory
string message     # why it was refused

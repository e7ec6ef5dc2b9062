builtin_interfaces/Time stamp
float64 width
bool busy
bool gripping

# The vacuum switch, or the photo-eye.
builtin_interfaces/Time stamp
bool tripped
float64[<=2] air   # litres used and saved since start-up; empty if the cell has no air section

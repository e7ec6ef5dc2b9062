string label                 # "sweep 1", "grasp", ...
float64 chance               # predicted; -1 where there is none
geometry_msgs/Point[] path   # of the tool's tip
geometry_msgs/Point handle   # a click near this point confirms the option
std_msgs/ColorRGBA color

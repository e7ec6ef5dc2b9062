string name                  # empty for something that the detector does not know
float64 score
geometry_msgs/Point center   # of an upright box that stands on the support
geometry_msgs/Vector3 size

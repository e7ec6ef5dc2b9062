std_msgs/Header header    # that of the heightmap
string[] classes          # all that the detector knows; empty until it is loaded
Detection[] detections    # best score first

geometry_msgs/Point center
geometry_msgs/Vector3 size

std_msgs/Header header
Cluster[] clusters   # largest first

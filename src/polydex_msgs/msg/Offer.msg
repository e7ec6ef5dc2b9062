# What the operator may choose now. It is sent again whenever any of it changes.
uint32 id
string message    # the answer to the last click, or what is going on
Cluster target
Option[] options  # best first; none when there is no offer

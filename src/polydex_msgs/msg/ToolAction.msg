# One grasp, slide or suction. The pose places the tool's tip (the jaw's when shut) in the
# workspace frame: z is the direction of approach, and x that of closing or sliding.
string kind          # grasp, slide or suction
geometry_msgs/Pose pose
float64 width        # the jaw's opening on approach, m
string destination   # a bin's name; empty for the first bin
float64 score

# Cell (i, j) is element i * size_y + j. The grid is centred on the workspace; i runs along x.
std_msgs/Header header   # when the oldest of its frames was exposed
float64 resolution       # m
uint32 size_x
uint32 size_y
uint32 margin            # cells on each side that lie outside the workspace
float32[] height         # m; NaN where unseen
float32[] ceiling        # m; the space above is known to be free
uint8[] color            # RGB
uint8[] fixtures         # 1 on walls and other things that are not to be picked; may be empty

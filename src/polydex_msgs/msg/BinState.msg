# Heights are in m above the bin's floor.
string name
bool level_known        # false on a real cell until the bin is seen, or confirmed empty
float64 level           # nothing in the bin is higher
float64 mean_depth      # of the contents, voids included
float64 longest_part
bool full
uint32 deposit_count    # since it was last empty
uint32 exchange_count   # how often it was emptied after it had filled
bool observable         # a fixed camera covers it

# Whether the cell may move.
bool armed
string cause     # why it is not armed
uint32 starts    # rises with each arming, or with each edge of the PLC's start line if one is wired

# A load on its way into a bin.
string bin_name   # empty for no load
float64 volume    # in m^3
float64 length    # its largest extent, in m

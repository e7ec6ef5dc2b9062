# Six joints a sample, in the order of /joint_states, with samples 2 ms apart.
float64[] positions
float64[] velocities
# Tool commands, sent when the arm's progress reaches their time. A negative time is real
# seconds before the end, however slowly the arm is run.
float64[] event_times
string[] event_devices    # jaw or vacuum
float64[] event_values    # the jaw's width in m; for the vacuum, 0 is off
# From each time on, a wrist force above the limit for longer than the duration stops the arm.
float64[] guard_times
float64[] guard_forces
float64[] guard_durations
# Holds the arm at the start until this device has taken hold; empty for none.
string gate_device
float64 gate_timeout
float64 gate_yield_force

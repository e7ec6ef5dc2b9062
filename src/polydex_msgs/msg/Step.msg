# One action. It is sent before the arm moves, and again with its outcome.
builtin_interfaces/Time heightmap   # the stamp of the heightmap that it was chosen from
ToolAction action
ToolAction[] candidates             # all that the policy ranked, the best first
string outcome                      # by the sensors; empty beforehand, and "stopped" after a stop

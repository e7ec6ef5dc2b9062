"""MoveIt behind the Planner protocol."""

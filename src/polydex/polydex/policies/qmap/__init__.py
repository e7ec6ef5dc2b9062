"""The learned Q-map policy."""

"""Training the Q-map policy."""

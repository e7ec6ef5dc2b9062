"""Calibrates a cell with its operator."""

"""Implementations of the device protocols."""

"""Drivers for a physical cell."""

"""The polydex command."""

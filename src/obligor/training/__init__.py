"""The fit, as a list of steps."""

"""The saved scorer."""

"""What to compute: the plan, and its proposal."""

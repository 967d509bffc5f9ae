"""The plan, its proposal, and the engine that computes it."""

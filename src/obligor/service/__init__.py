"""HTTP over a model."""

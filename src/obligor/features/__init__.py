"""Which features to compute: their definitions, and how they are proposed."""

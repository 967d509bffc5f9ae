"""How a plan's features are computed, in memory or in partitions."""

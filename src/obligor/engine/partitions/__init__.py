"""Tables that are too large for memory: split by key, so that the in-memory engine can run on each part."""

"""Tables that are too large for memory: split by key, so that the one engine can run on each part."""

"""File and database formats: untyped frames in, and results out."""

"""File and database formats: read sources into untyped frames, and write results."""

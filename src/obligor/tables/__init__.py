"""Typed tables: a schema is inferred at fit, and applied at scoring."""

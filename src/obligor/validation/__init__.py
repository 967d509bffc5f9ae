"""Folds, metrics and the statistics that a validator asks for."""

"""Screening, selection, tuning and blending."""

"""Experiment settings: their defaults, loading, overriding and checking."""

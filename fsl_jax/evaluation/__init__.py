"""Scoring a learner over episodes."""

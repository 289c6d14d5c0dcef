"""Readers -> ImageSet -> episode indices -> batches. Nothing here knows a model."""

"""Models that learn a sample at a time, and strategies that choose samples; on feature matrices."""

"""A user's own pictures: labels for them from a few examples, and which to label next."""

DEFAULT_WEIGHTS = "facebook/dinov2-small"

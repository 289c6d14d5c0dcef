"""A linear classifier on features."""

import jax
from jax import Array


def init_linear(key: Array, features: int, classes: int) -> dict[str, Array]:
    """Uniform in ±1/sqrt(features), as PyTorch's `Linear` starts."""
    bound = features**-0.5
    weights = jax.random.uniform(key, (features + 1, classes), minval=-bound, maxval=bound)
    return {"kernel": weights[:-1], "bias": weights[-1]}


def classify(head: dict[str, Array], features: Array) -> Array:
    """Log-probabilities [n, classes] of features [n, d]."""
    return jax.nn.log_softmax(features @ head["kernel"] + head["bias"])

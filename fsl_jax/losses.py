"""Losses and scores of one batch."""

import jax.numpy as jnp
from jax import Array


def cross_entropy(
    log_probabilities: Array, labels: Array, mask: Array | None = None, smoothing: float = 0.0
) -> Array:
    """The mean of -log p(label) over the marked rows of `log_probabilities` [n, classes].

    As in MetaOptNet, `smoothing` is shared among the other classes alone.
    """
    classes = log_probabilities.shape[1]
    is_label = labels[:, None] == jnp.arange(classes)
    others = smoothing / (classes - 1) * log_probabilities if smoothing else 0
    losses = -jnp.where(is_label, (1 - smoothing) * log_probabilities, others).sum(1)
    if mask is None:
        return losses.mean()
    return jnp.where(mask, losses, 0).sum() / jnp.maximum(mask.sum(), 1)


def accuracy(log_probabilities: Array, labels: Array) -> Array:
    return (log_probabilities.argmax(1) == labels).mean()


def batch_spectral_penalty(features: Array) -> Array:
    """BSR (Liu et al., 2020): the sum of the squared singular values of `features` [n, d].

    That is the squared Frobenius norm, so no decomposition is needed.
    """
    return (features**2).sum()

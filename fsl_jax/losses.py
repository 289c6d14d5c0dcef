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
    return average(-jnp.where(is_label, (1 - smoothing) * log_probabilities, others).sum(1), mask)


def soft_cross_entropy(log_probabilities: Array, targets: Array, mask: Array) -> Array:
    """As `cross_entropy`, with a distribution [n, classes] in place of each label."""
    return average(-(targets * log_probabilities).sum(1), mask)


def entropy(log_probabilities: Array, mask: Array) -> Array:
    """The mean entropy of the marked predictions."""
    return soft_cross_entropy(log_probabilities, jnp.exp(log_probabilities), mask)


def imbalance(log_probabilities: Array, mask: Array) -> Array:
    """The cross-entropy from the uniform distribution to the mean marked prediction."""
    weights = mask[:, None] / jnp.maximum(mask.sum(), 1)
    return -jnp.log((weights * jnp.exp(log_probabilities)).sum(0) + 1e-12).mean()


def average(losses: Array, mask: Array | None) -> Array:
    """The mean of the marked `losses` [n]; 0 if none is marked."""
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

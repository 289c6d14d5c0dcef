"""Heads with one output a class, on features [n, d]."""

import jax
import jax.numpy as jnp
from jax import Array

from fsl_jax.learners.geometry import product, unit


def init_linear(key: Array, features: int, classes: int) -> dict[str, Array]:
    """Uniform in ±1/sqrt(features), as PyTorch's `Linear` starts."""
    bound = features**-0.5
    weights = jax.random.uniform(key, (features + 1, classes), minval=-bound, maxval=bound)
    return {"kernel": weights[:-1], "bias": weights[-1]}


def classify(head: dict[str, Array], features: Array) -> Array:
    """Log-probabilities [n, classes]."""
    return jax.nn.log_softmax(product(features, head["kernel"]) + head["bias"])


def init_cosine(key: Array, features: int, classes: int) -> dict[str, Array]:
    """Each class's gain starts at the length of its weights, as weight normalisation has it."""
    directions = init_linear(key, features, classes)["kernel"].T
    return {"directions": directions, "gains": jnp.linalg.norm(directions, axis=1)}


def classify_by_cosine(head: dict[str, Array], features: Array) -> Array:
    """Baseline++'s head (Chen et al., 2019): a constant, times a class's gain, times the cosine."""
    scale = 2 if len(head["gains"]) <= 200 else 10
    cosines = product(unit(features), unit(head["directions"]).T)
    return jax.nn.log_softmax(scale * head["gains"] * cosines)


CLASSIFIERS = {"linear": (init_linear, classify), "cosine": (init_cosine, classify_by_cosine)}

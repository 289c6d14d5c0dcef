"""Boudiaf et al., 2020, "Transductive Information Maximization for Few-Shot Learning"."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from fsl_jax.learners.base import Learner, Queries, Support, Tree, Variables, keep_support
from fsl_jax.learners.centring import normalised_learner
from fsl_jax.learners.geometry import class_means, product, unit


def tim(
    backbone: nn.Module,
    *,
    steps: int = 1000,
    learning_rate: float = 1e-4,
    temperature: float = 15.0,
    support_weight: float = 0.1,
    marginal_weight: float = 1.0,
    conditional_weight: float = 0.1,
    cosine: bool = False,
) -> Learner:
    """Moves the class means by Adam, toward confident and evenly spread answers. Transductive.

    Args:
        backbone: The feature extractor. Features are scaled to length 1.
        steps: Of Adam.
        learning_rate: Of Adam.
        temperature: Logits are -temperature / 2 times the squared distances.
        support_weight: Of the support's cross-entropy.
        marginal_weight: Of the entropy of the mean answer, which is maximised.
        conditional_weight: Of the mean entropy of an answer.
        cosine: Logits are temperature times the cosines, as in EasyFSL.
    """
    optimizer = optax.adam(learning_rate)

    def log_probabilities(weights: Array, points: Array) -> Array:
        """[ways, n]: with the few classes first, loops run along the many points."""
        if cosine:
            logits = product(unit(weights), points.T)
        else:
            logits = product(weights, points.T) - (weights**2).sum(1, keepdims=True) / 2
        return jax.nn.log_softmax(temperature * logits, axis=0)

    def predict(variables: Variables, support: Support, queries: Queries, key: Array) -> Array:
        points = jnp.concatenate([support.inputs, queries.inputs])
        size, count = len(support.mask), len(queries.mask)
        targets = jnp.pad(support.one_hot.T / support.mask.sum(), ((0, 0), (0, count)))
        shares = jnp.pad(queries.mask / queries.mask.sum(), (size, 0))

        def loss(weights: Array) -> Array:
            logs = log_probabilities(weights, points)
            mass = shares * jnp.exp(logs)
            marginal = mass.sum(1)
            return (
                -support_weight * (targets * logs).sum()
                + marginal_weight * (marginal * jnp.log(marginal + 1e-12)).sum()
                - conditional_weight * (mass * logs).sum()
            )

        def step(state: Tree, _: None) -> tuple[Tree, None]:
            weights, optimizer_state = state
            update, optimizer_state = optimizer.update(jax.grad(loss)(weights), optimizer_state)
            return (weights + update, optimizer_state), None

        start = class_means(support)
        (weights, _), _ = lax.scan(step, (start, optimizer.init(start)), length=steps)
        return log_probabilities(weights, queries.inputs).T

    return normalised_learner(backbone, keep_support, predict, centre=False, transductive=True)

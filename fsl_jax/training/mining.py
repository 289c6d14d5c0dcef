"""Adversarial and curriculum training (AT and ACT in Basu et al., 2021)."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fsl_jax.data.feeders import Batch
from fsl_jax.data.sampling import Draw
from fsl_jax.learners.base import Tree
from fsl_jax.training.objectives import Objective

MINING = ("none", "adversarial", "curriculum")


def candidate_sampler(
    sample: Callable[[np.ndarray], Draw], candidates: int
) -> Callable[[np.ndarray], Draw]:
    """Group `i` holds episodes `i * candidates` onwards: draws are [groups, candidates, images]."""

    def sample_groups(numbers: np.ndarray) -> Draw:
        draw = sample((numbers[:, None] * candidates + np.arange(candidates)).ravel())
        return Draw(*(each.reshape(len(numbers), candidates, -1) for each in draw))

    return sample_groups


def mined(objective: Objective, easy_share: float) -> Objective:
    """Descends on the candidate with the highest loss, or the lowest for `easy_share` of training.

    A candidate is scored exactly as it would be trained on, with the same augmentation, but with
    no gradient. Only the chosen one moves BatchNorm's running statistics.
    """

    def loss(params: Tree, state: Tree, candidates: Batch, key: Array, progress: Array) -> Tree:
        keys, fixed = jax.random.split(key, len(candidates.labels)), lax.stop_gradient(params)

        def score(candidate: tuple[Batch, Array]) -> Array:
            return objective.loss(fixed, state, *candidate, progress)[0]

        hardness = lax.map(score, (candidates, keys))
        chosen = jnp.where(progress < easy_share, hardness.argmin(), hardness.argmax())
        batch, key = jax.tree.map(lambda each: each[chosen], (candidates, keys))
        value, (state, metrics) = objective.loss(params, state, batch, key, progress)
        return value, (state, metrics | {"candidate_loss": hardness.mean()})

    return objective._replace(loss=loss)

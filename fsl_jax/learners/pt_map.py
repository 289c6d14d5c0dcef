"""PT-MAP: Hu, Gripon and Pateux, 2021, "Leveraging the Feature Distribution in Transfer-based
Few-Shot Learning".
"""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array, lax

from fsl_jax.errors import require
from fsl_jax.learners.base import (
    Learner,
    Queries,
    Support,
    Tree,
    Variables,
    feature_learner,
    keep_support,
)
from fsl_jax.learners.geometry import (
    class_means,
    closeness,
    masked_mean,
    product,
    unit,
    weighted_means,
)
from fsl_jax.learners.solving import solve_positive

_TOLERANCE, _MOST_ROUNDS = 1e-5, 200  # Of balancing the classes.


def pt_map(
    backbone: nn.Module,
    *,
    steps: int = 20,
    rate: float = 0.2,
    sharpness: float = 10.0,
    power: float = 0.5,
    normalise: bool = True,
) -> Learner:
    """Shares the queries evenly among the classes, and moves the means toward them. Transductive.

    Args:
        backbone: The feature extractor. Negative features count as 0.
        steps: Moves of the means.
        rate: The share of the way that a mean moves.
        sharpness: Multiplies the squared distances in the transport problem.
        power: Features are raised to it.
        normalise: Then scale them to length 1, centre the support and the queries apart, and
            scale again. EasyFSL leaves this out.
    """
    require(
        (power > 0) & (rate <= 1), "learner.pt_map needs a power above 0 and a rate of at most 1."
    )

    def transform(points: Array, mask: Array) -> Array:
        points = (jax.nn.relu(points) + 1e-6) ** power
        return unit(unit(points) - masked_mean(unit(points), mask)) if normalise else points

    def predict(variables: Variables, support: Support, queries: Queries, key: Array) -> Array:
        support = Support(
            transform(support.inputs, support.mask), support.labels, support.mask, support.ways
        )
        points = transform(queries.inputs, queries.mask)
        everything = jnp.concatenate([support.inputs, points])

        def assign(means: Array, offsets: Array) -> tuple[Array, Array]:
            return balance(sharpness * closeness(points, means).T, queries.mask, offsets)

        def step(state: Tree, _: None) -> tuple[Tree, None]:
            means, offsets = state
            log_plan, offsets = assign(means, offsets)
            weights = jnp.hstack([support.one_hot.T, jnp.exp(log_plan) * queries.mask])
            return (means + rate * (weighted_means(everything, weights) - means), offsets), None

        start = class_means(support), jnp.zeros((support.ways, 1))
        return assign(*lax.scan(step, start, length=steps)[0])[0].T

    return feature_learner(backbone, keep_support, predict, transductive=True, episodic=False)


def balance(logits: Array, mask: Array, offsets: Array) -> tuple[Array, Array]:
    """The plan that Sinkhorn's scaling converges to, by Newton's method on its `ways` unknowns.

    Scaling can take thousands of rounds on sharp logits, and this takes a few.

    Args:
        logits: [ways, m].
        mask: [m].
        offsets: [ways, 1], a guess at the second result.

    Returns:
        Log-probabilities [ways, m] that give each class an equal share of the marked queries, and
        the offsets which do so when added to each class's centred logits.
    """
    ways, shares = len(logits), mask / mask.sum()
    logits -= (logits * shares).sum(1, keepdims=True)

    def improve(state: Tree) -> Tree:
        offsets, _, rounds = state
        plan = jax.nn.softmax(logits + offsets, axis=0)
        totals = (plan * shares).sum(1)
        excess = totals - 1 / ways
        error = jnp.abs(excess).max()
        # Damping by the error keeps steps short where the plan is flat.
        curvature = jnp.diag(totals + error + 1e-6) - product(plan * shares, plan.T)
        return offsets - solve_positive(curvature, excess[:, None]), ways * error, rounds + 1

    def is_uneven(state: Tree) -> Array:
        return (state[1] > _TOLERANCE) & (state[2] < _MOST_ROUNDS)

    offsets, *_ = lax.while_loop(is_uneven, improve, (offsets, jnp.inf, 0))
    return jax.nn.log_softmax(logits + offsets, axis=0), offsets

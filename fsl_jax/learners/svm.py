"""The dual of Crammer and Singer's (2001) multi-class SVM, by an interior-point method.

    minimise ½ tr(A G Aᵀ) - tr(A Yᵀ) over A [ways, n], with A ≤ cost * Y and column sums of 0

A general solver factorises one matrix of side ways * n. Here the classes meet only in the column
sums, so a Newton step factorises ways + 1 matrices of side n.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from fsl_jax.learners.geometry import product
from fsl_jax.learners.solving import solve_positive

_GAP = 1e-8  # The duality gap at which to stop, as a share of the objective.


class _Point(NamedTuple):
    """A, the room left under its bounds, and the bounds' multipliers: each [ways, n]."""

    weights: Array
    slack: Array
    prices: Array


def solve_dual(gram: Array, one_hot: Array, cost: float, iterations: int) -> Array:
    """A [ways, n], from a positive definite `gram` G [n, n] and `one_hot` labels Y [ways, n].

    Its gradient with respect to `gram` is implicit: no iteration is differentiated.
    """
    fixed = lax.stop_gradient(gram)

    def is_open(state: tuple[_Point, Array]) -> Array:
        (weights, slack, prices), done = state
        return (done < iterations) & ((slack * prices).sum() > _GAP * (weights * one_hot).sum())

    def advance(state: tuple[_Point, Array]) -> tuple[_Point, Array]:
        return _mehrotra_step(fixed, one_hot, state[0]), state[1] + 1

    # A feasible start on the scale of the solution, which shrinks as the features grow.
    size = jnp.minimum(cost / 2, len(gram) / jnp.trace(fixed))
    weights = size * (one_hot - one_hot.mean(0))
    slack = cost * one_hot - weights
    point, _ = lax.while_loop(
        is_open, advance, (_Point(weights, slack, size / slack), jnp.array(0))
    )
    # A Newton step toward the solution for `gram`: its value is zero, and its gradient is ours.
    return point.weights + _newton(fixed, point)(product(point.weights, fixed - gram))


def _mehrotra_step(gram: Array, one_hot: Array, point: _Point) -> _Point:
    """One predictor-corrector step (Mehrotra, 1992)."""
    weights, slack, prices = point
    solve, descent = _newton(gram, point), one_hot - product(weights, gram)

    def toward(target: Array, caution: float) -> tuple[_Point, Array]:
        """The step that aims `slack * prices` at `target`, and what its linear model leaves out."""
        move = solve(descent - target / slack)
        repricing = (target + prices * move) / slack - prices
        length = caution / jnp.maximum(
            jnp.maximum(move / slack, -repricing / prices).max(), caution
        )
        reached = _Point(
            weights + length * move, slack - length * move, prices + length * repricing
        )
        return reached, move * repricing

    gap = (slack * prices).mean()
    trial, correction = toward(jnp.zeros_like(slack), 1.0)
    shrinkage = (trial.slack * trial.prices).mean() / gap
    return toward(shrinkage**3 * gap + correction, 0.99)[0]


def _newton(gram: Array, point: _Point) -> Callable[[Array], Array]:
    """Solves (G + diag(prices / slack)) x_k + m = right_k for each class k, with Σ x_k = 0."""
    identity = jnp.eye(len(gram))
    # The last term keeps huge, repeated features factorisable. It moves no solution, only steps.
    blocks = gram + identity * (point.prices / point.slack + 1e-6 * gram.diagonal())[:, None]
    inverses = jax.vmap(solve_positive, (0, None))(blocks, identity)
    coupling = solve_positive(inverses.sum(0), identity)

    def solve(right: Array) -> Array:
        multipliers = product(coupling, (inverses * right[:, None]).sum((0, 2)))
        return (inverses * (right - multipliers)[:, None]).sum(2)

    return solve

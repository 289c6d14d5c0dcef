"""Linear systems. Learners call this and not `jnp.linalg`, which can hang under `vmap`."""

import functools

from jax import Array, lax
from jax.custom_batching import sequential_vmap
from jax.scipy.linalg import cho_factor, cho_solve

from fsl_jax.learners.geometry import product


def solve_positive(matrix: Array, right: Array) -> Array:
    """`matrix⁻¹ right`, [n, k], for a symmetric positive definite `matrix` [n, n]."""

    def solve(_: object, right: Array) -> Array:
        # A batched LAPACK call waits for XLA's thread pool from inside it, so one call on every
        # core deadlocks. A single matrix is solved in place.
        return lax.platform_dependent(
            lax.stop_gradient(matrix), right, cpu=sequential_vmap(_solve), default=_solve
        )

    return lax.custom_linear_solve(functools.partial(product, matrix), right, solve, symmetric=True)


def _solve(matrix: Array, right: Array) -> Array:
    return cho_solve(cho_factor(matrix, lower=True), right)

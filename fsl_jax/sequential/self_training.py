"""Our own classifier: the kernel model, fitted to the labels and to its own guesses in the pool.

The graph corrects many mistakes of the features' kernel, but no number of labels corrects the
graph's. So once it has faded it only helps to guess labels, which the features' kernel learns.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.linalg import cho_factor, cho_solve

from fsl_jax.learners.geometry import product
from fsl_jax.sequential.pool import Kernel, Points, Pool, PoolModel
from fsl_jax.sequential.uncertainty import highest, margins

_ROWS_AT_ONCE = 256


def predict_others(
    pool: Pool, model: PoolModel, rows: np.ndarray, labels: np.ndarray, classes: int
) -> Array:
    """Scores [others, classes] for the pool's `others`, from the `labels` of its `rows`."""
    kernel = model.kernel(len(rows))
    known = jnp.asarray(rows)
    targets = jax.nn.one_hot(labels, classes)
    if count := min(model.guesses, len(pool) - len(rows)):
        kernels = kernel._replace(graph=0.0), model.kernel(0)
        known, targets = _with_guesses(
            kernels, pool.points, known, targets, model.guess_margin, count
        )
    return fitted_scores((kernel,), pool.points.take(known), targets, pool.other_points)[0]


@jax.jit
def fitted_scores(
    kernels: tuple[Kernel, ...], known: Points, targets: Array, asked: Points
) -> list[Array]:
    """For each kernel, [asked, classes] from a fit from scratch. Zero `targets` are left out.

    The kernels may differ only in their graph weight, so that they share the arithmetic.
    """
    kernels = tuple(kernels[0]._replace(graph=each.graph) for each in kernels)
    is_used = targets.any(1)

    def weights(kernel: Kernel) -> Array:
        matrix = jnp.where(is_used[:, None] & is_used, kernel(known, known), 0)
        return cho_solve(
            cho_factor(matrix + kernel.ridge * jnp.eye(len(matrix)), lower=True), targets
        )

    solved = list(map(weights, kernels))
    on_features = jnp.hstack(solved)
    on_graph = jnp.hstack(
        [kernel.graph * each for kernel, each in zip(kernels, solved, strict=True)]
    )

    def score(point: Points) -> Array:
        features, graph = kernels[0].terms(jax.tree.map(lambda x: x[None], point), known)
        return product(features[0], on_features) + product(graph[0], on_graph)

    return jnp.split(lax.map(score, asked, batch_size=_ROWS_AT_ONCE), len(kernels), axis=1)


@functools.partial(jax.jit, static_argnums=5)
def _with_guesses(
    kernels: tuple[Kernel, Kernel],
    points: Points,
    rows: Array,
    targets: Array,
    margin: float,
    count: int,
) -> tuple[Array, Array]:
    """Adds the guesses that both kernels together are sure of, and the plain one least."""
    plain, with_graph = fitted_scores(kernels, points.take(rows), targets, points)
    both = (plain + with_graph) / 2
    guesses = jax.nn.one_hot(both.argmax(1), targets.shape[1])
    is_sure = (margins(both) > margin).at[rows].set(False)
    added = highest(-(plain * guesses).sum(1), is_sure, count)
    return jnp.concatenate([rows, added]), jnp.concatenate(
        [targets, guesses[added] * is_sure[added, None]]
    )

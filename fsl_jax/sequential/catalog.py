"""The strategies and the online learners by name, and their use from Python on any features."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from fsl_jax.errors import look_up, require
from fsl_jax.keys import purpose_key
from fsl_jax.parallel import one_blas_thread
from fsl_jax.sequential import coverage, online, online_kernel, selection, teaching, uncertainty
from fsl_jax.sequential.online import OnlineLearner
from fsl_jax.sequential.pool import Pool, PoolModel
from fsl_jax.sequential.selection import Situation, Strategy

STRATEGIES: dict[str, Callable[..., Strategy]] = {
    "badge": uncertainty.badge,
    "bald": uncertainty.bald,
    "diverse_margin": uncertainty.diverse_margin,
    "entropy": uncertainty.entropy,
    "judges": teaching.judges,
    "k_centre": coverage.k_centre,
    "margin": uncertainty.margin,
    "random": uncertainty.random,
    "typiclust": coverage.typiclust,
}
ONLINE_LEARNERS: dict[str, Callable[..., OnlineLearner]] = {
    "kernel": online_kernel.kernel,
    "knn": online.knn,
    "passive_aggressive": online.passive_aggressive,
    "softmax": online.softmax,
}


def online_learner(name: str = "kernel", **options: Any) -> OnlineLearner:
    """A shipped online learner, with `predict` and `update` compiled for one sample at a time."""
    learner = look_up("online learner", name, ONLINE_LEARNERS)(**options)
    return learner._replace(predict=jax.jit(learner.predict), update=jax.jit(learner.update))


def select(
    features: np.ndarray,
    oracle: Callable[[np.ndarray], np.ndarray],
    *,
    classes: int,
    budget: int,
    initial: np.ndarray | tuple[int, ...] = (),
    strategy: str | Strategy = "diverse_margin",
    seed: int = 0,
) -> np.ndarray:
    """Active learning on any `features` [n, d]: `budget` rows, in the order they were labelled.

    Args:
        features: Of the pool.
        oracle: Gives the labels, from 0 to `classes - 1`, of an array of rows.
        classes: How many there are. The first labels need not show them all.
        budget: The labels to ask for, `initial` included.
        initial: The rows to label first.
        strategy: A shipped name, or your own.
        seed: Of the strategy's random choices.
    """

    def checked(rows: np.ndarray) -> np.ndarray:
        labels = np.asarray(oracle(rows)) if len(rows) else rows
        require(
            labels.shape == rows.shape and np.isin(labels, range(classes)).all(),
            f"The oracle must give each of {len(rows)} rows a label from 0 to {classes - 1}.",
        )
        return labels.astype(np.int32)

    if isinstance(strategy, str):
        strategy = look_up("strategy", strategy, STRATEGIES)()
    rows = np.asarray(initial, np.int64)
    selection.require_affordable(len(features), len(rows), budget)
    require(
        len(np.intersect1d(rows, range(len(features)))) == len(rows),
        f"The initial rows must be different, and lie between 0 and {len(features) - 1}.",
    )
    with one_blas_thread():
        situation = Situation(Pool(features), PoolModel(), classes, rows, checked(rows))
        chosen = selection.batches(
            strategy, situation, checked, budget, purpose_key(seed, "strategy")
        )
        return np.concatenate([rows, *chosen])

"""The loop of active learning: a strategy chooses samples, and an oracle tells their labels."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from fsl_jax.errors import require
from fsl_jax.sequential.belief import Belief
from fsl_jax.sequential.pool import Pool, PoolModel

MOST_LABELS, _MOST_PAIRS = 20_000, 2 * 10**9  # The model keeps 4 bytes a sample and label.
FEW_LABELS, _SMALL_BATCH, _BATCH = 250, 10, 50


class Oracle:
    """The only way to a label. It counts them, and refuses more than the `budget`."""

    def __init__(self, labels: np.ndarray, budget: int) -> None:
        self._labels, self.budget, self.spent = labels, budget, 0

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        require(self.spent + len(rows) <= self.budget, f"The budget is {self.budget:,} labels.")
        self.spent += len(rows)
        return self._labels[rows]


@dataclasses.dataclass
class Situation:
    """All that a strategy may know.

    Attributes:
        pool: The samples' `features` [n, d] and the like.
        rows, labels: The samples that have been labelled, in order, and their labels.
    """

    pool: Pool
    model: PoolModel
    classes: int
    rows: np.ndarray
    labels: np.ndarray
    earlier: Belief | None = None

    @functools.cached_property
    def open(self) -> Array:
        """[n], true where a sample has no label yet."""
        return jnp.asarray(np.bincount(self.rows, minlength=len(self.pool)) == 0)

    @functools.cached_property
    def belief(self) -> Belief:
        """The model's `scores` [n, classes] and `variances` [n]. It is fitted only if read."""
        kernel, belief, self.earlier = self.model.kernel(len(self.rows)), self.earlier, None
        if belief is None or belief.kernel != kernel:
            belief = Belief.prior(kernel, self.pool.points, self.classes)
        known = belief.label_count
        return belief.told(self.rows[known:], self.labels[known:])

    def told(self, rows: np.ndarray, labels: np.ndarray) -> "Situation":
        joined = np.concatenate([self.rows, rows]), np.concatenate([self.labels, labels])
        earlier = vars(self).get("belief", self.earlier)
        return Situation(self.pool, self.model, self.classes, *joined, earlier)


class Strategy(NamedTuple):
    """A way to choose samples.

    Attributes:
        choose: `(situation, count, key, memory)` gives `count` different open rows, and the
            `memory` for the next call. In the first call it is None.
    """

    choose: Callable[[Situation, int, Array, Any], tuple[Array, Any]]


def require_affordable(samples: int, initial: int, budget: int) -> None:
    require(
        budget <= samples,
        f"The budget of {budget:,} labels is above the pool's {samples:,} samples. Lower it.",
    )
    require(
        initial <= budget,
        f"The {initial:,} initial labels are above the budget of {budget:,}. Raise it.",
    )
    require(
        budget <= MOST_LABELS and samples * budget <= _MOST_PAIRS,
        f"The budget may be {MOST_LABELS:,} labels, and its product with the pool's size "
        f"{_MOST_PAIRS:,}. Lower it to {min(MOST_LABELS, _MOST_PAIRS // samples):,}.",
    )


def batches(
    strategy: Strategy,
    situation: Situation,
    oracle: Callable[[np.ndarray], np.ndarray],
    budget: int,
    key: Array,
) -> Iterator[np.ndarray]:
    """Yields the rows of each batch, once they are labelled, until there are `budget` labels."""
    memory = None
    while (known := len(situation.rows)) < budget:
        count = min(_SMALL_BATCH if known < FEW_LABELS else _BATCH, budget - known)
        rows, memory = choose(strategy, situation, count, jax.random.fold_in(key, known), memory)
        situation = situation.told(rows, np.asarray(oracle(rows)))
        yield rows


def choose(
    strategy: Strategy, situation: Situation, count: int, key: Array, memory: Any = None
) -> tuple[np.ndarray, Any]:
    """One batch, checked."""
    chosen, memory = strategy.choose(situation, count, key, memory)
    rows = np.asarray(chosen)
    require(
        rows.shape == (count,)
        and rows.dtype.kind in "iu"
        and len(np.intersect1d(rows, np.flatnonzero(situation.open))) == count,
        f"The strategy must choose {count} different rows that have no label yet, not {rows}.",
    )
    return rows.astype(np.int64), memory

"""The unlabelled samples that active learning chooses from, and the kernel between samples."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from fsl_jax.errors import require
from fsl_jax.learners.geometry import product
from fsl_jax.sequential import graph
from fsl_jax.sequential.features import principal_components
from fsl_jax.sequential.online import Scaling

_COMPONENTS, _GRAPH_COMPONENTS = 300, 100
MOST_SAMPLES = 1_000_000


class Points(NamedTuple):
    """`features` [n, d], at total variance 1, and `coordinates` [n, g] on the pool's graph."""

    features: Array
    coordinates: Array

    def take(self, rows: Array | np.ndarray) -> "Points":
        return Points(self.features[rows], self.coordinates[rows])


class Kernel(NamedTuple):
    """A Gaussian kernel of the features, plus `graph` times one of the graph coordinates."""

    gamma: float
    ridge: float
    graph: float

    def __call__(self, left: Points, right: Points) -> Array:
        on_features, on_graph = self.terms(left, right)
        return on_features + self.graph * on_graph

    def terms(self, left: Points, right: Points) -> tuple[Array, Array]:
        on_features = jnp.exp(-self.gamma * squared_distances(left.features, right.features))
        return on_features, jnp.exp(-squared_distances(left.coordinates, right.coordinates))


@dataclasses.dataclass(frozen=True)
class PoolModel:
    """Kernel ridge regression on one-hot labels, whose graph term fades as labels accumulate.

    Attributes:
        gamma: The kernel is exp(-gamma * squared distance), at total variance 1.
        ridge: Added to the kernel matrix's diagonal.
        graph_weights: Of the graph's kernel, stage by stage.
        graph_until: The most labels in each stage but the last.
        guesses: Before it answers for new samples, it also learns so many of its own guesses.
        guess_margin: The least lead of such a guess.
    """

    gamma: float = 0.15
    ridge: float = 0.01
    graph_weights: Sequence[float] = (0.1, 0.01, 0.0)
    graph_until: Sequence[int] = (100, 249)
    guesses: int = 2000
    guess_margin: float = 0.3

    def __post_init__(self) -> None:
        require(
            self.gamma > 0 and self.ridge >= 1e-5, "model needs gamma above 0 and ridge from 1e-5."
        )
        require(
            len(self.graph_weights) == len(self.graph_until) + 1
            and list(self.graph_until) == sorted(self.graph_until),
            "model.graph_until must rise, and model.graph_weights must have one entry more.",
        )

    def kernel(self, labels: int) -> Kernel:
        stage = sum(labels > most for most in self.graph_until)
        return Kernel(self.gamma, self.ridge, float(self.graph_weights[stage]))


class Pool:
    """What can be known without a label. The graph is built when it is first used.

    Args:
        features: [n, d], any finite numbers. The model keeps their 300 principal components.
        common: [n, c], the samples as the common judges see them; by default the features.
        others: Features of samples outside the pool, such as a test set. They affect nothing.
    """

    def __init__(
        self,
        features: np.ndarray,
        common: np.ndarray | None = None,
        others: np.ndarray | None = None,
    ) -> None:
        features = np.asarray(features, np.float32)
        require(
            features.ndim == 2
            and 1 <= len(features) <= MOST_SAMPLES
            and np.isfinite(features).all(),
            f"Features must be finite, [samples, values], for 1 to {MOST_SAMPLES:,} samples.",
        )
        given = features[:0] if others is None else np.asarray(others, np.float32)
        own, outside = map(jnp.asarray, principal_components(features, _COMPONENTS, given))
        scaling = Scaling.of(own)
        self.features, self._others, self._common = scaling(own), scaling(outside), common

    def __len__(self) -> int:
        return len(self.features)

    @functools.cached_property
    def common(self) -> Array:
        """The judges' view, on at most 200 principal components, at total variance 1."""
        given = np.asarray(self.features if self._common is None else self._common)
        reduced = jnp.asarray(principal_components(given, 200)[0])
        return Scaling.of(reduced)(reduced)

    @functools.cached_property
    def neighbours(self) -> graph.Neighbours:
        return self._nearest(self.features)

    @functools.cached_property
    def points(self) -> Points:
        return Points(self.features, graph.diffusion_coordinates(self.neighbours))

    @functools.cached_property
    def other_points(self) -> Points:
        coordinates = graph.extended(self.points.coordinates, self._nearest(self._others))
        return Points(self._others, coordinates)

    def _nearest(self, queries: Array) -> graph.Neighbours:
        return graph.nearest(queries[:, :_GRAPH_COMPONENTS], self.features[:, :_GRAPH_COMPONENTS])


def squared_distances(left: Array, right: Array) -> Array:
    """[n, m], between rows [n, d] and [m, d] that lie near the origin."""
    return jnp.maximum(
        (left**2).sum(1)[:, None] + (right**2).sum(1) - 2 * product(left, right.T), 0
    )

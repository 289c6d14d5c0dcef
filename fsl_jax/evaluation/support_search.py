"""FastDiffSel (Basu et al., 2023, "Hard-Meta-Dataset++"): an episode's worst or best support."""

import dataclasses
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax

from fsl_jax import parallel
from fsl_jax.data.image_set import ImageSet
from fsl_jax.data.sampling import Draw, Episodes
from fsl_jax.errors import require
from fsl_jax.evaluation.encoding import Encode
from fsl_jax.evaluation.mapping import EpisodeMap, Task
from fsl_jax.learners.base import Tree, Variables
from fsl_jax.learners.geometry import cosines, product
from fsl_jax.losses import cross_entropy

_SCALE = 10.0  # Of the cosines.
_MOST_CANDIDATES = 10**8
_EXCLUDED = -1e9


@dataclasses.dataclass(frozen=True)
class Search:
    """Projected gradient steps on a weight for each candidate, whose weighted mean is a prototype.

    Attributes:
        steps: After one, the order of the weights is that of the gradient, whatever the rest.
        rate: The step size.
        radius: Between steps, a class's weights are projected to sum to this, with none negative.
    """

    steps: int = 1
    rate: float = 20.0
    radius: float = 10.0

    def weights(
        self, pools: Array, allowed: Array, queries: Array, answers: Array, hard: bool
    ) -> Array:
        """[ways, p], for features `pools` [ways, p, d] whose candidates `allowed` marks."""

        def loss(weights: Array) -> Array:
            sums = product(weights[:, None], pools)[:, 0]  # A cosine ignores their length.
            return cross_entropy(jax.nn.log_softmax(_SCALE * cosines(queries, sums)), answers)

        def step(weights: Array, _: None) -> tuple[Array, Array]:
            change = (self.rate if hard else -self.rate) * jax.grad(loss)(weights)
            moved = jnp.where(allowed, weights + change, _EXCLUDED)
            project = jax.vmap(optax.projections.projection_simplex, (0, None))
            return project(moved, self.radius), moved

        # Read before the last projection, which keeps their order but makes ties at zero.
        weights = allowed.astype(pools.dtype)
        if self.steps > 1:
            weights, _ = lax.scan(step, weights, length=self.steps - 1)
        return step(weights, None)[1]


def require_searchable(images: ImageSet, episodes: Episodes) -> None:
    candidates = len(episodes.draw.indices) * episodes.shape.ways * int(images.class_sizes.max())
    require(
        candidates <= _MOST_CANDIDATES,
        f"The search would weigh {candidates:,} candidates of {images.name}, and its limit is "
        f"{_MOST_CANDIDATES:,}. Lower eval.episodes.",
    )


def replace_supports(
    search: Search,
    hard: bool,
    encode: Encode,
    variables: Variables,
    images: ImageSet,
    episode_lists: Sequence[Episodes],
    resources: parallel.Resources,
) -> list[Episodes]:
    """The same classes and queries, with supports chosen among all the classes' other images."""
    tasks = [_search_task(search, hard, images, episodes) for episodes in episode_lists]
    search_all = EpisodeMap(encode, variables, images.images, tasks, 0, resources)
    places = search_all(variables, "Searching supports")
    found = []
    for (shape, draw), task, chosen in zip(episode_lists, tasks, places, strict=True):
        support = np.take_along_axis(task.indices, chosen, axis=1)
        indices = np.hstack([support, draw.indices[:, shape.support_size :]])
        labels = draw.labels.copy()
        labels[:, : shape.support_size] = np.arange(shape.ways).repeat(shape.shots)
        found.append(Episodes(shape, Draw(indices, labels)))
    return found


def _search_task(search: Search, hard: bool, images: ImageSet, episodes: Episodes) -> Task:
    """Its images are each class's whole pool, padded to one size, and then the queries."""
    (ways, shots, _), size = episodes.shape, episodes.shape.support_size
    queries, answers = (each[:, size:] for each in episodes.draw)
    classes, most = episodes.classes(images), int(images.class_sizes.max())
    starts, sizes = images.class_starts[classes], images.class_sizes[classes]
    pools = starts[..., None] + np.minimum(np.arange(most), sizes[..., None] - 1)
    allowed = np.arange(most) < sizes[..., None]
    numbers = np.arange(len(queries))[:, None]
    allowed[numbers, answers, queries - starts[numbers, answers]] = False

    def choose(variables: Variables, features: Array, extras: Tree, key: Array) -> Array:
        pools, queries = jnp.split(features, [ways * most])
        weights = search.weights(pools.reshape(ways, most, -1), extras[0], queries, extras[1], hard)
        return (lax.top_k(weights, shots)[1] + most * jnp.arange(ways)[:, None]).ravel()

    indices = np.concatenate([pools.reshape(len(pools), -1), queries], axis=1, dtype=np.int32)
    return Task(choose, indices, (allowed, answers))

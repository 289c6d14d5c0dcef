"""Which images make up each episode or batch.

Episode `i` is a pure function of its seed, its purpose, `i` and the class sizes. The random numbers
are SplitMix64 hashes (Steele, Lea and Flood, 2014) of those, so no library's version changes them.
"""

import dataclasses
import functools
import hashlib
import zlib
from typing import NamedTuple

import numpy as np

from fsl_jax.data.image_set import ImageSet
from fsl_jax.errors import require

MAX_EPISODE_IMAGES, MAX_EPISODES = 10_000, 100_000


class Shape(NamedTuple):
    """An episode's classes, and its support and (on average) query images in each class."""

    ways: int
    shots: int
    queries: int

    @property
    def support_size(self) -> int:
        return self.ways * self.shots


class Draw(NamedTuple):
    """Rows of an image set and their labels, both int32 [episodes or batches, images].

    In an episode the support comes first, and then the queries, shuffled.
    """

    indices: np.ndarray
    labels: np.ndarray


class Episodes(NamedTuple):
    """A list of episodes of one shape."""

    shape: Shape
    draw: Draw

    def classes(self, images: ImageSet) -> np.ndarray:
        """[episodes, ways]: the class of `images` that each label stands for."""
        rows, labels = (each[:, : self.shape.support_size] for each in self.draw)
        classes = np.empty((len(rows), self.shape.ways), np.int64)
        np.put_along_axis(classes, labels, images.labels[rows], axis=1)
        return classes


@dataclasses.dataclass(frozen=True)
class EpisodeSampler:
    """Draws classes, then images of each, uniformly and without replacement.

    Episodes that differ only in their shots share their classes and queries, and the larger
    support set contains the smaller.

    Attributes:
        images: The split to draw from.
        shape: The episodes' size.
        seed: With `purpose`, selects the series of episodes.
        purpose: Keeps series with one seed apart.
        settings: The keys that set the ways and the images of a class, for error messages.
        dirichlet: Above 0, the classes' shares of the queries follow a symmetric Dirichlet
            distribution of this concentration (Veilleux et al., 2021).
    """

    images: ImageSet
    shape: Shape
    seed: int
    purpose: str
    settings: tuple[str, str] = ("eval.ways", "eval.shots or eval.queries")
    dirichlet: float = 0.0

    @property
    def _most_queries(self) -> int:
        """Of one class."""
        return self.shape.queries * (self.shape.ways if self.dirichlet else 1)

    def __post_init__(self) -> None:
        ways, shots, queries = self.shape
        sizes, (ways_key, images_key) = self.images.class_sizes, self.settings
        where = f"{self.images.split} split of {self.images.name}"
        require(
            ways * (shots + queries) <= MAX_EPISODE_IMAGES,
            f"An episode may have {MAX_EPISODE_IMAGES:,} images, not {ways * (shots + queries):,}. "
            f"Lower {ways_key}, {images_key}.",
        )
        require(
            ways <= len(sizes),
            f"The {where} has {len(sizes)} classes, too few for {ways}-way episodes. "
            f"Lower {ways_key}, or give the split more classes.",
        )
        require(
            shots + self._most_queries <= sizes.min(),
            f"Class '{list(self.images.classes)[sizes.argmin()]}' in the {where} has {sizes.min()} "
            f"images, but {shots} shots and {'up to ' * bool(self.dirichlet)}{self._most_queries} "
            f"queries need {shots + self._most_queries}. Lower {images_key}, or add images.",
        )

    def __call__(self, numbers: np.ndarray) -> Draw:
        ways, shots, queries = self.shape
        sizes, most = self.images.class_sizes, self._most_queries
        streams = _spread(_mix(_root(self.seed, self.purpose) + _mix(numbers.astype(np.uint64))), 4)
        classes = _choose(streams[:, 0], np.array(len(sizes)), ways)
        members = _choose(_spread(streams[:, 1], ways), sizes[classes], most + shots)
        rows = self.images.class_starts[classes][..., None] + members
        support = rows[..., most:].reshape(len(numbers), -1)
        support_labels = np.broadcast_to(np.repeat(np.arange(ways), shots), support.shape)

        counts = np.full(classes.shape, queries)
        if self.dirichlet:
            counts = _dirichlet_counts(streams[:, 3], ways, ways * queries, self.dirichlet)
        is_query = np.arange(most) < counts[..., None]
        order = _spread(streams[:, 2], ways * queries).argsort(axis=1, kind="stable")
        query_rows, query_labels = (
            np.take_along_axis(each.reshape(order.shape), order, axis=1)
            for each in (rows[..., :most][is_query], is_query.nonzero()[1])
        )
        return Draw(
            np.concatenate([support, query_rows], axis=1, dtype=np.int32),
            np.concatenate([support_labels, query_labels], axis=1, dtype=np.int32),
        )

    def first(self, count: int) -> Episodes:
        return Episodes(self.shape, self(np.arange(count)))


@dataclasses.dataclass(frozen=True)
class BatchSampler:
    """Flat batches with class labels: consecutive pieces of one shuffled epoch after another."""

    images: ImageSet
    batch_size: int
    seed: int

    def __call__(self, numbers: np.ndarray) -> Draw:
        count = len(self.images.labels)
        epochs, places = np.divmod(
            numbers[:, None] * self.batch_size + np.arange(self.batch_size), count
        )
        indices = np.empty(places.shape, np.int32)
        for epoch in np.unique(epochs):
            here = epochs == epoch
            indices[here] = _epoch_order(self.seed, int(epoch), count)[places[here]]
        return Draw(indices, self.images.labels[indices])


def shuffled(count: int, seed: int, purpose: str) -> np.ndarray:
    """The numbers below `count`, in random order."""
    return _spread(_root(seed, purpose), count)[0].argsort(kind="stable")


def draw_rows(pool: int, size: int, count: int, seed: int, purpose: str) -> np.ndarray:
    """[count, size]: for each of the first episodes, different numbers below `pool`."""
    return _choose(_spread(_root(seed, purpose), count)[0], np.array(pool), size)


def query_order(episodes: Episodes) -> np.ndarray:
    """A fixed shuffle of each episode's queries, [episodes, queries]."""
    streams = _spread(_root(0, "query order"), len(episodes.draw.indices))[0]
    return _spread(streams, episodes.shape.ways * episodes.shape.queries).argsort(kind="stable")


def fingerprint(images: ImageSet, episodes: Draw) -> str:
    """A hash of the episodes' image identities and labels; the same wherever the data lie."""
    rows, places = np.unique(episodes.indices, return_inverse=True)
    digest = hashlib.sha256(ascii([images.identities[row] for row in rows]).encode())
    digest.update(ascii(episodes.indices.shape).encode())
    digest.update(np.stack([places, episodes.labels]).astype("<i4").tobytes())
    return digest.hexdigest()[:16]


@functools.lru_cache(maxsize=2)
def _epoch_order(seed: int, epoch: int, count: int) -> np.ndarray:
    return shuffled(count, seed, f"epoch {epoch}")


def _choose(streams: np.ndarray, totals: np.ndarray, count: int) -> np.ndarray:
    """For each stream, `count` different numbers below its total: [*streams.shape, count]."""
    remaining = (totals[..., None] - np.arange(count)).astype(np.uint64)
    picks = (_spread(streams, count) % remaining).astype(np.int64)
    # Each pick is a rank among the numbers not yet taken; step over the earlier picks.
    for i in reversed(range(count - 1)):
        later = picks[..., i + 1 :]
        later += later >= picks[..., i, None]
    return picks


def _dirichlet_counts(streams: np.ndarray, ways: int, total: int, alpha: float) -> np.ndarray:
    """[streams, ways], each row summing to `total`: Dirichlet shares, by largest remainder."""
    from scipy.special import gammaincinv

    uniform = ((_spread(streams, ways) >> np.uint64(12)) + 0.5) / 2**52
    gammas = gammaincinv(alpha, uniform)
    counts, remainders = np.divmod(total * gammas / gammas.sum(1, keepdims=True), 1)
    ranks = (-remainders).argsort(axis=1, kind="stable").argsort(axis=1)
    return counts.astype(np.int64) + (ranks < total - counts.sum(1, keepdims=True))


def _root(seed: int, purpose: str) -> np.ndarray:
    return _mix(np.array([zlib.crc32(purpose.encode()) << 32 | seed], np.uint64))


def _spread(streams: np.ndarray, count: int) -> np.ndarray:
    """The first `count` outputs of each stream: [*streams.shape, count]."""
    steps = np.arange(1, count + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    return _mix(streams[..., None] + steps)


def _mix(x: np.ndarray) -> np.ndarray:
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))

"""A target's images, and the episodes of each of its cells."""

import dataclasses
import functools
import hashlib
from collections.abc import Callable
from pathlib import Path

import numpy as np
from ml_collections import ConfigDict

from fsl_jax.data import cache, catalog, unlabeled
from fsl_jax.data.image_set import ImageSet, Source, gathered
from fsl_jax.data.sampling import Episodes, EpisodeSampler, Shape, draw_rows, fingerprint
from fsl_jax.data.targets import TARGETS
from fsl_jax.errors import require
from fsl_jax.protocols.inputs import Inputs


class TargetData:
    """Making one lists the images and decodes none.

    Attributes:
        images: All that episodes can be drawn from, and any that are excluded.
        absent: Images that the label file lists, and that are not there.
        unlabeled_count, overlap: The unlabelled images, and those that episodes can have too.
        unlabeled_departures: How those differ from the official ones.
    """

    def __init__(self, name: str, config: ConfigDict, inputs: Inputs) -> None:
        self.name, self._config, self._inputs = name, config, inputs
        location = inputs.location(name)
        if name != config.data.name:  # No class of a user's folder is kept back for training.
            location = dataclasses.replace(location, split_fractions=(0, 0, 1))
        source = catalog.find(name, "test", location)
        self.images, self.decode = self._on_demand(source, "test")
        self.absent, self._allowed = source.absent, np.ones(len(self.images.images), bool)
        self.unlabeled_count = self.overlap = 0
        self.unlabeled_departures: list[str] = []
        if config.protocol == "cdfsl_unlabeled":
            self._find_unlabeled(source, location.root)

    @property
    def is_complete(self) -> bool | None:
        """None where there is no official copy to compare with."""
        if not (official := TARGETS.get(self.name)):
            return None
        found = len(self.images.classes), len(self.images.images)
        return found == (official.classes, official.images) and not self.absent

    def decode_all(self) -> None:
        self.decode(np.arange(len(self.images.images)))

    def cell(self, shots: int) -> "Cell":
        settings, images = self._config.eval, self.images
        shape = Shape(settings.ways, shots, settings.queries)
        needed = shots + shape.queries * (shape.ways if settings.dirichlet else 1)
        sizes = np.bincount(images.labels[self._allowed], minlength=len(images.classes))
        left_out = [name for name, size in zip(images.classes, sizes, strict=True) if size < needed]
        if (enough := len(sizes) - len(left_out)) < shape.ways:
            reason = f"{enough} classes have {needed} images, and {shape.ways} must"
            return Cell(self, shape, left_out, reason)
        rows = np.flatnonzero(self._allowed & (sizes >= needed)[images.labels])
        sample = EpisodeSampler(
            images.subset(rows), shape, settings.seed, "test", dirichlet=settings.dirichlet
        )

        def draw() -> Episodes:
            drawn = sample.first(settings.episodes).draw
            return Episodes(shape, drawn._replace(indices=rows[drawn.indices].astype(np.int32)))

        return Cell(self, shape, left_out, "", draw)

    def unlabeled(self, rows: np.ndarray | None = None) -> ImageSet:
        """All the unlabelled images or those in `rows`, decoded, as one class."""
        rows = self._unlabeled_rows if rows is None else self._unlabeled_rows[rows]
        self._decode_pool(rows)
        pixels, names = self._pool.images, {"": list(map(str, rows))}
        digest = cache.pixel_digest(pixels, rows)
        images, departures = gathered((pixels, rows)), self.unlabeled_departures
        return ImageSet(self.name, "unlabelled", images, names, digest, departures)

    @functools.cached_property
    def episode_pools(self) -> tuple[ImageSet, np.ndarray] | None:
        """Unlabelled images, and the rows of them that each episode gets: [episodes, images]."""
        settings, count = self._config.eval, self.unlabeled_count
        if not (size := min(settings.unlabeled.per_episode, count)):
            return None
        drawn = draw_rows(count, size, settings.episodes, settings.seed, "unlabelled")
        used, places = np.unique(drawn, return_inverse=True)
        return self.unlabeled(used), places

    def _find_unlabeled(self, source: Source, root: Path) -> None:
        require(
            self.name in TARGETS,
            f"{self.name} has no list of unlabelled images. Use --protocol=cdfsl for it.",
        )
        target, settings = TARGETS[self.name], self._config.eval.unlabeled
        folder = Path(settings.lists).expanduser() if settings.lists else root
        lists = [file for file in folder.glob("*") if file.name.lower() == target.list_name.lower()]
        require(
            lists or not settings.lists,
            f"There is no {folder / target.list_name}. Add it, or unset eval.unlabeled.lists.",
        )
        self._pool, self._decode_pool = self.images, self.decode
        if target.read_others:
            source = target.read_others(root)
        rows, self.unlabeled_departures = unlabeled.select(target, source, min(lists, default=None))
        require(
            len(rows),
            f"{root} has none of Track 2's unlabelled images. Add them, or use --protocol=cdfsl.",
        )
        if target.read_others:
            self._pool, self._decode_pool = self._on_demand(source, "unlabelled")
        elif settings.exclude_overlap:
            self._allowed[rows] = False
        if 0 < settings.most < len(rows):
            rows = np.sort(rows[draw_rows(len(rows), settings.most, 1, 0, "unlabelled pool")[0]])
        self._unlabeled_rows, self.unlabeled_count = rows, len(rows)
        self.overlap = 0 if target.read_others else int(self._allowed[rows].sum())

    def _on_demand(
        self, source: Source, split: str
    ) -> tuple[ImageSet, Callable[[np.ndarray], None]]:
        dataset = catalog.describe(self.name)
        decoding = self._inputs.decoding._replace(invert=dataset.invert)
        if not decoding.zoom:
            decoding = decoding._replace(zoom=self._config.eval.zoom, first_size=dataset.first_size)
        return cache.on_demand(self.name, split, source, decoding, self._inputs.cache_dir)


@dataclasses.dataclass(eq=False)
class Cell:
    """One target at one shot count.

    Attributes:
        left_out: The classes that have too few images for it.
        missing: Why it cannot be filled; empty if it can.
    """

    target: TargetData
    shape: Shape
    left_out: list[str]
    missing: str
    draw: Callable[[], Episodes] | None = None

    @functools.cached_property
    def episodes(self) -> Episodes:
        assert self.draw
        return self.draw()

    @functools.cached_property
    def rows(self) -> np.ndarray:
        """Of the target's images that its episodes use."""
        return np.unique(self.episodes.draw.indices)

    @functools.cached_property
    def fingerprint(self) -> str:
        return fingerprint(self.target.images, self.episodes.draw)

    @functools.cached_property
    def data_digest(self) -> str:
        """Of the pixels that its episodes use, unlabelled ones too."""
        digest = cache.pixel_digest(self.target.images.images, self.rows)
        if pools := self.target.episode_pools:
            return hashlib.sha256((digest + pools[0].digest).encode()).hexdigest()[:16]
        return digest

    def decode(self) -> None:
        self.target.decode(self.rows)
        _ = self.target.episode_pools

    def __str__(self) -> str:
        return f"{self.target.name} {self.shape.shots}-shot"

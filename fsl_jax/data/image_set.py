"""A split before decoding, as a reader finds it, and after."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fsl_jax.errors import UserError


class NoImagesError(UserError):
    """A split is absent or empty."""


@dataclasses.dataclass(frozen=True)
class Location:
    """Where a data set lies.

    Attributes:
        root: Its folder or file.
        split_fractions, split_seed: How to deal its classes, if it has no splits of its own.
        setting: The key that sets `root`.
        data_dir, cache_dir: Of the run.
        arrays: What a user gave from Python in place of files.
    """

    root: Path
    split_fractions: tuple[float, ...] = (0.6, 0.2, 0.2)
    split_seed: int = 0
    setting: str = "data.path"
    data_dir: Path = Path()
    cache_dir: Path = Path()
    arrays: Any = None


class Picture(NamedTuple):
    """One undecoded image: `content` is a path, a binary stream, pixels or a Pillow image."""

    where: str
    content: Any


class Source(NamedTuple):
    """What a reader returns. It is cheap to make: only `pictures` touches pixels.

    Attributes:
        classes: The names of each class's images. Classes and images are in sorted order, and
            names hold no folder or file type unless two would clash, so that copies list alike.
        stamp: Plain values that change whenever the pixels may have.
        pictures: Yields the images in the order of `classes`.
        absent: Images that a label file lists, and that are not there.
        form: In which the images were found.
    """

    classes: dict[str, list[str]]
    stamp: object
    pictures: Callable[[], Iterable[Picture]]
    absent: Sequence[str] = ()
    form: str = ""


@dataclasses.dataclass(frozen=True)
class LazyPixels:
    """Stands for an array uint8 [n, size, size, channels] whose rows `read` fetches on demand."""

    shape: tuple[int, ...]
    read: Callable[[np.ndarray], np.ndarray]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: np.ndarray | slice) -> np.ndarray:
        rows = np.arange(len(self))[rows]
        return self.read(rows.ravel()).reshape(*rows.shape, *self.shape[1:])


Pixels = np.ndarray | LazyPixels


def gathered(*parts: tuple[Pixels, np.ndarray]) -> LazyPixels:
    """Chosen rows of several arrays, one part after another, without a copy."""
    owners = np.repeat(np.arange(len(parts)), [len(rows) for _, rows in parts])
    places, shape = np.concatenate([rows for _, rows in parts]), parts[0][0].shape[1:]

    def read(rows: np.ndarray) -> np.ndarray:
        pixels = np.empty((len(rows), *shape), np.uint8)
        for number, (images, _) in enumerate(parts):
            own = owners[rows] == number
            pixels[own] = images[places[rows[own]]]
        return pixels

    return LazyPixels((len(places), *shape), read)


@dataclasses.dataclass(frozen=True)
class ImageSet:
    """The decoded images of one split, class after class.

    Attributes:
        name: The data set's name.
        split: `train`, `val` or `test`.
        images: uint8 [n, size, size, channels], usually mapped from the cache.
        classes: The names of each class's images, in the order of `images`.
        digest: A hash of the classes and, unless they are decoded on demand, the pixels.
        departures: How it differs from the official set, where its counts do not show that.
        form: In which the images were found.
    """

    name: str
    split: str
    images: Pixels
    classes: dict[str, list[str]]
    digest: str
    departures: Sequence[str] = ()
    form: str = ""

    @functools.cached_property
    def class_sizes(self) -> np.ndarray:
        return np.array([len(names) for names in self.classes.values()], np.int64)

    @functools.cached_property
    def class_starts(self) -> np.ndarray:
        return self.class_sizes.cumsum() - self.class_sizes

    @functools.cached_property
    def labels(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.classes), dtype=np.int32), self.class_sizes)

    @functools.cached_property
    def identities(self) -> list[str]:
        """`class/name` of every image."""
        return [f"{label}/{name}" for label, names in self.classes.items() for name in names]

    def subset(self, rows: Sequence[int] | np.ndarray) -> "ImageSet":
        """The images in `rows`, which rise. Classes that have none of them are gone."""
        labels, names = list(self.classes), [n for each in self.classes.values() for n in each]
        classes: dict[str, list[str]] = {}
        for row in rows:
            classes.setdefault(labels[self.labels[row]], []).append(names[row])
        images = gathered((self.images, np.asarray(rows, np.int64)))
        return dataclasses.replace(self, images=images, classes=classes)

    def with_rotations(self) -> "ImageSet":
        """Four times the classes: each quarter turn of a class is a new one."""
        turns = range(4)
        images = np.concatenate([np.rot90(self.images[:], turn, axes=(1, 2)) for turn in turns])
        classes = {
            f"{label}/rot{90 * turn:03d}": names
            for turn in turns
            for label, names in self.classes.items()
        }
        return dataclasses.replace(self, images=images, classes=classes)

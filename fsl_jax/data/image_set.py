"""A split before decoding, as a reader finds it, and after."""

import dataclasses
import functools
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np


class Picture(NamedTuple):
    """One undecoded image: `content` is a path, a binary stream or a Pillow image."""

    where: str
    content: Any


class Source(NamedTuple):
    """What a reader returns. It is cheap to make: only `pictures` touches pixels.

    Attributes:
        classes: The names of each class's images. Classes and images are in sorted order, and
            names hold no folder or file type unless two would clash, so that copies list alike.
        stamp: Plain values that change whenever the pixels may have.
        pictures: Yields the images in the order of `classes`.
    """

    classes: dict[str, list[str]]
    stamp: object
    pictures: Callable[[], Iterable[Picture]]


@dataclasses.dataclass(frozen=True)
class ImageSet:
    """The decoded images of one split, class after class.

    Attributes:
        name: The data set's name.
        split: `train`, `val` or `test`.
        images: uint8 [n, size, size, channels], usually mapped from the cache.
        classes: The names of each class's images, in the order of `images`.
        digest: A hash of the pixels and the classes.
    """

    name: str
    split: str
    images: np.ndarray
    classes: dict[str, list[str]]
    digest: str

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

    def with_rotations(self) -> "ImageSet":
        """Four times the classes: each quarter turn of a class is a new one."""
        turns = range(4)
        images = np.concatenate([np.rot90(self.images, turn, axes=(1, 2)) for turn in turns])
        classes = {
            f"{label}/rot{90 * turn:03d}": names
            for turn in turns
            for label, names in self.classes.items()
        }
        return dataclasses.replace(self, images=images, classes=classes)

"""Finds a user's pictures and embeds them, a block at a time, so that memory stays flat."""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

from fsl_jax import runtime
from fsl_jax.config.defaults import default_config
from fsl_jax.data import catalog, folders
from fsl_jax.data.decoding import Decoding
from fsl_jax.data.image_set import Picture
from fsl_jax.errors import UserError, require
from fsl_jax.evaluation.encoding import Encoder
from fsl_jax.evaluation.feature_cache import image_key
from fsl_jax.files import StrPath
from fsl_jax.learners.base import Tree
from fsl_jax.parallel import Resources
from fsl_jax.progress import progress_bar
from fsl_jax.protocols.inputs import Inputs
from fsl_jax.protocols.model import build_model
from fsl_jax.protocols.weights import find_weights

MOST_PICTURES, MOST_EXAMPLES = 1_000_000, 5000
_BLOCK_PIXELS, _LARGEST_BLOCK = 2**22, 1024
_LINK_LEVELS = 3
# Pictures that cannot be decoded are to be named, not passed over.
_SUFFIXES = folders.SUFFIXES | {
    ".jpe",
    ".heif",
    ".jp2",
    ".jxl",
    ".dng",
    ".cr2",
    ".nef",
    ".arw",
    ".dcm",
}


class Block(NamedTuple):
    """Readable pictures: their `paths`, hashes of their pixels, and `features` [n, ...]."""

    paths: list[str]
    keys: list[bytes]
    features: Tree


class Examples(NamedTuple):
    """Labelled pictures, whose `labels` [n] index `classes`."""

    classes: list[str]
    labels: np.ndarray
    pictures: Block


class Reader:
    """Looks at whole frames through the backbone that `weights` names.

    Attributes:
        learner, variables: `stage_ridge` on that backbone.
        skipped: A line for each file that could not be used, with the reason.
    """

    def __init__(
        self, weights: StrPath, backbone: str, cache_dir: StrPath | None, transductive: bool = False
    ) -> None:
        require(str(weights), "The weights must name a hub model, a model's folder or a workdir.")
        config, cache = default_config(), runtime.prepare(cache_dir)
        config.learner.name, config.learner.stage_ridge.transductive = "stage_ridge", transductive
        config.backbone.name, config.train.steps = backbone or config.backbone.name, 0
        stored = find_weights(str(weights))
        size, _, channels = stored.image_shape
        config.data.image_size = size
        model = build_model(config, stored)
        self.learner = model.learner
        self.variables = model.initialise(lambda key, x: self.learner.init(key, x, 2), 0, {})
        invert = any(catalog.DATASETS[x].invert for x in stored.seen if x in catalog.DATASETS)
        self._decoding = Decoding(size, channels, invert, draft=True)
        self.block_size = min(max(_BLOCK_PIXELS // size**2, 1), _LARGEST_BLOCK)
        shape = self.block_size // 16 + 1, size, size, channels
        self._encoder = Encoder(
            self.learner.encode,
            self.variables,
            shape,
            Resources(),
            Inputs(config, Path(), cache).feature_cache,
            quiet=True,
        )
        self.skipped: list[str] = []

    def blocks(self, paths: Sequence[str], label: str) -> Iterator[Block]:
        with (
            ThreadPoolExecutor(os.cpu_count()) as pool,
            progress_bar(label, len(paths), "picture") as bar,
        ):
            for start in range(0, len(paths), self.block_size):
                chosen = paths[start : start + self.block_size]
                decoded = dict(zip(chosen, pool.map(self._decode, chosen), strict=True))
                self.skipped += [each for each in decoded.values() if isinstance(each, str)]
                if sound := {path: x for path, x in decoded.items() if not isinstance(x, str)}:
                    pixels = np.stack(list(sound.values()))
                    features = self._encoder(pixels, np.arange(len(pixels)))
                    yield Block(list(sound), list(map(image_key, pixels)), features)
                bar.update(len(chosen))

    def examples(self, classes: dict[str, list[str]]) -> Examples:
        """From `find_examples`. A class that has no readable picture is refused."""
        label_of = {path: i for i, paths in enumerate(classes.values()) for path in paths}
        blocks = list(self.blocks(list(label_of), "Reading the examples"))
        labels = np.array([label_of[path] for block in blocks for path in block.paths], np.int32)
        for label, name in enumerate(classes):
            reasons = (line for line in self.skipped if classes[name][0] in line)
            require(
                label in labels, f"The class {name} has no readable picture. {next(reasons, '')}"
            )
        return Examples(list(classes), labels, joined(blocks))

    def _decode(self, path: str) -> np.ndarray | str:
        try:
            return self._decoding(Picture(path, path))
        except UserError as error:
            return str(error)


def joined(blocks: Sequence[Block]) -> Block:
    paths, keys, features = zip(*blocks, strict=True)
    return Block(
        [path for each in paths for path in each],
        [key for each in keys for key in each],
        jax.tree.map(lambda *each: np.concatenate(each), *features),
    )


def find_pictures(folder: StrPath, role: str) -> list[str]:
    """At any depth, sorted."""
    paths = _pictures_under(_folder(folder, role))
    require(paths, f"There is no picture in {folder}. Name a folder of JPEG or PNG files, say.")
    require(
        len(paths) <= MOST_PICTURES,
        f"{folder} has {len(paths):,} pictures, and the limit is {MOST_PICTURES:,}. Split it.",
    )
    return paths


def find_examples(folder: StrPath) -> tuple[dict[str, list[str]], list[str]]:
    """The pictures of each class folder, and a line for whatever else might have been meant."""
    root = _folder(folder, "support")
    found = {each.name: _pictures_under(each) for each in folders.subfolders(root)}
    classes = {name: paths for name, paths in found.items() if paths}
    count = sum(map(len, classes.values()))
    require(
        count <= MOST_EXAMPLES,
        f"{root} has {count:,} examples, and the limit is {MOST_EXAMPLES:,}. Use some of them.",
    )
    loose = sorted(file for file in root.iterdir() if folders.is_image(file.name))
    return classes, [
        *(f"{root / name} has no picture, so it is no class." for name in found if not found[name]),
        *(f"{file} lies in no class folder." for file in loose),
    ]


def _pictures_under(folder: Path) -> list[str]:
    return sorted(path for _, path in folders.images_under(folder, _LINK_LEVELS, _SUFFIXES))


def _folder(given: StrPath, role: str) -> Path:
    require(isinstance(given, str | os.PathLike), f"The {role} must be the path of one folder.")
    folder = Path(given).expanduser()
    require(folder.is_dir(), f"The {role} must be a folder, and there is no folder {folder}.")
    return folder

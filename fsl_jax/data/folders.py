"""Reads data sets that are folders of images, one folder a class."""

import collections
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from fsl_jax.data import splits
from fsl_jax.data.image_set import Picture, Source

# HEIC is listed, though it is not decoded, so that such photos are reported and not left out.
SUFFIXES = {
    *(".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif"),
    *(".pbm", ".pgm", ".ppm", ".heic"),
}
_SPLIT_FOLDERS = {
    "train": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
}
# Where class folders may lie. Only one group is read, as a download may hold its images twice.
_LAYOUTS = [set(_SPLIT_FOLDERS), {"images_background", "images_evaluation"}, {"data"}, {"images"}]


def read_benchmark(dataset: str, root: Path, split: str) -> Source:
    """The official classes of a split, merged from whichever split folders hold them."""
    inner = subfolders(root)
    layouts = [[f for f in inner if f.name.lower() in layout] for layout in _LAYOUTS]
    for parents in [*layouts, [root]]:
        found = {
            name: folders
            for name in splits.official_classes(dataset, split)
            if (folders := [parent / name for parent in parents if (parent / name).is_dir()])
        }
        if found:
            break
    return _source(root, found)


def read_own(root: Path, split: str, fractions: Sequence[float], seed: int) -> Source:
    """A user's class folders: under train/, val/ and test/, or else split at random by class."""
    classes = _class_folders(root)
    given: dict[str, dict[str, list[Path]]] = {}
    for name, (folder,) in classes.items():
        if name.lower() in _SPLIT_FOLDERS and (inner := _class_folders(folder)):
            given.setdefault(_SPLIT_FOLDERS[name.lower()], {}).update(inner)
    if not given:
        chosen = splits.seeded_split(classes, fractions, seed)[split]
        return _source(root, {name: classes[name] for name in chosen})
    splits.require_disjoint(
        given, root, "Point data.path at one of the folders, and it will be split by class."
    )
    return _source(root, given.get(split, {}))


def read_classes(parents: Sequence[Path]) -> Source:
    """All the class folders in the first of `parents` that has any."""
    for parent in parents:
        if parent.is_dir() and (classes := _class_folders(parent)):
            return _source(parent, classes)
    return _source(parents[0], {})


def images_by_name(root: Path, depth: int = 3) -> dict[str, str]:
    """The paths of the images under `root`, by lower-case name without suffix. Follows links."""
    found: dict[str, str] = {}
    for entry in sorted(os.scandir(root), key=lambda entry: entry.name):
        stem, suffix = os.path.splitext(entry.name)
        if _is_hidden(entry.name):
            continue
        if suffix.lower() in SUFFIXES:
            found[stem.lower()] = entry.path
        elif depth and entry.is_dir():
            found |= images_by_name(Path(entry.path), depth - 1)
    return found


def source_of(root: Path, files: Mapping[str, Sequence[tuple[str, str]]]) -> Source:
    """From each class's images under `root`, as (name without suffix, path)."""
    files = {name: sorted(files[name]) for name in sorted(files)}
    paths = [path for images in files.values() for _, path in images]
    stamp = [
        (status.st_size, status.st_mtime_ns, status.st_ctime_ns) for status in map(os.stat, paths)
    ]
    classes = {name: _unique_names(root, images) for name, images in files.items()}
    return Source(classes, stamp, lambda: (Picture(path, path) for path in paths))


def _source(root: Path, folders: Mapping[str, Sequence[Path]]) -> Source:
    files = {
        name: [x for folder in each for x in images_under(folder)] for name, each in folders.items()
    }
    return source_of(root, files)


def _unique_names(root: Path, images: Sequence[tuple[str, str]]) -> list[str]:
    """Images of one class that share a name go by their paths, so that a list can name each."""
    uses = collections.Counter(stem for stem, _ in images)
    return [
        stem if uses[stem] == 1 else Path(path).relative_to(root).as_posix()
        for stem, path in images
    ]


def images_under(folder: Path | str) -> list[tuple[str, str]]:
    """The name without its suffix, and the path, of every image at any depth."""
    images = []
    for entry in os.scandir(folder):
        if _is_hidden(entry.name):
            continue
        stem, suffix = os.path.splitext(entry.name)
        if entry.is_dir(follow_symlinks=False):
            images += images_under(entry.path)
        elif suffix.lower() in SUFFIXES:
            images.append((stem, entry.path))
    return images


def _class_folders(parent: Path) -> dict[str, list[Path]]:
    return {folder.name: [folder] for folder in subfolders(parent) if images_under(folder)}


def subfolders(parent: Path) -> list[Path]:
    return sorted(path for path in parent.iterdir() if path.is_dir() and not _is_hidden(path.name))


def is_image(name: str) -> bool:
    return os.path.splitext(name)[1].lower() in SUFFIXES and not _is_hidden(name)


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"

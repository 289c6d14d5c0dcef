"""Reads data sets that are folders of images, one folder a class."""

import collections
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

from fsl_jax.data import splits
from fsl_jax.data.image_set import Picture, Source

# HEIC is listed, though it is not decoded, so that such photos are reported and not left out.
SUFFIXES = {
    *(".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif"),
    *(".pbm", ".pgm", ".ppm", ".heic"),
}
_FORM = "image files"
# Where class folders may lie. Only one group is read, as a download may hold its images twice.
_LAYOUTS = [set(splits.SPELLINGS), {"images_background", "images_evaluation"}, {"data"}, {"images"}]

Classes = dict[str, list[Path]]


def read_benchmark(dataset: str, root: Path, split: str) -> Source | None:
    """The official classes of a split, from whichever folders hold them; None if none are here."""
    inner = subfolders(root)
    official = {each: splits.official_classes(dataset, each) for each in splits.SPLITS}
    everything = [name for names in official.values() for name in names]
    for parents in [*([f for f in inner if f.name.lower() in x] for x in _LAYOUTS), [root]]:
        held = {parent: {x for x in everything if (parent / x).is_dir()} for parent in parents}
        if any(any(images_under(parent / x)) for parent in held for x in held[parent]):
            parents, form = _few_shot_part(dataset, root, held)
            found = {x: [y / x for y in parents if x in held[y]] for x in official[split]}
            return of_folders(root, {x: y for x, y in found.items() if y})._replace(form=form)
    # Some copies of tieredImageNet name their classes otherwise.
    if dataset == "tiered_imagenet" and len(given := split_folders(root)) == len(splits.SPLITS):
        splits.require_disjoint(given, root, "Use the folders of one download.")
        return of_folders(root, given[split])
    return None


def _few_shot_part(dataset: str, root: Path, held: dict[Path, set[str]]) -> tuple[list[Path], str]:
    """Split folders may divide the classes or, as ImageNet's do, each class's images."""
    named = {splits.SPELLINGS.get(folder.name.lower()): folder for folder in held}
    if dataset == "tiered_imagenet" and "train" in named:
        tested = set(splits.official_classes(dataset, "test"))
        if (
            held[named["train"]] & tested
            and tested & set.union(*held.values()) <= held[named["train"]]
        ):
            return [named["train"]], "ImageNet's training folder"
    if all(split in named and held[named[split]] for split in splits.SPLITS):
        classes = {split: held[named[split]] for split in splits.SPLITS}
        if not set.intersection(*classes.values()):
            splits.require_disjoint(classes, root, "Remove them from where they do not belong.")
    return list(held), _FORM


def split_folders(root: Path) -> dict[str, Classes]:
    """The class folders under train/, val/ and test/."""
    given: dict[str, Classes] = {}
    for folder in subfolders(root):
        if folder.name.lower() in splits.SPELLINGS and (inner := class_folders(folder)):
            given.setdefault(splits.SPELLINGS[folder.name.lower()], {}).update(inner)
    return given


def read_classes(parents: Sequence[Path]) -> Source:
    """All the class folders in the first of `parents` that has any."""
    for parent in parents:
        if parent.is_dir() and (classes := class_folders(parent)):
            return of_folders(parent, classes)
    return of_folders(parents[0], {})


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
    classes = {name: _unique_names(root, images) for name, images in files.items()}
    return Source(
        classes, list(map(stamp, paths)), lambda: (Picture(x, x) for x in paths), form=_FORM
    )


def stamp(file: Path | str) -> tuple[int, int, int]:
    """Changes whenever the file does."""
    status = os.stat(file)
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def of_folders(root: Path, folders: Mapping[str, Sequence[Path]]) -> Source:
    files = {
        name: [x for folder in each for x in images_under(folder)] for name, each in folders.items()
    }
    return source_of(root, files)


def _unique_names(root: Path, images: Sequence[tuple[str, str]]) -> list[str]:
    """Images of one class that share a name go by their paths, so that a list can name each."""
    uses = collections.Counter(stem for stem, _ in images)
    return [
        stem if uses[stem] == 1 else Path(os.path.relpath(path, root)).as_posix()
        for stem, path in images
    ]


def images_under(
    folder: Path | str, links: int = 0, suffixes: Collection[str] = SUFFIXES
) -> Iterator[tuple[str, str]]:
    """The name without its suffix, and the path, of every image at any depth.

    Links to folders are followed in the first so many levels.
    """
    for entry in list(os.scandir(folder)):
        if _is_hidden(entry.name):
            continue
        stem, suffix = os.path.splitext(entry.name)
        if entry.is_dir(follow_symlinks=links > 0):
            yield from images_under(entry.path, links - 1, suffixes)
        elif suffix.lower() in suffixes:
            yield stem, entry.path


def class_folders(parent: Path) -> Classes:
    return {folder.name: [folder] for folder in subfolders(parent) if any(images_under(folder))}


def subfolders(parent: Path) -> list[Path]:
    return sorted(Path(x) for x in os.scandir(parent) if x.is_dir() and not _is_hidden(x.name))


def is_image(name: str) -> bool:
    return os.path.splitext(name)[1].lower() in SUFFIXES and not _is_hidden(name)


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"

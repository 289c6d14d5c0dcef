"""The forms in which people hold the four few-shot benchmarks, and which one a folder has."""

import functools
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from fsl_jax.data import containers, folders, label_tables, splits
from fsl_jax.data.containers import Packed
from fsl_jax.data.image_set import NoImagesError, Source
from fsl_jax.errors import UserError, require

_DEPTH, _MOST_SUBFOLDERS = 3, 12  # Where archives unpack to; not into class folders.
_OMNIGLOT, _CIFAR, _MINI, _TIERED = "omniglot", "cifar_fs", "mini_imagenet", "tiered_imagenet"
# `train_phase_val` and `train_phase_test` hold base classes, and so are no split.
_SPELLINGS = {
    "train": ("train_phase_train", "train"),
    "val": ("val", "validation"),
    "test": ("test",),
}


class Form(NamedTuple):
    """`read(dataset, split, *files)`. Where no file is a split's own, the official lists divide."""

    name: str
    datasets: tuple[str, ...]
    files: tuple[str, ...]
    read: Callable[..., Packed]


FORMS = (
    Form("MetaOptNet's pickles", (_CIFAR,), ("CIFAR_FS_{}.pickle",), containers.metaoptnet_pickle),
    Form("MetaOptNet's pickles", (_CIFAR,), ("{}.pickle",), containers.metaoptnet_pickle),
    Form(
        "MetaOptNet's pickles",
        (_MINI,),
        ("miniImageNet_category_split_{}.pickle",),
        containers.metaoptnet_pickle,
    ),
    Form("Ren's pickles", (_MINI,), ("mini-imagenet-cache-{}.pkl",), containers.ren_mini_pickle),
    Form(
        "Ren's pickles",
        (_TIERED,),
        ("{}_images_png.pkl", "{}_labels.pkl"),
        containers.tiered_png_pickle,
    ),
    Form("Ren's pickles", (_OMNIGLOT,), ("{}_vinyals.pkl",), containers.ren_omniglot_pickle),
    Form("Ren's pickles", (_OMNIGLOT,), ("{}_vinyals_aug90.pkl",), containers.ren_omniglot_pickle),
    Form(
        "npz, converted from BGR",
        (_TIERED,),
        ("{}_images.npz", "{}_labels.pkl"),
        containers.tiered_npz,
    ),
    Form("CIFAR-100's pickles", (_CIFAR,), ("meta", "train", "test"), containers.cifar_pickles),
    Form("torchmeta's HDF5", (_MINI, _TIERED), ("{}_data.hdf5",), containers.torchmeta_hdf5),
    Form("torchmeta's HDF5", (_CIFAR, _OMNIGLOT), ("data.hdf5",), containers.torchmeta_hdf5),
)


def read(dataset: str, root: Path, split: str) -> Source:
    """From the first form found, nearest to `root` first. Empty if there is none."""
    for place in _places(root):
        files = {each.name.lower(): Path(each) for each in os.scandir(place) if each.is_file()}
        source = (
            _from_tables(dataset, place, files, split)
            or (dataset != _TIERED and folders.read_benchmark(dataset, place, split))
            or _from_containers(dataset, place, files, split)
            or (dataset == _TIERED and folders.read_benchmark(dataset, place, split))
        )
        if source:
            return source
    return Source({}, (), list)


def _places(root: Path) -> Iterator[Path]:
    level = [root]
    for _ in range(_DEPTH + 1):
        yield from level
        inner = map(folders.subfolders, level)
        level = [folder for each in inner if len(each) <= _MOST_SUBFOLDERS for folder in each]


def _from_containers(
    dataset: str, place: Path, files: dict[str, Path], split: str
) -> Source | None:
    for form in (form for form in FORMS if dataset in form.datasets):
        found = {each: [_named(files, x, each) for x in form.files] for each in splits.SPLITS}
        if not any(first for first, *_ in found.values()):
            continue
        for file, pattern in zip(found[split], form.files, strict=True):
            missing = place / pattern.format(
                _SPELLINGS[split][0] if "category" in pattern else split
            )
            if not file:
                error = UserError if any(found[split]) or "{}" not in pattern else NoImagesError
                raise error(f"{missing} is missing. Unpack the whole download there.")
        own = tuple(filter(None, found[split]))
        if "{}" in form.files[0]:
            present = {each: tuple(filter(None, x)) for each, x in found.items() if all(x)}
            packs = {x: _packed(form, dataset, x, y, _stamp(y)) for x, y in present.items()}
            listings = {each: packed.rows for each, packed in packs.items()}
            splits.require_disjoint(listings, place, "Use the files of one download.")
            packed, classes = packs[split], list(listings[split])
        else:
            packed = _packed(form, dataset, "", own, _stamp(own))
            classes = splits.official_classes(dataset, split)
        return packed.source(classes, own[0], _stamp(own))._replace(form=form.name)
    return None


@functools.lru_cache(maxsize=3)
def _packed(form: Form, dataset: str, split: str, files: tuple[Path, ...], stamp: object) -> Packed:
    """Each split is compared with the others, and a pickle is listed only by loading all of it."""
    with containers.understood(files[0]):
        return form.read(dataset, split, *files)


def _from_tables(dataset: str, place: Path, files: dict[str, Path], split: str) -> Source | None:
    """Class folders need no tables, unless they are ImageNet's, from which Ravi's choose."""
    tables = {each: file for each in splits.SPLITS if (file := _named(files, "{}.csv", each))}
    if not tables or not (index := label_tables.ImageIndex(place)):
        return None
    has_classes = folders.read_benchmark(dataset, place, split)
    if has_classes and not (dataset == _MINI and index.imagenet):
        return None
    listed = {each: label_tables.read(file) for each, file in tables.items()}
    if has_classes and not any(index.find(row) for rows in listed.values() for row in rows):
        return None
    require(split in tables, f"{place / split}.csv is missing. Put it beside the other tables.")
    official = {x.casefold(): x for y in splits.SPLITS for x in splits.official_classes(dataset, y)}
    for rows in listed.values():
        rows[:] = [
            row._replace(label=official.get(row.label.casefold(), row.label)) for row in rows
        ]
    classes = {each: {row.label for row in rows} for each, rows in listed.items()}
    splits.require_disjoint(classes, place, "Use the tables of one download.")
    return index.source(listed[split])


def _named(files: dict[str, Path], pattern: str, split: str) -> Path | None:
    names = (pattern.format(spelling).lower() for spelling in _SPELLINGS[split])
    return next((files[name] for name in names if name in files), None)


def _stamp(files: tuple[Path, ...]) -> tuple[tuple[int, int, int], ...]:
    return tuple(map(folders.stamp, files))

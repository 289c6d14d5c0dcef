"""A user's own data: class folders, a table or arrays, with given splits or a seeded one."""

import hashlib
import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from fsl_jax.data import containers, folders, label_tables, splits
from fsl_jax.data.image_set import Location, Source
from fsl_jax.data.safe_pickle import text
from fsl_jax.data.text_files import require_no_web_page
from fsl_jax.errors import UserError, look_up, require

_TABLES = ".csv", ".tsv"


def read(location: Location, split: str) -> Source:
    root = location.root
    if location.arrays is not None:
        return _from_arrays(location, location.arrays, split)
    if root.suffix.lower() == ".npz" and root.is_file():
        require_no_web_page(root)
        with containers.understood(root), np.load(root) as archive:
            names = ", ".join(archive)
            require(
                {"images", "labels"} <= set(archive),
                f"{root} must hold `images` and `labels`, not {names}.",
            )
            return _from_arrays(location, (archive["images"], archive["labels"]), split)
    if root.is_file():
        return _from_tables(location, [root], split)
    classes = folders.class_folders(root)
    given = folders.split_folders(root)
    tables = sorted(x for x in root.glob("[!.]*") if x.suffix.lower() in _TABLES and x.is_file())
    has_classes = given or sum(name.lower() not in splits.SPELLINGS for name in classes) > 1
    if tables and (not has_classes or any(map(_cuts_across_folders, tables))):
        return _from_tables(location, tables, split)
    if not given:
        return from_class_folders(location, root, split)
    splits.require_disjoint(
        given, root, "Point data.path at one of the folders, and it will be split by class."
    )
    return folders.of_folders(root, given.get(split, {}))


def from_class_folders(location: Location, root: Path, split: str) -> Source:
    classes = folders.class_folders(root)
    return folders.of_folders(root, {x: classes[x] for x in _dealt(location, classes, split)})


def _cuts_across_folders(table: Path) -> bool:
    """Whether it gives the images of one folder different labels, which is then no class."""
    try:
        rows, index = label_tables.read(table), label_tables.ImageIndex(table.parent)
        pairs = {
            (os.path.dirname(x[1]), row.label.casefold()) for row in rows if (x := index.find(row))
        }
    except UserError:  # Some other table.
        return False
    return len(pairs) > len({folder for folder, _ in pairs})


def _from_tables(location: Location, tables: list[Path], split: str) -> Source:
    """One table, with or without a `split` column; or one for each split, named after it."""
    named = [file for file in tables if file.stem.lower() in splits.SPELLINGS]
    if len(named) > 1:
        rows = [x._replace(split=y.stem.lower()) for y in named for x in label_tables.read(y)]
    else:
        require(
            len(tables) == 1,
            f"{location.root} holds {', '.join(file.name for file in tables)}. Name the one with "
            f"the labels in {location.setting}.",
        )
        rows = label_tables.read(tables[0])
    index = label_tables.ImageIndex(tables[0].parent)
    labelled = index.labelled(rows)
    if any(row.split for row in rows):
        given: dict[str, set[str]] = {}
        for row, _ in labelled:
            name = look_up(f"split in {row.where}:", row.split, splits.SPELLINGS)
            given.setdefault(name, set()).add(row.label)
        mend = "Use one table without a split column, and it will be split by class."
        splits.require_disjoint(given, location.root, mend)
        chosen = given.get(split, set())
    else:
        chosen = set(_dealt(location, {row.label for row, _ in labelled}, split))
    return index.source_of(each for each in labelled if each[0].label in chosen)


def _from_arrays(location: Location, arrays: Any, split: str) -> Source:
    if isinstance(arrays, Mapping):
        pairs = {look_up("split", str(x), splits.SPELLINGS): _checked(y) for x, y in arrays.items()}
        classes = {name: set(labels) for name, (_, labels) in pairs.items()}
        splits.require_disjoint(classes, "the arrays", "Give one pair, and it is split by class.")
        if split not in pairs:
            return Source({}, (), list)
        (images, labels), chosen = pairs[split], list(classes[split])
    else:
        images, labels = _checked(arrays)
        chosen = _dealt(location, set(labels), split)
    change = (lambda x: np.rint(255 * x).astype(np.uint8)) if images.dtype.kind == "f" else np.uint8
    packed = containers.in_memory(
        containers.by_label(labels, str), lambda: images, len(images), change
    )
    stamp = images.shape, images.dtype.str, hashlib.sha256(images.data).hexdigest()
    return packed.source(chosen, "the arrays", stamp)._replace(form="arrays")


def _checked(pair: Any) -> tuple[np.ndarray, list[str]]:
    require(
        isinstance(pair, tuple | list) and len(pair) == 2,
        "The data must be a pair (images, labels), or a dictionary of such pairs by split.",
    )
    require(
        hasattr(pair[0], "shape") or len(set(map(np.shape, pair[0]))) == 1,
        "The images must have one size. Resize them, or save them as files in class folders.",
    )
    images, labels = np.ascontiguousarray(pair[0]), np.asarray(pair[1])
    require(
        images.ndim >= 3 and images.shape[3:] in ((), (1,), (3,), (4,)) and images.size,
        f"Images must be [n, height, width] or [n, height, width, 1 or 3], not "
        f"{list(images.shape)}. Move the channels last.",
    )
    require(
        labels.shape == images.shape[:1],
        f"There are {len(images):,} images, so the labels must be [{len(images)}], not "
        f"{list(labels.shape)}.",
    )
    most = 1 if images.dtype.kind == "f" else 255
    require(
        images.dtype.kind in "uif" and images.min() >= 0 and images.max() <= most,
        "Pixels must be whole numbers from 0 to 255, or floats from 0 to 1. Undo any normalising.",
    )
    names = [label_tables.plain_label(text(label)) for label in labels.tolist()]
    require(not {"nan", "None", ""} & set(names), "A label is missing. Remove that image.")
    return images, names


def _dealt(location: Location, classes: Collection[str], split: str) -> list[str]:
    return splits.seeded_split(classes, location.split_fractions, location.split_seed)[split]

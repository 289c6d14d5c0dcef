"""Which images of a target Track 2 may use without their labels."""

import os
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fsl_jax.data.folders import SUFFIXES
from fsl_jax.data.image_set import Source
from fsl_jax.data.targets import Target, name_of
from fsl_jax.data.text_files import read_lines
from fsl_jax.errors import require


class Selection(NamedTuple):
    """The unlabelled `rows` of a source, and why they may not be the official ones."""

    rows: np.ndarray
    departures: list[str]


def select(target: Target, source: Source, file: Path | None) -> Selection:
    """The images that `file` lists or, without one, those that the official list's rule gives."""
    images = [(label, name) for label, names in source.classes.items() for name in names]
    by_rule = np.array([target.is_unlabeled(label) for label, _ in images], bool)
    chosen, departures = by_rule, []
    if file:
        # A name alone may recur in other classes, so a folder counts where it is a class.
        labels = {label.lower() for label in source.classes}
        wanted = {(folder * (folder in labels), name) for folder, name in read_list(file)}
        keys = [((label.lower(), name_of(name)), ("", name_of(name))) for label, name in images]
        chosen = np.array([not wanted.isdisjoint(each) for each in keys], bool)
        require(chosen.any(), f"None of the images that {file} lists is there. Mend or remove it.")
        if absent := sorted(wanted.difference(*keys)):
            departures.append(
                f"{len(absent):,} unlabelled images are absent, such as {absent[0][1]}"
            )
        if (chosen != by_rule).any():
            departures.append(f"{file.name} is not the official list")
    if chosen.sum() != target.unlabeled:
        departures.append(f"it has {chosen.sum():,} unlabelled images, not {target.unlabeled:,}")
    return Selection(np.flatnonzero(chosen), departures)


def read_list(file: Path) -> set[tuple[str, str]]:
    """Each image's folder and name, in lower case. A line with none, as a title, is skipped."""
    listed = set()
    for line in read_lines(file):
        *folders, name = line.strip(' \t",;').replace("\\", "/").lower().split("/")
        if os.path.splitext(name)[1] in SUFFIXES:
            listed.add(("".join(folders[-1:]), name_of(name)))
    require(listed, f"{file} names no image file. It must have one path a line; or remove it.")
    return listed

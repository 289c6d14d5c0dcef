"""Decodes each split once, into a memory-mapped array."""

import hashlib
import itertools
import math
import shutil
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import filelock
import numpy as np
import PIL

from fsl_jax import files
from fsl_jax.data.decoding import Decoding
from fsl_jax.data.image_set import ImageSet, Source
from fsl_jax.errors import require
from fsl_jax.progress import progress_bar

_VERSION = 1  # Raise it when decoding changes.
_TASK_SIZE, _TASKS_AT_ONCE = 64, 32


def cached(name: str, split: str, source: Source, decoding: Decoding, cache_dir: Path) -> ImageSet:
    """The source's pixels. Any change to its files, or to the decoding, makes a new entry."""
    recipe = _VERSION, PIL.__version__, tuple(decoding), source.classes, source.stamp
    entry = cache_dir / "images" / f"{name}-{split}-{_hash(recipe).hexdigest()[:16]}"
    if not entry.exists():
        entry.parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(f"{entry}.lock"):
            if not entry.exists():  # Another process may have filled it while we waited.
                with files.atomically(entry) as scratch:
                    _fill(scratch, source, decoding, f"Decoding {name} {split}")
    images = np.load(entry / "images.npy", mmap_mode="r")
    return ImageSet(name, split, images, source.classes, (entry / "digest").read_text())


def _fill(folder: Path, source: Source, decoding: Decoding, label: str) -> None:
    count = sum(map(len, source.classes.values()))
    shape = (count, decoding.size, decoding.size, decoding.channels)
    folder.mkdir()
    require(
        math.prod(shape) < shutil.disk_usage(folder).free,
        f"{label} needs {math.prod(shape) / 1e9:.1f} GB in {folder.parent}, which has less free. "
        "Make room, choose another --cache_dir, or lower data.image_size.",
    )
    digest = _hash(source.classes)
    with (folder / "images.npy").open("wb") as stream, progress_bar(label, count, "image") as bar:
        header = {"descr": "|u1", "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(stream, header)
        for pixels in _decoded(source, decoding):
            stream.write(pixels.data)
            digest.update(pixels.data)
            bar.update(len(pixels))
    (folder / "digest").write_text(digest.hexdigest()[:16])


def _decoded(source: Source, decoding: Decoding) -> Iterator[np.ndarray]:
    """Batches of pixels in order, with only a few tasks in flight so that memory stays flat."""
    pictures = iter(source.pictures())
    tasks = iter(lambda: list(itertools.islice(pictures, _TASK_SIZE)), [])
    with ThreadPoolExecutor() as pool:
        while group := list(itertools.islice(tasks, _TASKS_AT_ONCE)):
            yield from pool.map(lambda task: np.stack([decoding(each) for each in task]), group)


def _hash(value: object) -> "hashlib._Hash":
    return hashlib.sha256(ascii(value).encode())

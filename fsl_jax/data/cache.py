"""Decodes each split once, into a memory-mapped array."""

import hashlib
import math
import os
import re
import shutil
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, islice
from pathlib import Path

import filelock
import numpy as np
import PIL
from numpy.lib.format import open_memmap

from fsl_jax import files
from fsl_jax.data.decoding import Decoding
from fsl_jax.data.image_set import ImageSet, LazyPixels, Picture, Pixels, Source
from fsl_jax.errors import require
from fsl_jax.progress import progress_bar

_VERSION = 2  # Raise it when decoding changes.
_TASK_SIZE, _TASKS_AT_ONCE, _ROWS_A_COMMIT = 64, 32, 1024
_QUICK_SECONDS = 3e-4  # For an image.


def cached(name: str, split: str, source: Source, decoding: Decoding, cache_dir: Path) -> ImageSet:
    """The source's pixels. Any change to its files, or to the decoding, makes a new entry."""

    def fill(folder: Path) -> None:
        shape, digest, label = _shape(source, decoding), _hash(source.classes), f"{name} {split}"
        require_room(folder, math.prod(shape), f"Decoding {label}")
        with (folder / "images.npy").open("wb") as stream:
            header = {"descr": "|u1", "fortran_order": False, "shape": shape}
            np.lib.format.write_array_header_1_0(stream, header)
            for pixels in _decoded(source.pictures(), shape[0], decoding, label):
                stream.write(pixels.data)
                digest.update(pixels.data)
        (folder / "digest").write_text(digest.hexdigest()[:16])

    entry = _entry(f"{name}-{split}", source, decoding, cache_dir, fill)
    images = np.load(entry / "images.npy", mmap_mode="r")
    return ImageSet(
        name, split, images, source.classes, (entry / "digest").read_text(), form=source.form
    )


def on_demand(
    name: str, split: str, source: Source, decoding: Decoding, cache_dir: Path
) -> tuple[ImageSet, Callable[[np.ndarray], None]]:
    """As `cached`, but an image is decoded when it is first read, and takes no room before.

    Also gives a function that decodes many rows ahead of their use.
    """
    shape, pictures = _shape(source, decoding), list(source.pictures())

    def allocate(folder: Path) -> None:
        open_memmap(folder / "images.npy", "w+", np.uint8, shape)
        open_memmap(folder / "decoded.npy", "w+", bool, shape[:1])

    entry = _entry(f"{name}-{split}-on-demand", source, decoding, cache_dir, allocate)
    images, decoded = (open_memmap(entry / f"{file}.npy", "r+") for file in ("images", "decoded"))

    def decode(rows: np.ndarray) -> None:
        if decoded[rows].all():
            return
        with filelock.FileLock(f"{entry}.lock"), (entry / "images.npy").open("r+b", 0) as stream:
            rows = np.unique(rows[~decoded[rows]])
            require_room(entry, len(rows) * math.prod(shape[1:]), f"Decoding {name}")
            batches = _decoded((pictures[row] for row in rows), len(rows), decoding, name)
            for place, (row, pixels) in enumerate(
                zip(rows, chain.from_iterable(batches), strict=True)
            ):
                # Not through the mapping, where a full disk would kill the process.
                os.pwrite(stream.fileno(), pixels.data, images.offset + int(row) * pixels.nbytes)
                if place % _ROWS_A_COMMIT == 0 or place == len(rows) - 1:
                    os.fsync(stream.fileno())
                    decoded[rows[: place + 1]] = True

    def read(rows: np.ndarray) -> np.ndarray:
        decode(rows)
        return images[rows]

    digest = _hash(source.classes).hexdigest()[:16]
    return ImageSet(
        name, split, LazyPixels(shape, read), source.classes, digest, form=source.form
    ), decode


def pixel_digest(images: Pixels, rows: np.ndarray) -> str:
    digest = hashlib.sha256()
    for start in range(0, len(rows), _ROWS_A_COMMIT):
        digest.update(images[rows[start : start + _ROWS_A_COMMIT]].data)
    return digest.hexdigest()[:16]


def _entry(
    label: str, source: Source, decoding: Decoding, cache_dir: Path, fill: Callable[[Path], None]
) -> Path:
    recipe = _VERSION, PIL.__version__, tuple(decoding), source.classes, source.stamp
    name = re.sub(r"[:/]", "-", label)
    return filled(cache_dir / "images" / f"{name}-{_hash(recipe).hexdigest()[:16]}", fill)


def filled(entry: Path, fill: Callable[[Path], None]) -> Path:
    """A folder that is filled once, whichever processes ask for it and whenever they die."""
    if not entry.exists():
        entry.parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(f"{entry}.lock"):
            if not entry.exists():  # Another process may have filled it while we waited.
                with files.atomically(entry) as scratch:
                    scratch.mkdir()
                    fill(scratch)
    return entry


def _shape(source: Source, decoding: Decoding) -> tuple[int, ...]:
    return sum(map(len, source.classes.values())), decoding.size, decoding.size, decoding.channels


def require_room(folder: Path, size: int, work: str) -> None:
    require(
        size < shutil.disk_usage(folder).free,
        f"{work} needs {size / 1e9:.1f} GB in {folder.parent}, which has less free. Make room, or "
        "choose another --cache_dir.",
    )


def _decoded(
    pictures: Iterable[Picture], count: int, decoding: Decoding, label: str
) -> Iterator[np.ndarray]:
    """Batches of pixels in order, with only a few tasks in flight so that memory stays flat."""

    def decode(task: list[Picture]) -> np.ndarray:
        return np.stack([decoding(each) for each in task])

    waiting = iter(pictures)
    tasks = iter(lambda: list(islice(waiting, _TASK_SIZE)), [])
    threads = 1
    with progress_bar(f"Decoding {label}", count, "image") as bar:
        while group := list(islice(tasks, _TASKS_AT_ONCE if bar.n else 2)):
            start = time.process_time()
            with ThreadPoolExecutor(threads) as pool:
                batches = list(pool.map(decode, group))
            done = sum(map(len, batches))
            # Threads slow small images down, whose time is Python's and not the codec's.
            threads = (
                1 if time.process_time() - start < _QUICK_SECONDS * done else os.cpu_count() or 1
            )
            yield from batches
            bar.update(done)


def _hash(value: object) -> "hashlib._Hash":
    return hashlib.sha256(ascii(value).encode())

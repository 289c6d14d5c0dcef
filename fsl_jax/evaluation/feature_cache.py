"""Embeddings on disk: a database for each program and set of weights, and a row for each image.

A row's key is a hash of the image's pixels, so a changed image or preprocessing is never served
stale, and data sets that share images share rows.
"""

import contextlib
import hashlib
import shutil
import sqlite3
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from fsl_jax.errors import UserError

_IN_USE_SECONDS, _LOCK_SECONDS = 3600, 600


class Store:
    """Rows of float32. A killed process loses only its last `put`."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    def __contains__(self, key: bytes) -> bool:
        return bool(self._database.execute("SELECT 1 FROM rows WHERE key = ?", [key]).fetchone())

    def get(self, keys: Sequence[bytes]) -> np.ndarray:
        found = (self._database.execute("SELECT row FROM rows WHERE key = ?", [k]) for k in keys)
        return np.stack([np.frombuffer(each.fetchone()[0], np.float32) for each in found])

    def put(self, keys: Sequence[bytes], rows: np.ndarray) -> None:
        with self._database:
            pairs = zip(keys, map(np.ndarray.tobytes, rows.astype(np.float32)), strict=True)
            self._database.executemany("INSERT OR IGNORE INTO rows VALUES (?, ?)", pairs)


class FeatureCache(NamedTuple):
    """The databases in `folder`, which together stay under `limit_mb`.

    A backbone that takes fewer than `least_work` operations for an image is not cached.
    """

    folder: Path
    limit_mb: int
    least_work: float = 0

    @contextlib.contextmanager
    def open(self, name: str) -> Iterator[Store]:
        file = self.folder / f"{name}.sqlite"
        self.folder.mkdir(parents=True, exist_ok=True)
        file.touch()  # Marks it as recently used.
        try:
            with contextlib.closing(sqlite3.connect(file, _LOCK_SECONDS)) as database:
                database.execute("CREATE TABLE IF NOT EXISTS rows (key BLOB PRIMARY KEY, row BLOB)")
                yield Store(database)
        except sqlite3.Error as error:
            raise UserError(f"Cannot use {file} ({error}). Delete it, and try again.") from None

    def make_room(self, size: int) -> bool:
        """Deletes the longest unused databases until `size` more bytes fit, if that can be."""
        files = {file: file.stat() for file in self.folder.glob("*.sqlite")}
        free = min(
            self.limit_mb * 2**20 - sum(status.st_size for status in files.values()),
            shutil.disk_usage(self.folder).free // 2,
        )
        idle = [file for file in files if files[file].st_mtime < time.time() - _IN_USE_SECONDS]
        if size and size > free + sum(files[file].st_size for file in idle):
            return False
        for file in sorted(idle, key=lambda file: files[file].st_mtime):
            if size > free:
                file.unlink(missing_ok=True)
                free += files[file].st_size
        return True


def program_name(program: jax.stages.Lowered, weights: Any) -> str:
    """Changes with the weights, and with whatever code or option changes what is computed."""
    digest = hashlib.sha256(f"{jax.default_backend()} {program.as_text()}".encode())
    for leaf in jax.tree.leaves(weights):
        digest.update(np.ascontiguousarray(leaf).data)
    return digest.hexdigest()[:24]


def image_key(pixels: np.ndarray) -> bytes:
    return hashlib.sha256(np.ascontiguousarray(pixels).data).digest()

"""Data sets in MNIST's format (LeCun, Cortes and Burges): four IDX files, plain or gzipped."""

import gzip
import hashlib
import math
import re
import struct
import zlib
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fsl_jax.data.text_files import require_no_web_page
from fsl_jax.errors import UserError, require

_MAX_BYTES, _MAX_SIDE = 2 * 10**9, 128
MNIST_DIGESTS = {"train": "edc0d1098aa497be", "test": "c3f9adf9c66efb57"}
GUIDANCE = (
    "It must hold train-images-idx3-ubyte, train-labels-idx1-ubyte, t10k-images-idx3-ubyte and, if "
    "the test set is labelled, t10k-labels-idx1-ubyte; each may end in .gz. MNIST's are at "
    "https://github.com/cvdfoundation/mnist."
)


class Labelled(NamedTuple):
    """uint8 `images` [n, height, width], and their `labels` [n] if they are known."""

    images: np.ndarray
    labels: np.ndarray | None

    @property
    def digest(self) -> str:
        digest = hashlib.sha256(self.images.data)
        digest.update(b"" if self.labels is None else self.labels.astype(np.uint8).data)
        return digest.hexdigest()[:16]


def read_split(root: Path, split: str) -> Labelled:
    """`split` is `train`, which must have labels, or `test`."""
    require(
        root.is_dir(),
        f"There is no folder {root}. Run `fsl-jax prepare mnist`, put the data there, or name "
        f"its place with --data_dir or --config.data.path. {GUIDANCE}",
    )
    pictures, marks = (_find(root, split, kind) for kind in ("images", "labels"))
    if not pictures or (split == "train" and not marks):
        raise UserError(f"{root} has no {split} {'labels' if pictures else 'images'}. {GUIDANCE}")
    images = read_idx(pictures, rank=3)
    require(
        images.size and max(images.shape[1:]) <= _MAX_SIDE,
        f"{pictures} must hold one or more images of up to {_MAX_SIDE} pixels a side.",
    )
    if not marks:
        return Labelled(images, None)
    labels = read_idx(marks, rank=1).astype(np.int32)
    require(
        len(labels) == len(images),
        f"{marks} has {len(labels):,} labels, but {pictures} has {len(images):,} images. Get both "
        "from one source.",
    )
    return Labelled(images, labels)


def read_idx(file: Path, rank: int) -> np.ndarray:
    """An array of bytes with `rank` axes."""
    require_no_web_page(file)
    try:
        with gzip.open(file) if file.suffix.lower() == ".gz" else file.open("rb") as stream:
            magic, *shape = struct.unpack(f">{rank + 1}I", stream.read(4 * rank + 4))
            require(
                magic == 0x800 + rank,
                f"{file} is not an IDX file of bytes with {rank} axes. If it is gzipped, end its "
                "name in .gz; otherwise get it again.",
            )
            size = math.prod(shape)
            require(size <= _MAX_BYTES, f"{file} announces {size / 1e9:,.1f} GB; the limit is 2.")
            content = stream.read(size + 1)
    except (EOFError, struct.error, gzip.BadGzipFile, zlib.error) as error:
        raise UserError(
            f"{file} is truncated or damaged ({error}). Get it again; if it has been unpacked, "
            "take .gz off its name."
        ) from None
    require(
        len(content) == size,
        f"{file} is {'truncated' if len(content) < size else 'too long'}: its header announces "
        f"{size:,} bytes. Get it again.",
    )
    return np.frombuffer(content, np.uint8).reshape(shape)


def _find(root: Path, split: str, kind: str) -> Path | None:
    """At most two folders down, as torchvision and Kaggle keep them. Copies of one file are one."""
    words = "train" if split == "train" else "t10k|test"
    pattern = re.compile(
        rf"([^.].*)?({words})[-_.]{kind}[-_.]idx\d[-_.]ubyte(\.gz)?", re.IGNORECASE
    )
    for depth in range(3):
        files = sorted(file for file in root.glob("*/" * depth + "*") if file.is_file())
        if matches := {file: m[1] or "" for file in files if (m := pattern.fullmatch(file.name))}:
            kinds = {(file.parent, prefix): file for file, prefix in reversed(matches.items())}
            require(
                len(kinds) == 1,
                f"There are several sets of {split} {kind}: {', '.join(map(str, kinds.values()))}."
                " Give each a folder, and name one in data.path.",
            )
            return next(iter(kinds.values()))
    return None

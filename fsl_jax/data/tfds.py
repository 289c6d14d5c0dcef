"""TensorFlow Datasets, unpacked once into the plain forms that the other readers take.

TFDS shuffles its examples, and decodes JPEG otherwise than Pillow. So the stored bytes are written
out as they are, under their original names or in their original order, and later runs import
neither TFDS nor TensorFlow.
"""

import functools
import hashlib
import io
import os
import struct
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import filelock
import numpy as np
from PIL import Image

from fsl_jax import files
from fsl_jax.data import cache, feeders, folders, own
from fsl_jax.data.image_set import Location, Source
from fsl_jax.errors import UserError, require
from fsl_jax.progress import progress_bar

PREFIX = "tfds:"
_NAME_FEATURES = "filename", "file_name", "image/filename"
_OVERLAPPING_SPLITS = "small1", "small2"  # Omniglot's.
_DRAWINGS = 20


class Example(NamedTuple):
    """`place` is its number in the original files, or its name if that is known."""

    place: int | str
    label: int
    class_name: str
    content: bytes


def read(name: str, location: Location, split: str) -> Source:
    """All of TFDS's splits together, dealt by class."""
    root = unpacked(name, location, write_folders)
    return own.from_class_folders(location, root, split)._replace(form="TFDS")


def unpacked(name: str, location: Location, write: Callable[[Path, Path], None]) -> Path:
    """The folder in the cache that `write` has filled from the prepared data set."""
    if not (prepared := find(name, location)):
        raise UserError(
            f"{name} is not prepared in {' or '.join(map(str, _homes(name, location)))}. Run "
            f"`fsl-jax prepare {name}`, or name TFDS's folder with --config.{location.setting}."
        )
    stamp = write.__name__, [folders.stamp(file) for file in sorted(prepared.iterdir())]
    digest = hashlib.sha256(ascii(stamp).encode()).hexdigest()[:16]
    return cache.filled(location.cache_dir / "tfds" / digest, functools.partial(write, prepared))


def find(name: str, location: Location) -> Path | None:
    """The newest version's folder, for `NAME`, `NAME/CONFIG` or either with `:VERSION`."""
    dataset, _, version = name.removeprefix(PREFIX).partition(":")
    for home in _homes(name, location):
        patterns = "", f"{dataset}/{version or '*.*.*'}/", f"{dataset}/*/{version or '*.*.*'}/"
        for pattern in patterns:
            found = [file.parent for file in home.glob(f"{pattern}dataset_info.json")]
            found = [x for x in found if not pattern or x.name.replace(".", "").isdecimal()]
            configs = sorted({each.parent.name for each in found})
            require(
                len(configs) < 2,
                f"{name} has the configs {', '.join(configs)}. Name one, as in {name}/CONFIG.",
            )
            if found:
                return max(found, key=lambda x: [part.zfill(9) for part in x.name.split(".")])
    return None


def download(name: str, location: Location, home: Path) -> Path:
    """A prepared copy's folder. If there is none, TFDS makes one in `home`."""
    if prepared := find(name, location):
        return prepared
    try:
        builder = _library().builder(name.removeprefix(PREFIX), data_dir=os.fspath(home))
        _features(builder)
        builder.download_and_prepare()
    except UserError:
        raise
    except Exception as error:  # Those of TFDS, its HTTP library and each data set's own code.
        cause = " ".join(str(error).split())[:300]
        raise UserError(
            f"TFDS could not prepare {name} ({type(error).__name__}: {cause}). Check the name and "
            "the network."
        ) from None
    return Path(builder.data_dir)


def install(prepared: Path, write: Callable[[Path, Path], None], root: Path) -> None:
    """Makes `root`, which is absent or empty, a plain copy of a prepared data set."""
    root.parent.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(root.with_name(f".{root.name}.lock")):
        if not any(root.glob("*")):
            with files.atomically(root) as scratch:
                scratch.mkdir()
                write(prepared, scratch)


def write_folders(prepared: Path, root: Path) -> None:
    """Class folders. Images that have no name are named by their split and original place."""
    for split, examples in _splits(prepared, root):
        for place, _, class_name, content in examples:
            stem = f"{split}_{place:08d}" if isinstance(place, int) else place
            suffix = ".png" if content.startswith(b"\x89PNG") else ".jpg"
            (folder := root / class_name).mkdir(parents=True, exist_ok=True)
            file, number = folder / f"{stem}{suffix}", 1
            while file.exists() and file.read_bytes() != content:
                file, number = folder / f"{stem} {number}{suffix}", number + 1
            file.write_bytes(content)


def write_idx(prepared: Path, root: Path) -> None:
    """MNIST's four files."""
    for split, examples in _splits(prepared, root):
        _, labels, _, contents = zip(*sorted(examples), strict=True)
        images = [np.asarray(Image.open(io.BytesIO(each)).convert("L")) for each in contents]
        require(
            len({each.shape for each in images}) == 1 and max(labels) < 256,
            f"{prepared} must have images of one size, and at most 256 classes, as MNIST has.",
        )
        for kind, array in (("images", np.stack(images)), ("labels", np.array(labels, np.uint8))):
            header = struct.pack(f">{array.ndim + 1}I", 0x800 + array.ndim, *array.shape)
            (root / f"{split}-{kind}-idx{array.ndim}-ubyte").write_bytes(header + array.tobytes())


def _splits(prepared: Path, destination: Path) -> Iterator[tuple[str, Iterator[Example]]]:
    try:
        builder = _library().builder_from_directory(os.fspath(prepared))
    except Exception as error:
        raise UserError(f"TFDS cannot open {prepared} ({error}). Prepare it again.") from None
    cache.require_room(destination, builder.info.dataset_size, f"Unpacking {builder.name}")
    for split in sorted(set(builder.info.splits) - set(_OVERLAPPING_SPLITS)):
        yield split, _examples(builder, split)


def _examples(builder: Any, split: str) -> Iterator[Example]:
    image, label = _features(builder)
    count, classes = builder.info.splits[split].num_examples, builder.info.features[label].names
    places = range(count) if builder.info.disable_shuffling else _as_stored(range(count), split)
    drawn: Counter[int] = Counter()
    with progress_bar(f"Unpacking {split}", count, "image") as bar:
        for place, record in zip(places, _records(builder, split, image), strict=True):
            bar.update()
            if (number := int(record[label])) < 0:  # A test split's labels may be withheld.
                continue
            name: int | str = place
            class_name = classes[number].replace("/", "_").lstrip(".") or f"class {number}"
            if feature := next((key for key in _NAME_FEATURES if key in record), None):
                name = Path(os.fsdecode(record[feature])).stem.lstrip(".")
            elif builder.name == "omniglot":
                alphabet, _, character = class_name.rpartition("_")
                keys = (f"{class_name}_{number + 1:04d}_{i + 1:02d}.png" for i in range(_DRAWINGS))
                name = _as_stored(keys, split)[drawn[number]][-11:-4]
                class_name = f"{alphabet}/character{int(character) + 1:02d}"
                drawn[number] += 1
            yield Example(name, number, class_name, record[image])


def _records(builder: Any, split: str, image: str) -> Iterator[dict[str, Any]]:
    """In the order of the files, with the image undecoded."""
    tfds = _library()
    decoders = {image: tfds.decode.SkipDecoding()}
    try:
        if "array_record" in str(builder.info.file_format).lower():
            yield from builder.as_data_source(split, decoders=decoders)
            return
        in_order = tfds.ReadConfig(interleave_cycle_length=1, try_autocache=False)
        dataset = builder.as_dataset(split, decoders=decoders, read_config=in_order)
        yield from dataset.as_numpy_iterator()
    except feeders.tensorflow().errors.OpError as error:
        cause = " ".join(error.message.split())[-200:]
        raise UserError(f"{builder.data_dir} is damaged ({cause}). Prepare it again.") from None


def _as_stored(keys: Iterable[Any], split: str) -> list[Any]:
    """TFDS stores a split in the order of a hash of each example's key, mostly its number."""
    return sorted(keys, key=_library().core.hashing.Hasher(split).hash_key)


def _features(builder: Any) -> tuple[str, str]:
    """The keys of the image and of its label."""
    kinds, features = _library().features, builder.info.features
    found = [
        [key for key in features if isinstance(features[key], kind)]
        for kind in (kinds.Image, kinds.ClassLabel)
    ]
    preferred = "image", "label", *(builder.info.supervised_keys or ())
    require(all(found), f"{builder.name} has no image with a class label. Choose another.")
    image, label = (next((key for key in preferred if key in x), x[0]) for x in found)
    return image, label


def _homes(name: str, location: Location) -> list[Path]:
    if location.root != location.data_dir / name:
        return [location.root]
    usual = Path(os.environ.get("TFDS_DATA_DIR") or "~/tensorflow_datasets").expanduser()
    return [location.data_dir / "tensorflow_datasets", location.data_dir, usual]


@functools.cache
def _library() -> Any:
    feeders.tensorflow()  # First, so that it keeps off the accelerators.
    import tensorflow_datasets
    import tensorflow_datasets.core.hashing

    return tensorflow_datasets

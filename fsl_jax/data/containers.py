"""Reads the files that hold many images: pickles, npz and HDF5. `forms.py` says which is which."""

import contextlib
import io
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fsl_jax.data import safe_pickle, splits
from fsl_jax.data.image_set import Picture, Source
from fsl_jax.data.safe_pickle import text
from fsl_jax.data.text_files import require_no_web_page
from fsl_jax.errors import UserError


class Packed(NamedTuple):
    """What a container holds, without its pixels.

    Attributes:
        rows: Of each class.
        read: `(class, rows)` pairs give each row's image, as pixels or as an image file's bytes.
        names: Of all the rows, if the container keeps any.
    """

    rows: dict[str, list[int]]
    read: Callable[[Mapping[str, list[int]]], Iterable[Any]]
    names: Sequence[str] = ()

    def source(self, classes: Iterable[str], where: object, stamp: object) -> Source:
        """Images without names are numbered within their class, in the container's order."""
        rows = {name: self.rows[name] for name in sorted(classes) if self.rows.get(name)}
        listing = {name: list(map(str, range(len(each)))) for name, each in rows.items()}
        if self.names:
            rows = {name: sorted(each, key=self.names.__getitem__) for name, each in rows.items()}
            listing = {name: [self.names[row] for row in each] for name, each in rows.items()}

        def pictures() -> Iterator[Picture]:
            places = (f"image {row} ({name}) of {where}" for name in rows for row in rows[name])
            with understood(where):
                yield from map(Picture, places, map(_content, self.read(rows)))

        return Source(listing, (stamp, list(rows.values())), pictures)


@contextlib.contextmanager
def understood(where: object) -> Iterator[None]:
    """Turns what a damaged or foreign container raises into a message."""
    try:
        yield
    except (OSError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise UserError(f"{where} is truncated or damaged ({error}). Download it again.") from None
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise UserError(
            f"{where} does not hold what its name promises ({type(error).__name__}: {error}). Use "
            "the files of one download; docs/data.md lists the forms."
        ) from None


def by_label(labels: Iterable[Any], name: Callable[[Any], str]) -> dict[str, list[int]]:
    rows: dict[Any, list[int]] = {}
    for row, label in enumerate(np.asarray(labels).ravel().tolist()):
        rows.setdefault(label, []).append(row)
    named = {name(label): each for label, each in rows.items()}
    if len(named) < len(rows):
        raise ValueError("two classes have one name")
    return named


def in_memory(
    rows: dict[str, list[int]], load: Callable[[], Any], count: int, change: Callable = np.asarray
) -> Packed:
    """`load` gives all `count` images at once, and `change` brings one to RGB, or dark on white."""

    def read(wanted: Mapping[str, list[int]]) -> Iterator[Any]:
        images = load()
        if len(images) != count:
            raise ValueError(f"it has {len(images):,} images and {count:,} labels")
        return (change(images[row]) for each in wanted.values() for row in each)

    return Packed(rows, read)


def metaoptnet_pickle(dataset: str, split: str, file: Path) -> Packed:
    content = safe_pickle.load(file)
    labels = np.asarray(content["labels"]).tolist()
    names = {label: text(name) for name, label in content.get("catname2label", {}).items()}
    if dataset == "cifar_fs" and not names:  # CIFAR-100 numbers its classes alphabetically.
        fine = sorted(x for each in splits.SPLITS for x in splits.official_classes(dataset, each))
        names = dict(enumerate(fine))
        if not {names.get(each) for each in labels} <= set(splits.official_classes(dataset, split)):
            names = {}
    rows = by_label(labels, lambda label: names.get(label) or _unnamed(split, label))
    return in_memory(rows, lambda: safe_pickle.load(file)["data"], len(labels))


def ren_mini_pickle(dataset: str, split: str, file: Path) -> Packed:
    content = safe_pickle.load(file)
    rows = {text(name): list(map(int, each)) for name, each in content["class_dict"].items()}
    return in_memory(rows, lambda: safe_pickle.load(file)["image_data"], len(content["image_data"]))


def ren_omniglot_pickle(dataset: str, split: str, file: Path) -> Packed:
    """Of the four turns that a class may have, the last is the upright one."""
    content = safe_pickle.load(file)
    rows = by_label(content["labels"], lambda label: text(content["label_str"][label]))
    if "aug90" in file.name:
        rows = {name.removesuffix("_3"): each for name, each in rows.items() if name.endswith("_3")}
    return in_memory(
        rows, lambda: safe_pickle.load(file)["images"], len(content["labels"]), _inverse
    )


def tiered_png_pickle(dataset: str, split: str, images: Path, labels: Path) -> Packed:
    rows = _tiered_rows(split, labels)
    return in_memory(rows, lambda: safe_pickle.load(images), sum(map(len, rows.values())))


def tiered_npz(dataset: str, split: str, images: Path, labels: Path) -> Packed:
    def load() -> np.ndarray:
        require_no_web_page(images)
        with np.load(images) as archive:
            return archive["images"]

    rows = _tiered_rows(split, labels)
    return in_memory(rows, load, sum(map(len, rows.values())), lambda bgr: bgr[..., ::-1])


def cifar_pickles(dataset: str, split: str, meta: Path, train: Path, test: Path) -> Packed:
    def joined(key: str) -> np.ndarray:
        return np.concatenate([part[key] for part in parts])

    parts, classes = list(map(safe_pickle.load, (train, test))), safe_pickle.load(meta)
    rows = by_label(joined("fine_labels"), lambda label: text(classes["fine_label_names"][label]))
    names = [Path(text(name)).stem for part in parts for name in part.get("filenames", ())]
    packed = in_memory(
        rows,
        lambda: np.concatenate([safe_pickle.load(file)["data"] for file in (train, test)]),
        len(joined("fine_labels")),
        lambda planes: planes.reshape(3, 32, 32).transpose(1, 2, 0),
    )
    are_unique = names and all(len({names[i] for i in x}) == len(x) for x in rows.values())
    return packed._replace(names=names if are_unique else ())


def torchmeta_hdf5(dataset: str, split: str, file: Path) -> Packed:
    """Each class is an array under one group, such as `datasets` or a coarse class."""
    import h5py

    require_no_web_page(file)
    places: dict[str, tuple[str, int]] = {}
    wordnet_ids = splits.tiered_wordnet_ids() if dataset == "tiered_imagenet" else {}

    def note(path: str, item: Any) -> None:
        if isinstance(item, h5py.Dataset):
            name = path.partition("/")[2] or path
            places[wordnet_ids.get(name, name)] = path, len(item)

    def read(wanted: Mapping[str, list[int]]) -> Iterator[Any]:
        with h5py.File(file, "r", locking=False) as stored:
            for name in wanted:
                images = stored[places[name][0]][()]
                yield from map(_inverse, images) if dataset == "omniglot" else images

    with h5py.File(file, "r", locking=False) as stored:
        stored.visititems(note)
    return Packed({name: list(range(count)) for name, (_, count) in places.items()}, read)


def _tiered_rows(split: str, file: Path) -> dict[str, list[int]]:
    """Ren's label file has descriptions. MetaOptNet's has the same name, and numbers alone."""
    with understood(file):
        content = safe_pickle.load(file)
        if "label_specific" not in content:
            return by_label(content["labels"], lambda label: _unnamed(split, label))
        names = list(map(text, content["label_specific_str"]))
        wordnet_ids = splits.tiered_wordnet_ids()
        return by_label(content["label_specific"], lambda i: wordnet_ids.get(names[i], names[i]))


def _unnamed(split: str, label: int) -> str:
    return f"{split} class {label:04d}"


def _inverse(pixels: np.ndarray) -> np.ndarray:
    return 255 - pixels


def _content(image: np.ndarray) -> np.ndarray | io.BytesIO:
    image = np.asarray(image)
    if image.dtype.kind == "S" or (image.dtype == np.uint8 and image.size == len(image)):
        return io.BytesIO(image.tobytes())
    if image.dtype != np.uint8 or image.shape[2:] not in ((), (1,), (3,), (4,)):
        raise ValueError(f"an image is {image.dtype} {list(image.shape)}, not uint8 [h, w, 3]")
    return image

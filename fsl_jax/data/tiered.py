"""Reads tieredImageNet as Ren et al. (2018) distribute it: pickled lists of PNG files."""

import io
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from fsl_jax.data import folders, safe_pickle, splits
from fsl_jax.data.image_set import Picture, Source
from fsl_jax.errors import UserError, require


def read(root: Path, split: str) -> Source:
    """Ren's `{split}_images_png.pkl` and `{split}_labels.pkl`, or else class folders."""
    if not any(root.glob("*.pkl")):
        return folders.read_benchmark("tiered_imagenet", root, split)
    label_files = {name: root / f"{name}_labels.pkl" for name in splits.SPLITS}
    image_file = root / f"{split}_images_png.pkl"
    for file in (label_files[split], image_file):
        require(
            file.is_file(), f"{file} is missing. Unpack the whole tieredImageNet archive there."
        )
    listings = {name: _rows_by_class(file) for name, file in label_files.items() if file.is_file()}
    splits.require_disjoint(listings, root, "Use the files of one download.")
    rows = listings[split]
    order = [row for class_rows in rows.values() for row in class_rows]

    def pictures() -> Iterator[Picture]:
        encoded = safe_pickle.load(image_file)
        require(
            isinstance(encoded, list) and len(encoded) == len(order),
            f"{image_file} is not a list of the {len(order)} images that {label_files[split].name} "
            "labels. Use the files of one download.",
        )
        for row in order:
            yield Picture(
                f"image {row} of {image_file}", io.BytesIO(np.asarray(encoded[row]).tobytes())
            )

    classes = {name: [str(i) for i in range(len(class_rows))] for name, class_rows in rows.items()}
    status = image_file.stat()
    return Source(
        classes, (status.st_size, status.st_mtime_ns, status.st_ctime_ns, order), pictures
    )


def _rows_by_class(file: Path) -> dict[str, list[int]]:
    """Rows of the image list, by WordNet id where the class's description is an official one."""
    content = safe_pickle.load(file)
    wordnet_ids = splits.tiered_wordnet_ids()
    rows: dict[str, list[int]] = {}
    try:
        content = {_text(key): value for key, value in content.items()}
        descriptions = map(_text, content["label_specific_str"])
        names = dict(enumerate(wordnet_ids.get(text, text) for text in descriptions))
        for row, label in enumerate(np.asarray(content["label_specific"]).tolist()):
            rows.setdefault(names[label], []).append(row)
    except (AttributeError, KeyError, TypeError, ValueError):
        raise UserError(
            f"{file} is not one of Ren's label files, whose `label_specific` numbers the classes "
            "in `label_specific_str`. Use the download that has *_images_png.pkl."
        ) from None
    return dict(sorted(rows.items()))


def _text(value: object) -> str:
    return value.decode("latin1") if isinstance(value, bytes) else str(value)

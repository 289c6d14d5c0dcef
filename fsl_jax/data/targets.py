"""The four CD-FSL targets (Guo et al., 2020), read as they are downloaded."""

import functools
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from fsl_jax.data import folders
from fsl_jax.data.image_set import Source
from fsl_jax.data.text_files import read_columns
from fsl_jax.errors import UserError, require

_LESIONS = ("MEL", "NV", "BCC", "AKIEC", "BKL", "DF", "VASC")
_FINDINGS = (
    *("Atelectasis", "Cardiomegaly", "Effusion", "Infiltration", "Mass", "Nodule"),
    "Pneumothorax",
)
NO_FINDING = "No Finding"


class Target(NamedTuple):
    """A target, and its official copy's classes, images and unlabelled list.

    Attributes:
        read: Lists the images that episodes are drawn from.
        guidance: Where to get it, and its layout.
        list_name: The file that names its unlabelled images in Track 2.
        is_unlabeled: Whether that list holds a class, of `read` or of `read_others`.
        read_others: Lists images that no episode has, if the list names such.
        first_size: The side to which the benchmark first squashes each image; 0 for none.
    """

    read: Callable[[Path], Source]
    guidance: str
    classes: int
    images: int
    unlabeled: int
    list_name: str
    is_unlabeled: Callable[[str], bool]
    read_others: Callable[[Path], Source] | None = None
    first_size: int = 0


def isic_labels(file: Path) -> dict[str, str]:
    """Each image's class: the one column that is not zero."""

    def rows() -> Iterable[tuple[int, str, str]]:
        for line, (image, *marks) in read_columns(file, ["image", *_LESIONS]):
            try:
                values = [float(mark.replace(",", ".")) for mark in marks]
            except ValueError:
                values = []
            require(
                sorted(values) == [0] * (len(_LESIONS) - 1) + [1],
                f"{file}, line {line}: one class column must be 1 and the others 0, not "
                f"{' '.join(marks)}. Get the file again, or mend the row.",
            )
            yield line, image, _LESIONS[values.index(1)]

    return _by_image(file, rows())


def chestx_labels(file: Path, findings: Iterable[str] = _FINDINGS) -> dict[str, str]:
    """The images that have exactly one finding, if it is among `findings`."""
    known = {finding.casefold(): finding for finding in findings}
    rows = read_columns(file, ["Image Index", "Finding Labels"])
    kept = ((line, image, known.get(found.casefold())) for line, (image, found) in rows)
    return _by_image(file, ((line, image, label) for line, image, label in kept if label))


def name_of(path: str) -> str:
    """What identifies an image in a label file or a list: no folder, suffix or letter case."""
    name = path.replace("\\", "/").rpartition("/")[2].lower()
    stem, suffix = os.path.splitext(name)
    return stem if suffix in folders.SUFFIXES else name


def _by_image(file: Path, rows: Iterable[tuple[int, str, str]]) -> dict[str, str]:
    labels: dict[str, str] = {}
    for line, image, label in rows:
        require(
            labels.setdefault(name_of(image), label) == label,
            f"{file}, line {line}: {image} has had another label above. Remove one of the rows.",
        )
    return labels


def _labelled(pattern: str, read: Callable[[Path], Mapping[str, str]], root: Path) -> Source:
    """Joins the label file, at most three folders down, with the images wherever they lie."""
    tables = (sorted(root.glob("*/" * depth + "*.[cC][sS][vV]")) for depth in range(4))
    found = (
        file for each in tables for file in each if file.name.lower().startswith(pattern.lower())
    )
    if not (file := next(found, None)):
        raise UserError(f"There is no {pattern}.csv under {root}. Put it there, with the images.")
    paths, labels = folders.images_by_name(root), read(file)
    files: dict[str, list[tuple[str, str]]] = {}
    for name in labels.keys() & paths.keys():
        files.setdefault(labels[name], []).append((name, paths[name]))
    return folders.source_of(root, files)._replace(absent=sorted(labels.keys() - paths.keys()))


def _in_folders(places: Iterable[str], root: Path) -> Source:
    return folders.read_classes([root / place for place in places])


_read_chestx = functools.partial(_labelled, "Data_Entry_2017")

TARGETS = {
    "cropdiseases": Target(
        functools.partial(_in_folders, ("dataset/dataset/train", "dataset/train", "train", ".")),
        "Get saroz014/plant-disease from Kaggle and unpack it there: dataset/train/<class>/.",
        classes=38,
        images=43_456,
        unlabeled=11_996,
        list_name="UNSUPERVISED_CROPDISEASE.txt",
        is_unlabeled=lambda label: label.lower().endswith("healthy"),
    ),
    "eurosat": Target(
        functools.partial(_in_folders, ("2750", "EuroSAT/2750", "EuroSAT_RGB", ".")),
        "Get the RGB form from https://github.com/phelber/EuroSAT and unpack it there: "
        "2750/<class>/.",
        classes=10,
        images=27_000,
        unlabeled=6_000,
        list_name="UNSUPERVISED_EUROSAT.txt",
        is_unlabeled=lambda label: label.lower() in ("forest", "sealake"),
    ),
    "isic": Target(
        functools.partial(_labelled, "ISIC2018_Task3_Training_GroundTruth", isic_labels),
        "Get the training input and ground truth of the ISIC 2018 challenge's Task 3, and unpack "
        "both there: ISIC2018_Task3_Training_Input/ and ISIC2018_Task3_Training_GroundTruth/.",
        classes=7,
        images=10_015,
        unlabeled=142,
        list_name="UNSUPERVISED_ISIC.txt",
        is_unlabeled="VASC".__eq__,
    ),
    "chestx": Target(
        functools.partial(_read_chestx, chestx_labels),
        "Get nih-chest-xrays/data from Kaggle and unpack it there: Data_Entry_2017.csv, with "
        "images_001/ to images_012/ or with one folder images/.",
        classes=7,
        images=25_848,
        unlabeled=60_361,
        list_name="UNSUPERVISED_CHESTX.txt",
        is_unlabeled=NO_FINDING.__eq__,
        read_others=functools.partial(_read_chestx, lambda file: chestx_labels(file, [NO_FINDING])),
        first_size=256,
    ),
}

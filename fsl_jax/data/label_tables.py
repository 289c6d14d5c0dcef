"""Tables of `path,label`, and the image files that their rows mean."""

import functools
import os
import re
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from fsl_jax.data import folders
from fsl_jax.data.image_set import Source
from fsl_jax.data.text_files import Column, read_columns
from fsl_jax.errors import UserError, require

_COLUMNS = (
    Column(("path", "filepath", "image_path", "filename", "file", "image_name", "image", "img")),
    Column(("label", "class", "class_name", "category")),
    Column(("split",), optional=True),
)
_DECIMAL = re.compile(r"(-?\d+)[.,](\d{1,2})")
_RAVI = re.compile(r"(n\d{8})(\d{8})")  # A class, and a rank in ImageNet's folder of it.


class Row(NamedTuple):
    """`parts` are those of its path, in lower case; `where` is its file and line."""

    where: str
    path: str
    parts: tuple[str, ...]
    label: str
    split: str


def read(file: Path) -> list[Row]:
    """A table without a header has the path first and the label second."""
    rows = []
    for line, (path, label, split) in read_columns(file, _COLUMNS, folders.is_image):
        require(path and label, f"{file}, line {line}: the path or the label is empty. Fill it in.")
        path = path.replace("\\", "/")
        parts = tuple(part for part in _key(path).split("/") if part not in ("", "."))
        rows.append(Row(f"{file}, line {line}", path, parts, plain_label(label), split.lower()))
    require(rows, f"{file} has no rows. List one image a line, with its label.")
    return rows


def plain_label(label: str) -> str:
    """Spreadsheets write 3 as 3.0 or 3,00, and systems differ in how they spell an accent."""
    if number := _DECIMAL.fullmatch(label):
        return f"{number[1]}.{number[2]}" if int(number[2]) else number[1]
    return unicodedata.normalize("NFC", label)


class ImageIndex:
    """The images under `root`, whatever their letter case and however a table's paths begin."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._by_name: dict[str, list[str]] = {}
        self._paths = {path for _, path in folders.images_under(root, links=2)}
        for path in self._paths:
            self._by_name.setdefault(_key(_stem(os.path.basename(path))), []).append(path)

    def __len__(self) -> int:
        return len(self._paths)

    def find(self, row: Row) -> tuple[str, str] | None:
        """The image's name and path."""
        exact = os.path.join(self._root, row.path)
        if exact in self._paths or os.path.isfile(exact):
            return _stem(os.path.basename(exact)), exact
        name = _stem(row.parts[-1]) if row.parts else ""
        found = [path for path in self._by_name.get(name, ()) if self._agrees(row, path)]
        if len(found) > 1:
            label = row.label.lower()
            found = [x for x in found if Path(x).parent.name.lower() == label] or found
        require(
            len(found) < 2,
            f"{row.where}: {row.path} may mean {' or '.join(found[:2])}. Give its whole path.",
        )
        if found:
            return _stem(os.path.basename(found[0])), found[0]
        if ravi := _RAVI.fullmatch(name):
            ranked = self.imagenet.get(ravi[1], ())
            return (name, ranked[int(ravi[2]) - 1]) if 0 < int(ravi[2]) <= len(ranked) else None
        return None

    def labelled(self, rows: Sequence[Row]) -> list[tuple[Row, tuple[str, str]]]:
        """Each image once. A label that is its folder's name takes that spelling."""
        images = list(map(self.find, rows))
        if absent := [row for row, image in zip(rows, images, strict=True) if not image]:
            raise UserError(
                f"{absent[0].where}: there is no image {absent[0].path} under {self._root} "
                f"({len(absent):,} of {len(rows):,} are absent). Add them, or remove their rows."
            )
        kept: dict[str, tuple[Row, tuple[str, str]]] = {}
        spellings: dict[str, str] = {}
        labels = {_key(row.label) for row in rows}
        for row, image in zip(rows, filter(None, images), strict=True):
            folder = os.path.basename(os.path.dirname(image[1]))
            is_folder = _key(folder) == _key(row.label)
            require(
                is_folder
                or _key(folder) not in labels
                or len(row.parts) > 1
                or folder == self._root.name,
                f"{row.where}: the only {row.path} lies in the folder of another class, {folder}. "
                "Add the image, or give its whole path.",
            )
            row = row._replace(label=folder) if is_folder else row
            other = spellings.setdefault(row.label.casefold(), row.label)
            require(
                is_folder or other == row.label,
                f"{row.where}: the labels {other} and {row.label} differ only in letter case. "
                "Spell them alike if they are one class, and further apart if they are two.",
            )
            first = kept.setdefault(os.path.normpath(image[1]), (row, image))[0]
            require(
                (first.label, first.split) == (row.label, row.split),
                f"{row.where}: {row.path} has had another label or split above. Remove one row.",
            )
        return list(kept.values())

    def source(self, rows: Sequence[Row]) -> Source:
        return self.source_of(self.labelled(rows))

    def source_of(self, labelled: Iterable[tuple[Row, tuple[str, str]]]) -> Source:
        files: dict[str, list[tuple[str, str]]] = {}
        for row, image in labelled:
            files.setdefault(row.label, []).append(image)
        return folders.source_of(self._root, files)._replace(form="a table with image files")

    def _agrees(self, row: Row, path: str) -> bool:
        """Whether one path ends with the other. A name without a suffix takes any."""
        parts = _key(os.path.relpath(path, self._root)).split(os.sep)
        if len(parts) == 1 and row.parts[-2:-1] == (_key(row.label),):
            return False  # It is missing from its class's folder, and this is another.
        if not folders.is_image(row.parts[-1]):
            parts[-1] = _stem(parts[-1])
        return all(a == b for a, b in zip(parts[::-1], row.parts[::-1], strict=False))

    @functools.cached_property
    def imagenet(self) -> dict[str, list[str]]:
        """Each class's training images, in the order of their numbers."""
        found: dict[str, list[tuple[int, str]]] = {}
        for name, paths in self._by_name.items():
            if match := re.fullmatch(r"(n\d{8})_(\d+)", name):
                found.setdefault(match[1], []).append((int(match[2]), min(paths)))
        return {name: [path for _, path in sorted(each)] for name, each in found.items()}


def _key(text: str) -> str:
    return unicodedata.normalize("NFC", text).lower()


def _stem(name: str) -> str:
    return os.path.splitext(name)[0] if folders.is_image(name) else name

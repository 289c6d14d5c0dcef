"""Lists of samples as plain files: one zero-based index a line."""

import glob
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from fsl_jax.data.text_files import read_lines
from fsl_jax.errors import UserError, require

_WHOLE_NUMBER = re.compile(r"([-+]?\d{1,18})([.,]0{1,2})?")
_NUMPY_FLOAT = re.compile(r"\d\.\d+e\+\d\d")  # As `numpy.savetxt` writes by default.


def to_text(rows: Iterable[int]) -> str:
    return "".join(f"{row}\n" for row in rows)


def files_named(value: Any, setting: str) -> list[Path]:
    """From a file, a folder of `.txt` files, a pattern, or several of those with commas between."""
    if isinstance(value, tuple | list):
        return [file for each in value for file in files_named(each, setting)]
    if value in (None, ""):
        return []
    if (path := Path(str(value)).expanduser()).is_file():
        return [path]
    if "," in str(value) and not path.is_dir():
        return files_named([each.strip() for each in str(value).split(",")], setting)
    found = list(
        path.glob("[!.]*.[tT][xX][tT]") if path.is_dir() else map(Path, glob.glob(str(path)))
    )
    require(found, f"{setting} names no list in {path}. Paths are relative to {Path.cwd()}.")
    return sorted(found, key=_in_counting_order)


def read(file: Path, samples: int) -> np.ndarray:
    """Different indices below `samples`. Blank lines, and titles above the first, are skipped."""
    first_lines: dict[int, int] = {}
    for number, line in enumerate(read_lines(file), 1):
        if not (cell := line.strip(" \t\u00a0\"',;")):
            continue
        if _NUMPY_FLOAT.fullmatch(cell):
            cell = str(float(cell))
        if not (match := _WHOLE_NUMBER.fullmatch(cell)):
            if not first_lines and re.search(r"[^\W\d]{2}", cell):
                continue
            raise UserError(
                f"{file}, line {number}: {cell[:40]!r} is not an index. Write one whole number a "
                "line, with no other column and no thousands separator."
            )
        require(
            0 <= (index := int(match[1])) < samples,
            f"{file}, line {number}: {index} is out of range. Indices run from 0 to {samples - 1}.",
        )
        require(
            first_lines.setdefault(index, number) == number,
            f"{file}, line {number}: {index} is repeated from line {first_lines[index]}. List each "
            "sample once.",
        )
    require(first_lines, f"{file} has no index. Write one whole number a line.")
    return np.array(list(first_lines))


def _in_counting_order(file: Path) -> list[str]:
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", str(file))]

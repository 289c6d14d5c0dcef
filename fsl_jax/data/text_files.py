"""Reads tables and lists as people save them, from a spreadsheet or on Windows too."""

import csv
from collections.abc import Iterator, Sequence
from pathlib import Path

from fsl_jax.errors import UserError, require

_MAX_BYTES, _MOST_TITLE_LINES = 500 * 10**6, 20


def read_lines(file: Path) -> list[str]:
    require(file.is_file(), f"There is no file {file}. Paths are relative to {Path.cwd()}.")
    require(file.stat().st_size <= _MAX_BYTES, f"{file} is over the limit of 500 MB. Split it.")
    try:
        return file.read_text(encoding="utf-8-sig").split("\n")
    except UnicodeDecodeError:
        raise UserError(f"{file} is not UTF-8 text. Save it as UTF-8.") from None


def read_columns(file: Path, names: Sequence[str]) -> Iterator[tuple[int, list[str]]]:
    """Each row's line number and its cells under `names`, which the header has in any case."""
    lines, wanted = read_lines(file), list(map(_plain, names))
    try:
        start, separator, header = next(
            (number, separator, header)
            for number, line in enumerate(lines[:_MOST_TITLE_LINES], 1)
            for separator in ",;\t|"
            if set(wanted) <= set(header := list(map(_plain, line.split(separator))))
        )
    except StopIteration:
        raise UserError(
            f"{file} has no header with the columns {', '.join(names)}: it begins with "
            f"{lines[0][:60]!r}. Get it again, or mend the header."
        ) from None
    columns = list(map(header.index, wanted))
    rows = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True, strict=True)
    try:
        for row in rows:
            if any(map(str.strip, row)):
                yield start + rows.line_num, [row[column].strip() for column in columns]
    except (IndexError, csv.Error):
        raise UserError(
            f"{file}, line {start + rows.line_num}: the row is cut short or has a stray quote. "
            "Get the file again, or mend the row."
        ) from None


def _plain(heading: str) -> str:
    return "".join(filter(str.isalnum, heading)).casefold()

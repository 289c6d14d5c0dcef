"""Reads tables and lists as people save them, from a spreadsheet or on Windows too."""

import csv
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from fsl_jax.errors import UserError, require

_MAX_BYTES, _MOST_TITLE_LINES = 500 * 10**6, 20
_LONGEST_HEADER = 100_000


class Column(NamedTuple):
    """The headings that it may have, the likeliest first. An `optional` one is empty if absent."""

    headings: Sequence[str]
    optional: bool = False


def require_no_web_page(file: Path) -> None:
    with file.open("rb") as stream:
        is_page = re.match(rb"(\xef\xbb\xbf)?\s*<[!?a-z]", stream.read(256), re.IGNORECASE)
    require(not is_page, f"{file} is a web page, left by a failed download. Download it again.")


def read_lines(file: Path) -> list[str]:
    require(file.is_file(), f"There is no file {file}. Paths are relative to {Path.cwd()}.")
    require(file.stat().st_size <= _MAX_BYTES, f"{file} is over the limit of 500 MB. Split it.")
    require_no_web_page(file)
    try:
        return file.read_text(encoding="utf-8-sig").split("\n")
    except UnicodeDecodeError:
        raise UserError(f"{file} is not UTF-8 text. Save it as UTF-8.") from None


def read_columns(
    file: Path,
    columns: Sequence[str | Column],
    is_first_cell: Callable[[str], bool] | None = None,
) -> Iterator[tuple[int, list[str]]]:
    """Each row's line number, and its cells under `columns`, which the header has in any case.

    If `is_first_cell` recognises a row before any header, the columns are taken in order.
    """
    lines, wanted = read_lines(file), [Column([x]) if isinstance(x, str) else x for x in columns]
    if not (layout := _layout(lines, wanted, is_first_cell)):
        raise UserError(
            f"{file} has no header with the columns "
            f"{', '.join(each.headings[0] for each in wanted if not each.optional)}: it begins "
            f"with {lines[0][:60]!r}. Get it again, or mend the header."
        )
    start, separator, places, width = layout
    rows = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True, strict=True)
    try:
        for row in rows:
            if any(map(str.strip, row[width:])):
                raise IndexError
            if any(map(str.strip, row)):
                yield start + rows.line_num, ["" if i is None else row[i].strip() for i in places]
    except (IndexError, csv.Error):
        raise UserError(
            f"{file}, line {start + rows.line_num}: the row is cut short, or has a stray quote or "
            "separator. Get the file again, or mend the row."
        ) from None


def _layout(
    lines: list[str], wanted: list[Column], is_first_cell: Callable[[str], bool] | None
) -> tuple[int, str, list[int | None], int] | None:
    """The lines before the rows, the separator, each column's place, and the cells of a row."""
    needed = sum(not column.optional for column in wanted)
    for number, line in enumerate(lines[:_MOST_TITLE_LINES]):
        for separator in ",;\t|":
            cells = next(csv.reader([line[:_LONGEST_HEADER]], delimiter=separator), [])
            header = list(map(_plain, cells))
            places = [
                next((header.index(x) for x in map(_plain, column.headings) if x in header), None)
                for column in wanted
            ]
            if None not in places[:needed]:
                # Where the last cell is free text, an unquoted separator would cut it unnoticed.
                return number + 1, separator, places, len(cells) if is_first_cell else sys.maxsize
            if is_first_cell and len(cells) >= needed and is_first_cell(cells[0].strip()):
                above = (each.split(separator) for each in lines[:number])
                if any(sum(map(bool, map(str.strip, each))) >= needed for each in above):
                    return None  # That is no title, but a header or a row that we do not know.
                places = [*range(needed), *[None] * (len(wanted) - needed)]
                return number, separator, places, needed
    return None


def _plain(heading: str) -> str:
    return "".join(filter(str.isalnum, heading)).casefold()

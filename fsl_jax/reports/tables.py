"""Tables as plain text, Markdown, CSV, HTML and LaTeX, in which a user's text stays text."""

import csv
import io
import re
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from typing import Any

_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
    | {"[": "{[}", "]": "{]}", "*": "{*}", "±": r"$\pm$", "\n": " "}
)
# An underscore inside a word means nothing to Markdown.
_MARKUP = re.compile(r"[\\`*<>|&~$]|\](?=\()|(?<![^\W_])_|_(?![^\W_])")


def aligned(rows: Sequence[Mapping[str, str]]) -> str:
    """For a terminal."""
    lines = _lines(rows)
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def markdown(rows: Sequence[Mapping[str, str]]) -> str:
    lines = [list(map(markdown_text, line)) for line in _lines(rows)]
    widths = [max(3, *map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "".join(f"| {' | '.join(map(str.ljust, line, widths))} |\n" for line in lines)


def markdown_text(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", " ".join(text.split()))


def html(rows: Sequence[Mapping[str, str]], notes: Iterable[str] = ()) -> str:
    """For a notebook, which would also read text between dollar signs as a formula."""
    heading, *body = (
        "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in line)
        for tag, line in zip(["th"] + ["td"] * len(rows), _lines(rows), strict=True)
    )
    table = "".join(f"<tr>{line}</tr>" for line in (heading, *body))
    below = "".join(f"<p>{escape(note)}</p>" for note in notes)
    return f'<div class="tex2jax_ignore mathjax_ignore"><table>{table}</table>{below}</div>'


def latex(rows: Sequence[Mapping[str, str]]) -> str:
    """A `tabular` for the booktabs package."""
    heading, *body = (
        " & ".join(cell.translate(_LATEX) for cell in line) + r" \\" for line in _lines(rows)
    )
    opening = rf"\begin{{tabular}}{{{'l' * len(rows[0])}}}"
    parts = opening, r"\toprule", heading, r"\midrule", *body, r"\bottomrule", r"\end{tabular}"
    return "\n".join(parts) + "\n"


def comma_separated(rows: Sequence[Mapping[str, Any]]) -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def inert(cell: Any) -> Any:
        return f"'{cell}" if isinstance(cell, str) and re.match(r"\s*[-=+@]", cell) else cell

    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(inert, line) for line in _lines(rows))
    return text.getvalue()


def of_numbers(headings: Sequence[str], lines: Iterable[Iterable[Any]]) -> str:
    """CSV with headings of our own, and possibly no line."""
    return "".join(",".join(map(str, line)) + "\n" for line in (headings, *lines))


def _lines(rows: Sequence[Mapping[str, Any]]) -> list[list[Any]]:
    return [list(rows[0]), *(list(row.values()) for row in rows)]

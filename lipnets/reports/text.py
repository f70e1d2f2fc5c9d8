"""Text, numbers and tables for terminals and spreadsheets, in which users' text stays text."""

import csv
import decimal
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import IO, Any

from lipnets.io import files

# Control characters, marks that reverse the text's direction, and the stand-ins for undecodable bytes.
_INVISIBLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
# Spreadsheets in many locales also split a line at semicolons.
_FORMULA = re.compile(r"(^|;)(?=[\s\"]*[=+\-@\uff1d\uff0b\uff0d\uff20])")


def visible(text: str) -> str:
    """Spells out the characters that would act on a terminal or a page instead of showing."""
    return _INVISIBLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def cell(value: Any) -> Any:
    """Puts an apostrophe before text that a spreadsheet would run as a formula."""
    if not isinstance(value, str) or re.fullmatch(r"-\d+", value):
        return value
    return _FORMULA.sub(r"\1'", visible(value))


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    with files.replacing(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        write_rows(file, [header])
        write_rows(file, rows)


def write_rows(file: IO[str], rows: Iterable[Sequence[Any]]) -> None:
    csv.writer(file, lineterminator="\n").writerows(map(cell, row) for row in rows)


def aligned(rows: Sequence[Sequence[str]], text_columns: int = 1) -> str:
    """Lines of columns: the first ones flush left, the others flush right."""
    rows = [[visible(text) for text in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join(
            text.ljust(width) if i < text_columns else text.rjust(width)
            for i, (text, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in rows
    )


def denominator(eps: float) -> int:
    """255 where eps is a number of grey levels that no short decimal spells, else 1."""
    levels = round(eps * 255) if eps < 1 else 0
    return 255 if levels % 51 and abs(eps * 255 - levels) < 1e-9 else 1


def eps_text(eps: float) -> str:
    """`8/255` where that is what the number is, else a decimal."""
    return f"{round(eps * 255)}/255" if denominator(eps) == 255 else f"{eps:.6g}"


def radius_text(radius: float, eps: float = 0.0) -> str:
    """Four digits in the units of `eps_text(eps)`, rounded down so as never to claim more than was proved."""
    unit = denominator(eps)
    digits = decimal.Context(4, decimal.ROUND_FLOOR).create_decimal(repr(float(radius) * unit))
    return f"{digits:g}" + "/255" * (unit == 255)


def figure_name(key: str) -> str:
    return key.replace("graph_free", "graph-free").replace("r2", "R²").replace("_", " ")


def figure_text(name: str, value: Any) -> str:
    """An entry of a run's report, for the terminal."""
    if not isinstance(value, float):
        return visible(str(value))
    if name.endswith(("accuracy", "hits_at_1", "hits_at_10")):
        return f"{value:.2%}"
    return f"{value:,.1f}" if name.endswith("seconds") else f"{value:.4g}"

"""The one reader of delimited text: it finds the separator and the header, and splits lines into cells.

It rests on the `csv` module. DuckDB's sniffer would need more checks than these rules: it splits `a;b` above
`0,5;1,5` at the commas, and takes all that stands above one long row for a title.
"""

import csv
import dataclasses
import itertools
import logging
import re
import statistics
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import IO, TypeVar

from lipnets.errors import UserError
from lipnets.io import text_lines
from lipnets.io.cell_numbers import is_value

log = logging.getLogger(__name__)

SEPARATORS = "\t;,|"  # a semicolon goes before a comma, which may then be a decimal one
BLANKS = "blanks"  # as a separator: any run of spaces and tabs
SAMPLE = 200  # lines that a file's form is read from
BATCH_ROWS, BATCH_CELLS = 8192, 2**18
_QUOTED = re.compile(r'"[^"]*(?:""[^"]*)*"')

# Each with the number of its line, from 1.
Line = tuple[int, str]
Cells = tuple[int, list[str]]
T = TypeVar("T")


@dataclasses.dataclass(frozen=True)
class Declared:
    """What the user says of a file, in the fields of the config's `section`. The rest is found."""

    separator: str = "auto"
    encoding: str = "auto"
    skip_rows: int = 0
    header: str = "auto"
    section: str = ""

    def or_set(self, field: str) -> str:
        return f", or set {self.section}.{field}" if self.section else ""


def read(file: IO[bytes], origin: str, names: Collection[str] = ()) -> tuple[list[str], list[list[str]]]:
    """A file's header, which is empty if it has none, and the text cells of its rows, all equally long.

    origin: how messages name the file. names: of columns that the header is known to have.
    """
    sheet, rows = Sheet(file, origin, names), []
    for number, cells in sheet.records:
        if fault := sheet.fault(cells):
            raise UserError(f"Line {number} of {origin} {fault}")
        rows.append(cells[: sheet.width])
    return sheet.header, rows


class Sheet:
    """A table with one header, or none. `records` streams its rows once, without the empty ones."""

    def __init__(
        self, file: IO[bytes], origin: str, names: Collection[str] = (), declared: Declared | None = None
    ) -> None:
        self.declared = declared = declared or Declared()
        wanted = {*map(folded, names)}
        texts = text_lines.read(file, origin, declared.encoding, mend=declared.or_set("encoding"))
        lines: Iterator[Line] = itertools.islice(enumerate(texts, 1), declared.skip_rows, None)
        self.separator = declared.separator
        if self.separator == "auto":
            self.separator, lines = _separated(lines, wanted)
        head, records = peek(split(lines, self.separator, origin))
        if not head:
            raise UserError(f"{origin} is empty{' below the skipped rows' * (declared.skip_rows > 0)}.")
        rows = [cells for _, cells in head]
        start = _titles(rows, wanted) if declared.header == "auto" and not declared.skip_rows else 0
        if start:
            log.info("The table in %s starts at line %d, below a title.", origin, head[start][0])
        first = rows[start]
        headed = (
            _is_header(first, rows[start + 1 :], wanted)
            if declared.header == "auto"
            else declared.header == "true"
        )
        if headed is None:
            raise UserError(
                f"{origin} starts with {', '.join(first):.60}, which could be a row, or a header that "
                f"numbers the columns. Give it a header of words{declared.or_set('header to true or false')}."
            )
        self.first, self.header, self.width = first, first if headed else [], len(first)
        repeated = (
            self.header if declared.header == "auto" and not all(map(is_value, filter(None, first))) else []
        )
        # Files that were joined repeat their header.
        self.records = (r for r in itertools.islice(records, start + headed, None) if r[1] != repeated)

    def fault(self, cells: Sequence[str]) -> str:
        """What is wrong with a row's length, if anything."""
        if len(cells) >= self.width and not any(cells[self.width :]):
            return ""
        above = "header" if self.header else "first row"
        return (
            f"has {len(cells)} cells, but the {above} has {self.width}. Mend it"
            f"{self.declared.or_set('separator, or skip_rows for a title')}."
        )


def folded(name: str) -> str:
    """What is left of a column's name without its letter case and its typography."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def assumed_mark(separator: str) -> str:
    """The decimal mark of a file whose numbers do not show it. Between semicolons, 1.200 may be thousands."""
    return "" if separator == ";" else "."


def peek(items: Iterator[T]) -> tuple[list[T], Iterator[T]]:
    """The first items, and all of them."""
    head = list(itertools.islice(items, SAMPLE))
    return head, itertools.chain(head, items)


def batches(records: Iterator[Cells], width: int) -> Iterator[list[Cells]]:
    size = max(1, min(BATCH_ROWS, BATCH_CELLS // width))
    return iter(lambda: list(itertools.islice(records, size)), [])


def unwrapped(lines: Iterator[Line]) -> Iterator[Line]:
    """A spreadsheet that did not split the lines saves each as one quoted cell."""
    sample, lines = peek(lines)
    if not all(_QUOTED.fullmatch(line.strip()) for _, line in sample if line.strip()):
        return lines
    return (
        (n, m[0][1:-1].replace('""', '"') if (m := _QUOTED.fullmatch(t.strip())) else t) for n, t in lines
    )


def find_separator(sample: Iterable[str]) -> str:
    """The first of SEPARATORS that all lines hold, or else the one that splits most evenly, or BLANKS."""
    text = re.sub(rf"(?<![^\s;,|]){_QUOTED.pattern}|[\"']", "x", "\n".join(line.strip() for line in sample))
    lines = [re.sub(r"[ \t]*([,;])[ \t]*", r"\1", line) for line in text.split("\n") if line]
    divided = [line for line in lines if re.search(r"[\s;,|]", line)]
    common = [mark for mark in SEPARATORS if 2 * sum(mark in line for line in divided) > len(divided)]
    if not common:
        return BLANKS if len(divided) > 1 or divided == lines[-1:] else ","
    if len(common) == 1 or all(common[0] in line for line in divided):
        return common[0]
    sniffer = csv.Sniffer()
    sniffer.preferred = common
    try:
        return sniffer.sniff(
            "\n".join(line.rstrip(SEPARATORS) for line in divided), "".join(common)
        ).delimiter
    except csv.Error:  # the rows are ragged under each
        return common[0]


def split(lines: Iterable[Line], separator: str, origin: str, strict: bool = True) -> Iterator[Cells]:
    """The stripped cells of each row that has any. Unless `strict`, a stray quote swallows later rows."""
    number = 0

    def texts() -> Iterator[str]:
        nonlocal number
        for number, line in lines:  # noqa: B007
            yield line.replace("\t", " ").strip() if separator == BLANKS else line

    delimiter, done = " " if separator == BLANKS else separator, 0
    try:
        for row in csv.reader(texts(), delimiter=delimiter, skipinitialspace=True, strict=strict):
            if any(cells := [*map(str.strip, row)]):
                yield number, cells
            done = number
    except csv.Error as error:
        line = min(done + 1, number) if done else number
        raise UserError(f"Line {line} of {origin} is malformed ({error}). Check its quotes.") from None


def _separated(lines: Iterator[Line], names: set[str]) -> tuple[str, Iterator[Line]]:
    """A table's separator, and the lines to split with it."""
    sample, lines = peek(lines)
    first, *rest = [folded(line).strip('"') for _, line in sample if line.strip()] or [""]
    if names == {first} and not any(first in re.split(r'\s*[\t;,|"]\s*| ', line) for line in rest):
        return "\t", lines  # it has one column, so any commas and blanks lie within the values
    sample, lines = peek(unwrapped(lines))
    texts = [line for _, line in sample if line.strip()]
    separator = find_separator(texts)
    is_doubtful = separator == BLANKS and len(texts) < 20  # a title may outweigh a short table
    return find_separator(texts[-1:]) if is_doubtful else separator, lines


def _titles(rows: Sequence[list[str]], names: set[str]) -> int:
    """How many rows stand above the table. They fill half of its columns at most, or are too short for it."""
    usual = statistics.median_high(sum(map(bool, row)) for row in rows)
    width = statistics.median_high(map(len, rows))

    def is_slight(row: list[str]) -> bool:
        is_series = len(row) == 2 and not row[0]  # as pandas heads an index and one column
        return 2 * sum(map(bool, row)) <= usual and not is_series

    for i, row in enumerate(rows):
        if _names_all(row, names) and (len(names) > 1 or not is_slight(row)):
            return i
        if not is_slight(row) and len(row) >= width:
            break
    start = next(i for i, row in enumerate(rows) if not is_slight(row))
    if start and _is_header(rows[start], rows[start + 1 :], names):
        return start
    # Above data, a row with gaps is data too, unless it has words where the others have numbers.
    numbered = is_value(rows[start][0])
    for i, (first, *rest) in enumerate(rows[:start]):
        if is_value(first) or any(rest) or (rest and not (numbered and " " in first)):
            return i
    return start


def _names_all(row: Sequence[str], names: set[str]) -> bool:
    """Small numbers do not count, since a row may hold them, and they may be meant as positions."""
    return names <= {*map(folded, row)} and not all(_is_position(name, row) for name in names)


def _is_position(cell: str, row: Sequence[str]) -> bool:
    return cell.isdecimal() and len(cell) < 10 and int(cell) <= len(row)


def _is_header(first: list[str], below: Sequence[list[str]], names: set[str]) -> bool | None:
    """None if it may be either. A header has the known names, or else only words that no row repeats."""
    if _names_all(first, names):
        return True
    filled, is_named = [cell for cell in first if cell], bool(names) and names <= set(first)
    counts = any(filled == [*map(str, range(n, n + len(filled)))] for n in ((0, 1) if is_named else (0,)))
    if counts or (is_named and len(names) > 1):
        # pandas numbers the columns that have no names. In a row, each number would be like those below it.
        unlike = [
            not any(
                re.fullmatch(r"\d{1,99}", row[i]) and int(row[i]) >= int(cell) for row in below if row[i:]
            )
            for i, cell in enumerate(first)
            if _is_position(cell, first)
        ]
        is_sure = (
            any(unlike) if len(below) >= 10 or (len(names) > 1 and is_named) else all(unlike) and bool(below)
        )
        return True if is_sure or not first[0] else None
    if first[0] and below and 2 * len(filled) <= sum(map(bool, below[0])):
        return False  # it would leave most columns without a name
    pairs = (pair for row in below if row != first for pair in zip(first, row, strict=False))
    return not any(map(is_value, filled)) and not any(name and name == cell for name, cell in pairs)

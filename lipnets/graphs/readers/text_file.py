"""The rows of a graph's text file, without the comments and the remarks that graph tools write.

A line that starts with `#`, `%` or `//` is a comment, so a value such as `#ai` needs double quotes. ` # `
after the data starts a comment too, except within text, as in `Group # 1`.
"""

import itertools
import logging
import math
import re
import unicodedata
from collections.abc import Iterator, Sequence

import numpy as np

from lipnets.data.arrays import some
from lipnets.errors import UserError
from lipnets.io import cell_numbers, delimited, text_lines
from lipnets.io.delimited import Cells, Line
from lipnets.io.file_tree import Tree

log = logging.getLogger(__name__)

# Whole-line comments, also as a spreadsheet quotes them: as one cell.
_COMMENT = re.compile(r'(#|%|//)|"(#|%|//)([^"]|"")*"[\s,;|"]*$')
_SPACED = re.compile(r'"?([#%]+|//)(\s|$|MatrixMarket)')  # unlike #tag, no value starts so
ERROR_CELL = re.compile(r"#(N/A|REF!|VALUE!|NAME\?|DIV/0!|NUM!|NULL!|SPILL!)")
_REMARK = re.compile(r"\s#(\s|$)")
_EDGE_DATA = re.compile(r"""[\s,;|]\{(['"].*)?\}$""")  # as NetworkX appends it
_NUMBER = re.compile(r"[+-]?(\d{1,99}([.,]\d*)?|[.,]\d+)([eE][+-]?\d{1,2})?", re.ASCII)
MISSING = ("", "NA", "N/A", "n/a", "<NA>", "NaN", "nan", "None", "null", "NULL", "?")
_TYPOGRAPHY = str.maketrans({"\ufeff": "", "\u200b": "", "\u00a0": " ", "\u202f": " ", "\u2212": "-"})


def is_number(text: str) -> bool:
    """A bare one, as an id or a label may be."""
    return _NUMBER.fullmatch(text) is not None


def is_missing(text: str) -> bool:
    return text in MISSING or ERROR_CELL.fullmatch(text) is not None


def shown(fields: Sequence[str]) -> str:
    return some([repr(field[:40]) for field in fields], 8)


class TextFile:
    """Iterating, once, gives the number and the fields of each line of data, without empty fields at its end.

    Whatever it leaves out is then counted in a warning. `head` holds the first rows beforehand.
    """

    def __init__(
        self, tree: Tree, name: str, most_lines: int, earlier_rules: bool = False, key: str = ""
    ) -> None:
        """key: a pattern for the usual name of a column, by which the header is known below a title."""
        self.origin, self.earlier_rules = tree.origin(name), earlier_rules
        self.commented: dict[str, Line] = {}  # each comment that may be data, by its first word
        self.filled = False  # whether any line so far ends in a value, and not in a separator
        self.remarked = False  # whether it starts with a comment or with NetworkX's edge data
        self._notes: dict[str, list] = {}
        self._is_matrix_market = False
        lines = delimited.unwrapped(self._lines(tree, name, most_lines))
        sample, lines = delimited.peek(lines)
        self.separator = delimited.find_separator(_REMARK.split(line)[0] for _, line in sample)
        if not earlier_rules and (titles := self._titles(sample, key)):
            log.info("The data in %s starts at line %d, below a title.", self.origin, sample[titles][0])
            lines = itertools.islice(lines, titles, None)
        self.head, self._records = delimited.peek(self._split(lines))
        if not self.head:
            raise UserError(f"{self.origin} holds no data.")
        if self._is_matrix_market:
            del self.head[0][1][2:]  # the line of sizes, which then reads as a self-loop
        self.first = list(self.head[0][1])
        self.width = max(len(fields) for _, fields in self.head)
        self._reader = cell_numbers.NumberReader("." * earlier_rules, delimited.assumed_mark(self.separator))

    def __iter__(self) -> Iterator[Cells]:
        yield from self._records
        for what, (count, number, line) in self._notes.items():
            log.warning(
                "warning: %d line(s) of %s %s. The first is line %d: %.80r",
                *(count, self.origin, what, number, line),
            )

    def note(self, what: str, number: int, line: str) -> None:
        self._notes.setdefault(what, [0, number, line])[0] += 1

    def numbers(self, records: Iterator[Cells], dtype: type[np.floating]) -> np.ndarray:
        """The matrix of these fields of the file, of which each record has equally many."""
        parts = []
        for batch in delimited.batches(records, self.width):
            cells = [cell for _, fields in batch for cell in fields]
            if self.earlier_rules:  # every mark was a decimal one
                cells = [cell.replace(",", ".") for cell in cells]
            self._reader.learn(cells)
            values = self._reader.read_row(cells)
            if (
                odd := next((i for i, value in enumerate(values) if not math.isfinite(value)), None)
            ) is not None:
                raise UserError(
                    f"{self.origin}, line {batch[odd // len(batch[0][1])][0]}, has {cells[odd]!r:.80}. "
                    f"{cell_numbers.advice(cells[odd])}"
                )
            with np.errstate(over="ignore"):
                parts.append(np.array(values, dtype).reshape(len(batch), len(batch[0][1])))
        if not parts:
            raise UserError(f"{self.origin} holds only a header: {shown(self.first)}.")
        return np.concatenate(parts)

    def _lines(self, tree: Tree, name: str, most_lines: int) -> Iterator[Line]:
        begun = False
        with tree.open(name) as file:
            for number, line in enumerate(text_lines.read(file, self.origin, most_lines=most_lines), 1):
                if not line.isascii():
                    line = unicodedata.normalize("NFC", line.translate(_TYPOGRAPHY))
                line, padded = line.rstrip(), line.rstrip(" \r\n").endswith((*delimited.SEPARATORS, ',""'))
                if not line.strip(' \t;,|"'):
                    continue
                if not begun:
                    self.remarked |= bool(_SPACED.match(line) or _EDGE_DATA.search(line))
                    self._is_matrix_market |= line.startswith("%%MatrixMarket matrix coordinate")
                if _COMMENT.match(bare := line.lstrip()) and not ERROR_CELL.match(bare.lstrip('"')):
                    if not (spaced := _SPACED.match(bare)):
                        self.commented.setdefault(re.split(r"[\s;,|]", bare)[0], (number, bare))
                    if begun or not spaced:
                        self.note("are skipped as comments; put values that start so in quotes", number, line)
                    continue
                begun, self.filled = True, self.filled or not padded
                if line[-1] == "}" and (data := _EDGE_DATA.search(line)):
                    if data[1]:
                        self.note("end in {...}, which is not read", number, line)
                    line = line[: data.start()].rstrip()
                yield number, line

    def _titles(self, sample: list[Line], key: str) -> int:
        """How many lines are no nodes and no edges, since a usual header or only numbered nodes follow."""
        rows = [
            next(delimited.split([line], self.separator, self.origin, False), (0, [""]))[1] for line in sample
        ]
        words = [not is_number(row[0].partition(" ")[0]) and not is_missing(row[0]) for row in rows]
        lone = [word and not any(row[1:]) for word, row in zip(words, rows, strict=True)] + [False]
        start, numbered = lone.index(False), [*words, False].index(False)
        has_numbers = numbered < len(rows) and all(is_number(row[0]) for row in rows[numbered + 1 :])
        for i, row in enumerate(rows[: numbered + 1 if has_numbers else start + 1]):
            if key and any(row[1:]) and any(cell and re.fullmatch(key, cell.lower()) for cell in row):
                return i
        return start if has_numbers and numbered <= start + 1 else 0

    def _without_remark(self, number: int, line: str) -> str:
        """` # ` starts a comment, unless it stands in quotes or within a cell of text, as in `Group # 1`."""
        remark = next((m for m in _REMARK.finditer(line) if line.count('"', 0, m.start()) % 2 == 0), None)
        if not remark:
            return line
        has_text = self.separator != delimited.BLANKS
        cell = line[: remark.start() + 1].rpartition(self.separator)[2].strip() if has_text else ""
        if cell and not is_number(cell) and not cell.endswith('"'):
            self.note("have a # that is read as part of a value", number, line)
            return line
        self.note("end in a comment, which is not read", number, line)
        return line[: remark.start()]

    def _split(self, lines: Iterator[Line]) -> Iterator[Cells]:
        quoted = False

        def checked() -> Iterator[Line]:
            nonlocal quoted
            for number, line in lines:
                line = self._without_remark(number, line) if "#" in line else line
                if (quoted := '"' in line) and line.count('"') % 2:
                    raise UserError(
                        f"{self.origin}, line {number}, opens a quote that it does not close. No cell may "
                        "span lines."
                    )
                yield number, line

        for number, fields in delimited.split(checked(), self.separator, self.origin, strict=False):
            if len(fields) == 1 and not quoted and len(pieces := re.split(r"[\s;,|]+", fields[0])) > 1:
                if not all(map(is_number, pieces)):
                    raise UserError(
                        f"{self.origin}, line {number}, is not separated like the others: {fields[0]!r:.80}."
                    )
                fields = pieces
            while not fields[-1]:
                fields.pop()
            if not (self.earlier_rules or "".join(fields).isascii()):
                narrow = [field.translate(cell_numbers.FULL_WIDTH) for field in fields]
                fields = [a if is_number(a) else b for a, b in zip(narrow, fields, strict=True)]
            yield number, fields

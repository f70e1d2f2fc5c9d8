"""Text tables as editors, spreadsheets and scripts save them.

Cells may be split by commas, tabs, semicolons, bars or blanks, and be quoted. The file may be gzipped, and in
UTF-8, UTF-16 or Windows-1252. A line that starts with `#`, `%` or `//` is a comment, so a value such as `#ai`
needs double quotes. ` # ` after the data starts a comment too, except within text, as in `Group # 1`.
"""

import csv
import io
import itertools
import logging
import re
import unicodedata
from collections.abc import Iterator, Sequence

from lipnets.data.arrays import some
from lipnets.errors import UserError
from lipnets.io import limits
from lipnets.io.file_tree import Tree
from lipnets.io.streams import encoding_of, unpacked

log = logging.getLogger(__name__)

SEPARATORS = "\t;,|"  # a semicolon goes before a comma, which may then be a decimal one
SAMPLE = 200  # lines that the separator is read from
# Whole-line comments, also as a spreadsheet quotes them: as one cell.
_COMMENT = re.compile(r'(#|%|//)|"(#|%|//)([^"]|"")*"[\s,;|]*$')
_SPACED = re.compile(r'"?([#%]+|//)(\s|$|MatrixMarket)')  # unlike #tag, no value starts so
_HINT = re.compile(r'"?sep=.?"?[\s,;]*$')  # Excel's hint at the separator
ERROR_CELL = re.compile(r"#(N/A|REF!|VALUE!|NAME\?|DIV/0!|NUM!|NULL!|SPILL!)")
_REMARK = re.compile(r"\s#(\s|$)")
_EDGE_DATA = re.compile(r"""[\s,;|]\{(['"].*)?\}$""")  # as NetworkX appends it
_NUMBER = re.compile(r"[+-]?(\d{1,99}([.,]\d*)?|[.,]\d+)([eE][+-]?\d{1,2})?", re.ASCII)
THOUSANDS = re.compile(r"-?[1-9]\d{0,2}[.,]\d{3}")
MISSING = ("", "NA", "N/A", "n/a", "<NA>", "NaN", "nan", "None", "null", "NULL", "?")
_TYPOGRAPHY = str.maketrans({"\ufeff": "", "\u200b": "", "\u00a0": " ", "\u202f": " ", "\u2212": "-"})

Row = tuple[int, list[str]]


def is_number(text: str) -> bool:
    return _NUMBER.fullmatch(text) is not None


def is_missing(text: str) -> bool:
    return text in MISSING or ERROR_CELL.fullmatch(text) is not None


def shown(fields: Sequence[str]) -> str:
    return some([repr(field[:40]) for field in fields], 8)


def _text(tree: Tree, name: str, most_lines: int) -> str:
    data, origin = tree.read(name), tree.origin(name)
    with tree.open(name) as file:
        if (stream := unpacked(file)) is not file:
            most = min(limits.WHOLE_FILE_BYTES, max(limits.FREE_BYTES, limits.EXPANSION * len(data)))
            data = stream.read(most + 1)
            limits.check(len(data), most, "bytes or more when unpacked", origin)
        encoding = encoding_of(data)
        if encoding == "utf-8-sig" and b"\0" in data[:1024]:
            raise UserError(f"{origin} is not text, or is UTF-16 without its mark. Save it as CSV in UTF-8.")
        try:
            text = data.decode(encoding)
        except UnicodeDecodeError:
            if encoding != "utf-8-sig":
                raise
            log.warning("%s is not UTF-8, so it is read as Windows-1252.", origin)
            text = data.decode("cp1252")
    # Parsing that many lines would take minutes. The spare ones are for a header and comments.
    if (lines := text.count("\n") or text.count("\r")) > most_lines + SAMPLE:
        limits.check(lines, most_lines, "lines", origin)
    return unicodedata.normalize("NFC", text.translate(_TYPOGRAPHY).rstrip("\x1a\0"))


def _separator(lines: list[str]) -> str | None:
    """The one that most lines hold outside quotes; None stands for blanks."""
    bare = [re.sub(r"(?<=[,;])\s+|\s+(?=[,;])", "", re.sub(r'"[^"]*"', "x", line.strip())) for line in lines]
    split = [line for line in bare if re.search(r"[\s;,|]", line)]
    return next((mark for mark in SEPARATORS if 2 * sum(mark in line for line in split) > len(split)), None)


class Table:
    """Iterating, once, gives the number and the fields of each line of data, without empty fields at its end.

    Whatever it leaves out is then counted in a warning. `head` holds the first rows beforehand.
    """

    def __init__(self, tree: Tree, name: str, most_lines: int | None = None) -> None:
        self.origin = tree.origin(name)
        self.commented: set[str] = set()  # the first word of each comment that may be data
        self.filled = False  # whether any line so far ends in a value, and not in a separator
        self.remarked = False  # whether it starts with a comment or with NetworkX's edge data
        self._notes: dict[str, list] = {}
        text = _text(tree, name, most_lines or limits.EDGES)
        self._rows = self._split(self._lines(text))
        self.head = list(itertools.islice(self._rows, SAMPLE))
        if not self.head:
            raise UserError(f"{self.origin} holds no data.")
        if text.startswith("%%MatrixMarket matrix coordinate"):
            del self.head[0][1][2:]  # the line of sizes, which then reads as a self-loop
        self.first = list(self.head[0][1])
        self.width = max(len(fields) for _, fields in self.head)

    def __iter__(self) -> Iterator[Row]:
        yield from itertools.chain(self.head, self._rows)
        for what, (count, number, line) in self._notes.items():
            log.warning(
                "warning: %d line(s) of %s %s. The first is line %d: %.80r",
                *(count, self.origin, what, number, line),
            )

    def note(self, what: str, number: int, line: str) -> None:
        self._notes.setdefault(what, [0, number, line])[0] += 1

    def _lines(self, text: str) -> Iterator[tuple[int, str]]:
        begun = False
        for number, line in enumerate(io.StringIO(text, newline=None), 1):
            if len(line) > limits.TEXT_BYTES:
                limits.check(len(line), limits.TEXT_BYTES, f"characters in line {number}", self.origin)
            line, padded = line.rstrip(), line.rstrip(" \n").endswith(tuple(SEPARATORS))
            if not line.strip(' \t;,|"') or (not begun and _HINT.match(line)):
                continue
            self.remarked |= not begun and bool(_SPACED.match(line) or _EDGE_DATA.search(line))
            if _COMMENT.match(bare := line.lstrip()) and not ERROR_CELL.match(bare.lstrip('"')):
                if not (spaced := _SPACED.match(bare)):
                    self.commented.add(re.split(r"[\s;,|]", bare)[0])
                if begun or not spaced:
                    self.note("are skipped as comments; put values that start so in quotes", number, line)
                continue
            begun, self.filled = True, self.filled or not padded
            if line[-1] == "}" and (data := _EDGE_DATA.search(line)):
                if data[1]:
                    self.note("end in {...}, which is not read", number, line)
                line = line[: data.start()].rstrip()
            yield number, line

    def _without_remark(self, number: int, line: str, separator: str | None) -> str:
        """` # ` starts a comment, unless it stands in quotes or within a cell of text, as in `Group # 1`."""
        remark = next((m for m in _REMARK.finditer(line) if line.count('"', 0, m.start()) % 2 == 0), None)
        if not remark:
            return line
        cell = line[: remark.start() + 1].rpartition(separator)[2].strip() if separator else ""
        if cell and not is_number(cell) and not cell.endswith('"'):
            self.note("have a # that is read as part of a value", number, line)
            return line
        self.note("end in a comment, which is not read", number, line)
        return line[: remark.start()]

    def _split(self, lines: Iterator[tuple[int, str]]) -> Iterator[Row]:
        sample = list(itertools.islice(lines, SAMPLE))
        # A spreadsheet that did not split the lines saves each as one quoted cell.
        wrapped = all(re.fullmatch(r'"([^"]|"")*"', line) for _, line in sample)
        separator = _separator([_REMARK.split(line[1:-1] if wrapped else line)[0] for _, line in sample])
        for number, line in itertools.chain(sample, lines):
            line = line[1:-1].replace('""', '"') if wrapped else line
            line = self._without_remark(number, line, separator) if "#" in line else line
            fields = [field.strip() for field in _fields(line, separator, self.origin, number)]
            while fields and not fields[-1]:
                fields.pop()
            if fields:
                yield number, fields


def _fields(line: str, separator: str | None, origin: str, number: int) -> list[str]:
    if '"' in line:
        if line.count('"') % 2:
            raise UserError(
                f"{origin}, line {number}, opens a quote that it does not close. No cell may span lines."
            )
        try:
            return next(csv.reader([line.strip(" ")], delimiter=separator or " ", skipinitialspace=True))
        except csv.Error as error:
            raise UserError(f"{origin}, line {number}: {error}.") from None
    fields = line.split(separator)
    if len(fields) == 1 and len(pieces := re.split(r"[\s;,|]+", line.strip())) > 1:
        if not all(map(is_number, pieces)):
            raise UserError(f"{origin}, line {number}, is not separated like the others: {line!r:.80}.")
        return pieces
    return fields


class Decimals:
    """Reads numbers with either decimal mark. `check` refuses a file in which one may mark thousands."""

    def __init__(self, origin: str) -> None:
        self.origin = origin
        self._seen: dict[tuple[str, bool], str] = {}  # by its mark, and whether that may be for thousands

    def read(self, number: int, fields: list[str]) -> list[float]:
        for cell in fields:
            if "," in cell or (cell[-4:-3] == "." and (".", True) not in self._seen):
                self._seen.setdefault(("," if "," in cell else ".", bool(THOUSANDS.fullmatch(cell))), cell)
        try:
            return [float(cell.replace(",", ".")) for cell in fields]
        except ValueError:
            odd = next((cell for cell in fields if not is_number(cell)), "")
            raise UserError(
                f"{self.origin}, line {number}, has {odd!r:.80} where a plain number belongs."
            ) from None

    def check(self) -> None:
        mark = "." if (",", False) in self._seen else ","
        if cell := self._seen.get((mark, True)):
            raise UserError(
                f"In {self.origin}, the {'point' if mark == '.' else 'comma'} in {cell} may mark decimals or "
                "thousands. Use points for decimals, and no mark for thousands."
            )

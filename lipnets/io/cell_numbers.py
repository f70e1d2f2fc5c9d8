"""Numbers as people and spreadsheets write them: 0,5 and 1,234.5 and $4,000 and 30%, which is 30."""

import itertools
import math
import re
from collections import Counter
from collections.abc import Sequence

BOOLEANS = {"false": 0, "true": 1}
TOTALS = r"(?i:(grand )?totals?|sum):?"  # as the row of sums below a table is called
FULL_WIDTH = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}
_TYPOGRAPHY = FULL_WIDTH | str.maketrans("\u2212\u2019\xa0\u2009\u202f", "-'   ")
_DRESSED = re.compile(
    r"(?P<debit>\()?(?P<before>[-+]?[$€£¥]? ?[-+]?)(?P<digits>[\d.,]([\d.,' ]*[\d.,])?)"
    r"(?P<exponent>[eE][-+]?\d+)? ?[%$€£¥]?(?(debit)\))"
)
# By the decimal mark. Thousands are marked by the other, by a space or by an apostrophe.
_PLAIN = {mark: re.compile(rf"\d+([{mark}]\d*)?|[{mark}]\d+") for mark in ".,"}
_GROUPED = {a: re.compile(rf"[1-9]\d?\d?([{b}' ]\d\d\d)+([{a}]\d*)?") for a, b in (".,", ",.")}
_WITNESSES = 1000  # cells with each mark that one call of `learn` looks at


def readings(cell: str) -> dict[str, float]:
    """The cell's value under each decimal mark with which it is a number."""
    match = _DRESSED.fullmatch(cell.translate(_TYPOGRAPHY))
    if not match or len(sign := re.sub("[^-+]", "", match["before"]) + "-" * bool(match["debit"])) > 1:
        return {}
    digits, exponent = match["digits"], match["exponent"] or ""
    found = {
        mark: float(sign + re.sub(rf"[^\d{mark}]", "", digits).replace(",", ".") + exponent)
        for mark in ".,"
        if _PLAIN[mark].fullmatch(digits) or (not exponent and _GROUPED[mark].fullmatch(digits))
    }
    if "." in found and "," in digits and re.search("[$£]", match["before"]):
        return {".": found["."]}  # where these signs stand first, a comma marks thousands
    return found


def is_value(cell: str) -> bool:
    """A number, or true or false."""
    return bool(readings(cell)) or cell.lower() in BOOLEANS


def is_ambiguous(cell: str) -> bool:
    """Such as 1,234 or 1.234."""
    return len(set(readings(cell).values())) > 1


class NumberReader:
    """Reads one file's numbers. Those that can be read in only one way show how to read the others.

    given: the decimal mark that the user named, if any. assumed: the one to take until a number shows it.
    """

    def __init__(self, given: str = "", assumed: str = ".") -> None:
        self.given, self.mark = given, given or assumed
        self._shown: Counter[str] = Counter()
        self._ambiguous = 0

    def learn(self, cells: Sequence[str]) -> None:
        """Call this with the cells that are numbers, before reading them."""
        for mark in "" if self.given else ".,":
            for cell in itertools.islice((cell for cell in cells if mark in cell), _WITNESSES):
                if len(found := readings(cell)) == 1:
                    self._shown.update(found.keys())
                else:
                    self._ambiguous += bool(found)
        if self._shown:
            (mark, count), *other = self._shown.most_common()
            self.mark = "" if other and other[0][1] == count else mark

    def read(self, cell: str) -> float:
        """Not finite unless the cell is a number whose value is beyond doubt."""
        if "_" not in cell and (self.mark == "." or "." not in cell):
            try:
                return float(cell.replace(",", ".") if self.mark == "," else cell)
            except ValueError:
                pass
        found = readings(cell)
        if self.given:
            return found.get(self.given, math.nan)
        if len(values := set(found.values())) < 2:
            return values.pop() if values else math.nan
        # One slip such as 22,5 must not turn a column of 20.123 into thousands.
        is_sure = len(self._shown) == 1 and self._shown.total() >= max(2, self._ambiguous / 10)
        return found[self.mark] if self.mark and (self.mark in cell or is_sure) else math.nan

    def read_row(self, cells: Sequence[str]) -> list[float]:
        """The same, and true and false are 1 and 0."""
        values = [*map(self.read, cells)]
        if not math.isnan(sum(values)):
            return values
        return [BOOLEANS.get(cell.lower(), value) for cell, value in zip(cells, values, strict=True)]


def advice(cell: str) -> str:
    """For a cell that a `NumberReader` could not read."""
    if is_ambiguous(cell):
        return "Its mark may be for decimals or thousands. Write a decimal point, and no mark for thousands."
    return "Write a plain, finite number there."

"""Recognises a category or a label, however a frame or a file happens to store it."""

import re
from collections import Counter
from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd

from lipnets.data.arrays import class_name
from lipnets.errors import UserError
from lipnets.io.cell_numbers import BOOLEANS, readings

OTHER = -1.0
DOTTED_DATE = r"(\d\d?)\.(\d\d?)\.(\d\d\d\d|\d\d)"


def key(category: object) -> str:
    """A category as text without padding: 1.0 is "1", and TRUE is "true"."""
    text = class_name(category).strip()
    if text.lower() in BOOLEANS:
        return text.lower()
    return whole[1] if (whole := re.fullmatch(r"(-?\d+)\.0+", text)) else text


def number(category: object) -> float | None:
    """The number that a category stands for, if any. Of a fraction, only what float32 keeps."""
    text = key(category)
    if re.fullmatch(r"[-+]?\d{1,40}", text):
        return int(text)
    found = readings(text)
    if not found or ("," in text and len(set(found.values())) > 1):
        return BOOLEANS.get(text)
    value = found.get(".", found.get(",", 0.0))
    return float(np.float32(value)) if abs(value) < 2**24 else value


def _undotted(text: str) -> str:
    """16.2.2024 as 2024-02-16, also before a time."""
    return re.sub(rf"^{DOTTED_DATE}(?= |$)", lambda date: f"{date[3]}-{date[2]:0>2}-{date[1]:0>2}", text)


def _meaning(category: object) -> float | str:
    return _undotted(key(category)) if (value := number(category)) is None else value


def found_in(column: pd.Series) -> tuple[str, ...]:
    kinds = {key(cell) for cell in _distinct(column)[1]} - {""}
    if kinds <= {"0", "1", *BOOLEANS} and kinds & BOOLEANS.keys():
        kinds = {"true" if number(kind) else "false" for kind in kinds}
    return tuple(sorted(kinds, key=lambda kind: (_undotted(kind), kind)))


def codes(column: pd.Series, kinds: Sequence[object], gaps: Collection[str] = ()) -> np.ndarray:
    """Each cell's position in `kinds`, or OTHER; NaN if it is missing, blank, or one of the words `gaps`."""
    spelled = {key(kind): i for i, kind in enumerate(kinds)} | {str(kind): i for i, kind in enumerate(kinds)}
    meanings = [*map(_meaning, kinds)]
    shared = Counter(meanings)
    by_meaning = {meaning: i for i, meaning in enumerate(meanings) if shared[meaning] == 1}

    def code(cell: object) -> float:
        for text in (str(cell), key(cell)):
            if text in spelled:
                return spelled[text]
        return np.nan if not text or text in gaps else by_meaning.get(_meaning(cell), OTHER)

    found, distinct = _distinct(column)
    return np.array([*map(code, distinct), np.nan])[found]


def single_valued(column: pd.Series) -> pd.Series:
    if column.dtype == object and column.map(pd.api.types.is_list_like).any():
        raise UserError(
            f"The column {column.name!r} holds lists or records. Give each entry a column of its own, or "
            "leave it out, as table.drop does."
        )
    return column


def _distinct(column: pd.Series) -> tuple[np.ndarray, np.ndarray | pd.Index]:
    single_valued(column)
    found, distinct = pd.factorize(column.astype("float32") if column.dtype == "float16" else column)
    array = np.asarray(distinct, "float16" if column.dtype == "float16" else None)
    # An Index would widen a float32 0.1 to 0.10000000149.
    return found, array if array.dtype.kind == "f" else distinct

"""Recognises a category or a label, however a frame or a file happens to store it."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pandas as pd

from lipnets.errors import UserError

OTHER = -1.0
BOOLEANS = {"false": 0, "true": 1}


def key(category: Any) -> str:
    """A category as text without padding: 1.0 is "1", and TRUE is "true"."""
    text = category.decode(errors="backslashreplace") if isinstance(category, bytes) else str(category)
    text = unicodedata.normalize("NFC", text).strip()
    if text.lower() in BOOLEANS:
        return text.lower()
    return whole[1] if (whole := re.fullmatch(r"(-?\d+)\.0+", text)) else text


def number(category: Any) -> float | None:
    """The number that a category stands for, if any. Of a fraction, only what float32 keeps."""
    text = key(category)
    if re.fullmatch(r"[-+]?\d{1,40}", text):
        return int(text)
    if not re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", text):
        return BOOLEANS.get(text)
    return float(np.float32(text)) if abs(float(text)) < 2**24 else float(text)


def found_in(column: pd.Series) -> tuple[str, ...]:
    kinds = {key(cell) for cell in _distinct(column)[1]} - {""}
    if kinds <= {"0", "1", *BOOLEANS} and kinds & BOOLEANS.keys():
        kinds = {"true" if number(kind) else "false" for kind in kinds}
    return tuple(sorted(kinds))


def codes(column: pd.Series, kinds: Sequence[Any], gaps: Collection[str] = ()) -> np.ndarray:
    """Each cell's position in `kinds`, or OTHER; NaN if it is missing, blank, or one of the words `gaps`."""
    spelled = {key(kind): i for i, kind in enumerate(kinds)} | {str(kind): i for i, kind in enumerate(kinds)}
    numbers = [number(kind) for kind in kinds]
    shared = Counter(numbers)
    by_number: dict[float | None, float]
    by_number = {value: i for i, value in enumerate(numbers) if value is not None and shared[value] == 1}

    def code(cell: Any) -> float:
        for text in (str(cell), key(cell)):
            if text in spelled:
                return spelled[text]
        return np.nan if not text or text in gaps else by_number.get(number(cell), OTHER)

    found, distinct = _distinct(column)
    return np.array([*map(code, distinct), np.nan])[found]


def single_valued(column: pd.Series) -> pd.Series:
    if column.dtype == object and column.map(pd.api.types.is_list_like).any():
        raise UserError(
            f"The column {column.name!r} holds lists or records. Give each entry a column of its own, or "
            "leave it out, as table.drop does."
        )
    return column


def _distinct(column: pd.Series) -> tuple[np.ndarray, Any]:
    single_valued(column)
    found, distinct = pd.factorize(column.astype("float32") if column.dtype == "float16" else column)
    array = np.asarray(distinct, "float16" if column.dtype == "float16" else None)
    # An Index would widen a float32 0.1 to 0.10000000149.
    return found, array if array.dtype.kind == "f" else distinct

"""Turns a pandas frame or an array into the matrix of `values` that columns.py describes."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types
from sklearn.utils import check_array

from lipnets.errors import UserError
from lipnets.estimators.columns import OTHER, Categories


def as_frame(table: Any) -> pd.DataFrame:
    if isinstance(table, pd.DataFrame):
        if 0 in table.shape:
            raise UserError(f"The table has {table.shape[0]} rows and {table.shape[1]} columns.")
        return table
    if hasattr(table, "to_pandas"):  # Polars and Arrow
        return as_frame(table.to_pandas())
    # NumPy would turn the numbers of a list that also holds text into text.
    dtype = object if isinstance(table, list | tuple) else None
    return pd.DataFrame(check_array(table, dtype=dtype, ensure_all_finite=False), copy=False)


def key(category: Any) -> str:
    """A category as text, the same whether a file or a frame held it: 1.0 is "1", and TRUE is "true"."""
    text = unicodedata.normalize("NFC", str(category))
    if text.lower() in ("true", "false"):
        return text.lower()
    return whole[1] if (whole := re.fullmatch(r"(-?\d+)\.0+", text)) else text


def find_categories(frame: pd.DataFrame, declared: np.ndarray) -> list[Categories]:
    """`declared` marks the columns that are categorical whatever their type."""
    return [
        tuple(sorted({key(kind) for kind in column.dropna().unique()}))
        if said or _is_categorical(column)
        else None
        for (_, column), said in zip(frame.items(), declared, strict=True)
    ]


def to_values(frame: pd.DataFrame, names: Sequence[str], categories: Sequence[Categories]) -> np.ndarray:
    values = np.empty(frame.shape)
    for j, ((_, column), kinds) in enumerate(zip(frame.items(), categories, strict=True)):
        values[:, j] = _numbers(column, names[j]) if kinds is None else _codes(column, kinds)
    return values


def _is_categorical(column: pd.Series) -> bool:
    if isinstance(column.dtype, pd.CategoricalDtype) or types.is_bool_dtype(column):
        return True
    kind = types.infer_dtype(column, skipna=True)
    if kind not in ("string", "mixed", "mixed-integer"):
        return kind in ("boolean", "bytes")
    cells = column.dropna().astype(object)
    if kind != "string" and not any(isinstance(cell, str) for cell in cells):
        return False
    # Numbers that were read as text would silently become exact categories.
    counts = cells.astype(str).value_counts(sort=False)
    numeric = counts.index.str.fullmatch(r"\s*[-+]?[\d.,]*\d[.,]?([eE][-+]?\d+)?\s*")
    if 2 * counts[numeric].sum() > len(cells):
        example = [*counts.index[~numeric], counts.index[0]][0]
        raise UserError(
            f"The column {column.name!r} is mostly numbers, but holds text such as {example!r:.40}. "
            "Convert it with pandas.to_numeric, or name it in categorical."
        )
    return True


def _numbers(column: pd.Series, name: str) -> np.ndarray:
    if column.dtype.kind in "mMc" or isinstance(column.dtype, pd.PeriodDtype | pd.IntervalDtype):
        raise UserError(f"The column {name!r} has the type {column.dtype}. Convert it to real numbers.")
    try:
        numbers = column.to_numpy(float, na_value=np.nan)
    except (ValueError, OverflowError) as error:
        raise UserError(f"The column {name!r} must hold numbers: {error}.") from None
    except TypeError as error:
        raise TypeError(f"The column {name!r} must hold numbers: {error}.") from None
    if np.isinf(numbers).any():
        raise UserError(f"The column {name!r} holds infinity. Replace it with a number, or NaN if unknown.")
    return numbers


def _codes(column: pd.Series, kinds: tuple[str, ...]) -> np.ndarray:
    found, distinct = pd.factorize(column)
    places = {kind: float(code) for code, kind in enumerate(kinds)}
    return np.array([*(places.get(key(kind), OTHER) for kind in distinct), np.nan])[found]

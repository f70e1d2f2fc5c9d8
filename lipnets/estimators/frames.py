"""Turns a pandas frame or an array into the matrix of `values` that columns.py describes."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow
from pandas.api import types
from sklearn.utils import check_array, column_or_1d

from lipnets.data.arrays import numerals, some
from lipnets.errors import UserError
from lipnets.estimators import categories
from lipnets.estimators.columns import Categories, Columns
from lipnets.io.cell_numbers import BOOLEANS

WORDS = {"": np.nan, **BOOLEANS}  # what a column of numbers may hold as text
PLAIN_NUMBER = r"[-+]?((0|[1-9][0-9]*)(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?"  # 007 may be a code


def is_frame(table: Any) -> bool:
    return isinstance(table, pd.DataFrame) or hasattr(table, "to_pandas")  # Polars and Arrow


def as_frame(table: Any) -> pd.DataFrame:
    if not is_frame(table):
        if isinstance(table, list | tuple):  # NumPy would turn numbers that stand beside text into text
            table = np.ma.array(table, object)
        return pd.DataFrame(check_array(unmasked(table), dtype=None, ensure_all_finite=False), copy=False)
    # One gap must not turn a column's integers into floats.
    frame = table if isinstance(table, pd.DataFrame) else table.to_pandas(integer_object_nulls=True)
    frame = pd.DataFrame(frame)
    if 0 in frame.shape:
        raise UserError(f"The table has {frame.shape[0]} rows and {frame.shape[1]} columns.")
    return frame


def unmasked(array: Any) -> Any:
    """With NaN in the cells that a masked array hides."""
    if not np.ma.is_masked(array):
        return array
    return array.astype(array.dtype if array.dtype.kind == "f" else object).filled(np.nan)


def targets(y: Any, warn: bool = False) -> np.ndarray:
    # column_or_1d would turn nullable integers into floats.
    y = column_or_1d(_plain(y).to_numpy() if isinstance(y, pd.Series) else unmasked(y), warn=warn)
    missing = pd.isna(y)
    if y.dtype.kind in "OU":
        missing |= np.array([isinstance(cell, str) and not cell.strip() for cell in y], bool)
    if missing.any():
        raise UserError(f"y holds NaN, a blank or another missing value, first in row {missing.argmax()}.")
    return y


def numbered(names: Sequence[str]) -> bool:
    """Whether these are the names that an array's columns get."""
    return tuple(names) == numerals(len(names))


def in_order(frame: pd.DataFrame, names: Sequence[str], named: bool) -> pd.DataFrame:
    """The frame's columns as the model takes them. `named` says whether it was fitted on a frame."""
    given, wanted = ([str(name).strip() for name in each] for each in (frame.columns, names))
    if given == wanted:
        return frame
    if sorted(given) == sorted(wanted):
        if named and len(set(given)) == len(given):
            return frame.iloc[:, [given.index(name) for name in wanted]]
    elif not named or ((numbered(given) or numbered(wanted)) and set(given).isdisjoint(wanted)):
        return frame
    raise UserError(
        f"The table has the columns {some([*map(repr, given)])}, but the model takes "
        f"{some([*map(repr, wanted)])}. Select those, or pass an array to go by position."
    )


def find_categories(frame: pd.DataFrame, declared: np.ndarray) -> list[Categories]:
    """`declared` marks the columns that are categorical whatever their type."""
    return [
        categories.found_in(column) if said or _is_categorical(column) else None
        for column, said in zip(_columns(frame), declared, strict=True)
    ]


def to_values(frame: pd.DataFrame, known: Sequence[Categories], gaps: Collection[str] = ()) -> np.ndarray:
    """gaps: words that mean a missing value."""
    values = np.empty(frame.shape)
    for j, (column, kinds) in enumerate(zip(_columns(frame), known, strict=True)):
        values[:, j] = _numbers(column, gaps) if kinds is None else categories.codes(column, kinds, gaps)
    return values


def from_values(table: Columns, values: np.ndarray, index: pd.Index) -> pd.DataFrame:
    """A frame that `to_values` turns back into these."""
    columns = {
        name: column
        if kinds is None
        else [None if np.isnan(code) else table.cell(j, code) for code in column]
        for j, (name, kinds, column) in enumerate(zip(table.names, table.categories, values.T, strict=True))
    }
    return pd.DataFrame(columns, index)


def _columns(frame: pd.DataFrame) -> list[pd.Series]:
    return [_plain(column) for _, column in frame.items()]


def _plain(column: pd.Series) -> pd.Series:
    """Arrow's types as pandas' own, so that a dictionary is a Categorical."""
    if not isinstance(column.dtype, pd.ArrowDtype):
        return column
    return pyarrow.array(column).to_pandas(integer_object_nulls=True).rename(column.name)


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
    counts = cells.astype(str).str.strip().value_counts(sort=False).drop("", errors="ignore")
    if len(counts) and counts.index.str.fullmatch(PLAIN_NUMBER).all():  # one blank cell makes pandas do that
        return False
    numeric = counts.index.str.fullmatch(r"\s*[-+]?[\d.,]*\d[.,]?([eE][-+]?\d+)?\s*")
    numeric &= ~counts.index.str.fullmatch(categories.DOTTED_DATE)
    if 2 * counts[numeric].sum() > counts.sum():
        example = [*counts.index[~numeric], *counts.index[~counts.index.str.fullmatch(PLAIN_NUMBER)]][0]
        raise UserError(
            f"The column {column.name!r} is mostly numbers, but holds text such as {example!r:.40}. "
            "Convert it with pandas.to_numeric, or name it in categorical."
        )
    return True


def _numbers(column: pd.Series, gaps: Collection[str]) -> np.ndarray:
    name = str(column.name)
    if column.dtype.kind in "mMc" or isinstance(column.dtype, pd.PeriodDtype | pd.IntervalDtype):
        raise UserError(f"The column {name!r} has the type {column.dtype}. Convert it to real numbers.")
    if column.dtype.kind not in "biuf":
        words = WORDS | dict.fromkeys(gaps, np.nan)
        cells = [words.get(categories.key(cell), cell) if isinstance(cell, str) else cell for cell in column]
        column = pd.Series(cells, dtype=object)
    try:
        numbers = column.to_numpy(float, na_value=np.nan)
    except (ValueError, OverflowError) as error:
        raise UserError(f"The column {name!r} must hold numbers: {error}.") from None
    except TypeError as error:
        raise TypeError(f"The column {name!r} must hold numbers: {error}.") from None
    if np.isinf(numbers).any():
        raise UserError(f"The column {name!r} holds infinity. Replace it with a number, or NaN if unknown.")
    return numbers

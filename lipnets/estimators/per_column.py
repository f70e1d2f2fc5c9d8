"""Reads the settings that have a value for each column: eps, range, monotonic and categorical."""

import difflib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from lipnets.data.arrays import some
from lipnets.errors import UserError


def place(column: Any, names: Sequence[str], setting: str) -> int:
    """A column is given by its name, or else by its position, unless numbers are names in this table."""
    for known in (list(names), [name.strip() for name in names]):
        if str(column) in known:
            return known.index(str(column))
    is_position = (
        isinstance(column, Integral) and not isinstance(column, bool) and 0 <= int(column) < len(names)
    )
    if is_position and not any(name.isdigit() and int(name) <= len(names) for name in names):
        return int(column)
    close = difflib.get_close_matches(str(column), names, 1)
    hint = (
        f"Did you mean {close[0]!r}?" if close else f"The columns are {some([f'{n!r:.40}' for n in names])}."
    )
    raise UserError(f"{setting} names the column {column!r}, which the table lacks. {hint}")


def entries(given: Any, names: Sequence[str], setting: str) -> Iterator[tuple[int, Any]]:
    if isinstance(given, Mapping | pd.Series):
        places = [place(column, names, setting) for column, _ in given.items()]
        if len(set(places)) < len(places):
            raise UserError(f"{setting} names the column {names[max(places, key=places.count)]!r} twice.")
        yield from zip(places, (value for _, value in given.items()), strict=True)
    elif is_vector(given) and len(given) == len(names):
        yield from enumerate(given)
    else:
        raise UserError(
            f"{setting} must be a dict by column name, or have an entry for each of the {len(names)} "
            f"columns; got {given!r:.80}."
        )


def is_vector(given: Any) -> bool:
    return isinstance(given, list | tuple) or getattr(given, "ndim", 0) > 0


def ranges(given: Any, names: Sequence[str], numeric: np.ndarray) -> np.ndarray:
    """[columns, 2]. One pair is for every numeric column. None is an open end."""
    found = np.tile([-np.inf, np.inf], (len(names), 1))
    if (
        isinstance(given, list | tuple | np.ndarray)
        and is_vector(given)
        and len(given) == 2
        and not any(map(is_vector, given))
    ):
        found[numeric] = _pair(given, "range")
    elif given is not None:
        for j, pair in entries(given, names, "range"):
            if pair is not None:
                found[j] = _pair(pair, f"range of {names[j]!r}")
            if not numeric[j] and np.isfinite(found[j]).any():
                raise UserError(f"The column {names[j]!r} is categorical, so it can have no range.")
    return found


def _pair(pair: Any, name: str) -> tuple[float, float]:
    try:
        low, high = pair
        low, high = -np.inf if low is None else float(low), np.inf if high is None else float(high)
    except (TypeError, ValueError):
        low = high = np.nan
    if not (low <= high and low < np.inf and high > -np.inf):
        raise UserError(f"{name} must be a pair (lowest, highest); got {pair!r:.80}.")
    return low, high


def directions(given: Any, names: Sequence[str], numeric: np.ndarray) -> np.ndarray:
    found = np.zeros(len(names), int)
    for j, sign in () if given is None else entries(given, names, "monotonic"):
        if is_vector(sign) or sign not in (-1, 0, 1):
            raise UserError(f"monotonic of {names[j]!r} must be +1, -1 or 0; got {sign!r}.")
        if sign and not numeric[j]:
            raise UserError(
                f"The column {names[j]!r} is categorical, so it has no order to be monotonic in. "
                "Convert it to numbers."
            )
        found[j] = sign
    return found


def marked(given: Any, names: Sequence[str], setting: str) -> np.ndarray:
    """From a list of columns, or a mask. A mask that is a dict or a Series goes by its names."""
    by_name = isinstance(given, Mapping | pd.Series)
    if by_name:
        listed = [entry for _, entry in given.items()]
    elif isinstance(given, Iterable) and not isinstance(given, str):
        listed = list(given)
    else:
        listed = [] if given is None else [given]
    if all(isinstance(entry, bool | np.bool_) for entry in listed):
        if by_name:
            listed = [column for column, chosen in given.items() if chosen]
        elif len(listed) == len(names):
            return np.array(listed)
    return np.isin(np.arange(len(names)), [place(column, names, setting) for column in listed])

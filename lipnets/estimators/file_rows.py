"""The rows of a file as a trained model takes them: by column name, with what is wrong with each."""

import logging
from collections.abc import Sequence

import numpy as np
import pandas as pd

from lipnets.data.arrays import some
from lipnets.estimators import frames
from lipnets.estimators.base import TableModel
from lipnets.estimators.columns import OTHER
from lipnets.estimators.table_file import TableFile
from lipnets.reports.tables import visible

log = logging.getLogger(__name__)


def target_name(model: TableModel) -> str:
    return str(model.config.get("table", {}).get("target", "")).strip()


def input_names(model: TableModel, file: TableFile, header: Sequence[str]) -> list[str]:
    """The file's columns that the model takes. One that was fitted on an array takes them in order."""
    names = [name.strip() for name in model.columns_.names]
    if hasattr(model, "feature_names_in_") or set(names) <= set(header):
        if absent := [name for name in names if name not in header]:
            raise file.lacks(absent, header, "the columns")
        return names
    given = [name for name in header if not name.startswith("Unnamed: ")]
    if len(given) != len(names) or not file.numbers(pd.Series(given))[1].all():
        raise file.lacks(names, header, "a header that names as many columns as the model's")
    return given


def values(model: TableModel, file: TableFile, frame: pd.DataFrame) -> tuple[np.ndarray, dict[int, str]]:
    """The model's `values`, and the first fault of each row that has one, by its line."""
    table, typed, faults = model.columns_, {}, dict[int, str]()
    for name, kinds in zip(input_names(model, file, list(frame.columns)), table.categories, strict=True):
        typed[name] = column = frame[name]
        if kinds is None:
            numbers, stray = file.numbers(column)
            typed[name] = pd.Series(numbers, frame.index)
            faults = {line: file.number_fault(cell, name) for line, cell in column[stray].items()} | faults
    found = frames.to_values(pd.DataFrame(typed), table.names, table.categories)
    for row, j in np.argwhere(table.outside(found)):
        faults.setdefault(frame.index[row], table.range_fault(found[row, j], j))
    return found, dict(sorted(faults.items()))


def unseen(model: TableModel, found: np.ndarray) -> set[str]:
    """The columns with a category, or a gap, that the model has no feature for."""
    table = model.columns_
    odd = ((found == OTHER) & ~table.numeric) | (
        np.isnan(found) & ~table.flagged & (not table.missing_is_any)
    )
    return {table.names[j] for j in np.flatnonzero(odd.any(axis=0))}


def warn_of_unseen(names: set[str]) -> None:
    if names:
        log.warning(
            "warning: These columns have categories or gaps that were rare or absent in training: %s. Such a "
            "category counts as none of the known ones, and a missing number as the column's mean.",
            visible(some([repr(name) for name in sorted(names)])),
        )

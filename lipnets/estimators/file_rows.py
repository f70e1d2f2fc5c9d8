"""The rows of a file as a trained model takes them: by column name, with what is wrong with each."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from lipnets.estimators import categories, frames
from lipnets.estimators.base import TableModel
from lipnets.estimators.table_file import TableFile


def opened(model: TableModel, path: Path, settings: Mapping[str, Any]) -> TableFile:
    """A word such as NA is no gap where the model knows it as a category or a class."""
    table = model.columns_
    known = {name.strip(): kinds or () for name, kinds in zip(table.names, table.categories, strict=True)}
    known[settings["table.target"].strip()] = tuple(map(str, getattr(model, "classes_", ())))
    return TableFile.of(
        path, settings, {name: {*map(categories.key, kinds)} - {""} for name, kinds in known.items()}
    )


def target_name(model: TableModel) -> str:
    return str(model.config.get("table", {}).get("target", "")).strip()


def input_names(model: TableModel, file: TableFile, header: Sequence[str]) -> list[str]:
    """The file's columns that the model takes. One that was fitted on an array takes them in order."""
    names, spelled = [name.strip() for name in model.columns_.names], {name.strip(): name for name in header}
    if not frames.numbered(names) or set(names) <= set(spelled):
        if absent := [name for name in names if name not in spelled]:
            raise file.lacks(absent, header, "the columns")
        return [name if name in header else spelled[name.strip()] for name in model.columns_.names]
    given = [name for name in header if not name.startswith("Unnamed: ")]
    if len(given) != len(names) or not file.numbers(pd.Series(given))[1].all():
        raise file.lacks(names, header, "a header that names as many columns as the model's")
    return given


def values(model: TableModel, file: TableFile, frame: pd.DataFrame) -> tuple[np.ndarray, dict[int, str]]:
    """The model's `values`, and the first fault of each row that has one, by its line."""
    table, found, faults = model.columns_, np.empty((len(frame), model.n_features_in_)), dict[int, str]()
    gaps = model._gaps() if file.is_parquet else []  # text files have their own setting
    for j, name in enumerate(input_names(model, file, list(frame.columns))):
        column, kinds = frame[name], table.categories[j]
        if kinds is not None:
            found[:, j] = categories.codes(column, kinds, gaps)
            continue
        found[:, j], stray = file.numbers(column)
        words = frames.WORDS | dict.fromkeys(gaps, np.nan)
        for row, cell in zip(np.flatnonzero(stray), column[stray], strict=True):
            if (word := categories.key(cell)) in words:
                found[row, j] = words[word]
            else:
                faults.setdefault(frame.index[row], file.number_fault(cell, name))
    for row, j in np.argwhere(table.outside(found)):
        faults.setdefault(frame.index[row], table.range_fault(found[row, j], j))
    return found, dict(sorted(faults.items()))

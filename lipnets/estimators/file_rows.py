"""The rows of a file as a trained model takes them: by column name, with what is wrong with each."""

import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from lipnets import config as configs
from lipnets.config.tables import EARLIER
from lipnets.data.arrays import numerals
from lipnets.estimators import categories, frames
from lipnets.estimators.base import TableModel
from lipnets.estimators.table_file import Expected, TableFile
from lipnets.runs.kind import StoredModel

ASSUMED_MARK = "assumed mark"  # among the settings for new files: the decimal mark that training was given


def opened(model: TableModel, path: Path, settings: Mapping[str, Any]) -> TableFile:
    """A word such as NA is no gap where the model knows it as a category or a class."""
    table, target = model.columns_, settings["table.target"].strip()
    names, trained_from = [name.strip() for name in table.names], model.config.get("file", {})
    known = {name: kinds or () for name, kinds in zip(names, table.categories, strict=True)}
    known[target] = tuple(map(str, getattr(model, "classes_", ())))
    words = {name: {*map(categories.key, kinds)} - {""} for name, kinds in known.items()}
    unnamed: list[Sequence[str]] = []
    if trained_from.get("headed") is False:
        unnamed, names = [numerals(trained_from["columns"], 1), names], []
    elif settings["table.header"].lower() == "false" and not frames.numbered(names):
        unnamed = [names]
    mark = settings.get(ASSUMED_MARK, "" if trained_from.get("decimal") == "," else None)
    return TableFile(path, settings, Expected(names, target, words, unnamed, mark))


def for_new_files(stored: StoredModel, fields: Mapping[str, str]) -> dict[str, Any]:
    """Training's settings, but what an earlier release only assumed is found, and numbers show their mark."""
    settings, trained = configs.flatten(stored.config(fields)), configs.completed(stored.settings)
    if "file" not in stored.model.config:
        settings |= {f: "auto" for f, value in EARLIER.items() if trained[f] == value and f not in fields}
    given = stored.settings.get("table.decimal", "auto")
    if given != "auto" and "table.decimal" not in fields:
        settings |= {"table.decimal": "auto", ASSUMED_MARK: given}
    return settings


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
    if len(given) != len(names):
        raise file.lacks(names, header, "the model's number of columns, which are")
    return given


def values(model: TableModel, file: TableFile, frame: pd.DataFrame) -> tuple[np.ndarray, dict[int, str]]:
    """The model's `values`, and the first fault of each row that has one, by its line."""
    table, found, faults = model.columns_, np.empty((len(frame), model.n_features_in_)), dict[int, str]()
    gaps = model._gaps() if file.is_parquet else []  # text files have their own setting
    names = input_names(model, file, list(frame.columns))
    file.learn_decimal_mark(frame[name] for name in itertools.compress(names, table.numeric))
    for j, name in enumerate(names):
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

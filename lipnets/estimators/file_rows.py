"""The rows of a file as a trained model takes them: by column name, with what is wrong with each.

The estimator is typed as Any because its base class imports this module.
"""

import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from lipnets import config as configs
from lipnets.config.tables import EARLIER
from lipnets.data.arrays import numerals, some, usual_spellings
from lipnets.errors import UserError
from lipnets.estimators import categories, frames
from lipnets.estimators.table_file import Expected, TableFile
from lipnets.runs.kind import StoredModel

CASELESS_LETTERS = 2  # from this length, letter case makes no other class
ASSUMED_MARK = "assumed mark"  # among the settings for new files: the decimal mark that training was given


def opened(model: Any, path: Path, settings: Mapping[str, Any]) -> TableFile:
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


def target_name(model: Any) -> str:
    return str(model.config.get("table", {}).get("target", "")).strip()


def input_names(model: Any, file: TableFile, header: Sequence[str]) -> list[str]:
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


def values(model: Any, file: TableFile, frame: pd.DataFrame) -> tuple[np.ndarray, dict[int, str]]:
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


def targets(model: Any, file: TableFile, column: pd.Series) -> np.ndarray:
    """Each class's number or -1; for a regression, the target or NaN."""
    if not hasattr(model, "classes_"):
        numbers, stray = file.numbers(column)
        if stray.any():
            raise file.no_number(column[stray])
        return numbers
    classes = model.classes_.tolist()
    if model.classes_.dtype.kind in "iuf":  # the file may have a decimal comma
        numbers, stray = file.numbers(column)
        column = column.astype(object).where(stray | (np.abs(numbers) >= 2**53), numbers)
    codes = categories.codes(column, classes)
    if (unknown := codes == categories.OTHER).any():
        labels = column[unknown].map(str)
        usual = usual_spellings(labels, CASELESS_LETTERS, [*map(str, classes)])
        codes[unknown] = categories.codes(labels.map(usual), classes)
    if (unknown := codes == categories.OTHER).any():
        raise UserError(
            f"{file.place(column.index[unknown][0])} has the class {column[unknown].iloc[0]!r:.40}, "
            f"which the model lacks. Its classes are {some([repr(name) for name in classes])}."
        )
    return np.nan_to_num(codes, nan=-1).astype(int)


def read(model: Any, path: Path, target: str | None) -> tuple[np.ndarray, np.ndarray | None]:
    """A whole file's `values` and `targets`. None stands for training's target, and "" for none."""
    stored = StoredModel(path, model, configs.flatten(model.config))
    settings = for_new_files(stored, {"table.target": target} if target else {})
    file, name = opened(model, path, settings), settings["table.target"].strip()
    if name not in (frame := file.whole()) and target:
        raise file.lacks([name], list(frame.columns), "the target column")
    if name in frame and (not hasattr(model, "classes_") or model.classes_.dtype.kind in "iuf"):
        file.learn_decimal_mark([frame[name]])
    found, faults = values(model, file, frame.drop(columns=name, errors="ignore"))
    if faults:
        raise UserError(f"{file.place(min(faults))} {faults[min(faults)]}")
    return found, targets(model, file, frame[name]) if name in frame and target != "" else None

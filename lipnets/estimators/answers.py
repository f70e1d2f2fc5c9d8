"""`lipnets predict` for a table's model: a line of CSV for each row, a chunk at a time."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from lipnets.errors import UserError
from lipnets.estimators import file_rows
from lipnets.estimators.base import TableModel
from lipnets.estimators.classifier import CertifiedClassifier
from lipnets.estimators.input_columns import ID_NAME
from lipnets.estimators.table_file import TableFile, as_text, listed
from lipnets.estimators.tolerances import Tolerances
from lipnets.runs.kind import ANSWER_COLUMNS

REGRESSION_COLUMNS = ("file", "row", "prediction", "lower", "upper", "error")

Lines = list[tuple[object, ...]]


class _Part(NamedTuple):
    file: TableFile
    frame: pd.DataFrame
    start: int  # the number of its first row
    values: np.ndarray
    faults: dict[int, str]


class _Fault(NamedTuple):
    path: Path
    message: str


def of_files(
    model: TableModel, paths: Sequence[Path], eps: Tolerances, settings: Mapping[str, Any]
) -> tuple[Sequence[str], Iterator[Lines]]:
    """The header and the batches. The first file that can be read shows which columns are ids."""
    usual = ANSWER_COLUMNS if isinstance(model, CertifiedClassifier) else REGRESSION_COLUMNS
    parts, read, ids = (part for path in paths for part in _parts(model, path, settings)), [], []
    for part in parts:  # a pipe can be read only once
        read.append(part)
        if isinstance(part, _Part):
            ids = _ids(model, part, settings)
            break
    blank = ("",) * (len(usual) - 3)

    def lines(part: _Part | _Fault) -> Lines:
        if isinstance(part, _Fault):
            return [(str(part.path), "", *[""] * len(ids), *blank, part.message)]
        file, frame, start, values, faults = part
        answers = _answers(model, values[~frame.index.isin(list(faults))], eps)
        names = frame.reindex(columns=ids).apply(as_text).astype(object).fillna("").to_numpy().tolist()
        return [
            (str(file.path), row, *name, *blank, f"{file.place(line)} {faults[line]}")
            if line in faults
            else (str(file.path), row, *name, *next(answers), "")
            for row, (line, name) in enumerate(zip(frame.index, names, strict=True), start)
        ]

    heads = [f"{name} in the file" if name in usual else name for name in ids]
    return (*usual[:2], *heads, *usual[2:]), map(lines, itertools.chain(read, parts))


def _parts(model: TableModel, path: Path, settings: Mapping[str, Any]) -> Iterator[_Part | _Fault]:
    """A fault of the file ends it."""
    start = 0
    try:
        file = file_rows.opened(model, path, settings)
        for frame, ragged in file.parts():
            values, faults = file_rows.values(model, file, frame)
            yield _Part(file, frame, start, values, faults | ragged)
            start += len(values)
    except (UserError, OSError) as error:
        yield _Fault(path, str(error))


def _ids(model: TableModel, part: _Part, settings: Mapping[str, Any]) -> list[str]:
    """Those of `table.id`, or else the columns that are named like an id and that the model does not use."""
    header = list(part.frame.columns)
    if named := [name for name in listed(settings["table.id"]) if name]:
        trained = listed(model.config.get("table", {}).get("id", ""))
        if absent := [name for name in named if name not in (*header, *trained)]:
            raise part.file.lacks(absent, header, "the columns of table.id,")
        return [name for name in dict.fromkeys(named) if name in header]
    inputs = zip(file_rows.input_names(model, part.file, header), model.columns_.categories, strict=True)
    used = {name for name, kinds in inputs if kinds != ()} | {settings["table.target"].strip()}
    return [name for name in header if name not in used and ID_NAME.fullmatch(name)]


def _answers(model: TableModel, values: np.ndarray, eps: Tolerances) -> Iterator[tuple[object, ...]]:
    """Bounds and radii keep all their digits: rounding could move them the wrong way."""
    if isinstance(model, CertifiedClassifier):
        outputs = model._outputs(values)
        predicted = outputs.argmax(axis=1)
        radius = model._radius(values, predicted, eps)
        probability = model.calibration_.probabilities(outputs)[np.arange(len(values)), predicted]
        parts = (
            model.classes_[predicted],
            probability.round(6),
            radius,
            np.where(radius >= 1, "true", "false"),
        )
    else:
        parts = model._predicted(values), *model._interval(values, eps)
    yield from zip(*(part.tolist() for part in parts), strict=True)

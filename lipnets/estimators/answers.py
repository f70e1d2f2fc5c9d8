"""`lipnets predict` for a table's model: a line of CSV for each row, a chunk at a time."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lipnets.errors import UserError
from lipnets.estimators import file_rows
from lipnets.estimators.base import TableModel
from lipnets.estimators.classifier import CertifiedClassifier
from lipnets.runs.kind import ANSWER_COLUMNS

REGRESSION_COLUMNS = ("file", "row", "prediction", "lower", "upper", "error")


def header(model: TableModel) -> Sequence[str]:
    return ANSWER_COLUMNS if isinstance(model, CertifiedClassifier) else REGRESSION_COLUMNS


def batches(
    model: TableModel, path: Path, eps: np.ndarray, settings: Mapping[str, Any]
) -> Iterator[list[tuple[object, ...]]]:
    """Each row's line, with its answer or its fault. A fault of the file ends it."""
    start, blank = 0, ("",) * (len(header(model)) - 3)
    try:
        file = file_rows.opened(model, path, settings)
        for frame, ragged in file.parts():
            values, faults = file_rows.values(model, file, frame)
            faults |= ragged
            answers = _answers(model, values[~frame.index.isin(list(faults))], eps)
            yield [
                (str(path), row, *blank, f"{file.place(line)} {faults[line]}")
                if line in faults
                else (str(path), row, *next(answers), "")
                for row, line in enumerate(frame.index, start)
            ]
            start += len(values)
    except (UserError, OSError) as error:
        yield [(str(path), "", *blank, str(error))]


def _answers(model: TableModel, values: np.ndarray, eps: np.ndarray) -> Iterator[tuple[object, ...]]:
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

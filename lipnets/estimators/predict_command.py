"""`lipnets predict` for a table's model: a line of CSV for each row, a chunk at a time."""

import collections
import logging
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np

from lipnets.errors import UserError
from lipnets.estimators import file_rows
from lipnets.estimators.classifier import CertifiedClassifier
from lipnets.evaluation import predictions
from lipnets.reports import tables

log = logging.getLogger(__name__)

REGRESSION_COLUMNS = ("file", "row", "prediction", "lower", "upper", "error")


def header(model: Any) -> Sequence[str]:
    return predictions.COLUMNS if isinstance(model, CertifiedClassifier) else REGRESSION_COLUMNS


def write(
    out: IO[str], model: Any, paths: Sequence[Path], eps: np.ndarray, settings: Mapping[str, Any]
) -> collections.Counter[str]:
    """Counts the rows that were "classified", "certified" and "unread"."""
    counts = collections.Counter[str]()
    tables.write_rows(out, [header(model)])
    blank = ("",) * (len(header(model)) - 3)
    for path in paths:
        for row, answer in _rows(model, path, eps, settings):
            if isinstance(answer, str):
                counts["unread"] += 1
                if counts["unread"] <= predictions.SHOWN_ERRORS:
                    log.error("error: %s", tables.visible(answer))
                tables.write_rows(out, [(str(path), row, *blank, answer)])
            else:
                counts["classified"] += 1
                counts["certified"] += answer[-1] == "true"
                tables.write_rows(out, [(str(path), row, *answer, "")])
    return counts


def _rows(
    model: Any, path: Path, eps: np.ndarray, settings: Mapping[str, Any]
) -> Iterator[tuple[int | str, tuple[Any, ...] | str]]:
    """Each row's number from 0, with its answer or its fault. A fault of the file ends it."""
    start = 0
    try:
        file = file_rows.opened(model, path, settings)
        for chunk in file.chunks():
            values, faults = file_rows.values(model, file, chunk.frame)
            faults |= chunk.faults
            good = values[~chunk.frame.index.isin(list(faults))]
            answers = _answers(model, good, eps)
            for row, line in enumerate(chunk.frame.index, start):
                yield row, f"{file.place(line)} {faults[line]}" if line in faults else next(answers)
            start += len(values)
    except (UserError, OSError) as error:
        yield "", str(error)


def _answers(model: Any, values: np.ndarray, eps: np.ndarray) -> Iterator[tuple[Any, ...]]:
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

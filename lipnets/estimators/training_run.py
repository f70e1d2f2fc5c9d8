"""`lipnets train` for a table: fits an estimator in a run folder, and scores it on the held-out rows."""

import logging
import time
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from ml_collections import ConfigDict

from lipnets import config as configs
from lipnets.data.dataset import describe_classes
from lipnets.errors import UserError
from lipnets.estimators import examination, holdout, loading, repeats, scored_rows, table_task
from lipnets.estimators.base import TableModel
from lipnets.estimators.table_file import TableFile
from lipnets.io import files
from lipnets.reports import text
from lipnets.runs import folder
from lipnets.runs.kind import Outcome
from lipnets.seen import Seen

log = logging.getLogger(__name__)


def train(config: ConfigDict, workdir: Path, given: Mapping[str, Any]) -> Outcome:
    settings = configs.flatten(configs.override(config, folder.earlier_values(workdir, config)))
    if not config.data.dir:
        raise UserError("Name the CSV, TSV, Excel or Parquet file with --config.data.dir=FILE.")
    file, frame = table_task.read(files.user_path(config.data.dir, "data.dir"), settings)
    fingerprint, began, caught = table_task.fingerprint(frame), time.monotonic(), []
    model = report = None
    # A new folder is claimed after the fit, so that a refused setting does not leave a run that holds it.
    if not (workdir / folder.MODEL).exists():
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", UserWarning)
            model = _fitted(file, frame, settings)
        form = {"headed": file.is_headed, "columns": frame.shape[1], "decimal": file.reader.mark}
        model.config_ = configs.record(config) | {"fingerprint": fingerprint, "file": form}
        report = _tested(model, file, frame, settings)
    with folder.claimed(workdir, config, fingerprint):
        if model is not None:
            model.save(workdir / folder.MODEL)
        elif not (workdir / folder.REPORT).exists():  # a stored model keeps its own columns and test rows
            report = _tested(loading.read(workdir / folder.MODEL), file, frame, settings)
        if report is not None:
            files.write_json(
                workdir / folder.REPORT, report | {"seconds": round(time.monotonic() - began, 3)}
            )
    report = files.read_json(workdir / folder.REPORT)
    for warning in caught:
        log.warning("warning: %s", text.visible(str(warning.message)))
    if not any(report["eps"].values()):
        log.warning(
            "warning: Every column is exact, so the certificates say nothing. Give tolerances, as in "
            "--config.table.eps=COLUMN=0.5,OTHER=20."
        )
    return Outcome(1, 1, report, notes=[f"\n{text.aligned(examination.column_rows(report), 2)}\n"])


def _fitted(file: TableFile, frame: pd.DataFrame, settings: Mapping[str, Any]) -> TableModel:
    data = table_task.typed(file, frame, settings)
    held, apart = holdout.of_new_run(data.inputs, data.targets, data.regression, settings)
    model = table_task.estimator(settings, data.inputs, data.regression)
    log.info(
        "%s of %r: %s rows to train on and %s to test on, with %d columns.",
        *("Regression" if data.regression else "Classification", settings["table.target"]),
        *(f"{(~held).sum():,}", f"{held.sum():,}", data.inputs.shape[1]),
    )
    if not data.regression:
        classes, counts = np.unique(data.targets, return_counts=True)
        log.info("%s", text.visible(describe_classes([*map(str, classes)], counts, "rows")))
    model.fit(data.inputs[~held], data.targets[~held])
    model.seen_ = None
    if apart:
        found = repeats.digests(model._values(data.inputs))
        model.seen_, model.held_ = Seen.of(found[~held]), Seen.of(found[held])
    return model


def _tested(
    model: TableModel, file: TableFile, frame: pd.DataFrame, settings: Mapping[str, Any]
) -> dict[str, Any]:
    source = scored_rows.FileRows(model, file, frame, settings)
    found = source.own("test", is_run=True)
    if not found.chosen.any():
        return examination.description(model, model._tolerances())
    rows = source.rows(found.chosen)
    return found.facts | examination.examine(model, rows, model._tolerances(), radii=False).report

"""`lipnets train` for a table: fits an estimator in a run folder, and scores it on the held-out rows."""

import logging
import shlex
import time
import warnings
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict
from sklearn.utils.class_weight import compute_sample_weight

from lipnets import config as configs
from lipnets import files
from lipnets.data.dataset import describe_classes
from lipnets.errors import UserError
from lipnets.estimators import examination, table_task
from lipnets.reports import baseline, tables
from lipnets.runs import folder

log = logging.getLogger(__name__)

USED = ("task", "seed", "eps", "data.dir", "data.holdout", "train.balance")


def run(config: ConfigDict, workdir: Path, overridden: Collection[str]) -> None:
    settings = configs.flatten(config)
    for field in overridden:
        if field not in USED and not field.startswith("table."):
            log.warning("warning: %s has no effect on the task table.", field)
    if not config.data.dir:
        raise UserError("Name the CSV, TSV or Parquet file with --config.data.dir=FILE.")
    data = table_task.load(files.user_path(config.data.dir, "data.dir"), settings)
    held = table_task.held_out(data.targets, data.regression, settings)
    model = table_task.estimator(settings, data.inputs, data.regression)
    log.info(
        "%s of %r: %s rows to train on and %s to test on, with %d columns.",
        *("Regression" if data.regression else "Classification", config.table.target),
        *(f"{(~held).sum():,}", f"{held.sum():,}", data.inputs.shape[1]),
    )
    if not data.regression:
        classes, counts = np.unique(data.targets, return_counts=True)
        log.info("%s", tables.visible(describe_classes([*map(str, classes)], counts, "rows")))
    began, caught = time.monotonic(), []
    # A new folder is claimed after the fit, so that a refused setting does not leave a run that holds it.
    if not (workdir / folder.REPORT).exists():
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", UserWarning)
            balance = config.train.balance and not data.regression
            weights = compute_sample_weight("balanced", data.targets[~held]) if balance else None
            model.fit(data.inputs[~held], data.targets[~held], weights)
    with folder.claimed(workdir, config, data.fingerprint):
        if not (workdir / folder.REPORT).exists():
            model.config_ = configs.record(config) | {"fingerprint": data.fingerprint}
            model.save(workdir / folder.MODEL)
            report = examination.description(model, model.eps_)
            if held.any():
                rows = examination.Rows.of(model, data.inputs[held], data.targets[held])
                report |= examination.examine(model, rows, model.eps_, radii=False).report
            files.write_json(
                workdir / folder.REPORT, report | {"seconds": round(time.monotonic() - began, 3)}
            )
    _show(files.read_json(workdir / folder.REPORT), workdir, [str(warning.message) for warning in caught])


def _show(report: dict[str, Any], workdir: Path, cautions: list[str]) -> None:
    print(examination.columns_text(report))
    print(f"\nFinished in {workdir}.")
    figures = {name: report[name] for name in ("family", "examples", *examination.FIGURES) if name in report}
    for name, value in figures.items():
        print(f"  {name.replace('_', ' '):<31}{tables.figure_text(name, value)}")
    for line in baseline.sentences(report):
        print(line)
    if not any(report["eps"].values()):
        cautions.append(
            "Every column is exact, so the certificates say nothing. Give tolerances, as in "
            "--config.table.eps=COLUMN=0.5,OTHER=20."
        )
    for caution in filter(None, [*cautions, report.get("warning")]):
        log.warning("warning: %s", tables.visible(caution))
    print(f"For attacks and a report: lipnets certify {shlex.quote(str(workdir))} --attack all")

"""A table's estimator, as the commands see it."""

import logging
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sklearn.base import is_classifier

from lipnets import config as configs
from lipnets.errors import UserError
from lipnets.estimators import answers, examination, file_rows, scored_rows, table_task
from lipnets.estimators.loading import read as read
from lipnets.estimators.training_run import train as train
from lipnets.reports.findings import Findings
from lipnets.runs.kind import Answers, Request, StoredModel

log = logging.getLogger(__name__)

NOUN = "a table's model"
FLAGS: tuple[str, ...] = ("--eps", "--method", "--data", "--split", "--limit", "--no-radii")
FLAGS += ("--attack", "--audit", "--restarts", "--queries", "--seed", "--independent")
ATTACKS: tuple[str, ...] = ("pgd", "square")
TRAINING_FIELDS: tuple[str, ...] = ("table.", "eps", "data.dir", "data.holdout", "train.balance")
READING_FIELDS: tuple[str, ...] = ("data.dir", *configs.tables.READING)


def examine(stored: StoredModel, request: Request) -> Findings:
    began = time.monotonic()
    if request.method not in ("auto", "interval") or request.split == "validation":
        raise UserError("A table's model has the one method interval, and the splits test and train.")
    eps, plan = table_task.asked_tolerances(stored.model, request.eps), request.plan()
    rows, facts = _rows(stored, request)
    found = examination.examine(stored.model, rows, eps, plan, request.audit, not request.no_radii)
    found.scores = facts | found.scores | {"seconds": round(time.monotonic() - began, 3)}
    return found


def predict(stored: StoredModel, paths: Sequence[Path], request: Request, out: Path | None) -> Answers:
    model, settings = stored.model, file_rows.for_new_files(stored, request.fields)
    eps = table_task.asked_tolerances(model, request.eps)
    return Answers(*answers.of_files(model, paths, eps, settings), examination.REACH.phrase)


def export(stored: StoredModel, out: Path, request: Request) -> str:
    stored.model.export_onnx(out)
    outputs = "logits and radius" if is_classifier(stored.model) else "prediction, lower and upper"
    from lipnets.estimators import to_onnx  # it needs an extra

    kind = to_onnx.input_type(stored.model).__name__
    return f"Checked under ONNX Runtime. Input: x, in {kind}. Outputs: {outputs}."


def _rows(stored: StoredModel, request: Request) -> tuple[examination.ScoredRows, dict[str, Any]]:
    model, role, settings = stored.model, request.split, configs.flatten(stored.config(request.fields))
    if request.data:
        settings = file_rows.for_new_files(stored, request.fields)
    if not request.data and not settings["data.dir"]:
        raise stored.lacks_data()
    path = request.data or Path(settings["data.dir"])
    if not request.data and not path.exists():
        raise UserError(
            f"{path} is gone. If it has moved, add --config.data.dir=FILE. For other rows, give --data."
        )
    file = file_rows.opened(model, path, settings)
    frame, target = file.whole(), settings["table.target"].strip()
    if target not in frame and (not request.data or target != file_rows.target_name(model)):
        raise file.lacks([target], list(frame.columns), "the target column")
    if target not in frame:
        log.info("%s has no target column. To name one, add --config.table.target=COLUMN.", path)
    source = scored_rows.FileRows(model, file, frame, settings)
    found = source.new() if request.data else source.own(role, stored.fingerprint is not None)
    if not found.chosen.any():
        if found.facts["data_changed"]:
            raise UserError(
                f"{path} has changed since training, and none of its {role} rows is left. Give --data FILE."
            )
        raise UserError(f"{stored.source} has no {role} rows. Give --data FILE, or --split train.")
    return source.rows(found.chosen, request.limit), found.facts

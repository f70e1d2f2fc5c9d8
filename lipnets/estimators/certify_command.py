"""`lipnets certify` for a table's model: which rows it examines, and the reports that it writes."""

import argparse
import logging
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from lipnets import config as configs
from lipnets import files
from lipnets.attacks.suite import Plan
from lipnets.data.arrays import some
from lipnets.errors import UserError
from lipnets.estimators import examination, file_rows, frames, table_task
from lipnets.estimators.table_file import TableFile
from lipnets.evaluation import images, out_folder
from lipnets.evaluation.stored_run import Subject
from lipnets.reports import page, tables
from lipnets.runs import folder

log = logging.getLogger(__name__)


def run(
    subject: Subject, args: argparse.Namespace, plan: Plan | None, overrides: dict[str, str]
) -> list[int]:
    """Returns the rows whose certificates an attack broke."""
    model, began = subject.classifier, time.monotonic()
    if args.method not in ("auto", "interval") or args.split == "validation":
        raise UserError("A table's model has the one method interval, and the splits test and train.")
    eps = table_task.asked_tolerances(model, args.eps)
    settings = configs.flatten(configs.override(subject.config(None), overrides))
    rows, facts = _rows(subject, args, settings)
    with out_folder.reports_folder(args.out, subject.source, "table") as out:
        result = examination.examine(model, rows, eps, plan, args.audit, not args.no_radii)
        report = {"model": str(subject.source), **facts, **result.report}
        report["seconds"] = round(time.monotonic() - began, 3)
        in_multiples = report | {"eps": 1.0}
        with files.replacing_set(out, (images.EXAMPLES, images.PAGE, folder.REPORT)) as scratch:
            tables.write_csv(scratch / images.EXAMPLES, result.header, result.lines)
            files.write_json(scratch / folder.REPORT, report)
            if result.findings:
                page.write(
                    scratch / images.PAGE,
                    in_multiples,
                    result.findings,
                    None,
                    examination.column_rows(report),
                )
    print(examination.columns_text(report), end="\n\n")
    if result.findings:
        print(tables.terminal(in_multiples, result.findings))
    else:
        figures = [
            (k.replace("_", " "), tables.figure_text(k, report[k]))
            for k in examination.FIGURES
            if k in report
        ]
        print(
            tables.aligned([("examples", f"{report['examples']:,}"), *figures]),
            *tables.cautions(report),
            sep="\n",
        )
    written = f"report.json{f', {images.PAGE}' if result.findings else ''} and {images.EXAMPLES}"
    print(tables.visible(f"Wrote {written} in {out}"))
    return list(report.get("broken_certificates", []))


def _rows(
    subject: Subject, args: argparse.Namespace, settings: dict[str, Any]
) -> tuple[examination.Rows, dict[str, Any]]:
    model, role = subject.classifier, args.split or "test"
    if not args.data and not settings["data.dir"]:
        raise UserError(f"{subject.source} does not record where its data is. Give --data FILE.")
    path = args.data or Path(settings["data.dir"])
    if not args.data and not path.exists():
        raise UserError(
            f"{path} is gone. If it has moved, add --config.data.dir=FILE. For other rows, give --data."
        )
    file = TableFile.of(path, settings)
    frame, target = file.whole(), settings["table.target"].strip()
    if target not in frame and (not args.data or target != file_rows.target_name(model)):
        raise file.lacks([target], list(frame.columns), "the target column")
    if target not in frame:
        log.info("%s has no target column. To name one, add --config.table.target=COLUMN.", path)
    targets = _targets(model, file, frame[target] if target in frame else pd.Series(np.nan, frame.index))
    facts: dict[str, Any] = {"data": str(path) if args.data else f"the {role} rows of {path}"}
    chosen = np.arange(len(frame))
    if not args.data:
        facts["data_changed"] = table_task.fingerprint(frame) != model.config.get("fingerprint")
        if facts["data_changed"]:
            log.warning(
                "warning: %s has changed since training, so its test rows may have been trained on.", path
            )
        held = table_task.held_out(targets, not hasattr(model, "classes_"), settings)
        if not len(chosen := np.flatnonzero(held == (role == "test"))):
            raise UserError(f"{subject.source} has no {role} rows. Give --data FILE, or --split train.")
    chosen = chosen[: args.limit]
    values, faults = file_rows.values(model, file, frame.iloc[chosen].drop(columns=target, errors="ignore"))
    for line, fault in faults.items():
        raise UserError(f"{file.place(line)} {fault}")
    file_rows.warn_of_unseen(file_rows.unseen(model, values))
    places = [f"{path.name}:{line}" for line in frame.index[chosen]]
    return examination.Rows(values, targets[chosen], places), facts


def _targets(model: Any, file: TableFile, column: pd.Series) -> np.ndarray:
    numbers, stray = file.numbers(column)
    if not hasattr(model, "classes_"):
        for line, cell in column[stray].items():
            raise UserError(f"{file.place(line)} {file.number_fault(cell, str(column.name))}")
        return numbers
    classes = model.classes_.tolist()
    if model.classes_.dtype.kind in "iuf":
        column = column.astype(object).where(stray, numbers)
    places = {frames.key(label): i for i, label in enumerate(classes)}
    codes, found = pd.factorize(column)
    for code, label in enumerate(found):
        if frames.key(label) not in places:
            raise UserError(
                f"{file.place(column.index[(codes == code).argmax()])} has the class {label!r:.40}, which "
                f"the model lacks. Its classes are {some([repr(name) for name in classes])}."
            )
    return np.array([*(places[frames.key(label)] for label in found), -1])[codes]

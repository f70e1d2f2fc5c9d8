"""`lipnets certify` for a table's model: which rows it examines, and the reports that it writes."""

import argparse
import logging
import time
from pathlib import Path
from typing import Any

from lipnets import config as configs
from lipnets import files
from lipnets.attacks.suite import Plan
from lipnets.errors import UserError
from lipnets.estimators import examination, file_rows, scored_rows, table_task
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
    print(examination.columns_text(report), tables.visible(scored_rows.sentence(report)), sep="\n\n")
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
    file = file_rows.opened(model, path, settings)
    frame, target = file.whole(), settings["table.target"].strip()
    if target not in frame and (not args.data or target != file_rows.target_name(model)):
        raise file.lacks([target], list(frame.columns), "the target column")
    if target not in frame:
        log.info("%s has no target column. To name one, add --config.table.target=COLUMN.", path)
    source = scored_rows.Source(model, file, frame, settings)
    found = source.new() if args.data else source.own(role, subject.fingerprint is not None)
    if not found.chosen.any():
        if found.facts["data_changed"]:
            raise UserError(
                f"{path} has changed since training, and none of its {role} rows is left. Give --data FILE."
            )
        raise UserError(f"{subject.source} has no {role} rows. Give --data FILE, or --split train.")
    return source.rows(found.chosen, args.limit), found.facts

"""The one writer: from `Findings` to the terminal's summary, JSON, CSV and HTML."""

import contextlib
import itertools
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lipnets.errors import UserError
from lipnets.io import files, ownership
from lipnets.reports import baseline, page, sentences, text
from lipnets.reports.findings import Findings

REPORT, EXAMPLES, PAGE, BROKEN = "report.json", "examples.csv", "report.html", "broken_certificates"
LISTED = 10  # up to this many examples are listed in the terminal


def terminal(findings: Findings) -> str:
    report, verdicts = findings.report, findings.verdicts
    parts = [text.visible(f"These figures are about {report['data']}.")] if "data" in report else []
    if verdicts is not None:
        counts = ", ".join(f"{count:,} {status}" for status, count in report["counts"].items() if count)
        total = len(verdicts.labels)
        parts.append(f"{total:,} example{'s' * (total != 1)} {findings.reach.phrase}: {counts}.")
        if total <= LISTED:
            listed = [
                (
                    name or str(index),
                    label,
                    answer,
                    status,
                    "" if far == "" else findings.reach.radius_text(far),
                )
                for index, name, label, answer, far, status, _ in zip(
                    *verdicts.columns().values(), strict=True
                )
            ]
            parts.append(text.aligned([("example", "label", "prediction", "status", "radius"), *listed], 4))
    if figures := sentences.figures(findings):
        header = ("", "accuracy" if verdicts else "score", "95% interval")
        parts.append(text.aligned([header] * any(interval for *_, interval in figures) + figures))
    parts += map(text.aligned, findings.tables.values())
    parts += [
        "\n".join(baseline.sentences(report)),
        "\n".join(map(text.visible, sentences.remarks(findings))),
    ]
    return "\n\n".join(filter(None, [*parts, *sentences.cautions(report)]))


def run_summary(report: Mapping[str, Any], notes: Sequence[str]) -> str:
    """A finished run's report, for the terminal."""
    lines = [f"  {name:<31}{value}" for name, value in sentences.details(report, baseline.KEYS)]
    return "\n".join([*lines, *notes, *baseline.sentences(report)])


def check_folder(chosen: Path | None, source: Path) -> None:
    """Refuses, before the work starts, a folder that could not take the reports."""
    place = chosen or (source if source.is_dir() else source.parent)
    if chosen is not None:
        if chosen.exists() and not chosen.is_dir():
            raise UserError(f"--out {chosen} is a file. Choose a folder.")
        if (chosen / BROKEN).exists():
            raise UserError(f"{chosen} holds the evidence of a failed audit. Choose another --out.")
        for name, kind in (REPORT, "record"), (EXAMPLES, "examples"), (PAGE, "page"):
            ownership.check(chosen / name, kind)
    try:
        tempfile.TemporaryFile(dir=next(each for each in (place, *place.parents) if each.exists())).close()
    except OSError as error:
        raise UserError(f"Cannot write in {place}: {error.strerror}. Choose a folder with --out.") from None


def new_folder(findings: Findings, source: Path) -> Path:
    """In the run folder, or beside the model file."""
    name = f"certify-{findings.reach.tag}"
    stem = source / name if source.is_dir() else source.with_name(f"{source.stem}-{name}")
    numbered = (stem.with_name(f"{stem.name}-{number}") for number in itertools.count(2))
    for out in itertools.chain([stem], numbered):
        with contextlib.suppress(FileExistsError):
            out.mkdir()
            break
    return out


def write(findings: Findings, out: Path) -> list[str]:
    """Replaces any earlier reports in `out`, all at once. Returns the files' names."""
    for index, arrays in findings.counterexamples.items():
        (out / BROKEN).mkdir(parents=True, exist_ok=True)
        with files.replacing(out / BROKEN / f"{index}.npz") as scratch:
            np.savez(scratch, **{"format_version": files.FORMAT_VERSION, **arrays})
    with files.replacing_set(out, (EXAMPLES, PAGE, REPORT)) as scratch:
        if columns := findings.examples:
            text.write_csv(scratch / EXAMPLES, list(columns), zip(*columns.values(), strict=True))
        files.write_json(scratch / REPORT, findings.report)
        page.write(scratch / PAGE, findings)
    return [REPORT, *[EXAMPLES] * bool(columns), PAGE]

"""Certifies and attacks a split in chunks, keeping only a few numbers for each example."""

import dataclasses
import logging
import math
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from lipnets import files, ops
from lipnets.attacks.suite import COPIES, Plan
from lipnets.batched import CHUNK, CHUNK_BYTES, rows_within
from lipnets.certification.prover import LADDER
from lipnets.classifier import Classifier
from lipnets.classifier.validation import Indices
from lipnets.data import Split, sensitivity
from lipnets.data.converter import Examples
from lipnets.reports import page, tables
from lipnets.reports.findings import Exhibit, Findings
from lipnets.runs import folder

log = logging.getLogger(__name__)

EXAMPLES, PAGE, BROKEN = "examples.csv", "report.html", "broken_certificates"
EXHIBITS, MISTAKES = 12, 24
ATTACK_CHUNK = 256  # an attack holds a dozen copies of each example
QUIET_SECONDS = 15


@dataclasses.dataclass(frozen=True)
class Request:
    eps: float
    method: str = "auto"
    attack: Plan | None = None
    audit: bool = False  # attack the certified examples too
    radii: bool = True

    @property
    def paper_protocol(self) -> bool:
        return self.attack is not None and self.attack.method != "square"


def examine(
    classifier: Classifier,
    split: Split,
    request: Request,
    out: Path,
    facts: dict[str, Any],
    rows: np.ndarray | None = None,
) -> tuple[dict[str, Any], Findings]:
    """Writes the reports into `out`. Returns that of `report.json`, with `facts`, and what lies behind it.

    rows: the examples of `split` to examine, if not all.
    """
    began, split = time.monotonic(), split if rows is None else split.take(rows)
    findings, examples = _certify(classifier, split, request), Examples(split.images, classifier.inputs)
    findings.rows = rows
    shown = _notable(classifier, split, findings, request.radii)
    findings.exhibits = [Exhibit(i, np.asarray(examples[i : i + 1])[0]) for i in shown]
    if request.attack is not None:
        _attack(classifier, split, findings, request.attack, request.audit, out)
    settings = dataclasses.asdict(request.attack) if request.attack else {}
    report = {
        "task": "images",
        **facts,
        "examples": len(split),
        "unprovable": sum(
            int(sensitivity.unprovable(split.images[part]).sum()) for part in examples.chunks()
        ),
        "eps": request.eps,
        "method": findings.method,
        "user_layers": list(classifier.prover.user_layers),
        "backend": ops.default_backend(),
        "attack": settings.pop("method", "none"),
        **({"attack_settings": settings} if settings else {}),
        "audit": request.audit,
        "seconds": round(time.monotonic() - began, 3),
        **findings.totals(request.paper_protocol),
    }
    with files.replacing_set(out, (EXAMPLES, PAGE, folder.REPORT)) as scratch:
        tables.write_csv(scratch / EXAMPLES, tables.EXAMPLE_COLUMNS, tables.example_rows(findings))
        files.write_json(scratch / folder.REPORT, report)
        page.write(scratch / PAGE, report, findings, classifier.inputs)
    return report, findings


def _certify(classifier: Classifier, split: Split, request: Request) -> Findings:
    method = classifier.prover.resolve(request.method)
    last = max(LADDER.index(method), LADDER.index("interval") if request.paper_protocol else 0)
    proved = {name: np.zeros(len(split), bool) for name in LADDER[: last + 1]}
    labels = np.asarray(split.labels, np.int32)
    predicted = np.zeros(len(split), np.int32)
    for chunk in _progress("certifying", np.arange(len(split)), _rows(classifier, CHUNK)):
        rows = chunk
        for rung, name in enumerate(proved):
            if len(rows):
                result = classifier.certify(split.images[rows], Indices(labels[rows]), request.eps, name)
                predicted[rows] = result.predicted
                for tighter in list(proved)[rung:]:
                    proved[tighter][rows] = result.certified
                rows = rows[result.correct & ~result.certified]
    return Findings(request.eps, method, classifier.class_names, split.names, labels, predicted, proved)


def _notable(classifier: Classifier, split: Split, findings: Findings, radii: bool) -> list[int]:
    """The weakest correct examples and the surest wrong ones, by margin or by radii that `findings` keeps."""
    strength = np.zeros(len(split))
    for rows in _progress("radii" if radii else "margins", np.arange(len(split)), _rows(classifier, CHUNK)):
        if radii:
            strength[rows] = classifier.radius(split.images[rows], findings.method)
        else:
            top = np.sort(classifier.logits(split.images[rows]), axis=1)
            strength[rows] = top[:, -1] - top[:, -2]
    if radii:
        # The search may stop just short of an eps that was proved too.
        findings.radius = strength = np.maximum(strength, findings.eps * findings.proved[findings.method])
    order = np.argsort(strength, kind="stable")
    correct = findings.correct[order]
    return [*order[correct][:EXHIBITS].tolist(), *order[~correct][::-1][:MISTAKES].tolist()]


def _attack(
    classifier: Classifier, split: Split, findings: Findings, plan: Plan, audit: bool, out: Path
) -> None:
    claimed = findings.claimed
    findings.broken_by = np.full(len(split), "", "U7")
    targets = np.flatnonzero(findings.correct & (audit | ~claimed))
    shown = {exhibit.index: place for place, exhibit in enumerate(findings.exhibits)}
    for rows in _progress("attacking", targets, _rows(classifier, ATTACK_CHUNK, COPIES)):
        images = split.images[rows]
        result = classifier.attack(images, None, findings.eps, **dataclasses.asdict(plan))
        findings.broken_by[rows] = result.broken_by
        for row in np.flatnonzero(result.broken):
            index, adversarial = int(rows[row]), result.adversarial[row].copy()
            if claimed[index]:
                _save_counterexample(
                    out / BROKEN / f"{findings.row(index)}.npz", images[row], adversarial, findings, index
                )
            if index in shown:
                rival = int(classifier.predict(adversarial[None])[0])
                findings.exhibits[shown[index]] = Exhibit(
                    index, findings.exhibits[shown[index]].x, adversarial, rival
                )


def _save_counterexample(
    path: Path, original: np.ndarray, adversarial: np.ndarray, findings: Findings, index: int
) -> None:
    """Saved at once, and as arrays: an 8-bit picture would round the attack away."""
    path.parent.mkdir(exist_ok=True)
    with files.replacing(path) as scratch:
        np.savez(
            scratch,
            format_version=files.FORMAT_VERSION,
            original=original,
            adversarial=adversarial,
            label=findings.predicted[index],
            eps=findings.eps,
        )
    log.error("BROKEN CERTIFICATE: example %d, saved as %s", findings.row(index), path)


def _rows(classifier: Classifier, most: int, copies: int = 1) -> int:
    return rows_within(CHUNK_BYTES, 4 * copies * math.prod(classifier.inputs.shape), most)


def _progress(activity: str, rows: np.ndarray, size: int) -> Iterator[np.ndarray]:
    """Chunks of `rows`, under a bar on a terminal and with a line now and then anywhere else."""
    began = spoke = time.monotonic()
    with tqdm(desc=activity, total=len(rows), unit="", leave=False, disable=not sys.stderr.isatty()) as bar:
        for start in range(0, len(rows), size):
            yield rows[start : start + size]
            done, now = min(start + size, len(rows)), time.monotonic()
            bar.update(done - start)
            if bar.disable and done < len(rows) and now - spoke > QUIET_SECONDS:
                left = tqdm.format_interval((now - began) / done * (len(rows) - done))
                log.info("%s %d/%d  %s left", activity, done, len(rows), left)
                spoke = now

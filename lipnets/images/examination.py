"""Certifies and attacks a split in chunks, keeping only a few numbers for each example."""

import dataclasses
import logging
import math
import sys
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from lipnets import ops
from lipnets.attacks import suite
from lipnets.attacks.pgd import PAPER
from lipnets.attacks.suite import COPIES, Plan
from lipnets.batched import CHUNK, CHUNK_BYTES, rows_within
from lipnets.certification.prover import LADDER
from lipnets.data import Split, sensitivity
from lipnets.data.converter import Examples
from lipnets.images.classifier import Classifier
from lipnets.images.validation import Indices
from lipnets.reports.findings import Exhibit, Findings
from lipnets.reports.verdicts import Reach, Verdicts

log = logging.getLogger(__name__)

EXHIBITS, MISTAKES = 12, 24
ATTACK_CHUNK = 256  # an attack holds a dozen copies of each example
QUIET_SECONDS = 15


def examine(
    classifier: Classifier,
    split: Split,
    eps: float,
    method: str = "auto",
    plan: Plan | None = None,
    audit: bool = False,
    radii: bool = True,
    rows: np.ndarray | None = None,
) -> Findings:
    """audit: attack the certified examples too. rows: the examples of `split` to examine, if not all."""
    began, split = time.monotonic(), split if rows is None else split.take(rows)
    by_paper = plan is not None and plan.method != "square"
    verdicts = _certify(classifier, split, eps, classifier.prover.resolve(method), by_paper)
    verdicts.rows, examples = rows, Examples(split.images, classifier.inputs)
    shown = {i: np.asarray(examples[i : i + 1])[0] for i in _notable(classifier, split, verdicts, radii)}
    unprovable = sum(int(sensitivity.unprovable(split.images[part]).sum()) for part in examples.chunks())
    scores: dict[str, Any] = {"task": "images", "examples": len(split), "unprovable": unprovable, "eps": eps}
    scores |= {"method": verdicts.method, "user_layers": list(classifier.prover.user_layers)}
    scores |= {"backend": ops.default_backend(), **suite.facts(plan), "audit": audit}
    remarks, attacked, broken = [unprovable_note(unprovable)] * bool(unprovable), {}, {}
    if plan is not None:
        claimed = verdicts.claimed
        for i, adversarial in _attack(classifier, split, verdicts, plan, audit):
            if i in shown:
                attacked[i] = adversarial
            if claimed[i]:
                log.error("BROKEN CERTIFICATE: example %d", verdicts.row(i))
                # As arrays, since an 8-bit picture would round the attack away.
                arrays = {"original": split.images[i], "adversarial": adversarial}
                broken[verdicts.row(i)] = arrays | {"label": verdicts.predicted[i], "eps": eps}
    if by_paper:
        passed = (
            verdicts.correct & (verdicts.broken_by != PAPER),
            verdicts.proved["interval"] & ~verdicts.broken,
        )
        shares = dict(
            zip(("attacked_accuracy", "certified_accuracy"), map(verdicts.share, passed), strict=True)
        )
        scores["paper_protocol"] = shares
        if None not in shares.values():
            remarks.append(
                f"The paper's protocol: {shares['attacked_accuracy']:.2%} under one plain PGD-100, "
                f"{shares['certified_accuracy']:.2%} certified by intervals."
            )
    exhibits = [_exhibit(classifier, i, x, attacked.get(i), eps) for i, x in shown.items()]
    scores["seconds"] = round(time.monotonic() - began, 3)
    return Findings(
        verdicts.reach, scores, verdicts, remarks=remarks, exhibits=exhibits, counterexamples=broken
    )


def unprovable_note(count: int) -> str:
    return (
        f"Images that no certificate covers: {count:,}. In an image with one transparent colour, or in a "
        "colour space such as Lab, a small change of the stored values can make a large one. Save them as "
        "RGB or RGBA."
    )


def _certify(classifier: Classifier, split: Split, eps: float, method: str, by_paper: bool) -> Verdicts:
    last = max(LADDER.index(method), LADDER.index("interval") if by_paper else 0)
    proved = {name: np.zeros(len(split), bool) for name in LADDER[: last + 1]}
    labels = np.asarray(split.labels, np.int32)
    predicted = np.zeros(len(split), np.int32)
    for chunk in _progress("certifying", np.arange(len(split)), _rows(classifier, CHUNK)):
        rows = chunk
        for rung, name in enumerate(proved):
            if len(rows):
                result = classifier.certify(split.images[rows], Indices(labels[rows]), eps, name)
                predicted[rows] = result.predicted
                for tighter in list(proved)[rung:]:
                    proved[tighter][rows] = result.certified
                rows = rows[result.correct & ~result.certified]
    return Verdicts(Reach.of_eps(eps), method, classifier.class_names, split.names, labels, predicted, proved)


def _notable(classifier: Classifier, split: Split, verdicts: Verdicts, radii: bool) -> list[int]:
    """The weakest correct examples and the surest wrong ones, by margin or by radii that `verdicts` keeps."""
    strength = np.zeros(len(split))
    for rows in _progress("radii" if radii else "margins", np.arange(len(split)), _rows(classifier, CHUNK)):
        if radii:
            strength[rows] = classifier.radius(split.images[rows], verdicts.method)
        else:
            top = np.sort(classifier.logits(split.images[rows]), axis=1)
            strength[rows] = top[:, -1] - top[:, -2]
    if radii:
        # The search may stop just short of an eps that was proved too.
        verdicts.radius = strength = np.maximum(
            strength, verdicts.reach.value * verdicts.proved[verdicts.method]
        )
    order = np.argsort(strength, kind="stable")
    correct = verdicts.correct[order]
    return [*order[correct][:EXHIBITS].tolist(), *order[~correct][::-1][:MISTAKES].tolist()]


def _attack(
    classifier: Classifier, split: Split, verdicts: Verdicts, plan: Plan, audit: bool
) -> Iterator[tuple[int, np.ndarray]]:
    """Yields each example that was broken, with the input that did it."""
    verdicts.broken_by = np.full(len(split), "", "U7")
    targets = np.flatnonzero(verdicts.correct & (audit | ~verdicts.claimed))
    for rows in _progress("attacking", targets, _rows(classifier, ATTACK_CHUNK, COPIES)):
        result = classifier.attack(split.images[rows], None, verdicts.reach.value, **dataclasses.asdict(plan))
        verdicts.broken_by[rows] = result.broken_by
        yield from ((int(rows[row]), result.adversarial[row].copy()) for row in np.flatnonzero(result.broken))


def _exhibit(
    classifier: Classifier, place: int, x: np.ndarray, attacked: np.ndarray | None, eps: float
) -> Exhibit:
    (low, high), pictures = classifier.inputs.range, {}
    if x.ndim == 3 and np.isfinite(high - low):
        pictures["original"] = (x - low) / (high - low)
        if attacked is not None:
            pictures |= {
                "attacked": (attacked - low) / (high - low),
                "change": 0.5 + (attacked - x) / (2 * eps),
            }
    return Exhibit(place, -1 if attacked is None else int(classifier.predict(attacked[None])[0]), pictures)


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

"""What certifying and attacking a set of examples found: a few numbers for each, and the totals."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from lipnets.attacks.pgd import PAPER
from lipnets.reports import baseline

STATUSES = ("certified", "undecided", "broken", "wrong")
CURVE_POINTS = 101
Z95 = 1.959963984540054


@dataclasses.dataclass(frozen=True)
class Exhibit:
    """A weak or misclassified example, with any attack that broke it and the class that then won."""

    index: int
    x: np.ndarray
    adversarial: np.ndarray | None = None
    mistaken_for: int = -1
    note: str = ""  # for a row of a table: its cells, or what the attack changed


@dataclasses.dataclass
class Findings:
    """`labels` is -1 where unknown. `proved` has each method that ran, from the cheapest up."""

    eps: float
    method: str
    class_names: Sequence[str]
    names: Sequence[str] | None
    labels: np.ndarray
    predicted: np.ndarray
    proved: dict[str, np.ndarray]
    radius: np.ndarray | None = None
    broken_by: np.ndarray | None = None  # None if nothing was attacked
    exhibits: list[Exhibit] = dataclasses.field(default_factory=list)
    rows: np.ndarray | None = None  # where each example is in its data, if some were passed over

    def row(self, index: int | np.integer) -> int:
        return int(index if self.rows is None else self.rows[index])

    @property
    def correct(self) -> np.ndarray:
        return (self.predicted == self.labels) | (self.labels < 0)

    @property
    def broken(self) -> np.ndarray:
        return np.zeros(len(self.labels), bool) if self.broken_by is None else self.broken_by != ""

    @property
    def claimed(self) -> np.ndarray:
        """Where a method or a radius says that no attack at eps can succeed."""
        by_radius = [] if self.radius is None else [self.correct & (self.radius >= self.eps)]
        return np.any([*self.proved.values(), *by_radius], axis=0)

    @property
    def status(self) -> np.ndarray:
        """A confirmed attack outranks a certificate."""
        cases = [~self.correct, self.broken, self.proved[self.method]]
        return np.select(cases, ["wrong", "broken", "certified"], "undecided")

    def confusion(self, most: int) -> tuple[np.ndarray, np.ndarray]:
        """Up to `most` classes, and the counts of each as a label (row) and as a prediction (column).

        If more occur, those with the most mistakes stay. A last column counts all other predictions.
        """
        labels, predicted = self.labels[self.labels >= 0], self.predicted[self.labels >= 0]
        occurring, wrong = np.union1d(labels, predicted), labels != predicted
        mistakes = np.bincount(np.r_[labels[wrong], predicted[wrong]], minlength=len(self.class_names))
        shown = np.sort(occurring[np.argsort(-mistakes[occurring], kind="stable")[:most]])
        place = np.full(len(self.class_names), len(shown))
        place[shown] = np.arange(len(shown))
        counts = np.zeros((len(shown) + 1, len(shown) + 1), int)
        np.add.at(counts, (place[labels], place[predicted]), 1)
        return shown, counts[:-1]

    def totals(self, paper_protocol: bool) -> dict[str, Any]:
        """The figures of `report.json`. Accuracies are over the labelled examples, or None without any."""
        labelled, status = self.labels >= 0, self.status
        passed = {"clean_accuracy": self.correct}
        if self.broken_by is not None:
            passed["attacked_accuracy"] = self.correct & ~self.broken
        passed["certified_accuracy"] = status == "certified"

        def accuracy(good: np.ndarray, among: np.ndarray = labelled) -> float | None:
            return float(good[among].mean()) if among.any() else None

        totals: dict[str, Any] = {"labelled_examples": int(labelled.sum())}
        totals |= {name: accuracy(good) for name, good in passed.items()}
        counts = baseline.tally(self.labels, self.correct, status == "certified", len(self.class_names))
        totals |= baseline.figures(counts, self.class_names)
        totals["intervals_95"] = {
            name: wilson(int(good[labelled].sum()), int(labelled.sum())) for name, good in passed.items()
        }
        totals["counts"] = {name: int((status == name).sum()) for name in STATUSES}
        totals["certified_by_method"] = {k: accuracy(good & ~self.broken) for k, good in self.proved.items()}
        if self.broken_by is not None:
            searches, counts = np.unique(self.broken_by[self.broken], return_counts=True)
            totals["broken_by"] = dict(zip(searches.tolist(), counts.tolist(), strict=True))
            totals["broken_certificates"] = [*map(self.row, np.flatnonzero(self.broken & self.claimed))]
        if paper_protocol:
            totals["paper_protocol"] = {
                "attacked_accuracy": accuracy(self.correct & (self.broken_by != PAPER)),
                "certified_accuracy": totals["certified_by_method"]["interval"],
            }
        totals["classes"] = [
            {"name": name, "examples": int(among.sum()), **{k: accuracy(v, among) for k, v in passed.items()}}
            for label, name in enumerate(self.class_names)
            if (among := self.labels == label).any()
        ]
        if self.radius is not None:
            radii = np.where(self.correct, self.radius, 0)[labelled if labelled.any() else slice(None)]
            totals |= {"median_radius": float(np.median(radii)), "curve": curve(radii, self.eps)}
        return totals


def curve(radii: np.ndarray, eps: float) -> dict[str, list[float]]:
    """The share of `radii` that reach each of an even grid of eps, and `eps` itself. 0 proves nothing."""
    widest = max(1.05 * float(np.quantile(radii, 0.995)), 1.25 * eps) or 1.0
    grid = np.union1d(np.linspace(0, widest, CURVE_POINTS), [eps])
    proved = np.sort(radii[radii > 0])
    shares = (len(proved) - np.searchsorted(proved, grid)) / len(radii)
    return {"eps": grid.tolist(), "certified": shares.tolist()}


def wilson(successes: int, trials: int) -> list[float] | None:
    """Wilson's 95% score interval for a proportion."""
    if not trials:
        return None
    centre = successes + Z95**2 / 2
    reach = Z95 * math.sqrt(successes * (trials - successes) / trials + Z95**2 / 4)
    low, high = ((centre + side * reach) / (trials + Z95**2) for side in (-1, 1))
    return [low if successes else 0.0, high if successes < trials else 1.0]

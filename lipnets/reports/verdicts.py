"""A classifier's examples, each certified, undecided, broken or wrong, and their totals."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from lipnets.reports import baseline, text

STATUSES = ("certified", "undecided", "broken", "wrong")
CURVE_POINTS = 101


class Reach(NamedTuple):
    """How far a certificate is asked to hold. Radii have its unit."""

    value: float
    unit: str  # such as "eps", "times the tolerances" or "flips"
    phrase: str  # such as "at eps 8/255"
    tag: str  # for a folder's name
    whole: bool = False  # radii are counts

    @classmethod
    def of_eps(cls, eps: float) -> "Reach":
        return cls(eps, "eps", f"at eps {text.eps_text(eps)}", f"eps{text.eps_text(eps)}".replace("/", "_"))

    def radius_text(self, radius: float) -> str:
        if self.whole:
            return f"{max(0, int(radius))} {self.unit}"
        return text.radius_text(radius, self.value) + ("" if self.unit == "eps" else f" {self.unit}")


@dataclasses.dataclass
class Verdicts:
    """`labels` is -1 where unknown. `proved` has each method that ran, from the cheapest up."""

    reach: Reach
    method: str
    class_names: Sequence[str]
    names: Sequence[str] | None
    labels: np.ndarray
    predicted: np.ndarray
    proved: dict[str, np.ndarray]
    radius: np.ndarray | None = None
    broken_by: np.ndarray | None = None  # None if nothing was attacked
    rows: np.ndarray | None = None  # where each example is in its data, if some were passed over
    left_out: np.ndarray | None = None  # which have a label that is hidden, since training knew it

    @property
    def unlabelled(self) -> int:
        return int((self.labels < 0).sum() - (0 if self.left_out is None else self.left_out.sum()))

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
        by_radius = [] if self.radius is None else [self.correct & (self.radius >= self.reach.value)]
        return np.any([*self.proved.values(), *by_radius], axis=0)

    @property
    def status(self) -> np.ndarray:
        """A confirmed attack outranks a certificate."""
        cases = [~self.correct, self.broken, self.proved[self.method]]
        return np.select(cases, ["wrong", "broken", "certified"], "undecided")

    def columns(self) -> dict[str, Sequence[Any]]:
        """Those of `examples.csv`. A radius keeps all its digits, since rounding could raise it."""
        classes, blank = np.array([*self.class_names, ""], object), [""] * len(self.labels)
        return {
            "index": [self.row(index) for index in range(len(self.labels))],
            "file": blank if self.names is None else self.names,
            "label": classes[self.labels].tolist(),
            "prediction": classes[self.predicted].tolist(),
            "radius": blank if self.radius is None else self.radius.astype(float).tolist(),
            "status": self.status.tolist(),
            "broken_by": blank if self.broken_by is None else self.broken_by.tolist(),
        }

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

    def share(self, good: np.ndarray, among: np.ndarray | None = None) -> float | None:
        """Of the labelled examples, unless `among` names others."""
        among = self.labels >= 0 if among is None else among
        return float(good[among].mean()) if among.any() else None

    def totals(self) -> dict[str, Any]:
        """The figures of `report.json`. Accuracies are over the labelled examples, or None without any."""
        labelled, status = self.labels >= 0, self.status
        passed = {"clean_accuracy": self.correct}
        if self.broken_by is not None:
            passed["attacked_accuracy"] = self.correct & ~self.broken
        passed["certified_accuracy"] = status == "certified"

        totals: dict[str, Any] = {"labelled_examples": int(labelled.sum())}
        totals |= {name: self.share(good) for name, good in passed.items()}
        counts = baseline.tally(self.labels, self.correct, status == "certified", len(self.class_names))
        totals |= baseline.figures(counts, self.class_names)
        totals["counts"] = {name: int((status == name).sum()) for name in STATUSES}
        totals["certified_by_method"] = {
            k: self.share(good & ~self.broken) for k, good in self.proved.items()
        }
        if self.broken_by is not None:
            searches, counts = np.unique(self.broken_by[self.broken], return_counts=True)
            totals["broken_by"] = dict(zip(searches.tolist(), counts.tolist(), strict=True))
            totals["broken_certificates"] = [*map(self.row, np.flatnonzero(self.broken & self.claimed))]
        totals["classes"] = [
            {
                "name": name,
                "examples": int(among.sum()),
                **{k: self.share(v, among) for k, v in passed.items()},
            }
            for label, name in enumerate(self.class_names)
            if (among := self.labels == label).any()
        ]
        if self.radius is not None and not self.reach.whole:
            radii = np.where(self.correct, self.radius, 0)[labelled if labelled.any() else slice(None)]
            totals |= {"median_radius": float(np.median(radii)), "curve": curve(radii, self.reach.value)}
        return totals


def curve(radii: np.ndarray, eps: float) -> dict[str, list[float]]:
    """The share of `radii` that reach each of an even grid of eps, and `eps` itself. 0 proves nothing."""
    widest = max(1.05 * float(np.quantile(radii, 0.995)), 1.25 * eps) or 1.0
    grid = np.union1d(np.linspace(0, widest, CURVE_POINTS), [eps])
    proved = np.sort(radii[radii > 0])
    shares = (len(proved) - np.searchsorted(proved, grid)) / len(radii)
    return {"eps": grid.tolist(), "certified": shares.tolist()}

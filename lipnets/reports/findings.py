"""What examining a model found. Every kind returns this, and `reports.writer` makes every report from it."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from lipnets.reports import verdicts
from lipnets.reports.verdicts import Reach, Verdicts

Grid = Sequence[Sequence[str]]  # a header, then rows


class Exhibit(NamedTuple):
    """A weak or misclassified example, with the class that won if an attack broke it."""

    place: int  # among the verdicts
    mistaken_for: int = -1
    pictures: Mapping[str, np.ndarray] = {}  # by caption, [height, width, channels] in [0, 1]
    note: str = ""


@dataclasses.dataclass
class Findings:
    """Only `reach` and `scores` are required. A report shows whichever of the other parts are there.

    scores: facts and figures for `report.json`. They outrank the totals of `verdicts`.
    verdicts: for a classifier with certificates.
    figures: the names of the scores that stand in for the accuracies where there are no verdicts.
    columns: those of `examples.csv`; by default the verdicts' own.
    controls: by name, the accuracies of rivals that no attack can move.
    curves: "certified" and "attacked" accuracies at whole radii; by default the verdicts' radii make a curve.
    counterexamples: by example, the arrays that broke a certificate.
    """

    reach: Reach
    scores: dict[str, Any]
    verdicts: Verdicts | None = None
    figures: Sequence[str] = ()
    columns: Mapping[str, Sequence[Any]] | None = None
    tables: Mapping[str, Grid] = dataclasses.field(default_factory=dict)
    remarks: Sequence[str] = ()
    controls: Mapping[str, float] = dataclasses.field(default_factory=dict)
    curves: Mapping[str, Mapping[int, float]] = dataclasses.field(default_factory=dict)
    exhibits: Sequence[Exhibit] = ()
    counterexamples: Mapping[int, Mapping[str, Any]] = dataclasses.field(default_factory=dict)

    @functools.cached_property
    def report(self) -> dict[str, Any]:
        """The content of `report.json`."""
        if self.verdicts is None:
            return self.scores
        found = self.scores | self.verdicts.totals() | self.scores
        return found | {"intervals_95": verdicts.intervals(found)}

    @property
    def examples(self) -> Mapping[str, Sequence[Any]] | None:
        return self.columns or (self.verdicts.columns() if self.verdicts else None)

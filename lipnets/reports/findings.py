"""What examining a model found. Every kind returns this, and `reports.writer` makes every report from it."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from lipnets import results
from lipnets.errors import UserError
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
    curves: the "certified" and "attacked" scores at some radii; by default the verdicts' radii make one.
    measure: the name of that score.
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
    curves: Mapping[str, Mapping[Any, float]] = dataclasses.field(default_factory=dict)
    exhibits: Sequence[Exhibit] = ()
    counterexamples: Mapping[int, Mapping[str, Any]] = dataclasses.field(default_factory=dict)
    measure: str = "accuracy"

    @functools.cached_property
    def report(self) -> dict[str, Any]:
        """The content of `report.json`."""
        found = self.scores | (self.verdicts.totals() if self.verdicts else {}) | self.scores
        return found | {"intervals_95": results.intervals(found)}

    @property
    def examples(self) -> Mapping[str, Sequence[Any]] | None:
        return self.columns or (self.verdicts.columns() if self.verdicts else None)


@functools.singledispatch
def examined(model: Any, x: Any, y: Any, **options: Any) -> Findings:
    """Examines examples that are given in Python. Each kind registers a function for its models."""
    raise UserError(f"Pass a model of lipnets, as fit or load returns it; got a {type(model).__name__}.")

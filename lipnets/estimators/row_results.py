"""What the estimators' `certify` and `attack` return."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from lipnets import results
from lipnets.estimators import scores


@dataclasses.dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class _Rows(results.Result):
    eps: dict[str, float | str]
    index: pd.Index

    def to_frame(self) -> pd.DataFrame:
        """A frame with the index of the rows that were given."""
        return super().to_frame().set_axis(self.index)


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class RowCertificates(_Rows, results.Proved):
    """What `CertifiedClassifier.certify` proved, with an entry for each row.

    Its `scores` also have `auc`, `average_precision`, and the recall and precision of the `classes`.

    Attributes:
        predicted: the predicted label.
        correct: whether that is the row's label. A row without a label counts as correct.
        certified: whether it is correct, and proved to stay so under every change within the tolerances.
        labelled: whether the row had a label. If any had, the accuracies are over those.
        eps: the tolerance of each column, by name.

    Example:
        >>> model = lipnets.estimators.CertifiedClassifier(eps=1, family="boxes")
        >>> result = model.fit([[0], [1], [8], [9]], [0, 0, 1, 1]).certify([[0], [4.5]])
        >>> result.certified.tolist(), result.certified_accuracy, result.eps
        ([True, False], 0.5, {'0': 1.0})
    """

    predicted: np.ndarray
    correct: np.ndarray
    certified: np.ndarray
    labelled: np.ndarray
    _class_scores: Callable[[], dict[str, Any]]  # they take longer than the proof

    def _scores(self) -> dict[str, Any]:
        return super()._scores() | self._class_scores()

    def __repr__(self) -> str:
        return (
            f"RowCertificates({len(self.correct)} rows, {self.correct.sum()} correct, "
            f"{self.certified.sum()} certified within the tolerances)"
        )


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class RowAttacks(_Rows, results.Attacked):
    """What `CertifiedClassifier.attack` found, with an entry for each row.

    Attributes:
        predicted, correct, labelled, eps: as in `RowCertificates`.
        adversarial: a frame of the changed rows. A row that is wrong, or was not broken, is as it was.
        broken_by: "pgd", "square", or "".
        changes: what was changed, in words.

    Example:
        >>> model = lipnets.estimators.CertifiedClassifier(eps=1, family="boxes")
        >>> found = model.fit([[0], [1], [8], [9]], [0, 0, 1, 1]).attack([[0], [4.5]])
        >>> found.broken.tolist(), found.attacked_accuracy
        ([False, True], 0.5)
    """

    predicted: np.ndarray
    correct: np.ndarray
    labelled: np.ndarray
    adversarial: pd.DataFrame
    broken_by: np.ndarray
    changes: list[str]

    def _columns(self) -> results.Columns:
        return {**super()._columns(), "change": self.changes}

    def __repr__(self) -> str:
        return (
            f"RowAttacks({len(self.correct)} rows, {self.correct.sum()} correct, "
            f"{self.broken.sum()} of those broken within the tolerances)"
        )


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class RowIntervals(_Rows):
    """How far a regression's predictions can move within the tolerances, with an entry for each row.

    Attributes:
        predicted: the prediction.
        lower, upper: from `certify`, bounds that it cannot leave. From `attack`, the ends that were reached.
        targets: the true values; NaN where unknown.
        adversarial: from `attack`, a frame of the changed rows that reach the end further from the target.
        eps: the tolerance of each column, by name.

    Example:
        >>> x = np.arange(100.0)[:, None]
        >>> model = lipnets.estimators.CertifiedRegressor(1, family="linear", random_state=0)
        >>> model.fit(x, 2 * x[:, 0]).certify([[50]]).to_frame().round()
           prediction  lower  upper
        0       100.0   98.0  102.0
    """

    predicted: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    targets: np.ndarray
    adversarial: pd.DataFrame | None = None

    @property
    def _how(self) -> str:
        return "certified" if self.adversarial is None else "attacked"

    def _scores(self) -> dict[str, Any]:
        worst = scores.furthest(self.lower, self.upper, self.targets)
        found = scores.of_numbers(self.targets, {"r2": self.predicted, f"{self._how}_r2": worst})
        return found | {"mean_interval_width": float(np.mean(self.upper - self.lower))}

    def _columns(self) -> results.Columns:
        return {"prediction": self.predicted, "lower": self.lower, "upper": self.upper}

    def __repr__(self) -> str:
        return f"RowIntervals({len(self.predicted)} rows, {self._how} within the tolerances)"

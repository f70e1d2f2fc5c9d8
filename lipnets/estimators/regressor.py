"""A scikit-learn regressor with proved bounds on its prediction, for a tolerance in each column."""

from numbers import Real
from typing import Any

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils import check_array, check_consistent_length

from lipnets.errors import UserError
from lipnets.estimators import base, frames


class CertifiedRegressor(RegressorMixin, base.TableModel):
    """Predicts a number, and bounds how far it moves while each column stays within its tolerance.

    Args:
        eps, range, categorical, missing, effort, random_state: as for `CertifiedClassifier`.
        monotonic: a dict or vector of +1 or -1. The prediction never falls, or never rises, as that column
            rises.
        width_penalty: the trade between accuracy and narrow intervals. Training minimises the mean squared
            error plus this times the mean width, both in standard deviations of the target.
        family: "auto" chooses by validation among "constant", "linear" and "relu".

    Attributes:
        eps_: the tolerance of each column.
        family_: the family that was chosen.
        validation_: each family's R^2 on held-out training rows; empty with fewer than ten different rows.

    Example:
        >>> x = np.arange(100.0)[:, None]
        >>> model = lipnets.estimators.CertifiedRegressor(1, family="linear", random_state=0)
        >>> model = model.fit(x, 2 * x[:, 0])
        >>> model.predict([[50]]).round().tolist()
        [100.0]
        >>> np.round(model.predict_interval([[50]])).tolist()
        [[98.0], [102.0]]
        >>> model.certified_score(x, 2 * x[:, 0]) > 0.99
        True
    """

    target_: tuple[float, ...]  # the centre and the scale of the target

    def __init__(
        self,
        eps: Any = 0.0,
        *,
        range: Any = None,
        monotonic: Any = None,
        categorical: Any = None,
        missing: str = "exact",
        width_penalty: float = 0.05,
        family: str = "auto",
        effort: float = 1.0,
        random_state: Any = None,
    ) -> None:
        self.eps, self.range, self.monotonic, self.categorical = eps, range, monotonic, categorical
        self.missing, self.family, self.effort, self.random_state = missing, family, effort, random_state
        self.width_penalty = width_penalty

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> "CertifiedRegressor":
        """Trains for a small error and narrow intervals, and warns if a constant answer is the best.

        Args:
            X: a frame or an array, with a row for each example.
            sample_weight: how many rows each row counts as.
        """
        frame, y, weights = self._training_rows(X, y, sample_weight)
        if not (isinstance(self.width_penalty, Real) and 0 <= float(self.width_penalty) <= 1e6):
            raise UserError(f"width_penalty must lie between 0 and 1e6; got {self.width_penalty!r}.")
        if self.family == "boxes":
            raise UserError("The family boxes only classifies. Choose auto, constant, linear or relu.")
        self.target_ = self._learn(frame, _targets(y), weights, np.zeros(0), 1, self.width_penalty).target
        answer = self._predicted(self.columns_.centre[None]).item()
        self._warn_if_constant(f"{answer:.6g}", "a smaller width_penalty")
        return self

    def predict(self, X: Any) -> np.ndarray:
        """The prediction for each row."""
        return self._predicted(self._values(X))

    def predict_interval(self, X: Any, eps: Any = None) -> tuple[np.ndarray, np.ndarray]:
        """Lower and upper bounds on the prediction, under every change within the tolerances.

        They bound the model's answer. They are no confidence interval for the true target.

        Args:
            eps: other tolerances, in the same forms. Columns that it does not name keep training's.
        """
        return self._interval(*self._question(X, eps))

    def certified_score(self, X: Any, y: Any, sample_weight: Any = None, eps: Any = None) -> float:
        """The R^2 that is proved: each prediction is its interval's end that is further from the target."""
        model, X, y, sample_weight = base.scored(self, X, y, sample_weight)
        (lower, upper), y = model.predict_interval(X, eps), _targets(y)
        check_consistent_length(lower, y)
        return float(
            r2_score(y, furthest(lower, upper, y), sample_weight=base.check_weights(sample_weight, len(y)))
        )

    def _predicted(self, values: np.ndarray) -> np.ndarray:
        return self._unscaled(self._outputs(values)[:, 0])

    def _interval(self, values: np.ndarray, eps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        ends = self._by_chunks(
            lambda part: np.hstack(self.network_.bounds(*self.columns_.box(part, eps))), values
        )
        return self._unscaled(ends[:, 0]), self._unscaled(ends[:, 1])

    def _unscaled(self, outputs: np.ndarray) -> np.ndarray:
        """Neither step falls when its input rises, so bounds stay bounds."""
        centre, scale = self.target_
        return outputs * scale + centre


def furthest(lower: np.ndarray, upper: np.ndarray, y: np.ndarray) -> np.ndarray:
    return np.where(y - lower > upper - y, lower, upper)


def _targets(y: Any) -> np.ndarray:
    return check_array(frames.targets(y), ensure_2d=False, dtype=float, input_name="y")

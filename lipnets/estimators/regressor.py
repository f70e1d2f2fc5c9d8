"""A scikit-learn regressor with proved bounds on its prediction, for a tolerance in each column."""

from numbers import Real
from typing import Any, NoReturn

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils import check_array, check_consistent_length

from lipnets.attacks.suite import QUERIES, RESTARTS, Plan
from lipnets.errors import UserError
from lipnets.estimators import attacks, base, blame, frames
from lipnets.estimators.row_results import RowIntervals
from lipnets.estimators.scores import furthest
from lipnets.estimators.tolerances import Tolerances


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
        eps_, relative_eps_: each column's tolerance in its own units, and as a share. One of the two is 0.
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
        if self.family in ("boxes", "rules"):
            raise UserError(
                f"The family {self.family} only classifies. Choose auto, constant, linear or relu."
            )
        self.target_ = self._learn(frame, _targets(y), weights, np.zeros(0), 1, self.width_penalty).target
        self._warn_if_constant("a smaller width_penalty")
        return self

    def predict(self, X: Any) -> np.ndarray:
        """The prediction for each row of a frame, an array or the file at a path."""
        return self._predicted(self._values(X))

    def predict_interval(self, X: Any, eps: Any = None) -> tuple[np.ndarray, np.ndarray]:
        """Lower and upper bounds on the prediction, under every change within the tolerances.

        They bound the model's answer. They are no confidence interval for the true target.

        Args:
            eps: other tolerances, in the same forms. Columns that it does not name keep training's.
        """
        asked = self._question(X, eps)
        return self._interval(asked.values, asked.eps)

    def probabilities(self, X: Any) -> NoReturn:
        """A regression has none, so this raises a `UserError`."""
        raise UserError("A regression has no probabilities. certify bounds how far its predictions can move.")

    def certify(self, X: Any, y: Any = None, eps: Any = None) -> RowIntervals:
        """The predictions with their `predict_interval`, and with targets the R^2 that is proved.

        Args:
            X, y, eps: as for `CertifiedClassifier.certify`.
        """
        asked = self._question(X, eps, y)
        ends = self._interval(asked.values, asked.eps)
        return RowIntervals(self._predicted(asked.values), *ends, asked.targets, **self._about(asked))

    def attack(
        self,
        X: Any,
        y: Any = None,
        eps: Any = None,
        method: str = "pgd",
        *,
        restarts: int = RESTARTS,
        queries: int = QUERIES,
        seed: int = 0,
    ) -> RowIntervals:
        """Searches the tolerances for each row's lowest and highest prediction.

        Args:
            X, y, eps, method, restarts, queries, seed: as for `CertifiedClassifier.attack`.
        """
        asked, plan = self._question(X, eps, y), Plan(method, restarts, queries, seed)
        low, high, found = self._attacked(asked.values, asked.eps, asked.targets, plan)
        rows = frames.from_values(self.columns_, found, asked.rows)
        return RowIntervals(
            self._predicted(asked.values), low, high, asked.targets, rows, **self._about(asked)
        )

    def certified_score(self, X: Any, y: Any, sample_weight: Any = None, eps: Any = None) -> float:
        """The R^2 that is proved: each prediction is its interval's end that is further from the target."""
        model, X, y, sample_weight = base.scored(self, X, y, sample_weight)
        (lower, upper), y = model.predict_interval(X, eps), _targets(y)
        check_consistent_length(lower, y)
        return float(
            r2_score(y, furthest(lower, upper, y), sample_weight=base.check_weights(sample_weight, len(y)))
        )

    def _targets(self, y: Any, values: np.ndarray) -> np.ndarray:
        check_consistent_length(values, y := _targets(y))
        return y

    def _usual_answer(self) -> str:
        return f"{self._predicted(self.columns_.centre[None]).item():.6g}"

    def _explained(self, values: np.ndarray, eps: Tolerances) -> dict[str, Any]:
        predicted, (lower, upper) = self._predicted(values), self._interval(values, eps)
        found = self._attacked(values, eps, predicted, Plan())[2]
        return {
            "prediction": predicted,
            "lower": lower,
            "upper": upper,
            "blame": blame.named(self.columns_, self._blamed(values, eps)),
            "change": attacks.changes(self.columns_, values, found),
            "becomes": self._predicted(found),
        }

    def _blamed(self, values: np.ndarray, eps: Tolerances) -> np.ndarray:
        return self._by_chunks(
            lambda x: blame.for_widths(self.columns_, self.network_, x, eps.outer(x)), values
        )

    def _attacked(
        self, values: np.ndarray, eps: Tolerances, y: np.ndarray, plan: Plan
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The lowest and highest predictions, and the rows that lead furthest from `y` or the prediction."""
        reached = attacks.against_numbers(self.columns_, self._outputs, values, eps.inner(values), plan)
        low, high = map(self._predicted, reached)
        is_low = furthest(low, high, np.where(np.isnan(y), self._predicted(values), y)) == low
        return low, high, np.where(is_low[:, None], *reached)

    def _predicted(self, values: np.ndarray) -> np.ndarray:
        return self._unscaled(self._outputs(values)[:, 0])

    def _interval(
        self, values: np.ndarray, eps: Tolerances, multiple: float = 1.0
    ) -> tuple[np.ndarray, np.ndarray]:
        ends = self._by_chunks(
            lambda part: np.hstack(
                self.network_.bounds(*self.columns_.box(part, multiple * eps.outer(part)))
            ),
            values,
        )
        return self._unscaled(ends[:, 0]), self._unscaled(ends[:, 1])

    def _unscaled(self, outputs: np.ndarray) -> np.ndarray:
        """Neither step falls when its input rises, so bounds stay bounds."""
        centre, scale = self.target_
        return outputs * scale + centre


def _targets(y: Any) -> np.ndarray:
    return check_array(frames.targets(y), ensure_2d=False, dtype=float, input_name="y")

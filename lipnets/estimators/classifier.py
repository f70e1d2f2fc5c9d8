"""A scikit-learn classifier whose answers are proved to survive a tolerance in each column."""

import dataclasses
import warnings
from typing import Any

import numpy as np
import pandas as pd
from scipy import special
from sklearn.base import ClassifierMixin
from sklearn.utils import check_consistent_length, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from lipnets.data.arrays import some
from lipnets.errors import UserError
from lipnets.estimators import base, networks

MOST_CLASSES = 256
# The search for a radius halves the ratio of these two ends on a log scale, and so tries 1 first.
RADIUS_ENDS, RADIUS_STEPS = (2.0**-16, 2.0**16), 18


@dataclasses.dataclass(frozen=True)
class RowCertificates:
    """What `CertifiedClassifier.certify` proved, with an entry for each row.

    Attributes:
        predicted: the predicted label.
        correct: whether that is the row's label. Without labels, every prediction counts as correct.
        certified: whether it is correct, and proved to stay so under every change within the tolerances.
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
    eps: dict[str, float]

    @property
    def clean_accuracy(self) -> float:
        return float(self.correct.mean())

    @property
    def certified_accuracy(self) -> float:
        return float(self.certified.mean())


class CertifiedClassifier(ClassifierMixin, base.TableModel):
    """Classifies rows, and proves that an answer holds while each column moves within its tolerance.

    Args:
        eps: the tolerances, in the columns' own units: a number for all numeric columns, a vector, or a dict
            by column in which the others are exact. 1 lets a categorical column become any category.
        range: what a column can never leave: a pair for all numeric columns, or a vector or dict of pairs.
        monotonic: a dict or vector of +1 or -1. With two classes, the score of the second then never falls,
            or never rises, as that column rises.
        categorical: columns of numbers to treat as categories. Text and booleans always are.
        missing: "exact" if a missing value stays missing; "any" to certify every value that it could hide.
        family: "auto" chooses by validation among "constant", "linear", "boxes" and "relu".
        effort: multiplies the training steps, and the number of boxes.
        random_state: fixes the folds and the training.

    Attributes:
        classes_: the labels, sorted.
        eps_: the tolerance of each column.
        family_: the family that was chosen.
        validation_: each family's certified accuracy on held-out training rows.

    Example:
        >>> import pandas as pd
        >>> frame = pd.DataFrame({"celsius": [20, 22, 25, 80, 85, 90], "pump": list("ababab")})
        >>> model = lipnets.estimators.CertifiedClassifier({"celsius": 5}, family="boxes")
        >>> model = model.fit(frame, ["fine"] * 3 + ["hot"] * 3)
        >>> new = pd.DataFrame({"celsius": [30, 54], "pump": ["a", "b"]})
        >>> model.predict(new[:1]).tolist(), model.certify(new).certified.tolist()
        (['fine'], [True, False])
        >>> model.radius(new).round().tolist()
        [5.0, 0.0]
        >>> model.certified_score(new, ["fine", "hot"])
        0.5
        >>> model.predict_proba(new).shape, model.decision_function(new).shape
        ((2, 2), (2,))
    """

    def __init__(
        self,
        eps: Any = 0.0,
        *,
        range: Any = None,
        monotonic: Any = None,
        categorical: Any = None,
        missing: str = "exact",
        family: str = "auto",
        effort: float = 1.0,
        random_state: Any = None,
    ) -> None:
        self.eps, self.range, self.monotonic, self.categorical = eps, range, monotonic, categorical
        self.missing, self.family, self.effort, self.random_state = missing, family, effort, random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> "CertifiedClassifier":
        """Trains for certified accuracy, and warns if the best that it found is a constant answer.

        Args:
            X: a frame or an array, with a row for each example.
            y: the labels.
            sample_weight: how many rows each row counts as.
        """
        frame, y, weights = self._training_rows(X, y, sample_weight)
        check_classification_targets(y)
        classes, labels = np.unique(y, return_inverse=True)
        if not 2 <= len(classes) <= MOST_CLASSES:
            raise UserError(
                f"A classifier needs 2 to {MOST_CLASSES} classes, but the labels have {len(classes):,} "
                f"class{'es' * (len(classes) > 1)}."
            )
        self.classes_, self.temperature_ = (
            classes,
            self._learn(frame, labels, weights, len(classes)).temperature,
        )
        if self.family_ == "constant" and self.family == "auto":
            answer = classes.tolist()[self.network_(np.zeros((1, len(self.columns_.sources)))).argmax()]
            warnings.warn(
                "At these tolerances no model clearly beat the constant answer on held-out rows, so this one "
                f"always answers {answer!r}. Try a "
                "smaller eps, balanced classes (sample_weight, or train.balance), or another family.",
                stacklevel=2,
            )
        return self

    def predict(self, X: Any) -> np.ndarray:
        """The label of each row.

        Args:
            X: rows with the columns of training.
        """
        predicted = self._outputs(self._values(X)).argmax(axis=1)
        return self.classes_[predicted]

    def decision_function(self, X: Any) -> np.ndarray:
        """A score for each class; with two classes, only the lead of the second.

        Args:
            X: rows with the columns of training.
        """
        outputs = self._outputs(self._values(X))
        return (outputs[:, 1] - outputs[:, 0] if outputs.shape[1] == 2 else outputs) / self.temperature_

    def predict_proba(self, X: Any) -> np.ndarray:
        """The probability of each class, calibrated on held-out training rows.

        Args:
            X: rows with the columns of training.
        """
        return self._probabilities(self._values(X))

    def certify(self, X: Any, y: Any = None, eps: Any = None) -> RowCertificates:
        """Proves which rows keep their label under every change within the tolerances.

        Args:
            X: rows with the columns of training.
            y: their labels. Without them, the predictions are certified.
            eps: other tolerances than training's, in the same forms.
        """
        values, tolerances = self._question(X, eps)
        predicted = self._outputs(values).argmax(axis=1)
        correct = np.ones(len(values), bool) if y is None else self._indices(y, values) == predicted
        certified = correct & self._proved(values, predicted, tolerances)
        by_name = dict(zip(self.columns_.names, tolerances.tolist(), strict=True))
        return RowCertificates(self.classes_[predicted], correct, certified, by_name)

    def certified_score(self, X: Any, y: Any, sample_weight: Any = None, eps: Any = None) -> float:
        """The certified accuracy. This also serves as `scoring=CertifiedClassifier.certified_score`.

        Args:
            X, y, sample_weight: the rows, their labels and their weights.
            eps: other tolerances than training's.
        """
        model, X, y, sample_weight = base.scored(self, X, y, sample_weight)
        certified = model.certify(X, y, eps).certified
        return float(np.average(certified, weights=base.check_weights(sample_weight, len(certified))))

    def radius(self, X: Any, eps: Any = None) -> np.ndarray:
        """The multiple of the tolerances that each prediction is proved to survive: 0 to about 65,000.

        Args:
            X: rows with the columns of training.
            eps: other tolerances than training's.
        """
        values, tolerances = self._question(X, eps)
        return self._radius(values, self._outputs(values).argmax(axis=1), tolerances)

    def _probabilities(self, values: np.ndarray) -> np.ndarray:
        return special.softmax(self._outputs(values) / self.temperature_, axis=1)

    def _indices(self, y: Any, values: np.ndarray) -> np.ndarray:
        """-1 for a label that training did not see, as a rare class's may be in a fold."""
        y = column_or_1d(y)
        check_consistent_length(values, y)
        places = {label: i for i, label in enumerate(self.classes_.tolist())}
        found, distinct = pd.factorize(y)
        if (found < 0).any():
            raise UserError(
                f"The label of row {found.argmin()} is missing. Without y, predictions are certified."
            )
        labels = distinct.tolist()
        if isinstance(labels[0], str) != isinstance(next(iter(places)), str):
            raise UserError(f"The label {labels[0]!r} is not like the classes: {some([*map(repr, places)])}.")
        return np.array([places.get(label, -1) for label in labels])[found]

    def _proved(self, values: np.ndarray, labels: np.ndarray, eps: np.ndarray) -> np.ndarray:
        def some_rows(values: np.ndarray, labels: np.ndarray, eps: np.ndarray) -> np.ndarray:
            return networks.margins(self.network_, *self.columns_.box(values, eps), labels) > 0

        return self._by_chunks(some_rows, values, labels, np.broadcast_to(eps, values.shape))

    def _radius(self, values: np.ndarray, labels: np.ndarray, eps: np.ndarray) -> np.ndarray:
        def some_rows(values: np.ndarray, labels: np.ndarray) -> np.ndarray:
            low, high = (np.full(len(values), end) for end in RADIUS_ENDS)
            for _ in range(RADIUS_STEPS):
                middle = np.sqrt(low * high)
                proved = self._proved(values, labels, middle[:, None] * eps)
                low, high = np.where(proved, middle, low), np.where(proved, high, middle)
            return np.where(low > RADIUS_ENDS[0], low, 0.0)

        return self._by_chunks(some_rows, values, labels)

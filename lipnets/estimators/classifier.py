"""A scikit-learn classifier whose answers are proved to survive a tolerance in each column."""

import dataclasses
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin
from sklearn.utils import check_consistent_length
from sklearn.utils.multiclass import check_classification_targets

from lipnets.data.arrays import some
from lipnets.errors import UserError
from lipnets.estimators import base, categories, frames, networks
from lipnets.estimators.networks import RADIUS_ENDS, RADIUS_STEPS

MOST_CLASSES = 256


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
        monotonic: a dict or vector of +1 or -1. With two classes, the probability of `positive_class`
            then never falls, or never rises, as that column rises.
        positive_class: the class that `monotonic` is about. Labels that are text need it; otherwise it is
            True, or the larger number.
        categorical: columns of numbers to treat as categories. Text and booleans always are.
        missing: "exact" if a missing value stays missing, in the columns that had some in training; "any" to
            certify every value that it could hide, as in the other columns.
        balance: trains as if all classes were equally common. Probabilities stay those of the real mix.
        family: "auto" chooses by validation among "constant", "linear", "boxes" and "relu".
        effort: multiplies the training steps, and the number of boxes.
        random_state: fixes the folds and the training.

    Attributes:
        classes_: the labels, sorted.
        eps_: the tolerance of each column.
        family_: the family that was chosen.
        validation_: each family's certified accuracy on held-out training rows.
        calibrated_: whether held-out rows have calibrated the probabilities. With fewer than ten different
            rows none are held out, and `validation_` is empty.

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
        positive_class: Any = None,
        categorical: Any = None,
        missing: str = "exact",
        balance: bool = False,
        family: str = "auto",
        effort: float = 1.0,
        random_state: Any = None,
    ) -> None:
        self.eps, self.range, self.monotonic, self.categorical = eps, range, monotonic, categorical
        self.missing, self.family, self.effort, self.random_state = missing, family, effort, random_state
        self.positive_class, self.balance = positive_class, balance

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> "CertifiedClassifier":
        """Trains for certified accuracy, and warns if the best that it found is a constant answer.

        Args:
            X: a frame or an array, with a row for each example.
            sample_weight: how many rows each row counts as.
        """
        frame, y, weights = self._training_rows(X, y, sample_weight)
        if y.dtype == object and pd.api.types.infer_dtype(y) in ("integer", "boolean", "floating"):
            y = np.array(y.tolist())
        check_classification_targets(y)
        classes, labels = np.unique(y, return_inverse=True)
        if not 2 <= len(classes) <= MOST_CLASSES:
            raise UserError(
                f"A classifier needs 2 to {MOST_CLASSES} classes, but the labels have {len(classes):,} "
                f"class{'es' * (len(classes) > 1)}."
            )
        spellings = pd.Series([*map(categories.key, classes)])
        if len(alike := classes[spellings.duplicated(keep=False)].tolist()):
            raise UserError(f"y has the labels {some([*map(repr, alike)])}. Spell each class in one way.")
        if not isinstance(self.balance, bool | np.bool_):
            raise UserError(f"balance must be True or False; got {self.balance!r}.")
        self.classes_, totals = classes, np.bincount(labels, weights)
        self.positive_ = self._positive()
        emphasis = totals.mean() / totals if self.balance else np.ones(len(classes))
        choice = self._learn(frame, labels, weights, emphasis, -1 if self.positive_ == 0 else 1).choice
        self.calibration_, self.calibrated_ = choice.calibration, bool(choice.validation)
        answer = classes.tolist()[self._outputs(self.columns_.centre[None]).argmax()]
        self._warn_if_constant(repr(answer), "balanced classes (balance=True, or train.balance)")
        return self

    def predict(self, X: Any) -> np.ndarray:
        """The label of each row."""
        predicted = self._outputs(self._values(X)).argmax(axis=1)
        return self.classes_[predicted]

    def decision_function(self, X: Any) -> np.ndarray:
        """A score for each class; with two classes, only the lead of the second."""
        outputs = self._outputs(self._values(X))
        logits = self.calibration_.logits(outputs)
        return logits[:, 1] - logits[:, 0] if logits.shape[1] == 2 else logits

    def predict_proba(self, X: Any) -> np.ndarray:
        """The probability of each class. See `calibrated_`."""
        outputs = self._outputs(self._values(X))
        return self.calibration_.probabilities(outputs)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy without any change to the rows."""
        values = self._values(X)
        correct = self._indices(y, values) == self._outputs(values).argmax(axis=1)
        return float(np.average(correct, weights=base.check_weights(sample_weight, len(correct))))

    def certify(self, X: Any, y: Any = None, eps: Any = None) -> RowCertificates:
        """Proves which rows keep their label under every change within the tolerances.

        Args:
            y: their labels. Without them, the predictions are certified.
            eps: other tolerances, in the same forms. Columns that it does not name keep training's.
        """
        values, tolerances = self._question(X, eps)
        predicted = self._outputs(values).argmax(axis=1)
        correct = np.ones(len(values), bool) if y is None else self._indices(y, values) == predicted
        certified = correct & self._proved(values, predicted, tolerances)
        by_name = dict(zip(self.columns_.names, tolerances.tolist(), strict=True))
        return RowCertificates(self.classes_[predicted], correct, certified, by_name)

    def certified_score(self, X: Any, y: Any, sample_weight: Any = None, eps: Any = None) -> float:
        """The certified accuracy. This also serves as `scoring=CertifiedClassifier.certified_score`."""
        model, X, y, sample_weight = base.scored(self, X, y, sample_weight)
        certified = model.certify(X, y, eps).certified
        return float(np.average(certified, weights=base.check_weights(sample_weight, len(certified))))

    def radius(self, X: Any, eps: Any = None) -> np.ndarray:
        """The multiple of the tolerances that each prediction is proved to survive: 0 to about 65,000."""
        values, tolerances = self._question(X, eps)
        return self._radius(values, self._outputs(values).argmax(axis=1), tolerances)

    def _positive(self) -> int | None:
        """The position of the class that `monotonic` is about, if that is clear."""
        classes = self.classes_.tolist()
        if self.positive_class is None:
            numbers = np.array([*map(categories.number, classes)], float)
            return None if np.isnan(numbers).any() else int(numbers.argmax())
        code = categories.codes(pd.Series([str(self.positive_class)]), classes).item()
        if not code >= 0:
            raise UserError(
                f"positive_class is {self.positive_class!r}, but y has only {some([*map(repr, classes)])}."
            )
        return int(code)

    def _check_monotonic(self) -> None:
        if len(self.classes_) > 2:
            raise UserError(
                f"monotonic needs two classes, or a regression; y has {len(self.classes_)} classes."
            )
        if self.positive_ is None:
            raise UserError(
                "monotonic must know whether it is about {!r} or {!r}. Name that class in positive_class, or "
                "in table.positive_class.".format(*self.classes_.tolist())
            )

    def _indices(self, y: Any, values: np.ndarray) -> np.ndarray:
        """-1 for a label that training did not see, as a rare class's may be in a fold."""
        y, classes = frames.targets(y), pd.Series(self.classes_).tolist()
        check_consistent_length(values, y)
        codes = np.nan_to_num(categories.codes(pd.Series(y, name="y"), classes), nan=-1).astype(int)
        first = y[:1].tolist()[0]
        if (codes < 0).all() and isinstance(first, str) != isinstance(classes[0], str):
            raise UserError(f"The label {first!r} is not like the classes: {some([*map(repr, classes)])}.")
        return codes

    def _proved(self, values: np.ndarray, labels: np.ndarray, eps: np.ndarray) -> np.ndarray:
        def some_rows(values: np.ndarray, labels: np.ndarray, eps: np.ndarray) -> np.ndarray:
            return networks.margins(self.network_, *self.columns_.box(values, eps), labels) > 0

        return self._by_chunks(some_rows, values, labels, np.broadcast_to(eps, values.shape))

    def _radius(self, values: np.ndarray, labels: np.ndarray, eps: np.ndarray) -> np.ndarray:
        def some_rows(values: np.ndarray, labels: np.ndarray) -> np.ndarray:
            # Halving the ratio of the two ends on a log scale tries 1 first.
            low, high = (np.full(len(values), end) for end in RADIUS_ENDS)
            for _ in range(RADIUS_STEPS):
                middle = np.sqrt(low * high)
                proved = self._proved(values, labels, middle[:, None] * eps)
                low, high = np.where(proved, middle, low), np.where(proved, high, middle)
            return np.where(low > RADIUS_ENDS[0], low, 0.0)

        return self._by_chunks(some_rows, values, labels)

"""A scikit-learn classifier whose answers are proved to survive a tolerance in each column."""

import functools
from collections.abc import Callable
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy import special
from sklearn.base import ClassifierMixin
from sklearn.utils import check_consistent_length
from sklearn.utils.multiclass import check_classification_targets

from lipnets.attacks.suite import QUERIES, RESTARTS, Plan
from lipnets.data.arrays import some
from lipnets.errors import UserError
from lipnets.estimators import attacks, base, blame, categories, frames, scores
from lipnets.estimators.networks import RADIUS_ENDS, RADIUS_STEPS
from lipnets.estimators.problem import Recall
from lipnets.estimators.row_results import RowAttacks, RowCertificates
from lipnets.estimators.tolerances import Tolerances

MOST_CLASSES, EXPLAINING_QUERIES = 256, 200


class CertifiedClassifier(ClassifierMixin, base.TableModel):
    """Classifies rows, and proves that an answer holds while each column moves within its tolerance.

    Args:
        eps: the tolerances: one for all numeric columns, a vector, or a dict by column in which the others
            are exact. Each is a number in the column's own units, or a share of the recorded value such as
            "5%". 1 lets a categorical column become any category.
        range: what a column can never leave: a pair for all numeric columns, or a vector or dict of pairs.
        monotonic: a dict or vector of +1 or -1. With two classes, the probability of `positive_class`
            then never falls, or never rises, as that column rises.
        positive_class: the class that `monotonic`, `threshold` and `recall` are about. Labels that are text
            need it; otherwise it is True, or the larger number.
        categorical: columns of numbers to treat as categories. Text and booleans always are.
        missing: "exact" if a missing value stays missing, in the columns that had some in training; "any" to
            certify every value that it could hide, as in the other columns.
        balance: trains as if all classes were equally common. Probabilities stay those of the real mix.
        threshold: trains a model that answers `positive_class` where its probability is above this.
        recall: sets the threshold so that this share of `positive_class` is found on held-out rows.
        family: "auto" chooses by validation among "constant", "linear", "boxes", "rules" and "relu".
        effort: multiplies the training steps, and the number of boxes.
        random_state: fixes the folds and the training.

    Attributes:
        classes_: the labels, sorted.
        eps_, relative_eps_: each column's tolerance in its own units, and as a share. One of the two is 0.
        threshold_: with two classes, the probability of `positive_class` at which the answer changes. If no
            class is positive, it is that of the second.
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
        threshold: float | None = None,
        recall: float | None = None,
        family: str = "auto",
        effort: float = 1.0,
        random_state: Any = None,
    ) -> None:
        self.eps, self.range, self.monotonic, self.categorical = eps, range, monotonic, categorical
        self.missing, self.family, self.effort, self.random_state = missing, family, effort, random_state
        self.positive_class, self.balance, self.threshold, self.recall = (
            positive_class,
            balance,
            threshold,
            recall,
        )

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
        if self.family == "rules" and len(classes) > 2:
            raise UserError(f"The family rules needs two classes; y has {len(classes)}. Choose another.")
        self.classes_ = classes
        self.positive_ = self._positive()
        emphasis, recall = self._decision(np.bincount(labels, weights))
        choice = self._learn(
            frame, labels, weights, emphasis, -1 if self.positive_ == 0 else 1, 0, recall
        ).choice
        self.calibration_, self.calibrated_ = choice.calibration, bool(choice.validation)
        self._warn_if_constant("balanced classes (balance=True, or train.balance)")
        return self

    @property
    def threshold_(self) -> float | None:
        if len(self.classes_) > 2:
            return None
        return float(special.softmax(self.calibration_.offsets)[int(self.positive_ != 0)])

    def predict(self, X: Any) -> np.ndarray:
        """The label of each row of a frame, an array or the file at a path."""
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

    def probabilities(self, X: Any) -> np.ndarray:
        """`predict_proba`, under the name that every model of lipnets has."""
        return self.predict_proba(X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy without any change to the rows."""
        values = self._values(X)
        correct = self._targets(y, values) == self._outputs(values).argmax(axis=1)
        return float(np.average(correct, weights=base.check_weights(sample_weight, len(correct))))

    def certify(self, X: Any, y: Any = None, eps: Any = None) -> RowCertificates:
        """Proves which rows keep their label under every change within the tolerances.

        Args:
            X: a frame, an array or the path of a file.
            y: the labels, or the name of a file's column; by default the one that `lipnets train` was given.
                Without labels, the predictions are certified.
            eps: other tolerances, in the same forms. Columns that it does not name keep training's.
        """
        asked = self._question(X, eps, y)
        outputs = self._outputs(asked.values)
        predicted = outputs.argmax(axis=1)
        correct = ~asked.labelled | (asked.targets == predicted)
        possible = self._possible(asked.values, predicted, asked.eps)
        more = self._class_scores(asked.targets, asked.labelled, outputs, possible)
        certified = correct & (possible.sum(axis=1) == 1)
        return RowCertificates(
            self.classes_[predicted], correct, certified, asked.labelled, more, **self._about(asked)
        )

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
    ) -> RowAttacks:
        """Searches the tolerances for changes that make a correct answer wrong.

        Args:
            X, y, eps: as for `certify`.
            method: "pgd" (follows slopes), "square" (tries random changes), or "all".
            restarts: how many more runs of "pgd" follow the first.
            queries: the changes that "square" may try on each row.
            seed: the seed of the searches.
        """
        asked, table, plan = self._question(X, eps, y), self.columns_, Plan(method, restarts, queries, seed)
        values, predicted = asked.values, self._outputs(asked.values).argmax(axis=1)
        correct = ~asked.labelled | (asked.targets == predicted)
        found, searches = self._attacked(values, asked.eps, correct, plan)
        return RowAttacks(
            *(self.classes_[predicted], correct, asked.labelled),
            *(frames.from_values(table, found, asked.rows), searches, attacks.changes(table, values, found)),
            **self._about(asked),
        )

    def certified_score(self, X: Any, y: Any, sample_weight: Any = None, eps: Any = None) -> float:
        """The certified accuracy. This also serves as `scoring=CertifiedClassifier.certified_score`."""
        model, X, y, sample_weight = base.scored(self, X, y, sample_weight)
        result = model.certify(X, y, eps)
        weights = base.check_weights(sample_weight, len(result.certified))
        return float(
            np.average(result.certified, weights=weights * (result.labelled | ~result.labelled.any()))
        )

    def radius(self, X: Any, eps: Any = None) -> np.ndarray:
        """The multiple of the tolerances that each prediction is proved to survive: 0 to about 65,000."""
        asked = self._question(X, eps)
        return self._radius(asked.values, self._outputs(asked.values).argmax(axis=1), asked.eps)

    def _positive(self) -> int | None:
        """The position of the positive class, if that is clear."""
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

    def _check_positive(self, setting: str) -> None:
        if len(self.classes_) > 2:
            raise UserError(f"{setting} needs two classes; y has {len(self.classes_)} classes.")
        if self.positive_ is None:
            raise UserError(
                "{} must know whether it is about {!r} or {!r}. Name that class in positive_class, or in "
                "table.positive_class.".format(setting, *self.classes_.tolist())
            )

    def _decision(self, totals: np.ndarray) -> tuple[np.ndarray, Recall | None]:
        """A factor for each class's weights, which the calibration undoes, and the recall to reach."""
        if not isinstance(self.balance, bool | np.bool_):
            raise UserError(f"balance must be True or False; got {self.balance!r}.")
        given = {name: value for name in ("threshold", "recall") if (value := vars(self)[name]) is not None}
        if len(given) + self.balance > 1:
            raise UserError("balance, threshold and recall each set the decision. Give only one of them.")
        for name, value in given.items():
            if not (isinstance(value, Real) and 0 < float(value) < 1):
                raise UserError(f"{name} must lie between 0 and 1, as 0.9 does; got {value!r}.")
            self._check_positive(name)
        if self.threshold is not None:  # with these weights, the outputs tie at that probability
            return np.where(np.arange(2) == self.positive_, 1 - self.threshold, self.threshold), None
        recall = None if self.recall is None else Recall(int(self.positive_ == 1), float(self.recall))
        return totals.mean() / totals if self.balance or recall else np.ones(len(totals)), recall

    def _targets(self, y: Any, values: np.ndarray) -> np.ndarray:
        """-1 for a label that training did not see, as a rare class's may be in a fold."""
        y, classes = frames.targets(y), pd.Series(self.classes_).tolist()
        check_consistent_length(values, y)
        codes = np.nan_to_num(categories.codes(pd.Series(y, name="y"), classes), nan=-1).astype(int)
        first = y[:1].tolist()[0]
        if (codes < 0).all() and isinstance(first, str) != isinstance(classes[0], str):
            raise UserError(f"The label {first!r} is not like the classes: {some([*map(repr, classes)])}.")
        return codes

    def _usual_answer(self) -> str:
        return repr(self.classes_.tolist()[self._outputs(self.columns_.centre[None]).argmax()])

    def _explained(self, values: np.ndarray, eps: Tolerances) -> dict[str, Any]:
        predicted = self._outputs(values).argmax(axis=1)
        certified = self._proved(values, predicted, eps)
        found, searches = self._attacked(values, eps, ~certified, Plan("all", queries=EXPLAINING_QUERIES))
        rivals = self.classes_[self._outputs(found).argmax(axis=1)].astype(object)
        return {
            "prediction": self.classes_[predicted],
            "certified": certified,
            "blame": blame.named(self.columns_, self._blamed(values, predicted, eps, ~certified)),
            "change": attacks.changes(self.columns_, values, found),
            "becomes": np.where(searches == "", np.array(None), rivals),
        }

    def _blamed(
        self, values: np.ndarray, labels: np.ndarray, eps: Tolerances, chosen: np.ndarray
    ) -> np.ndarray:
        def some_rows(values: np.ndarray, labels: np.ndarray) -> np.ndarray:
            return blame.for_labels(self.columns_, self.network_, values, eps.outer(values), labels)

        found = np.zeros(values.shape, bool)
        if chosen.any():
            found[chosen] = self._by_chunks(some_rows, values[chosen], labels[chosen])
        return found

    def _attacked(
        self, values: np.ndarray, eps: Tolerances, chosen: np.ndarray, plan: Plan
    ) -> tuple[np.ndarray, np.ndarray]:
        return attacks.against_classes(self.columns_, self._outputs, values, eps.inner(values), chosen, plan)

    def _class_scores(
        self, labels: np.ndarray, labelled: np.ndarray, outputs: np.ndarray, possible: np.ndarray
    ) -> Callable[[], dict[str, Any]]:
        rows = labels, outputs.argmax(axis=1), possible, self.calibration_.probabilities(outputs)
        names = [*map(str, self.classes_.tolist())]
        return functools.partial(scores.of_classes, names, self.positive_, *(part[labelled] for part in rows))

    def _possible(
        self, values: np.ndarray, labels: np.ndarray, eps: Tolerances, multiples: np.ndarray | float = 1.0
    ) -> np.ndarray:
        """[rows, classes]: the label, and the classes that it is not proved to beat."""

        def some_rows(values: np.ndarray, labels: np.ndarray, multiples: np.ndarray) -> np.ndarray:
            with np.errstate(over="ignore"):
                box = self.columns_.box(values, multiples[:, None] * eps.outer(values))
            return ~(self.network_.gaps(*box, labels) > 0) | (
                labels[:, None] == np.arange(len(self.classes_))
            )

        return self._by_chunks(some_rows, values, labels, np.broadcast_to(multiples, len(values)))

    def _proved(
        self, values: np.ndarray, labels: np.ndarray, eps: Tolerances, multiples: np.ndarray | float = 1.0
    ) -> np.ndarray:
        return self._possible(values, labels, eps, multiples).sum(axis=1) == 1

    def _radius(self, values: np.ndarray, labels: np.ndarray, eps: Tolerances) -> np.ndarray:
        def some_rows(values: np.ndarray, labels: np.ndarray) -> np.ndarray:
            # Halving the ratio of the two ends on a log scale tries 1 first.
            low, high = (np.full(len(values), end) for end in RADIUS_ENDS)
            for _ in range(RADIUS_STEPS):
                middle = np.sqrt(low * high)
                proved = self._proved(values, labels, eps, middle)
                low, high = np.where(proved, middle, low), np.where(proved, high, middle)
            return np.where(low > RADIUS_ENDS[0], low, 0.0)

        return self._by_chunks(some_rows, values, labels)

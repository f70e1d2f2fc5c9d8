"""What the classifier and the regressor share: settings, reading tables, fitting and files."""

import os
import warnings
from collections.abc import Callable
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, is_classifier
from sklearn.pipeline import Pipeline
from sklearn.utils import Tags, check_array, check_consistent_length, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from lipnets.errors import UserError
from lipnets.estimators import (
    explanation,
    file_rows,
    fitting,
    frames,
    networks,
    per_column,
    selection,
    storage,
)
from lipnets.estimators.problem import Recall
from lipnets.estimators.table_file import listed
from lipnets.estimators.tolerances import Tolerances
from lipnets.io import files
from lipnets.seen import Seen


class Question(NamedTuple):
    """What a proof or an attack is about. targets: a class's number or -1; or the target or NaN."""

    values: np.ndarray
    targets: np.ndarray
    labelled: np.ndarray
    eps: Tolerances
    rows: pd.Index


class TableModel(BaseEstimator):
    """The base of `CertifiedClassifier` and `CertifiedRegressor`."""

    eps: Any
    range: Any
    monotonic: Any
    categorical: Any
    missing: str
    family: str
    effort: float
    random_state: Any
    config_: dict[str, Any]
    importance_: np.ndarray | None  # None in a file of format 2
    named_: bool  # whether it was fitted on a frame
    seen_: Seen | None  # the training rows; None if they cannot be recognised
    held_: Seen | None  # the test rows of the run that trained it

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "network_")

    @property
    def config(self) -> dict[str, Any]:
        """The config of the run that trained this model. It is empty after `fit`."""
        return getattr(self, "config_", {})

    def explain(self, X: Any = None, eps: Any = None) -> Any:
        """Without rows, an `Explanation` of the model. With rows, a frame that says what unsettles each.

        For a classifier, a row that is not certified would be so if the columns in `blame` were exact.
        `change` lies within the tolerances and alters the answer to `becomes`, if the attack finds one. For a
        regression, they are the column that widens the interval most, and the change that moves furthest.

        Args:
            X: rows, as `predict` takes them.
            eps: other tolerances for the rows, as in `certify`.

        Example:
            >>> model = lipnets.estimators.CertifiedClassifier(eps=1, family="boxes")
            >>> model = model.fit([[0], [1], [8], [9]], [0, 0, 1, 1])
            >>> model.explain([[0], [4.5]]).blame.tolist()
            ['', '0']
        """
        check_is_fitted(self)
        if X is None and eps is not None:
            raise UserError(
                "eps is about rows, and the model's explanation is not. Give X, or leave eps out."
            )
        if X is None:
            return explanation.of(self)
        asked = self._question(X, eps)
        return pd.DataFrame(self._explained(asked.values, asked.eps), asked.rows)

    def _explained(self, values: np.ndarray, eps: Tolerances) -> dict[str, Any]:
        raise NotImplementedError

    def _targets(self, y: Any, values: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def _usual_answer(self) -> str:
        """At the columns' centres."""
        raise NotImplementedError

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes one file, without pickle, that `lipnets.load` opens.

        Args:
            path: by custom, a name that ends in .npz.

        Example:
            >>> model = lipnets.estimators.CertifiedClassifier(family="boxes")
            >>> model.fit([[0], [1], [8], [9]], ["low", "low", "high", "high"]).save("model.npz")
            >>> lipnets.load("model.npz").predict([[2]]).tolist()
            ['low']
        """
        check_is_fitted(self)
        storage.write(self, files.user_path(path, "The file"))

    def export_onnx(self, path: str | os.PathLike[str]) -> None:
        """Writes an ONNX graph with its proofs, after checking it under ONNX Runtime. See docs/tables.md.

        Args:
            path: a name that ends in .onnx.

        Example:
            >>> model = lipnets.estimators.CertifiedClassifier(eps=1, family="boxes")
            >>> model.fit([[0], [1], [8], [9]], [0, 0, 1, 1]).export_onnx("model.onnx")
        """
        check_is_fitted(self)
        from lipnets.estimators import to_onnx  # it needs an extra

        to_onnx.export(self, files.user_path(path, "The file"))

    def _training_rows(
        self, X: Any, y: Any, sample_weight: Any
    ) -> tuple[pd.DataFrame, np.ndarray, np.ndarray]:
        """The rows whose weight is above 0."""
        for name in [name for name in vars(self) if name.endswith("_") and not name.startswith("_")]:
            delattr(self, name)  # a fit that fails must not leave half of the last one
        self._check_settings()
        frame = frames.as_frame(X)
        validate_data(self, frame, y, skip_check_array=True)
        self.named_ = frames.is_frame(X)
        target = getattr(y, "name", None)
        y, weights = frames.targets(y, warn=True), check_weights(sample_weight, len(frame))
        check_consistent_length(frame, y)
        if self.named_:
            _refuse_target_among(frame, y, target)
        return (
            (frame, y, weights)
            if weights.all()
            else (frame[weights > 0], y[weights > 0], weights[weights > 0])
        )

    def _check_settings(self) -> None:
        for name, options in (("missing", ("exact", "any")), ("family", ("auto", *selection.FAMILIES))):
            if not isinstance(value := getattr(self, name), str) or value not in options:
                raise UserError(f"{name} must be one of {', '.join(options)}; got {value!r}.")
        if not (isinstance(self.effort, Real) and 0 < float(self.effort) <= 1000):
            raise UserError(f"effort must be above 0 and at most 1,000; got {self.effort!r}.")

    def _learn(
        self,
        frame: pd.DataFrame,
        targets: np.ndarray,
        weights: np.ndarray,
        emphasis: np.ndarray,
        sign: int = 1,
        width_penalty: float = 0.0,
        recall: Recall | None = None,
    ) -> fitting.Fit:
        """emphasis: a factor for each class's weights; empty for a regression. sign: turns `monotonic`."""
        names = [str(name) for name in frame.columns]
        if len(set(names)) < len(names):
            raise UserError(f"Two columns have the name {max(names, key=names.count)!r}. Rename one.")
        categories = frames.find_categories(frame, per_column.marked(self.categorical, names, "categorical"))
        numeric = np.array([kinds is None for kinds in categories])
        eps = Tolerances.none(len(names)).changed(self.eps, names, numeric)
        ranges = per_column.ranges(self.range, names, numeric)
        directions = sign * per_column.directions(self.monotonic, names, numeric)
        if directions.any():
            self._check_positive("monotonic")
        seed = check_random_state(self.random_state).randint(2**31)
        rules = fitting.Rules(
            *(names, eps, ranges, directions, self.missing == "any", emphasis),
            *(self.family, self.effort, width_penalty, seed, recall),
        )
        fitter = fitting.Fitter(rules, categories, frames.to_values(frame, categories), targets, weights)
        fit = fitter.fit()
        choice = fit.choice
        self.columns_, self.monotonic_, self.importance_ = fit.table, directions, fit.importance
        self.eps_, self.relative_eps_ = eps.amounts, eps.shares
        self.seen_, self.held_ = None if fitter.digests is None else Seen.of(fitter.digests), None
        self.family_, self.validation_, self.network_ = choice.family, choice.validation, choice.network
        return fit

    def _check_positive(self, setting: str) -> None:
        """Refuses a setting if it is unclear which class it is about."""

    def _warn_if_constant(self, mend: str) -> None:
        if self.family_ == "constant" and self.family == "auto":
            warnings.warn(
                "At these tolerances no model clearly beat the constant answer, so this one always answers "
                f"{self._usual_answer()}. Try a smaller eps, {mend}, or another family.",
                stacklevel=3,
            )

    def _values(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        if isinstance(X, str | os.PathLike):
            return file_rows.read(self, files.user_path(X, "X"), "")[0]
        table, frame = self.columns_, frames.as_frame(X)
        if frames.is_frame(X):
            frame = frames.in_order(frame, table.names, self.named_)
            if hasattr(self, "feature_names_in_") and not frames.numbered([*map(str, frame.columns)]):
                frame = frame.set_axis(self.feature_names_in_, axis=1)
        validate_data(self, frame, reset=False, skip_check_array=True)
        return frames.to_values(frame, table.categories, self._gaps())

    def _gaps(self) -> list[str]:
        """The words that meant a missing value in the file that it was trained from."""
        return listed(self.config.get("table", {}).get("missing_values", ""))

    def _tolerances(self, eps: Any = None) -> Tolerances:
        table, trained = self.columns_, Tolerances(self.eps_, self.relative_eps_)
        return trained if eps is None else trained.changed(eps, table.names, table.numeric)

    def _question(self, X: Any, eps: Any, y: Any = "") -> Question:
        """For a file, `y` may name a column, and None stands for training's. "" asks for no labels."""
        check_is_fitted(self)
        if isinstance(X, str | os.PathLike) and (y is None or isinstance(y, str)):
            values, targets = file_rows.read(self, files.user_path(X, "X"), y)
            labelled = (
                None if targets is None else targets >= 0 if is_classifier(self) else ~np.isnan(targets)
            )
        else:
            if isinstance(y, str) and y:
                raise UserError(f"y names the column {y!r}, but X is no file. Pass that column's values.")
            self.columns_.check_range(values := self._values(X))
            targets = None if y is None or isinstance(y, str) else self._targets(y, values)
            labelled = np.ones(len(values), bool)
        if targets is None or labelled is None:
            targets = np.full(len(values), -1 if is_classifier(self) else np.nan)
            labelled = np.zeros(len(values), bool)
        rows = X.index if isinstance(X, pd.DataFrame) else pd.RangeIndex(len(values))
        return Question(values, targets, labelled, self._tolerances(eps), rows)

    def _about(self, asked: Question) -> dict[str, Any]:
        """What every result holds."""
        return {"eps": asked.eps.spelled(self.columns_.names), "index": asked.rows}

    def _by_chunks(self, function: Callable[..., np.ndarray], *arrays: np.ndarray) -> np.ndarray:
        parts = networks.chunks(len(arrays[0]), self.network_.entries)
        return np.concatenate([function(*(array[rows] for array in arrays)) for rows in parts])

    def _outputs(self, values: np.ndarray) -> np.ndarray:
        return self._by_chunks(lambda part: self.network_(self.columns_.features(part)), values)


def _is_same(cell: Any, label: Any) -> bool:
    """NumPy 2.0's `array_equal` fails on a number beside text."""
    return np.shape(cell) == np.shape(label) and bool(np.all(cell == label))


def _refuse_target_among(frame: pd.DataFrame, y: np.ndarray, name: object) -> None:
    """Other columns of numbers or booleans may equal the target by right, as a flag does."""
    for label, column in frame.items():
        suspect = (name is not None and str(label) == str(name)) or isinstance(y[0], str)
        if suspect and column.notna().all() and all(map(_is_same, column, y)):
            raise UserError(f"The column {label!r} is the target itself. Drop it from X.")


def check_weights(sample_weight: Any, count: int) -> np.ndarray:
    if sample_weight is None:
        return np.ones(count)
    weights = check_array(
        frames.unmasked(sample_weight), ensure_2d=False, dtype=float, input_name="sample_weight"
    )
    if weights.shape != (count,):
        raise UserError(f"sample_weight has the shape {weights.shape}, but there are {count} rows.")
    if weights.min() < 0 or not weights.any():
        raise UserError("sample_weight must not be negative, and its weights must not be all zero.")
    return weights


def scored(estimator: Any, X: Any, y: Any, sample_weight: Any) -> tuple[TableModel, Any, Any, Any]:
    """The same, with the model that is inside any pipelines and searches, and the rows that reach it."""
    if isinstance(X, BaseEstimator):  # `scoring=model.certified_score`, whose model is not the fitted one
        estimator, X, y, sample_weight = X, y, sample_weight, None
    while not isinstance(estimator, TableModel):
        if isinstance(estimator, Pipeline):
            estimator, X = estimator[-1], estimator[:-1].transform(X) if len(estimator) > 1 else X
        elif hasattr(estimator, "best_estimator_"):
            estimator = estimator.best_estimator_
        else:
            raise UserError(f"A {type(estimator).__name__} has no certificates to score.")
    return estimator, X, y, sample_weight


def certified_score(estimator: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
    """A scorer for `scoring=`: the estimator's own `certified_score`.

    Args:
        estimator: a fitted estimator, or a pipeline or search that ends in one. In a pipeline the tolerances
            are about what its earlier steps give, not about `X`.

    Example:
        >>> from sklearn.model_selection import cross_val_score
        >>> from lipnets.estimators import CertifiedClassifier, certified_score
        >>> x, y = np.r_[0:10, 20:30][:, None], [0] * 10 + [1] * 10
        >>> cross_val_score(CertifiedClassifier(1, family="boxes"), x, y, cv=2, scoring=certified_score)
        array([1., 1.])
    """
    model, X, y, sample_weight = scored(estimator, X, y, sample_weight)
    return model.certified_score(X, y, sample_weight)

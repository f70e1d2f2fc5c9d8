"""From a config to an estimator and its data: the inputs with their types, and the targets."""

import dataclasses
import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from lipnets.data.arrays import usual_spellings
from lipnets.errors import UserError
from lipnets.estimators import categories, input_columns, per_column
from lipnets.estimators.base import TableModel
from lipnets.estimators.classifier import CertifiedClassifier
from lipnets.estimators.file_rows import CASELESS_LETTERS
from lipnets.estimators.regressor import CertifiedRegressor
from lipnets.estimators.table_file import Expected, TableFile, as_text, listed
from lipnets.estimators.tolerances import Tolerances
from lipnets.inputs import parse_number
from lipnets.io.cell_numbers import BOOLEANS, TOTALS

MOST_WHOLE_CLASSES = 20  # a target of whole numbers with more values is a quantity
# Also numbers as spreadsheets dress them: 1,234.5 and $12 and 5 % and (3).
LOOKS_NUMERIC = "[^0-9A-Za-z]{0,3}[0-9][0-9.,'\u2019 \xa0\u202f]*([eE][-+]?[0-9]+)?[^0-9A-Za-z]{0,2}"


def by_column(text: str, field: str) -> dict[str, str] | str:
    """`a=1,b=2` as a dict of texts. Text without a name stands for all columns, and is returned as it is."""
    if "=" not in text:
        return text.strip()
    pairs = [entry.rpartition("=") for entry in listed(text) if entry]
    if not all(name for name, _, _ in pairs) or len({name.strip() for name, _, _ in pairs}) < len(pairs):
        raise UserError(f"{field} must name each column once, as in a=0.5,b=20; got {text!r}.")
    return {name.strip(): value.strip() for name, _, value in pairs}


def estimator(settings: Mapping[str, Any], inputs: pd.DataFrame, regression: bool) -> TableModel:
    given, ranges, signs = (
        by_column(settings[f"table.{k}"], f"table.{k}") for k in ("eps", "range", "monotonic")
    )
    eps: dict[str, float | str] | float | str
    if isinstance(given, dict):
        others = dict.fromkeys(inputs.select_dtypes("number") if settings["eps"] else (), settings["eps"])
        eps = others | {name: _tolerance(text, f"table.eps of {name!r}") for name, text in given.items()}
    else:
        eps = _tolerance(given, "table.eps") if given else settings["eps"]
    if signs and not isinstance(signs, dict):
        raise UserError(f"table.monotonic must look like weight=-1,year=+1; got {signs!r}.")

    def pair(text: str) -> list[str | None]:
        if text.count(":") != 1:
            raise UserError(f"table.range must look like 0:1, or age=0:120,weight=0: ; got {text!r}.")
        return [end.strip() or None for end in text.split(":")]

    model = (CertifiedRegressor if regression else CertifiedClassifier)(
        eps,
        range={k: pair(v) for k, v in ranges.items()}
        if isinstance(ranges, dict)
        else pair(ranges)
        if ranges
        else None,
        monotonic={k: {"+1": 1, "1": 1, "-1": -1, "0": 0}.get(v, v) for k, v in (signs or {}).items()}
        or None,
        random_state=settings["seed"],
        **{name: settings[f"table.{name}"] for name in ("missing", "family", "effort")},
    )
    decision = {name: settings[f"table.{name}"] or None for name in ("threshold", "recall")}
    if regression:
        if any(decision.values()):
            raise UserError("table.threshold and table.recall are for two classes, not for a regression.")
        return model.set_params(width_penalty=settings["table.width_penalty"])
    positive = settings["table.positive_class"].strip() or None
    return model.set_params(positive_class=positive, balance=settings["train.balance"], **decision)


def _tolerance(text: str, name: str) -> float | str:
    return text if text.endswith("%") else parse_number(text, name)


def asked_tolerances(model: TableModel, text: str | None) -> Tolerances:
    """Training's, with the changes that `--eps` makes."""
    return model._tolerances(None if text is None else by_column(text, "--eps"))


@dataclasses.dataclass(frozen=True)
class Data:
    inputs: pd.DataFrame
    targets: np.ndarray
    regression: bool


def read(path: Path, settings: Mapping[str, Any]) -> tuple[TableFile, pd.DataFrame]:
    target = settings["table.target"].strip()
    file = TableFile(path, settings, Expected([target] if target else []))
    if not path.is_file():
        raise UserError(f"{path} is a pipe or a device, which a run cannot read again. Save it as a file.")
    header = list(next(file.parts()).frame.columns)
    if not target:
        found = "has" if file.is_headed else "has no header, so its columns are named"
        raise UserError(
            f"Name the column to predict with --config.table.target. {path} {found}: {header!r:.400}."
        )
    if target not in header:
        raise file.lacks([target], header, "the target column")
    return file, file.whole()


def typed(file: TableFile, frame: pd.DataFrame, settings: Mapping[str, Any]) -> Data:
    header, target = list(frame.columns), settings["table.target"].strip()
    named = {
        field: {header[per_column.place(name, header, f"table.{field}")] for name in _named(settings, field)}
        for field in ("drop", "id", "keep", "categorical", "eps", "range", "monotonic")
    }
    first = as_text(frame.iloc[:, 0])
    if first.tail(1).str.fullmatch(TOTALS).any() and (first == first.iloc[-1]).sum() == 1:
        raise UserError(
            f"{file.place(frame.index[-1])} seems to sum up the rows above it. Remove or rename it."
        )
    wanted, inputs = set().union(*(named[field] for field in named if field not in ("drop", "id"))), {}
    used = [
        categories.single_valued(frame[name])
        for name in header
        if name == target or name not in named["drop"] | named["id"]
    ]
    file.learn_decimal_mark(c for c in used if c.name not in named["categorical"] and _mostly_numbers(c))
    for name, column in ((column.name, column) for column in used if column.name != target):
        if name in wanted or not _is_useless(file, column):
            inputs[name] = _typed(file, column, name in named["categorical"])
    if not inputs:
        raise UserError(f"{file.path} has no column to learn from, beside the target {target!r}.")
    targets, regression = _targets(file, frame[target], settings["table.kind"])
    data = Data(pd.DataFrame(inputs, frame.index), targets, regression)
    input_columns.refuse_copies(data.inputs, targets, regression, wanted)
    return data


def fingerprint(frame: pd.DataFrame) -> str:
    digest = hashlib.sha256(repr(list(frame.columns)).encode())
    digest.update(pd.util.hash_pandas_object(frame.apply(as_text), index=False).to_numpy().tobytes())
    return digest.hexdigest()


def _named(settings: Mapping[str, Any], field: str) -> list[str]:
    text = settings[f"table.{field}"]
    if field in ("drop", "id", "keep", "categorical"):
        return [name for name in listed(text) if name]
    return list(found) if isinstance(found := by_column(text, f"table.{field}"), dict) else []


def _is_useless(file: TableFile, column: pd.Series) -> bool:
    numbers, stray = file.numbers(column)
    if not stray.any():
        return input_columns.is_useless(column, numbers)
    # Numbers with a few stray cells are refused later, so that the user can mend them.
    is_text = not _mostly_numbers(column) or input_columns.ID_NAME.fullmatch(str(column.name))
    return bool(is_text) and input_columns.is_useless(column, None)


def _mostly_numbers(column: pd.Series) -> bool:
    if column.dtype.kind in "iuf":
        return True
    text = as_text(column)
    return (
        2 * (text.str.fullmatch(LOOKS_NUMERIC) & ~text.str.fullmatch(categories.DOTTED_DATE)).sum()
        > column.count()
    )


def _typed(file: TableFile, column: pd.Series, categorical: bool) -> pd.Series:
    if column.dtype.kind in "mM":
        raise UserError(
            f"The column {column.name!r} holds times. Convert it to numbers, or name it in table.drop."
        )
    if not (categorical or isinstance(column.dtype, pd.CategoricalDtype)):
        numbers, stray = file.numbers(column)
        if not stray.any():
            return pd.Series(numbers, column.index)
        if _mostly_numbers(column):
            raise file.no_number(
                column[stray], "If the column holds categories, name it in table.categorical."
            )
    kinds = categories.found_in(column)
    codes = np.nan_to_num(categories.codes(column, kinds), nan=-1).astype(int)
    return pd.Series(pd.Categorical.from_codes(codes, kinds), column.index)


def _targets(file: TableFile, column: pd.Series, kind: str) -> tuple[np.ndarray, bool]:
    if kind not in ("auto", "classification", "regression"):
        raise UserError(f"table.kind must be auto, classification or regression; got {kind!r}.")
    if (missing := as_text(column).str.strip().fillna("") == "").any():
        raise UserError(
            f"{file.place(missing.idxmax())} has no value in the target column {column.name!r}. "
            "Fill or remove the row or, if that is a class, take it out of table.missing_values."
        )
    numbers, stray = file.numbers(column)
    whole = not stray.any() and (numbers % 1 == 0).all() and np.abs(numbers).max() < 2**53
    if kind == "regression" or (kind == "auto" and _mostly_numbers(column)):
        if stray.any():
            raise file.no_number(column[stray], "If it is a class, set table.kind=classification.")
        if kind == "regression" or not whole or len(np.unique(numbers)) > MOST_WHOLE_CLASSES:
            return numbers, True
    if whole:
        return numbers.astype(np.int64), False
    codes, classes = pd.factorize(column)
    if all(categories.key(label) in BOOLEANS for label in classes):
        return np.array([*map(categories.number, classes)], bool)[codes], False
    alike: dict[str, str] = {}  # a class goes by its first spelling
    labels = [alike.setdefault(categories.key(label), str(label).strip()) for label in classes]
    usual = usual_spellings(np.array(labels, object)[codes], CASELESS_LETTERS)
    return np.array([usual[label] for label in labels], object)[codes], False

"""From a config to an estimator and its data: which columns are inputs, their types, and the test rows."""

import dataclasses
import hashlib
import logging
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from lipnets.errors import UserError
from lipnets.estimators import frames, per_column
from lipnets.estimators.classifier import CertifiedClassifier
from lipnets.estimators.regressor import CertifiedRegressor
from lipnets.estimators.table_file import TableFile, listed
from lipnets.inputs import parse_number
from lipnets.reports.tables import visible

log = logging.getLogger(__name__)

MOST_WHOLE_CLASSES = 20  # a target of whole numbers with more values is a quantity
ID_NAME = re.compile(
    r"(?i:(.*[\W_])?(id|index|idx|row|key|no\.?|nr\.?|#))|.*[a-z](Id|ID)|__index_level_\d+__"
)
# Also numbers as spreadsheets dress them: 1,234.5 and $12 and 5 % and (3).
LOOKS_NUMERIC = "[^0-9A-Za-z]{0,3}[0-9][0-9.,'\u2019 \xa0\u202f]*([eE][-+]?[0-9]+)?[^0-9A-Za-z]{0,2}"


def by_column(text: str, field: str) -> Any:
    """`a=1,b=2` as a dict of texts. Text without a name stands for all columns, and is returned as it is."""
    if "=" not in text:
        return text.strip()
    pairs = [entry.rpartition("=") for entry in listed(text) if entry]
    if not all(name for name, _, _ in pairs) or len({name.strip() for name, _, _ in pairs}) < len(pairs):
        raise UserError(f"{field} must name each column once, as in a=0.5,b=20; got {text!r}.")
    return {name.strip(): value.strip() for name, _, value in pairs}


def estimator(settings: Mapping[str, Any], inputs: pd.DataFrame, regression: bool) -> Any:
    eps, ranges, signs = (
        by_column(settings[f"table.{k}"], f"table.{k}") for k in ("eps", "range", "monotonic")
    )
    if isinstance(eps, dict):
        others = dict.fromkeys(inputs.select_dtypes("number") if settings["eps"] else (), settings["eps"])
        eps = others | {name: parse_number(text, f"table.eps of {name!r}") for name, text in eps.items()}
    else:
        eps = parse_number(eps or settings["eps"], "table.eps")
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
        monotonic={k: {"+1": 1, "1": 1, "-1": -1, "0": 0}.get(v, v) for k, v in dict(signs).items()} or None,
        random_state=settings["seed"],
        **{name: settings[f"table.{name}"] for name in ("missing", "family", "effort")},
    )
    return model.set_params(width_penalty=settings["table.width_penalty"]) if regression else model


def asked_tolerances(model: Any, text: str | None) -> np.ndarray:
    """From `--eps`, or else training's."""
    if text is None:
        return model.eps_
    return per_column.tolerances(by_column(text, "--eps"), model.columns_.names, model.columns_.numeric)


@dataclasses.dataclass(frozen=True)
class Data:
    inputs: pd.DataFrame
    targets: np.ndarray
    regression: bool
    fingerprint: str


def load(path: Path, settings: Mapping[str, Any]) -> Data:
    file, target = TableFile.of(path, settings), settings["table.target"].strip()
    header = list(next(file.chunks()).frame.columns)
    if not target:
        raise UserError(
            f"Name the column to predict with --config.table.target. {path} has: {header!r:.400}."
        )
    if target not in header:
        raise file.lacks([target], header, "the target column")
    frame = file.whole()
    named = {
        field: {header[per_column.place(name, header, f"table.{field}")] for name in _named(settings, field)}
        for field in ("drop", "keep", "categorical", "eps", "range", "monotonic")
    }
    wanted, inputs = set().union(*(named[field] for field in named if field != "drop")), {}
    for name in [name for name in header if name != target and name not in named["drop"]]:
        if name not in wanted and (reason := _useless(file, frame[name])):
            log.warning(
                "%s", visible(f"warning: The column {name!r} is left out: {reason}. table.keep keeps it.")
            )
        else:
            inputs[name] = _typed(file, frame[name], name in named["categorical"])
    if not inputs:
        raise UserError(f"{path} has no column to learn from, beside the target {target!r}.")
    targets, regression = _targets(file, frame[target], settings["table.kind"])
    return Data(pd.DataFrame(inputs, frame.index), targets, regression, fingerprint(frame))


def fingerprint(frame: pd.DataFrame) -> str:
    digest = hashlib.sha256(repr(list(frame.columns)).encode())
    digest.update(pd.util.hash_pandas_object(frame.astype("string"), index=False).to_numpy().tobytes())
    return digest.hexdigest()


def held_out(targets: np.ndarray, regression: bool, settings: Mapping[str, Any]) -> np.ndarray:
    """A mask of `data.holdout` of the rows, drawn evenly from each class. Each keeps a row to train on."""
    order = np.random.default_rng(settings["seed"]).permutation(len(targets))
    kinds = np.zeros(len(targets), int) if regression else pd.factorize(targets[order])[0]
    rank, share = pd.Series(kinds).groupby(kinds).cumcount().to_numpy(), settings["data.holdout"]
    sizes, held = np.bincount(kinds)[kinds], np.zeros(len(targets), bool)
    held[order] = rank < np.minimum(np.rint(share * sizes), sizes - 1)
    return held


def _named(settings: Mapping[str, Any], field: str) -> list[str]:
    text = settings[f"table.{field}"]
    if field in ("drop", "keep", "categorical"):
        return [name for name in listed(text) if name]
    return list(found) if isinstance(found := by_column(text, f"table.{field}"), dict) else []


def _useless(file: TableFile, column: pd.Series) -> str:
    """Why a column would teach nothing about new rows. A row number can even give away a sorted target."""
    count, different = column.count(), column.nunique()
    if not count:
        return "it is empty"
    if str(column.name).startswith("Unnamed: "):
        return "it has no name, like a row number"
    numbers, stray = file.numbers(column)
    if stray.all() and not _mostly_numbers(column) and different > max(count / 2, 10):
        return "most of its texts occur only once, like names, dates or ids"
    if count >= 10 and different > 0.9 * count and (stray.any() or (numbers % 1 == 0).all()):
        if ID_NAME.fullmatch(str(column.name)):
            return "it looks like an id"
        if different == len(column) and (np.ptp(numbers) == count - 1 or (np.diff(numbers) > 0).all()):
            return "it looks like a row number"
    return ""


def _mostly_numbers(column: pd.Series) -> bool:
    return 2 * column.astype("string").str.fullmatch(LOOKS_NUMERIC).sum() > column.count()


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
            fault = file.number_fault(column.iloc[stray.argmax()], str(column.name))
            raise UserError(
                f"{file.place(column.index[stray.argmax()])} {fault} If the column holds categories, "
                "name it in table.categorical."
            )
    return column.astype("category")


def _targets(file: TableFile, column: pd.Series, kind: str) -> tuple[np.ndarray, bool]:
    if kind not in ("auto", "classification", "regression"):
        raise UserError(f"table.kind must be auto, classification or regression; got {kind!r}.")
    if column.isna().any():
        raise UserError(
            f"{file.place(column.isna().idxmax())} has no value in the target column {column.name!r}. "
            "Fill or remove the row or, if that is a class, take it out of table.missing_values."
        )
    numbers, stray = file.numbers(column)
    whole = not stray.any() and (numbers % 1 == 0).all() and np.abs(numbers).max() < 2**53
    if kind == "regression" or (kind == "auto" and _mostly_numbers(column)):
        if stray.any():
            fault = file.number_fault(column.iloc[stray.argmax()], str(column.name))
            raise UserError(
                f"{file.place(column.index[stray.argmax()])} {fault} If it is a class, set "
                "table.kind=classification."
            )
        if kind == "regression" or not whole or len(np.unique(numbers)) > MOST_WHOLE_CLASSES:
            return numbers, True
    if whole:
        return numbers.astype(np.int64), False
    codes, classes = pd.factorize(column)
    alike: dict[str, str] = {}  # True and TRUE are one class, under its first spelling
    labels = np.array([alike.setdefault(frames.key(label), str(label)) for label in classes], object)
    spellings: dict[str, str] = {}
    for label in labels:
        if len(label) > 1 and (first := spellings.setdefault(label.casefold(), label)) != label:
            raise UserError(
                f"The target column {column.name!r} has both {first!r} and {label!r}. Spell them alike."
            )
    return labels[codes], False

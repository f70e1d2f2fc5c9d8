"""Arrays of examples and labels, as notebooks and `.npz` files hold them."""

import logging
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from lipnets.errors import UserError
from lipnets.inputs import CHANNELS_LAST, UNIT_RANGE, as_values, is_uint16
from lipnets.io import limits
from lipnets.io.delimited import folded

log = logging.getLogger(__name__)


def input_range(given: Any, ndim: int) -> tuple[float, float]:
    if given is None:
        return (-math.inf, math.inf) if ndim == 2 else UNIT_RANGE
    try:
        low, high = (float(value) for value in given)
    except (TypeError, ValueError):
        low = high = math.nan
    if not low < high:
        raise UserError(f"range must be (low, high) with low < high; got {given!r}.")
    return low, high


def check_examples(shape: tuple[int, ...], labels: np.ndarray | None, origin: str) -> None:
    if not 2 <= len(shape) <= 4 or min(shape) < 1:
        raise UserError(
            f"{origin} has shape {list(shape)}. Give images as [N, H, W] or [N, H, W, C], or features as "
            "[N, D], with at least one example."
        )
    if labels is not None and shape[0] != len(labels):
        raise UserError(f"{origin} has {shape[0]:,} examples but {len(labels):,} labels.")


def as_examples(x: np.ndarray, bounds: tuple[float, float], origin: str, white: int = 255) -> np.ndarray:
    """Returns uint8 pixels or float32 values within `bounds`; images get a channel axis."""
    if x.ndim == 3:
        x = x[..., None]
    elif x.ndim == 4 and x.shape[1] in (1, 3) and x.shape[3] > 4:
        raise UserError(f"{origin} has examples of shape {list(x.shape[1:])}.{CHANNELS_LAST}")
    return as_values(x, bounds, origin, white)


def white_of(parts: Iterable[np.ndarray], bounds: tuple[float, float]) -> int:
    """`InputSpec.white` for a model that is trained on the array that `parts` make up."""
    most = 0
    for part in parts:
        if part.ndim < 3 or bounds != UNIT_RANGE or part.dtype.kind not in "biu":
            return 0
        if part.dtype == np.uint8 or is_uint16(part):
            return np.iinfo(part.dtype).max
        if (most := max(most, int(part.max(initial=0)))) > 1:
            break
    return 1 if most == 1 else 255


def class_name(value: object) -> str:
    """One spelling per name: macOS stores accents apart from their letters, and other systems do not."""
    text = value.decode("utf-8", "backslashreplace") if isinstance(value, bytes) else str(value)
    return unicodedata.normalize("NFC", text)


def usual_spellings(
    labels: Iterable[str], fewest_letters: int, classes: Sequence[str] = ()
) -> dict[str, str]:
    """For each label, the class or else the commonest label that differs at most in case or a full stop."""
    counts, found = Counter(labels), {name: name for name in classes}
    usual = {folded(name).rstrip("."): name for name in classes}
    for label in sorted(counts.keys() - found.keys(), key=lambda label: (-counts[label], label)):
        plain = folded(label).rstrip(".")
        found[label] = (
            usual.setdefault(plain, label) if sum(map(str.isalpha, plain)) >= fewest_letters else label
        )
        if found[label] != label:
            log.info("The label %.80r is read as %.80r.", label, found[label])
    return found


def numbers_first(names: Iterable[str]) -> tuple[str, ...]:
    """Whole numbers by value, then text, so that the order of a file's lines changes no result."""
    return tuple(sorted(names, key=lambda n: (0, int(n), n) if re.fullmatch(r"-?\d{1,99}", n) else (1, 0, n)))


def in_class_order(names: Iterable[str]) -> tuple[str, ...]:
    """As text, like PyTorch's class folders, unless all are numerals. Stored runs rest on this order."""
    ordered = tuple(sorted(set(names)))
    return numbers_first(ordered) if all(re.fullmatch("[0-9]{1,19}", name) for name in ordered) else ordered


def numerals(count: int, first: int = 0) -> tuple[str, ...]:
    return tuple(map(str, range(first, first + count)))


def check_class_names(given: Any, origin: str) -> tuple[str, ...]:
    if isinstance(given, str | bytes) or not np.iterable(given):
        raise UserError(f"{origin} must be a list of class names; got {given!r}.")
    names = tuple(class_name(name) for name in given)
    limits.check(len(names), limits.CLASSES, "classes", origin)
    for name, count in Counter(names).items():
        if count > 1:
            raise UserError(f"{origin} names the class {name!r} {count} times.")
    return names


def is_one_hot(y: np.ndarray) -> bool:
    rows = y.ndim == 2 and y.dtype.kind in "biuf" and y.shape[1] > 1
    return bool(rows and np.isin(y, (0, 1)).all() and (y.sum(axis=1) == 1).all())


def check_labels(labels: np.ndarray, low: int, high: int, origin: str) -> np.ndarray:
    """Returns whole numbers from `low` to `high` as int32 labels that count from 0."""
    if labels.ndim != 1 or labels.dtype.kind not in "iu":
        raise UserError(f"{origin} needs one whole number per example as labels; got {labels.dtype}.")
    wrong = labels[(labels < low) | (labels > high)]
    if len(wrong):
        raise UserError(f"{origin} has the label {wrong[0]}; its labels must run from {low} to {high}.")
    return labels.astype(np.int32) - low


def plain_labels(y: np.ndarray, origin: str) -> np.ndarray:
    """Returns a vector of int64 or of strings, from any usual way of writing labels."""
    if y.ndim == 2 and y.shape[1] == 1:
        y = y[:, 0]
    if y.dtype.kind in "OT" and all(isinstance(value, str | bytes) for value in y.flat):
        y = np.array([class_name(value) for value in y.flat], str).reshape(y.shape)
    elif y.dtype == object and all(isinstance(value, int | float | np.number | np.bool_) for value in y.flat):
        y = y.astype(np.float64)
    numeric = y.dtype.kind in "biuf"
    if is_one_hot(y):
        y = y.argmax(axis=1)
    if y.ndim != 1 or not (numeric or y.dtype.kind in "SU"):
        raise UserError(
            f"{origin} must hold one number or class name per example, none missing, or one-hot rows; "
            f"got {y.dtype} of shape {list(y.shape)}."
        )
    if not numeric:
        distinct, inverse = np.unique(y, return_inverse=True)
        return np.array([class_name(value) for value in distinct], str)[inverse]
    with np.errstate(invalid="ignore"):
        whole = y.astype(np.int64)
    if (whole != y).any():
        raise UserError(
            f"{origin} holds the label {y[whole != y][0]}; labels are whole numbers or names. To predict a "
            "quantity, cut it into classes first, as np.digitize does."
        )
    return whole


def warn_of_regression(class_names: Sequence[str], examples: int) -> None:
    """Warns if the classes are many numbers that are scattered, or that have few examples each."""
    if len(class_names) <= 10 or not all(name.removeprefix("-").isdecimal() for name in class_names):
        return
    first, last = min(class_names, key=float), max(class_names, key=float)
    counted = float(first) in (0, 1) and float(last) - float(first) < len(class_names)
    if not counted or examples < 4 * len(class_names):
        log.warning(
            "The labels look like the targets of a regression: %d examples have values from %s to %s, which "
            "are taken as %d unrelated classes. To predict a quantity, cut it into a few classes first.",
            *(examples, first, last, len(class_names)),
        )


def encode_labels(
    given: dict[str, np.ndarray], class_names: Any = None
) -> tuple[dict[str, np.ndarray], tuple[str, ...]]:
    """Numbers the labels of several splits alike. The keys name the splits in messages."""
    plain = {origin: plain_labels(y, origin) for origin, y in given.items()}
    origins = " and ".join(plain)
    if len({y.dtype.kind for y in plain.values()}) > 1:
        raise UserError(f"{origins} mix numbers and class names. Use one kind of label.")
    distinct = np.unique(np.concatenate(list(plain.values())))
    limits.check(len(distinct), limits.CLASSES, "classes", origins)
    numbered = distinct.dtype.kind == "i"
    if class_names is not None:
        names = check_class_names(class_names, "class_names")
    elif not numbered:
        names = in_class_order(distinct.tolist())
    elif len(distinct) and distinct[0] == 0 and distinct[-1] < 2 * len(distinct):
        # A small sample may lack a few classes; renumbering would shift the others.
        names = numerals(distinct[-1] + 1)
    else:
        names, numbered = tuple(map(str, distinct)), False
    if numbered:
        return {origin: check_labels(y, 0, len(names) - 1, origin) for origin, y in plain.items()}, names
    table = match_classes([str(value) for value in distinct], names, origins)
    return {origin: table[np.searchsorted(distinct, y)] for origin, y in plain.items()}, names


def group_numbers(groups: np.ndarray, examples: int, origin: str) -> np.ndarray:
    """Equal numbers for equal entries."""
    if groups.shape not in ((examples,), (examples, 1)):
        raise UserError(
            f"{origin} must name a group for each of the {examples:,} examples; "
            f"got shape {list(groups.shape)}."
        )
    names = groups.ravel().astype(str)
    if (missing := np.isin(names, ("", "nan", "None", "<NA>", "NaT"))).any():
        raise UserError(f"{origin} gives example {missing.argmax()} no group. Give it one of its own.")
    return np.unique(names, return_inverse=True)[1]


def match_classes(names: Sequence[str], known: Sequence[str], origin: str) -> np.ndarray:
    """The position in `known` of each name."""
    found = class_positions(names, known)
    if (found < 0).any():
        raise unknown_class(names[int(found.argmin())], known, origin)
    return found


def class_positions(names: Sequence[str], known: Sequence[str]) -> np.ndarray:
    """The same, with -1 for an unknown name. Padding with blanks or zeros counts only if it must."""
    exact = {class_name(name): i for i, name in enumerate(known)}
    bare = {_bare(name): i for name, i in exact.items()}
    return np.array([exact.get(name, bare.get(_bare(str(name)), -1)) for name in names], np.int32)


def _bare(name: str) -> str:
    return re.sub(r"^0+(?=[0-9]+$)", "", name.strip())


class UnknownClassError(UserError):
    """The data names a class that the model lacks."""


def unknown_class(name: str, known: Sequence[str], origin: str) -> UserError:
    return UnknownClassError(f"{origin} has the unknown class {name!r}. The classes are {some(known)}.")


def some(names: Sequence[str], most: int = 12) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more

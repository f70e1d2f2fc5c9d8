"""Labels as users pass them, matched to a model's classes."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from lipnets.data import containers
from lipnets.data.arrays import class_name, is_one_hot, match_classes, some
from lipnets.errors import UserError


class Indices(NamedTuple):
    """Labels that a reader has already matched: positions among the class names, or -1 for none."""

    values: np.ndarray


def label_indices(labels: Any, examples: int, class_names: Sequence[str]) -> np.ndarray:
    """Each label's position in `class_names`, or -1 for none."""
    if labels is None or isinstance(labels, Indices):
        return np.asarray(np.full(examples, -1) if labels is None else labels.values, np.int32)
    class_names = tuple(map(str, class_names))
    labels = containers.labels(labels, "The list of labels", class_names)
    if labels.shape == (examples, 1):
        labels = labels[:, 0]
    elif is_one_hot(labels) and len(labels) == examples:
        return _one_hot(labels, class_names)
    if labels.shape != (examples,):
        raise UserError(
            f"{examples} examples need labels of shape [{examples}], or one-hot rows with a single 1 each; "
            f"got {list(labels.shape)}."
        )
    if labels.dtype.kind in "OSTU":
        labels = np.array([class_name(v) if isinstance(v, str | bytes) else v for v in labels.tolist()])
    if labels.dtype.kind == "U":
        return match_classes(labels.tolist(), class_names, "The list of labels")
    positions = number_positions(labels, class_names)
    if positions is None:
        raise UserError(f"Labels must be class names or whole numbers from 0 to {len(class_names) - 1}.")
    return positions


def _one_hot(rows: np.ndarray, class_names: Sequence[str]) -> np.ndarray:
    hot = rows.argmax(axis=1)
    if rows.shape[1] == len(class_names):
        return hot.astype(np.int32)
    # `fit` names classes by their column, and leaves out some that have no example.
    if set(map(str, np.unique(hot))) <= set(class_names):
        return match_classes(hot.astype(str).tolist(), class_names, "The list of labels")
    raise UserError(
        f"The one-hot labels have {rows.shape[1]} columns, but there are {len(class_names)} classes."
    )


def number_positions(labels: np.ndarray, class_names: Sequence[str]) -> np.ndarray | None:
    """Numbers are positions, or names if the classes are named by numbers such as -1 and 1, or else None."""
    readings = [{i: i for i in range(0 if "-1" in class_names else -1, len(class_names))}]
    if all(re.fullmatch(r"-?\d{1,18}", name) for name in class_names):
        named = {int(name): i for i, name in enumerate(class_names)}
        readings += [{-1: -1} | named] if len(named) == len(class_names) else []
    if labels.dtype.kind in "biuf":
        distinct, inverse = np.unique(labels, return_inverse=True)
        values = distinct.tolist()
        tables = {tuple(reading[v] for v in values) for reading in readings if reading.keys() >= set(values)}
        if len(tables) == 1:
            return np.array(tables.pop(), np.int32)[inverse]
        if tables:
            raise UserError(
                f"The classes are named {some(class_names)}, so these labels may be names or positions. Pass "
                "text: labels.astype(str) for names, or np.array(classifier.class_names)[labels]."
            )
    return None

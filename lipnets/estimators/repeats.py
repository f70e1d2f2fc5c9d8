"""Finds the rows that a model cannot tell apart, which must not lie on both sides of a split."""

import math

import numpy as np

from lipnets import seen

FEW_NUMBERS = 20


def digests(values: np.ndarray) -> np.ndarray:
    """For `lipnets.seen`. Small numbers count as in float32, so a row is known again after such a cast."""
    small = np.abs(values) < 2**24
    rounded = np.where(small, np.where(small, values, 0).astype(np.float32), values) + 0.0  # no -0
    return seen.digests(row.tobytes() for row in np.where(np.isnan(values), np.inf, rounded).astype("<f8"))


def leaders(found: np.ndarray) -> np.ndarray:
    """For each of these digests, the position of the first one that equals it."""
    _, first, group = np.unique(found, return_index=True, return_inverse=True)
    return first[group]


def untrained(trained: np.ndarray, labelled: np.ndarray) -> tuple[np.ndarray, str]:
    """The rows to score, and their split: all of them, unless that mixes training rows into a test."""
    if (labelled & ~trained).any() or not trained.any():
        return ~(trained & labelled), "test"
    return np.ones(len(trained), bool), "train" if trained.all() else "unverified"


def unavoidable(values: np.ndarray, numeric: np.ndarray, found: np.ndarray, count: float) -> bool:
    """Whether these columns allow so few different rows that `count` separate observations must repeat.

    Then an equal row is no sign of a copy, and holding out all its like would hide a case from training.
    """
    different = len(np.unique(found))
    if 2 * different > count:
        return False
    levels = np.array([len(np.unique(column)) for column in values.T])
    if (levels[numeric] > FEW_NUMBERS).any():
        return False
    # A town fixes its county, so the two together allow no more rows than there are towns.
    return math.prod(levels.tolist()) <= count or bool(not numeric.any() and different == levels.max())

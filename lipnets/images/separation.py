"""What the distances between classes allow any classifier to certify."""

import math
from typing import NamedTuple

import numpy as np
from scipy.spatial import distance

from lipnets.data import Split

MOST_EXAMPLES, MOST_WORK = 1000, 2e8  # of the sample, and its pairs times an example's entries


class Separation(NamedTuple):
    examples: int  # in the sample that the rest describes
    ceiling: float  # no classifier certifies a larger share
    constant: float  # the largest class's share, which a constant answer certifies
    nearest: float  # the median distance to the nearest example of another class


def measure(split: Split, eps: float) -> Separation:
    """Two examples of different classes within `2 * eps` share a point, so only one can be certified."""
    size = math.prod(split.images.shape[1:])
    count = min(len(split), MOST_EXAMPLES, max(2, math.isqrt(int(2 * MOST_WORK / size))))
    rows = np.sort(np.random.default_rng(0).choice(len(split), count, replace=False))
    x, labels = split.images[rows].reshape(count, size), split.labels[rows]
    apart = distance.squareform(distance.pdist(x, "chebyshev")) / (255 if x.dtype == np.uint8 else 1)
    apart[labels[:, None] == labels[None]] = np.inf
    return Separation(
        count,
        _groups(apart <= 2 * eps) / count,
        float(np.bincount(labels).max() / count),
        float(np.median(apart.min(axis=1))),
    )


def _groups(conflicts: np.ndarray) -> int:
    """Splits the examples into few groups that conflict pairwise, and so hold one certificate at most."""
    order = np.argsort(conflicts.sum(axis=1), kind="stable")  # those with the fewest partners choose first
    conflicts, free, groups = conflicts[order][:, order], np.ones(len(order), bool), 0
    while free.any():
        groups, candidates = groups + 1, free.copy()
        while candidates.any():
            member = candidates.argmax()
            free[member] = False
            candidates &= conflicts[member]
    return groups

"""What a fit learns from: distinct rows in a fixed order, their boxes, and the folds that validate."""

import dataclasses
import functools
from typing import NamedTuple

import numpy as np

from lipnets.estimators import repeats
from lipnets.estimators.columns import Columns
from lipnets.estimators.networks import chunks
from lipnets.estimators.tolerances import Tolerances

MOST_COPIES = 10


class Recall(NamedTuple):
    """The share of one of two classes that the model must find."""

    label: int
    share: float


@dataclasses.dataclass(frozen=True)
class Sample:
    """Distinct rows. `counts` says how many of the user's rows each stands for."""

    values: np.ndarray
    targets: np.ndarray
    weights: np.ndarray
    counts: np.ndarray

    def take(self, rows: np.ndarray) -> "Sample":
        return Sample(*(part[rows] for part in vars(self).values()))


@dataclasses.dataclass(frozen=True)
class Problem:
    """point, lower, upper: [rows, features], in float32, which is enough to train with but proves nothing."""

    point: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    targets: np.ndarray
    weights: np.ndarray
    groups: np.ndarray  # numbered from 0; a group's rows stay in one fold
    emphasis: np.ndarray  # of each class: the factor in `weights` that balances it. Empty for a regression
    directions: np.ndarray  # of each feature: +1 or -1 if the score must be monotone in it
    recall: Recall | None = None

    @property
    def classes(self) -> int:
        return len(self.emphasis)

    @functools.cached_property
    def useful(self) -> np.ndarray:
        """The features worth a weight. Where all boxes share a value, an attack makes all rows alike."""
        if self.classes:
            return self.lower.max(axis=0) > self.upper.min(axis=0)
        return np.ptp(self.point, axis=0) > 0


def distinct(values: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> Sample:
    """Sorts the rows and merges equal ones, so that neither their order nor a weight's spelling matters."""
    order = np.argsort(values[:, 0])
    if not (np.diff(values[order, 0]) > 0).all():
        order = np.lexsort((targets, *values.T[::-1]))
    values, targets = values[order], targets[order]
    same = (values[1:] == values[:-1]) | (np.isnan(values[1:]) & np.isnan(values[:-1]))
    starts = np.flatnonzero(np.r_[True, ~same.all(axis=1) | (targets[1:] != targets[:-1])])
    counts = weights if (weights % 1 == 0).all() else np.ones(len(weights))  # whole weights count rows
    sums = (np.add.reduceat(part[order], starts) for part in (weights, counts))
    return Sample(values[starts], targets[starts], *sums)


def build(
    columns: Columns,
    sample: Sample,
    digests: np.ndarray | None,
    emphasis: np.ndarray,
    eps: Tolerances,
    directions: np.ndarray,
    rng: np.random.Generator,
) -> Problem:
    """Rows are shuffled within their class, so that every fifth group makes a fair fold.

    Rows with one digest form a group. Without `digests`, repeats are separate observations.
    """
    order = rng.permutation(len(sample.targets))
    order = order[np.argsort(sample.targets[order], kind="stable")]
    shares = sample.weights * (emphasis[sample.targets] if len(emphasis) else 1)
    if digests is None:
        copies = np.minimum(sample.counts, MOST_COPIES).astype(int)
        order, shares = np.repeat(order, copies[order]), shares / copies
        groups = np.arange(len(order))
    else:
        groups = np.unique(repeats.leaders(digests[order]), return_inverse=True)[1]
    point, lower, upper = np.empty((3, len(order), len(columns.sources)), np.float32)
    for rows in chunks(len(order), point.shape[1]):
        part = sample.values[order[rows]]
        point[rows], (lower[rows], upper[rows]) = columns.features(part), columns.box(part, eps.outer(part))
    weights, signs = shares[order] / shares[order].mean(), columns.for_features(directions)
    return Problem(point, lower, upper, sample.targets[order], weights, groups, emphasis, signs)

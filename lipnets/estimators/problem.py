"""What a fit learns from: distinct rows in a fixed order, their boxes, and the folds that validate."""

import dataclasses
import functools

import numpy as np

from lipnets.estimators.columns import Columns
from lipnets.estimators.networks import chunks

MOST_COPIES = 10


@dataclasses.dataclass(frozen=True)
class Problem:
    """point, lower, upper: [rows, features], in float32, which is enough to train with but proves nothing."""

    point: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    targets: np.ndarray
    weights: np.ndarray
    classes: int  # 0 for a regression
    directions: np.ndarray  # of each feature: +1 or -1 if the score must be monotone in it

    @functools.cached_property
    def useful(self) -> np.ndarray:
        """The features worth a weight. Where all boxes share a value, an attack makes all rows alike."""
        if self.classes:
            return self.lower.max(axis=0) > self.upper.min(axis=0)
        return np.ptp(self.point, axis=0) > 0


def distinct(values: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, ...]:
    """Sorts the rows and merges equal ones, so that neither their order nor a weight's spelling matters."""
    order = np.argsort(values[:, 0])
    if not (np.diff(values[order, 0]) > 0).all():
        order = np.lexsort((targets, *values.T[::-1]))
    values, targets = values[order], targets[order]
    same = (values[1:] == values[:-1]) | (np.isnan(values[1:]) & np.isnan(values[:-1]))
    starts = np.flatnonzero(np.r_[True, ~same.all(axis=1) | (targets[1:] != targets[:-1])])
    return values[starts], targets[starts], np.add.reduceat(weights[order], starts)


def build(
    columns: Columns,
    values: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    classes: int,
    eps: np.ndarray,
    directions: np.ndarray,
    rng: np.random.Generator,
) -> Problem:
    """Rows are shuffled within their class, so that every fifth one makes a fair fold."""
    # Whole weights count rows. Copies go to different folds, as the next such row would be new to the model.
    counted = (weights % 1 == 0).all() and (len(weights) < 100 or np.ptp(weights) > 0)
    copies = np.minimum(weights, MOST_COPIES).astype(int) if counted else np.ones(len(weights), int)
    order = rng.permutation(len(values))
    order = order[np.argsort(targets[order], kind="stable")]
    order = np.repeat(order, copies[order])
    point, lower, upper = np.empty((3, len(order), len(columns.sources)), np.float32)
    for rows in chunks(len(order), point.shape[1]):
        part = values[order[rows]]
        point[rows], (lower[rows], upper[rows]) = columns.features(part), columns.box(part, eps)
    signs = columns.for_features(directions)
    shares = (weights / copies)[order]
    return Problem(point, lower, upper, targets[order], shares / shares.mean(), classes, signs)

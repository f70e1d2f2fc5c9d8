"""How raw rows become a network's features, and how tolerances become bounds on those features.

`values` is a float64 matrix with the user's columns: numbers as they are, a category as its position among
the column's `categories` (or OTHER), and NaN where something is missing.

A number's feature is a chain of float64 operations, none of which falls when its input rises. So the features
of a box's two corners enclose those of every row between them, rounding included.
"""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np

from lipnets.errors import UserError
from lipnets.estimators import logarithm
from lipnets.estimators.categories import OTHER
from lipnets.estimators.networks import snap

FEW_CATEGORIES, MOST_CATEGORIES, RARE_ROWS = 32, 128, 5
LARGEST = 1e150  # whose square float64 still holds
# A box is this much wider than asked. That covers the rounding of the tolerance times its multiple, and of a
# value that float64 cannot hold, such as a decimal or an integer above 2**53.
WIDER, RELATIVE, ABSOLUTE = 1 + 2.0**-50, 2.0**-51, 2.0**-1021

Categories = tuple[str, ...] | None  # None for a column of numbers


@dataclasses.dataclass(frozen=True)
class Columns:
    """Each array has an entry for each column.

    `flagged` columns get a feature that says "missing". In `pooled` ones, training saw OTHER.
    `largest` is the greatest absolute value in training. `logs` is [columns, 3]: the knee, centre and scale
    of a column's logarithm, which is a feature where the knee is above 0.
    """

    names: tuple[str, ...]
    categories: tuple[Categories, ...]
    centre: np.ndarray
    scale: np.ndarray
    largest: np.ndarray
    flagged: np.ndarray
    pooled: np.ndarray
    low: np.ndarray
    high: np.ndarray
    missing_is_any: bool
    logs: np.ndarray

    def __post_init__(self) -> None:
        if len({len(part) for part in vars(self).values() if isinstance(part, tuple | np.ndarray)}) > 1:
            raise ValueError("its columns are malformed")
        if not (
            (self.scale > 0).all() and (self.low <= self.centre).all() and (self.centre <= self.high).all()
        ):
            raise ValueError("its scales or ranges are malformed")
        if not (np.isfinite(self.logs).all() and (self.logs[self.wide, 2] > 0).all()):
            raise ValueError("its logarithms are malformed")

    @functools.cached_property
    def numeric(self) -> np.ndarray:
        return np.array([kinds is None for kinds in self.categories])

    @functools.cached_property
    def wide(self) -> np.ndarray:
        return self.numeric & (self.logs[:, 0] > 0)

    @functools.cached_property
    def switches(self) -> tuple[np.ndarray, np.ndarray]:
        """For each feature that is 0 or 1: its column, and the code that turns it on (NaN for missing)."""
        pairs = [
            (j, float(code)) for j, kinds in enumerate(self.categories) for code in range(len(kinds or ()))
        ]
        pairs += [(int(j), np.nan) for j in np.flatnonzero(self.flagged)]
        return np.array([j for j, _ in pairs], int), np.array([code for _, code in pairs])

    @functools.cached_property
    def sources(self) -> np.ndarray:
        """The column of each feature. The numbers come first, and then their logarithms."""
        return np.r_[np.flatnonzero(self.numeric), np.flatnonzero(self.wide), self.switches[0]]

    def for_features(self, directions: np.ndarray) -> np.ndarray:
        """Each feature's direction, from each column's. Being missing has none."""
        return np.r_[directions[self.numeric], directions[self.wide], np.zeros(len(self.switches[0]), int)]

    def features(self, values: np.ndarray) -> np.ndarray:
        return np.c_[self._scaled(values), self._switched(values)]

    def free(self, values: np.ndarray, eps: np.ndarray) -> np.ndarray:
        """The cells that may be anything. A stand-in for a value that was never learned proves nothing."""
        gap = np.isnan(values) & (self.missing_is_any | ~self.flagged)
        return gap | (~self.numeric & ((eps >= 1) | ((values == OTHER) & ~self.pooled)))

    def reach(self, values: np.ndarray, eps: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each value's lowest and highest, and whether it may be anything. `eps` may differ by row."""
        with np.errstate(over="ignore"):
            step = np.where(eps > 0, eps * WIDER + (np.abs(values) * RELATIVE + ABSOLUTE), 0)
            low, high = np.maximum(values - step, self.low), np.minimum(values + step, self.high)
        free = self.free(values, eps)
        return np.where(free, self.low, low), np.where(free, self.high, high), free

    def box(self, values: np.ndarray, eps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Bounds on the features of every row within the tolerances."""
        low, high, free = self.reach(values, eps)
        # A missing number stands at the centre, which lies within the range.
        switched, free = self._switched(values), free[:, self.switches[0]]
        return np.c_[self._scaled(low), switched & ~free], np.c_[self._scaled(high), switched | free]

    def outside(self, values: np.ndarray) -> np.ndarray:
        return (values < self.low) | (values > self.high)

    def check_range(self, values: np.ndarray) -> None:
        if (outside := self.outside(values)).any():
            row, j = np.argwhere(outside)[0]
            raise UserError(f"Row {row} {self.range_fault(values[row, j], j)}")

    def range_fault(self, value: float, j: int) -> str:
        return (
            f"has {float(value)!r} in the column {self.names[j]!r}, outside its range of {self.low[j]:g} to "
            f"{self.high[j]:g}. Mend the value, or train with a wider range."
        )

    def cell(self, j: int | np.integer, value: float) -> str:
        """A value as the user knows it."""
        if np.isnan(value):
            return "(missing)"
        if (kinds := self.categories[j]) is None:
            return f"{value:.15g}"
        return "(other)" if value == OTHER else kinds[int(value)]

    def _scaled(self, values: np.ndarray) -> np.ndarray:
        known, j = np.where(np.isnan(values), self.centre, values), self.numeric
        with np.errstate(over="ignore"):
            z = (known[:, j] - self.centre[j]) / self.scale[j]
            if self.wide.any():
                knee, centre, scale = self.logs[self.wide].T
                z = np.c_[z, (logarithm.signed(known[:, self.wide], knee) - centre) / scale]
        return snap(z)

    def _switched(self, values: np.ndarray) -> np.ndarray:
        source, code = self.switches
        return np.where(np.isnan(code), np.isnan(values[:, source]), values[:, source] == code)


def fitted(
    names: Sequence[str],
    categories: Sequence[Categories],
    values: np.ndarray,
    weights: np.ndarray,
    wild: np.ndarray,
    ranges: np.ndarray,
    missing_is_any: bool,
    eps: np.ndarray,
) -> Columns:
    """Measures the columns without their `wild` cells."""
    centre, scale, logs = np.zeros(len(names)), np.ones(len(names)), np.zeros((len(names), 3))
    missing, numeric = np.isnan(values), np.array([kinds is None for kinds in categories])
    for j in np.flatnonzero(numeric).tolist():
        if (there := ~missing[:, j] & ~wild[:, j]).any():
            x, what = values[there, j], f"The column {names[j]!r}"
            centre[j], scale[j] = location(x, weights[there], what)
            if knee := logarithm.knee_of(x, weights[there], eps[j]):
                logs[j] = knee, *location(logarithm.signed(x, knee), weights[there], what)
    low, high = ranges.T
    flagged, pooled = missing.any(axis=0) & (not missing_is_any), (values == OTHER).any(axis=0) & ~numeric
    columns = Columns(
        tuple(names),
        tuple(categories),
        centre.clip(low, high),
        scale,
        np.abs(np.nan_to_num(values)).max(axis=0),
        flagged,
        pooled,
        low,
        high,
        missing_is_any,
        logs,
    )
    if not len(columns.sources):
        raise UserError("No column can be learned from: each holds a different text in nearly every row.")
    return columns


def location(x: np.ndarray, weights: np.ndarray, what: str) -> tuple[float, float]:
    """A centre and a scale, which a few outliers cannot carry far away."""
    if np.abs(x).max() > LARGEST:
        raise UserError(f"{what} holds numbers beyond {LARGEST:g}. Rescale it.")
    if x.min() == x.max():
        return float(x[0]), 1.0
    core = x.clip(*np.quantile(x, [0.0101, 0.9899], weights=weights, method="inverted_cdf"))
    core = x if core.min() == core.max() else core
    whole, inner = (
        np.sqrt(np.average((v - np.average(v, weights=weights)) ** 2, weights=weights)) for v in (x, core)
    )
    return float(np.average(core, weights=weights)), float(min(whole, 4 * inner) or np.ptp(x))


def pool_rare(
    categories: Sequence[Categories], values: np.ndarray, weights: np.ndarray
) -> tuple[Categories, ...]:
    """The categories that are common enough to learn. The others become OTHER in `values`."""
    kept = list(categories)
    for j, kinds in enumerate(categories):
        if kinds:
            there = ~np.isnan(values[:, j])
            kept[j], values[there, j] = _common(kinds, values[there, j].astype(int), weights[there])
    return tuple(kept)


def _common(kinds: tuple[str, ...], codes: np.ndarray, weights: np.ndarray) -> tuple[Categories, np.ndarray]:
    shares = np.bincount(codes, weights, len(kinds))
    least = RARE_ROWS * weights.mean() * 0.999 if np.count_nonzero(shares) > FEW_CATEGORIES else 0
    order = np.argsort(-shares, kind="stable")[:MOST_CATEGORIES]
    kept = np.sort(order[shares[order] > least])
    recoded = np.full(len(kinds), OTHER)
    recoded[kept] = np.arange(len(kept))
    return tuple(kinds[i] for i in kept), recoded[codes]

"""The networks behind the estimators, in arithmetic that does not round.

Features are multiples of STEP up to LIMIT, and weights lie on a grid of their own, so every product and every
partial sum is an integer below 2**53 times a power of two. float64 holds those exactly, in any order of
summation. So bounds need no allowance, and a row's result does not depend on its batch or on the machine.
"""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

RADIUS_ENDS, RADIUS_STEPS = (2.0**-16, 2.0**16), 18  # of the search for a radius
STEP, LIMIT = 2.0**-20, 2.0**8
SLOPE, DEPTH = 2.0**-14, 2.0  # a saturated vote keeps this slope up to this depth, which ranks the rows
WEIGHT_BITS = 23  # of a neuron's sum of absolute weights; with the features' 28, that leaves one for a gap


def snap(values: np.ndarray) -> np.ndarray:
    """Onto the features' grid. The result never falls when a value rises."""
    return np.rint(np.clip(values, -LIMIT, LIMIT) / STEP) * STEP


@dataclasses.dataclass(frozen=True)
class ExactLayer:
    """weight: [inputs, outputs]. Both arrays are cut to the grid, which keeps their signs."""

    weight: np.ndarray
    bias: np.ndarray

    def __post_init__(self) -> None:
        weight, bias = np.asarray(self.weight, float), np.asarray(self.bias, float)
        largest = (np.abs(weight).sum(axis=0) + np.abs(bias)).max(initial=2.0**-40)
        if not largest < 2.0**40:
            raise ValueError("its weights are too large")
        grid = 2.0 ** (math.frexp(largest)[1] - WEIGHT_BITS)
        object.__setattr__(self, "weight", np.trunc(weight / grid) * grid)
        object.__setattr__(self, "bias", np.trunc(bias / grid) * grid)

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return x @ self.weight + self.bias

    def at_corner(self, rising: np.ndarray, falling: np.ndarray) -> np.ndarray:
        """The lowest output for `(lower, upper)`, and the highest for `(upper, lower)`."""
        return _corner(self.weight, rising, falling) + self.bias

    def signs(self) -> tuple[np.ndarray, np.ndarray]:
        """Each [inputs, outputs]: whether the output rises with the input, and whether it falls."""
        return self.weight > 0, self.weight < 0


@dataclasses.dataclass(frozen=True)
class RuleLayer:
    """A rule gives 1 where `sides[wall] > threshold` for all its walls, and else 0. The sides are `(z, -z)`.

    walls, thresholds: [rules, walls].
    """

    walls: np.ndarray
    thresholds: np.ndarray
    features: int

    def __post_init__(self) -> None:
        if ((self.walls < 0) | (self.walls >= 2 * self.features)).any():
            raise ValueError("its rules are malformed")

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return self.at_corner(x, x)

    def at_corner(self, rising: np.ndarray, falling: np.ndarray) -> np.ndarray:
        sides, holds = np.concatenate([rising.T, -falling.T]), np.ones((len(self.walls), len(rising)), bool)
        for walls, thresholds in zip(self.walls.T, self.thresholds.T, strict=True):
            holds &= sides[walls] > thresholds[:, None]
        return holds.T

    def signs(self) -> tuple[np.ndarray, np.ndarray]:
        used = np.zeros((2 * self.features, len(self.walls)), bool)
        used[self.walls.T, np.arange(len(self.walls))] = True
        return used[: self.features], used[self.features :]


def _corner(weight: np.ndarray, rising: np.ndarray, falling: np.ndarray) -> np.ndarray:
    return rising @ np.maximum(weight, 0) + falling @ np.minimum(weight, 0)


@dataclasses.dataclass(frozen=True)
class ReluNetwork:
    """`output(z, relu(hidden(z)))`. Without hidden neurons it is linear, and its bounds are exact.

    With a `RuleLayer`, it is a weighted sum of rules.
    """

    hidden: ExactLayer | RuleLayer
    output: ExactLayer

    @classmethod
    def linear(cls, weight: np.ndarray, bias: np.ndarray) -> "ReluNetwork":
        return cls(ExactLayer(np.zeros((len(weight), 0)), np.zeros(0)), ExactLayer(weight, bias))

    @property
    def entries(self) -> int:
        """About how many numbers one row takes on its way through."""
        return sum(self.output.weight.shape)

    def __call__(self, z: np.ndarray) -> np.ndarray:
        return self.output(np.c_[z, _relu(self.hidden(z))])

    def bounds(self, lower: np.ndarray, upper: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        lower, upper = self._last_inputs(lower, upper)
        return self.output.at_corner(lower, upper), self.output.at_corner(upper, lower)

    def gaps(self, lower: np.ndarray, upper: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Lower bounds on `output[label] - output[j]`."""
        (lower, upper), weight, bias = self._last_inputs(lower, upper), self.output.weight, self.output.bias
        gaps = bias[labels, None] - bias
        for label in np.unique(labels):
            rows = labels == label
            gaps[rows] += _corner(weight[:, [label]] - weight, lower[rows], upper[rows])
        return gaps

    def moves(self) -> tuple[np.ndarray, np.ndarray]:
        """Each [features, outputs]: whether raising the feature can raise the output, and can lower it."""
        plus, minus = self.hidden.signs()
        direct, after = np.split(self.output.weight, [len(plus)])
        return (
            (direct > 0) | plus @ (after > 0) | minus @ (after < 0),
            (direct < 0) | plus @ (after < 0) | minus @ (after > 0),
        )

    def lead(self, z: np.ndarray) -> np.ndarray:
        """Of the second of two classes."""
        return np.diff(self(z), axis=1)[:, 0]

    def shifted(self, amount: float) -> "ReluNetwork":
        """With this added to `lead`."""
        return ReluNetwork(self.hidden, ExactLayer(self.output.weight, self.output.bias + np.r_[0, amount]))

    def _last_inputs(self, lower: np.ndarray, upper: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        low, high = self.hidden.at_corner(lower, upper), self.hidden.at_corner(upper, lower)
        return np.c_[lower, _relu(low)], np.c_[upper, _relu(high)]


def _relu(x: np.ndarray) -> np.ndarray:
    return x if x.dtype == bool else snap(np.maximum(x, 0))


@dataclasses.dataclass(frozen=True)
class BoxNetwork:
    """An L-infinity distance network: for each class, a vote among unions of boxes.

    A vote is `max over boxes, min over walls, of sides[wall] + offset`, cut to +-`saturation`. An output is
    the sum of its votes. The sides are
    `(z, -z, 0)`. walls, offsets: [classes - 1, votes, boxes, walls]. The class `default` scores 0.
    """

    walls: np.ndarray
    offsets: np.ndarray
    saturation: float
    default: int
    features: int

    def __post_init__(self) -> None:
        object.__setattr__(self, "offsets", snap(np.asarray(self.offsets, float)))
        object.__setattr__(self, "saturation", float(snap(np.asarray(self.saturation, float))))
        inside = self.walls.min() >= 0 and self.walls.max() <= 2 * self.features
        if not (inside and self.saturation > 0 and 0 <= self.default <= len(self.walls)):
            raise ValueError("its boxes are malformed")

    @property
    def entries(self) -> int:
        return self.walls.size // 4 + 2 * self.features

    def __call__(self, z: np.ndarray) -> np.ndarray:
        return self._at_corner(z, z)

    def bounds(self, lower: np.ndarray, upper: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self._at_corner(lower, upper), self._at_corner(upper, lower)

    def gaps(self, lower: np.ndarray, upper: np.ndarray, labels: np.ndarray) -> np.ndarray:
        lower, upper = self.bounds(lower, upper)
        return np.take_along_axis(lower, labels[:, None], axis=1) - upper

    def moves(self) -> tuple[np.ndarray, np.ndarray]:
        used = np.stack([np.isin(np.arange(2 * self.features), walls) for walls in self.walls], axis=1)
        rises, falls = np.split(np.insert(used, self.default, False, axis=1), 2)
        return rises, falls

    def lead(self, z: np.ndarray) -> np.ndarray:
        """Of the second of two classes, as the mean depth before it is cut."""
        return (1 - 2 * self.default) * self._depths(z, z)[0].mean(axis=0)

    def shifted(self, amount: float) -> "BoxNetwork":
        """With this added to `lead`."""
        return dataclasses.replace(self, offsets=self.offsets + (1 - 2 * self.default) * amount)

    def _depths(self, rising: np.ndarray, falling: np.ndarray) -> np.ndarray:
        """[classes - 1, votes, rows]."""
        sides = np.concatenate([rising.T, -falling.T, np.zeros((1, len(rising)))])
        depth = np.full((*self.walls.shape[:3], len(rising)), np.inf)
        for j in range(self.walls.shape[3]):
            np.minimum(depth, sides[self.walls[..., j]] + self.offsets[..., j, None], out=depth)
        return depth.max(axis=2)

    def _at_corner(self, rising: np.ndarray, falling: np.ndarray) -> np.ndarray:
        depth = self._depths(rising, falling)
        votes = depth.clip(-self.saturation, self.saturation) + SLOPE * depth.clip(-DEPTH, DEPTH)
        return np.insert(votes.sum(axis=1).T, self.default, 0, axis=1)


TableNetwork = ReluNetwork | BoxNetwork


def mean(members: Sequence[TableNetwork]) -> TableNetwork:
    """One network whose output is the mean of several of one family; for boxes, their sum."""
    if boxes := [member for member in members if isinstance(member, BoxNetwork)]:
        shape = np.max([member.walls.shape for member in boxes], axis=0)
        # Repeating a wall or a box changes nothing.
        walls, offsets = (
            np.concatenate(
                [np.pad(a, [(0, more) for more in shape - a.shape], "edge") for a in arrays], axis=1
            )
            for arrays in zip(*((member.walls, member.offsets) for member in boxes), strict=True)
        )
        return dataclasses.replace(boxes[0], walls=walls, offsets=offsets)
    layers = [(member.hidden, member.output) for member in members if isinstance(member, ReluNetwork)]
    firsts, lasts = zip(*layers, strict=True)
    features = len(firsts[0].signs()[0])
    direct = sum(last.weight[:features] for last in lasts)
    after, hidden = np.concatenate([last.weight[features:] for last in lasts]), firsts[0]
    if isinstance(hidden, RuleLayer):  # a rule that was found twice is kept once
        most = max(first.walls.shape[1] for first in firsts)
        parts = np.block(
            [
                [np.pad(a, ((0, 0), (0, most - a.shape[1])), "edge") for a in (f.walls, f.thresholds)]
                for f in firsts
            ]
        )
        parts, copies = np.unique(parts, axis=0, return_inverse=True)
        walls, thresholds = np.hsplit(parts, 2)
        hidden, each = RuleLayer(walls.astype(int), thresholds, features), after
        after = np.zeros((len(parts), each.shape[1]))
        np.add.at(after, copies, each)
    else:
        hidden = ExactLayer(np.hstack([f.weight for f in firsts]), np.hstack([f.bias for f in firsts]))
    bias = np.mean([last.bias for last in lasts], axis=0)
    return ReluNetwork(hidden, ExactLayer(np.r_[direct, after] / len(layers), bias))


def margins(network: TableNetwork, lower: np.ndarray, upper: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """How far each label's output stays above every other, at least. Above 0 is a certificate."""
    gaps = network.gaps(lower, upper, labels)
    gaps[np.arange(len(labels)), labels] = np.inf
    return gaps.min(axis=1)


def check_monotone(network: TableNetwork, directions: np.ndarray) -> None:
    """Proves by signs that the last output, less any other, follows each feature's direction."""
    rises, falls = network.moves()
    up, down = rises[:, -1] | falls[:, :-1].any(axis=1), falls[:, -1] | rises[:, :-1].any(axis=1)
    against = np.where(directions > 0, down, up)
    if (against & (directions != 0)).any():
        raise ValueError("its weights are not monotone")


def chunks(rows: int, entries: int) -> list[slice]:
    """Slices whose arrays stay in the processor's cache."""
    size = max(16, 2**17 // max(entries, 1))
    return [slice(start, start + size) for start in range(0, rows, size)]

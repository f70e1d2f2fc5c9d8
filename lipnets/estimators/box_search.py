"""Finds a union of boxes that holds one class, by coordinate ascent on the certified accuracy itself.

A wall is `sides[j] > threshold`, where `sides` is `(z, -z)`. No wall is harder to pass when a side rises, so
a row's worst case is one point: its lowest sides if it belongs inside, and its highest if it does not. What
is left is a plain classification of those points, which histograms solve one wall at a time.
"""

import numpy as np

from lipnets.estimators.networks import LIMIT, BoxNetwork
from lipnets.estimators.problem import Problem

Wall = tuple[int, int]  # a side, and the number of its threshold
Walls = list[Wall]

THRESHOLDS = 128
SMOOTHING = 0.015  # in standard deviations: among equal walls, this prefers the one furthest from any row
MOST_WALLS, MOST_ROWS, MOST_SIDES, ANCHORS = 8, 50_000, 48, 3
PATIENCE, REFITS = 2, 8  # boxes that earn the search one more failure; boxes refitted after each new one
NOWHERE = (0, THRESHOLDS)  # a wall that no row passes
COST = 1.25  # the rows that a wall must win
SATURATION = 0.002  # in standard deviations: deeper inside or outside a union, its vote grows no more


def train(
    problem: Problem, default: int, effort: float, rng: np.random.Generator, rows: np.ndarray
) -> BoxNetwork:
    """A network that answers `default` outside the other classes' boxes."""
    rows = rng.permutation(rows)[:MOST_ROWS]
    unions = []
    for label in np.delete(np.arange(problem.classes), default).tolist():
        search = for_class(problem, rows, label)
        unions.append(
            [*map(search.spelled, around(problem, rows, label, search, effort, rng))] if search else []
        )
    return _network(unions, default, problem.point.shape[1])


def for_class(problem: Problem, rows: np.ndarray, label: int) -> "Search | None":
    """The search for boxes around this class, if any side may carry a wall."""
    lower, upper, inside = problem.lower[rows], problem.upper[rows], problem.targets[rows, None] == label
    signs = problem.directions * (1 if label else -1)
    sides = np.flatnonzero(np.tile(problem.useful, 2) & np.r_[signs >= 0, signs <= 0])
    points = np.asarray(np.where(inside, np.c_[lower, -upper], np.c_[upper, -lower]))
    if len(sides) > MOST_SIDES:
        sides = sides[_promising(points[:, sides], _gains(problem, rows, label))]
    return Search(points, sides) if len(sides) else None


def around(
    problem: Problem, rows: np.ndarray, label: int, search: "Search", effort: float, rng: np.random.Generator
) -> list[Walls]:
    """The boxes of one class's union."""
    most = max(1, round(effort * (2 + len(rows) ** 0.75 / 36) / np.sqrt(problem.classes - 1)))
    return search.union(_gains(problem, rows, label), most, COST, rng)


def _gains(problem: Problem, rows: np.ndarray, label: int) -> np.ndarray:
    return np.where(problem.targets[rows] == label, 1, -1) * problem.weights[rows]


def _promising(points: np.ndarray, gains: np.ndarray) -> np.ndarray:
    """The sides whose best wall, alone, shuts out the largest share of outsiders less that of insiders."""
    shares = gains / np.where(gains > 0, gains.clip(0).sum(), -gains.clip(None, 0).sum())
    return np.argsort(shares[points.argsort(axis=0, kind="stable")].cumsum(axis=0).min(axis=0))[:MOST_SIDES]


def _network(unions: list[list[list[tuple[int, float]]]], default: int, features: int) -> BoxNetwork:
    longest = max((len(box) for union in unions for box in union), default=1)
    shape = (len(unions), 1, max(1, *map(len, unions)), max(longest, 1))
    # The last side is always 0. With these offsets a spare box is empty, and a spare wall is passed.
    walls, offsets = np.full(shape, 2 * features), np.full(shape, -LIMIT)
    for c, union in enumerate(unions):
        for b, box in enumerate(union):
            offsets[c, 0, b] = LIMIT
            for w, (side, threshold) in enumerate(box):
                walls[c, 0, b, w], offsets[c, 0, b, w] = side, -threshold
    return BoxNetwork(walls, offsets, SATURATION, default, features)


class Search:
    """points: [rows, sides], each row's worst case. sides: those that may carry a wall."""

    def __init__(self, points: np.ndarray, sides: np.ndarray) -> None:
        self.sides, points = sides, points[:, sides]
        # Half of the thresholds follow the rows, and half are spread evenly, for gaps and for tails.
        ranks = np.quantile(points, np.linspace(0, 1, THRESHOLDS // 2), axis=0).T
        even = np.linspace(ranks[:, 0], ranks[:, -1], THRESHOLDS // 2 + 2, axis=1)[:, 1:-1]
        self.thresholds = np.sort(np.c_[ranks, even], axis=1)
        self.bins = np.stack(list(map(np.searchsorted, self.thresholds, points.T))).astype(np.uint8)
        self._cells = (self.bins + (THRESHOLDS + 1) * np.arange(len(self.sides))[:, None]).T.copy()
        sizes = np.bincount(self._cells.ravel(), minlength=len(self.sides) * (THRESHOLDS + 1))
        centres = np.bincount(self._cells.ravel(), points.ravel(), len(sizes)) / np.maximum(sizes, 1)
        distances = centres.reshape(len(self.sides), -1, 1) - self.thresholds[:, None]
        width = SMOOTHING * (1 + 2000 / (len(points) + 200)) / 2
        self._passes = (0.5 + 0.5 * np.tanh(distances / (2 * width))).astype(np.float32)

    def union(self, gains: np.ndarray, most: int, cost: float, rng: np.random.Generator) -> list[Walls]:
        """Up to `most` boxes with the largest sum of `gains` inside, less `cost` for each wall."""
        boxes: list[Walls] = []
        members: list[np.ndarray] = []
        everyone, covers = np.arange(len(gains)), np.zeros(len(gains), int)

        def value(box: Walls, rows: np.ndarray) -> float:
            return gains[self.inside(box, rows)].sum() - cost * max(len(box), 1)

        def refit(i: int) -> None:
            """The other boxes have changed what this one must hold."""
            if boxes[i] == [NOWHERE]:
                return
            covers[members[i]] -= 1
            rows = everyone[covers == 0]
            box = self._improve(boxes[i], rows, gains, cost)
            boxes[i] = box if value(box, rows) > 0 else [NOWHERE]
            members[i] = self.inside(boxes[i], everyone)
            covers[members[i]] += 1

        failures = 0
        while len(boxes) < most and failures <= len(boxes) // PATIENCE:
            rows = everyone[covers == 0]
            if gains[rows].clip(0).sum() <= cost:
                break
            box = max(self._proposals(rows, gains, cost, rng), key=lambda box: value(box, rows))
            if value(box, rows) <= 0:
                failures += 1
                continue
            boxes.append(box)
            members.append(self.inside(box, everyone))
            covers[members[-1]] += 1
            for i in rng.permutation(len(boxes))[:REFITS]:
                refit(i)
        return [box for box in boxes if box != [NOWHERE]]

    def spelled(self, box: Walls) -> list[tuple[int, float]]:
        """Each wall's side among all sides, and its threshold."""
        return [(self.sides[j], self.thresholds[j, t]) for j, t in box]

    def passing(self, rows: np.ndarray, gains: np.ndarray) -> np.ndarray:
        """[sides, thresholds]: the smoothed sum of the gains of those `rows` that pass each wall."""
        sides, cells = len(self.sides), self._cells[rows].ravel()
        histogram = np.bincount(cells, np.repeat(gains[rows], sides), sides * (THRESHOLDS + 1))
        return (histogram.astype(np.float32).reshape(sides, 1, -1) @ self._passes)[:, 0]

    def _proposals(
        self, rows: np.ndarray, gains: np.ndarray, cost: float, rng: np.random.Generator
    ) -> list[Walls]:
        """Where outsiders outnumber insiders, the best single wall empties the box. So they start light."""
        wanted = gains[rows] > 0
        ratio = min(1.0, gains[rows][wanted].sum() / max(-gains[rows][~wanted].sum(), 1e-300))
        starts: list[tuple[int | None, tuple[float, ...]]] = [(None, (1, 0.6, 0.3))]
        # A small pocket of insiders is found by walls that must keep one of them.
        starts += [(anchor, (rng.uniform(0.2, 1), 0)) for anchor in self._anchors(rows, gains, rng)]
        proposals = []
        for anchor, powers in starts:
            box: Walls = []
            for power in powers:
                box = self._improve(box, rows, np.where(gains > 0, gains, ratio**power * gains), cost, anchor)
            proposals.append(self._improve(box, rows, gains, cost))
        return proposals

    def _anchors(self, rows: np.ndarray, gains: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Of some insiders, those whose smallest box gains most."""
        tried = rng.permutation(rows[gains[rows] > 0])[: 12 * ANCHORS]
        inside = np.ones((len(tried), len(rows)), bool)
        for side in self.bins:
            inside &= side[rows] >= side[tried, None]
        return tried[np.argsort(-(inside @ gains[rows]), kind="stable")[:ANCHORS]]

    def _improve(
        self, box: Walls, rows: np.ndarray, gains: np.ndarray, cost: float, anchor: int | None = None
    ) -> Walls:
        """Adds walls while they pay, and then replaces each by the best one, given the others."""
        box = list(box)
        while len(box) < MOST_WALLS and (
            wall := self._best_wall(self.inside(box, rows), gains, cost, anchor)
        ):
            box += wall
        for _ in range(len(box)):
            box = box[1:] + self._best_wall(self.inside(box[1:], rows), gains, cost, anchor)
        return box

    def _best_wall(self, rows: np.ndarray, gains: np.ndarray, cost: float, anchor: int | None) -> Walls:
        """A list of that wall, which is empty if none pays."""
        kept = self.passing(rows, gains)
        if anchor is not None:
            kept[np.arange(THRESHOLDS) >= self.bins[:, anchor, None]] = -np.inf
        return [divmod(int(kept.argmax()), THRESHOLDS)] if kept.max() - gains[rows].sum() > cost else []

    def inside(self, box: Walls, rows: np.ndarray) -> np.ndarray:
        for side, threshold in box:
            rows = rows[self.bins[side][rows] > threshold]
        return rows

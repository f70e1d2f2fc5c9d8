"""Adds weighted rules one at a time, each against the loss of the rows' worst cases.

A rule counts for a row only if it holds on the row's whole box, and against it if it holds anywhere there.
That is how the rule is proved, so training sees the proof's own margins.
"""

import numpy as np
from scipy import special

from lipnets.estimators import box_search
from lipnets.estimators.box_search import Search, Walls
from lipnets.estimators.networks import ExactLayer, ReluNetwork, RuleLayer
from lipnets.estimators.problem import Problem

WALLS, MOST_RULES, SAMPLE = 4, 150, 4000  # SAMPLE: the most rows that choose one rule's walls
RATE, RIDGE, LEAST_GAIN = 0.3, 1.0, 0.5
FOCUS = 0.3  # as in relu_training.py: the loss gives up on hopeless rows
LONGEST_STEP = 1.0  # Newton's step overshoots where the rows' answers are sure
PASSES = 6  # steps for the weight of each of the first rules


def train(problem: Problem, effort: float, rng: np.random.Generator, rows: np.ndarray) -> ReluNetwork:
    """For two classes."""
    rows = rng.permutation(rows)[: box_search.MOST_ROWS]
    score, everyone = _Score(problem.targets[rows], problem.weights[rows]), np.arange(len(rows))
    searches = {k: search for k in (0, 1) if (search := box_search.for_class(problem, rows, k))}
    # One wall at a time does not find a rare class's small pockets, so the first rules are its boxes.
    if (rare := int(score.bias < 0)) in searches:
        for box in box_search.around(problem, rows, rare, searches[rare], effort, rng) * PASSES:
            score.add(rare, searches[rare], box, 1.0)
    rounds = max(1, round(effort * min(MOST_RULES, 10 + np.sqrt(len(rows)))))
    for _ in range(rounds if searches else 0):
        (slope, bend), sample = (
            score.slopes(),
            rng.permutation(everyone)[: np.clip(len(rows) // 2, 20, SAMPLE)],
        )
        found = {k: _grow(search, sample, (2 * k - 1) * slope, bend) for k, search in searches.items()}
        label = max(found, key=lambda k: found[k][0])
        score.add(label, searches[label], found[label][1], RATE)
    return score.network(problem.point.shape[1])


class _Score:
    """The second class's lead, and each row's margin in its worst case."""

    def __init__(self, labels: np.ndarray, weights: np.ndarray) -> None:
        self.signs, self.weights = 2.0 * labels - 1, weights
        self.bias = np.log((weights @ labels + 0.5) / (weights @ (1 - labels) + 0.5))
        self.margins = self.signs * self.bias
        self.rules: list[list[tuple[int, float]]] = []
        self.sizes: list[float] = []

    def slopes(self, rows: np.ndarray | slice = slice(None)) -> tuple[np.ndarray, np.ndarray]:
        """How fast each row's loss falls as the lead rises, and how it bends."""
        right = special.expit(self.margins[rows])
        pull = self.weights[rows] * (1 - right) * right**FOCUS
        return self.signs[rows] * pull, pull * right

    def add(self, label: int, search: Search, box: Walls, rate: float) -> None:
        inside = search.inside(box, np.arange(len(self.signs)))
        # The rows inside are the worst cases for this class only, so the rule cannot speak for the other.
        if box and (size := rate * self._step(inside)) * (2 * label - 1) > 0:
            self.margins[inside] += self.signs[inside] * size
            self.rules.append(search.spelled(box))
            self.sizes.append(size)
        step = self._step(slice(None))
        self.bias, self.margins = self.bias + step, self.margins + self.signs * step

    def network(self, features: int) -> ReluNetwork:
        most = max(map(len, self.rules), default=1)  # repeating a wall changes nothing
        parts = np.reshape([(rule * most)[:most] for rule in self.rules], (-1, most, 2))
        weight = np.r_[np.zeros(features), self.sizes]
        output = ExactLayer(np.c_[0 * weight, weight], np.array([0, self.bias]))
        return ReluNetwork(RuleLayer(parts[..., 0].astype(int), parts[..., 1], features), output)

    def _step(self, rows: np.ndarray | slice) -> float:
        slope, bend = (part.sum() for part in self.slopes(rows))
        return float(np.clip(slope / (bend + RIDGE), -LONGEST_STEP, LONGEST_STEP))


def _grow(search: Search, rows: np.ndarray, slope: np.ndarray, bend: np.ndarray) -> tuple[float, Walls]:
    """The walls around the rows whose score should rise most, and what a step of Newton's gains there."""
    best, box = 0.0, Walls()
    while len(box) < WALLS:
        gains = search.passing(rows, slope).clip(0) ** 2 / (search.passing(rows, bend) + RIDGE)
        if gains.max() <= best + LEAST_GAIN:
            break
        best, box = float(gains.max()), [*box, divmod(int(gains.argmax()), gains.shape[1])]
        rows = search.inside(box[-1:], rows)
    return best, box

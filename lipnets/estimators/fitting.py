"""From a matrix of values to fitted columns and a network, past copies of rows and wild cells."""

import dataclasses
import logging
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from sklearn.metrics import r2_score

from lipnets.estimators import columns, networks, outliers, problem, repeats, selection
from lipnets.estimators.tolerances import Tolerances

log = logging.getLogger(__name__)

HARM = 0.03  # the R^2 that wild rows must cost the others, for a regression to leave them out
IMPORTANCE_ENTRIES = 2**23  # about how many numbers pass through the network to weigh the columns


class Rules(NamedTuple):
    """An estimator's settings. emphasis: a factor for each class's weights; empty for a regression."""

    names: Sequence[str]
    eps: Tolerances
    ranges: np.ndarray
    directions: np.ndarray
    missing_is_any: bool
    emphasis: np.ndarray
    family: str
    effort: float
    width_penalty: float
    seed: int
    recall: problem.Recall | None


class Fit(NamedTuple):
    table: columns.Columns
    choice: selection.Choice
    target: tuple[float, float]  # a regression's centre and scale
    importance: np.ndarray


class Fitter:
    """`digests` recognise the rows, and are None where equal rows are separate observations."""

    def __init__(
        self,
        rules: Rules,
        categories: Sequence[columns.Categories],
        values: np.ndarray,
        targets: np.ndarray,
        weights: np.ndarray,
    ) -> None:
        self.rules, self.given = rules, values
        self.sample = sample = problem.distinct(values, targets, weights)
        self.categories = columns.pool_rare(categories, sample.values, sample.weights)
        numeric, found = np.array([kinds is None for kinds in categories]), repeats.digests(sample.values)
        self.digests = (
            None if repeats.unavoidable(sample.values, numeric, found, sample.counts.sum()) else found
        )
        self.wild = outliers.wild_cells(np.where(numeric, sample.values, np.nan), sample.counts)

    def fit(self) -> Fit:
        sample, everyone = self.sample, np.ones(len(self.wild), bool)
        if len(self.rules.emphasis):
            return self._attempt(self.wild, everyone)
        # One wild row's squared error can decide a regression. But a far row may be right, so both are tried.
        whole = self._attempt(np.zeros_like(self.wild), everyone)
        wild = np.c_[self.wild, outliers.wild_cells(sample.targets[:, None], sample.counts)]
        tame = np.asarray(~wild.any(axis=1))
        if tame.all() or tame.mean() < 0.5:
            return whole
        without, others = self._attempt(self.wild, tame), sample.take(tame)
        if _r2(without, others) - _r2(whole, others) < HARM:
            return whole
        names, cells = [*map(repr, self.rules.names), "the target"], np.c_[sample.values, sample.targets]
        for row, j in np.argwhere(wild):
            log.info(
                "The row with %g in %s would spoil the others' fit, and is left out.", cells[row, j], names[j]
            )
        return without

    def _attempt(self, wild: np.ndarray, rows: np.ndarray) -> Fit:
        """Trains on `rows`, with scales that ignore the `wild` cells."""
        rules, sample = self.rules, self.sample
        table = columns.fitted(
            rules.names,
            self.categories,
            sample.values,
            sample.weights,
            wild,
            rules.ranges,
            rules.missing_is_any,
            rules.eps.amounts,
        )
        table.check_range(self.given)
        part, target, rng = sample.take(rows), (0.0, 1.0), np.random.default_rng(rules.seed)
        if not len(rules.emphasis):
            target = columns.location(part.targets, part.weights, "y")
            part = dataclasses.replace(part, targets=(part.targets - target[0]) / target[1])
        digests = None if self.digests is None else self.digests[rows]
        posed = problem.build(table, part, digests, rules.emphasis, rules.eps, rules.directions, rng)
        posed = dataclasses.replace(posed, recall=rules.recall)
        choice = selection.choose(posed, rules.family, rules.effort, rules.width_penalty, rng)
        networks.check_monotone(choice.network, posed.directions)
        return Fit(table, choice, target, _importance(table, posed, choice, rng))


def _importance(
    table: columns.Columns, posed: problem.Problem, choice: selection.Choice, rng: np.random.Generator
) -> np.ndarray:
    """Each column's share of how far the answers move when one column is shuffled among training rows."""
    network, found = choice.network, np.zeros(len(table.names))
    used = np.unique(table.sources[np.any(network.moves(), axis=(0, 2))])
    count = np.clip(IMPORTANCE_ENTRIES // (network.entries * max(len(used), 1)), 32, 2000)
    z = posed.point[rng.permutation(len(posed.point))[:count]].astype(float)

    def answers(z: np.ndarray) -> np.ndarray:
        return choice.calibration.probabilities(network(z)) if posed.classes else network(z)

    before, others = answers(z), np.roll(z, 1, axis=0)
    for j in used:
        found[j] = np.abs(answers(np.where(table.sources == j, others, z)) - before).mean()
    return found / (found.sum() or 1)


def _r2(fit: Fit, sample: problem.Sample) -> float:
    network, (centre, scale) = fit.choice.network, fit.target
    parts = networks.chunks(len(sample.values), network.entries)
    outputs = np.concatenate([network(fit.table.features(sample.values[rows])) for rows in parts])
    return r2_score(sample.targets, outputs[:, 0] * scale + centre, sample_weight=sample.weights)

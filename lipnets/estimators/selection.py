"""Trains each family of networks on folds of the rows, and keeps the family that validates best.

The model is the mean of that family's networks, one from each fold, so nothing is trained twice.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from sklearn.metrics import average_precision_score

from lipnets.estimators import box_search, calibration, networks, relu_training, rule_boosting
from lipnets.estimators.calibration import Calibration
from lipnets.estimators.networks import ReluNetwork, TableNetwork
from lipnets.estimators.problem import Problem, Recall
from lipnets.estimators.relu_training import Settings

FAMILIES = ("constant", "linear", "boxes", "rules", "relu")
FOLDS, FEWEST_GROUPS = 5, 10
MANY_ROWS, MOST_HELD_OUT = 10_000, 20_000  # with many rows, one fold is enough to choose
VAST = 100_000  # with more rows, a mean of several networks is hardly better than one; a vote still is
MOST_BOX_CLASSES = 4  # for "auto": each further class is one more search
CLEAN_SHARE = 0.05  # of a classifier's score; the rest is its certified accuracy
RANKING = 0.03  # the weight of the average precision beside that score: accuracy hardly sees a rare class
SPARSE, DENSE = 0.08, 0.005  # two strengths of the L1 penalty
DOUBT = 1.0  # a family must beat the constant answer by this many standard errors

Trainer = Callable[[np.ndarray], TableNetwork]


@dataclasses.dataclass(frozen=True)
class Choice:
    """validation: each family's certified accuracy, or R^2, on rows that it was not trained on.

    It is empty if there were too few rows to hold any out. Then nothing is calibrated either.
    """

    family: str
    network: TableNetwork
    validation: dict[str, float]
    calibration: Calibration


@dataclasses.dataclass(frozen=True)
class _Candidate:
    family: str
    trainer: Trainer
    members: list[TableNetwork]
    outputs: np.ndarray
    merits: np.ndarray  # of each held-out row; higher is better
    figure: float


def choose(
    problem: Problem, family: str, effort: float, width_penalty: float, rng: np.random.Generator
) -> Choice:
    count = len(problem.targets)
    splits = list(_splits(problem.groups))
    splits, spare = (splits[:1], splits[1:]) if count > MANY_ROWS else (splits, [])
    held = np.concatenate([rows for _, rows in splits])
    weights = problem.weights[held]
    trials = [
        _trial(problem, name, trainer, splits, width_penalty)
        for name, trainer in _candidates(problem, family, effort, width_penalty, rng)
    ]
    best = max(
        trials,
        key=lambda trial: (
            np.average(trial.merits, weights=weights) + RANKING * _ranking(problem, trial, held)
        ),
    )
    if family == "auto":
        gains = (best.merits - trials[0].merits) * weights
        if gains.sum() <= DOUBT * np.sqrt(np.square(gains - gains.mean()).sum()):
            best = trials[0]
    validation = {t.family: max(u.figure for u in trials if u.family == t.family) for t in trials}
    validation = validation if problem.groups.max() + 1 >= FEWEST_GROUPS else {}
    scales = Calibration(np.ones(problem.classes), -np.log(problem.emphasis))
    if best.family == "constant":
        return Choice("constant", _constant(problem, np.arange(count)), validation, scales)
    members = best.members
    if best.family == "boxes" or count <= VAST:
        members = members + [best.trainer(rows) for rows, _ in spare]
    if problem.classes and validation:
        labels, votes = problem.targets[held], len(members) if best.family == "boxes" else 1
        rows = best.outputs * votes, labels, weights / problem.emphasis[labels]
        scales = (
            calibration.fit_with_offsets(*rows) if problem.recall else calibration.fit(*rows, scales.offsets)
        )
    return Choice(best.family, networks.mean(members), validation, scales)


def _ranking(problem: Problem, trial: _Candidate, held: np.ndarray) -> float:
    """The average precision of the rarer of two classes."""
    labels = problem.targets[held]
    if problem.classes != 2 or labels.min() == labels.max():
        return 0.0
    weights = problem.weights[held] / problem.emphasis[labels]
    rare = np.bincount(labels, weights).argmin()
    lead = trial.outputs[:, rare] - trial.outputs[:, 1 - rare]
    return float(average_precision_score(labels == rare, lead, sample_weight=weights))


def _splits(groups: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Rows to train on, and rows to validate on."""
    everyone, count = np.arange(len(groups)), groups.max() + 1
    if count < FEWEST_GROUPS:
        yield everyone, everyone
        return
    parts = max(FOLDS, min(count // 4000, 10), count // MOST_HELD_OUT)
    for fold in range(FOLDS):
        yield everyone[groups % parts != fold], everyone[groups % parts == fold]


def _candidates(
    problem: Problem, family: str, effort: float, width_penalty: float, rng: np.random.Generator
) -> Iterator[tuple[str, Trainer]]:
    """From the simplest up, since the first wins a tie."""

    def by_gradient(recipe: Settings) -> Trainer:
        return functools.partial(relu_training.train, problem, recipe, width_penalty, rng)

    if family in ("auto", "constant"):
        yield "constant", lambda rows: _constant(problem, rows)
    if family in ("auto", "linear"):
        yield "linear", by_gradient(Settings(True, SPARSE / 2 if problem.classes else DENSE, effort))
    if family == "boxes" or (family == "auto" and 0 < problem.classes <= MOST_BOX_CLASSES):
        commonest = np.argsort(-np.bincount(problem.targets, problem.weights), kind="stable")
        for default in commonest[: 2 if problem.classes == 2 else 1]:
            yield "boxes", functools.partial(box_search.train, problem, int(default), effort, rng)
    if family in ("auto", "rules") and problem.classes == 2:
        yield "rules", functools.partial(rule_boosting.train, problem, effort, rng)
    if family in ("auto", "relu"):
        yield "relu", by_gradient(Settings(False, SPARSE, 1.5 * effort))
        yield "relu", by_gradient(Settings(False, DENSE, 3 * effort))


def _constant(problem: Problem, rows: np.ndarray) -> ReluNetwork:
    targets, weights = problem.targets[rows], problem.weights[rows]
    if problem.classes:
        bias = np.log(np.bincount(targets, weights, problem.classes) / weights.sum() + 1e-9)
        answer = problem.recall.label if problem.recall else bias.argmax()
        bias[answer] = bias.max() + 1e-4  # a tie would certify nothing
    else:
        bias = np.array([np.average(targets, weights=weights)])
    return ReluNetwork.linear(np.zeros((problem.point.shape[1], len(bias))), bias)


def _shift(
    problem: Problem, recall: Recall, members: Sequence[TableNetwork], folds: Sequence[np.ndarray]
) -> float:
    """What to add to the members' lead, so that they reach the recall on the rows that they did not see."""
    sign, held = 2 * recall.label - 1, np.concatenate(folds)
    leads = sign * np.concatenate(
        [
            network.lead(problem.point[fold[part]].astype(float))
            for network, fold in zip(members, folds, strict=True)
            for part in networks.chunks(len(fold), network.entries)
        ]
    )
    if not (wanted := problem.targets[held] == recall.label).any():
        return 0.0
    # Of n rows, the best k have on average k / (n + 1) of all new ones above them.
    missed = max(0, 1 - recall.share * (1 + 1 / wanted.sum()))
    last = np.quantile(leads[wanted], missed, weights=problem.weights[held][wanted], method="inverted_cdf")
    return -sign * float(last + leads[leads < last].max(initial=last - 0.1)) / 2


def _shifted(trainer: Trainer, amount: float, rows: np.ndarray) -> TableNetwork:
    return trainer(rows).shifted(amount)


def _trial(
    problem: Problem,
    family: str,
    trainer: Trainer,
    splits: Sequence[tuple[np.ndarray, np.ndarray]],
    width_penalty: float,
) -> _Candidate:
    members, outputs, proved = [trainer(rows) for rows, _ in splits], [], []
    if problem.recall and family != "constant":
        amount = _shift(problem, problem.recall, members, [held for _, held in splits])
        members = [member.shifted(amount) for member in members]
        trainer = functools.partial(_shifted, trainer, amount)
    for network, (_, held) in zip(members, splits, strict=True):
        for part in networks.chunks(len(held), network.entries):
            rows = held[part]
            lower, upper = problem.lower[rows].astype(float), problem.upper[rows].astype(float)
            outputs.append(network(problem.point[rows].astype(float)))
            if problem.classes:
                proved.append(networks.margins(network, lower, upper, problem.targets[rows]) > 0)
            else:
                proved.append(np.ptp(network.bounds(lower, upper), axis=0)[:, 0])
    held = np.concatenate([rows for _, rows in splits])
    output, robust, targets, weights = (
        np.concatenate(outputs),
        np.concatenate(proved),
        problem.targets[held],
        problem.weights[held],
    )
    if problem.classes:
        merits = (1 - CLEAN_SHARE) * robust + CLEAN_SHARE * (output.argmax(axis=1) == targets)
        return _Candidate(
            family, trainer, members, output, merits, float(np.average(robust, weights=weights))
        )
    errors = (output[:, 0] - targets) ** 2
    spread = np.average((targets - np.average(targets, weights=weights)) ** 2, weights=weights)
    figure = 1 - np.average(errors, weights=weights) / (spread or 1)
    return _Candidate(family, trainer, members, output, -errors - width_penalty * robust, float(figure))

"""Chooses the examples to set aside for validation or testing, so that nothing related is on both sides."""

from collections.abc import Iterator

import numpy as np
from scipy.sparse import coo_array, csgraph

from lipnets.errors import UserError

SEED = 0


def units(digests: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    """For each example, the first one that it must stay with: through copies, groups, or a chain of both."""
    _, unit = np.unique(digests, return_inverse=True)
    if groups is not None:
        group = len(unit) + np.unique(groups, return_inverse=True)[1]
        links = coo_array((np.ones(len(unit), bool), (unit, group)), (2 * len(unit),) * 2)
        unit = csgraph.connected_components(links, directed=False)[1][unit]
    _, first, unit = np.unique(unit, return_index=True, return_inverse=True)
    return first[unit]


def sample(labels: np.ndarray, unit: np.ndarray, fraction: float) -> np.ndarray:
    """The rows of a stratified sample of units. Every class keeps an example in the rest.

    The sample alternates between classes, so its first N examples are stratified too.
    """
    # RandomState's stream is frozen across NumPy releases, so a resumed run gets the same split.
    firsts = np.unique(unit)
    firsts = firsts[np.random.RandomState(SEED).permutation(len(firsts))]
    rank, count = _ranks(labels[firsts])
    spare = np.flatnonzero(rank < count - 1)
    turns = np.argsort((rank[spare] + 0.5) / count[spare], kind="stable")
    chosen = firsts[spare[turns[: max(1, round(fraction * len(firsts)))]]]
    held = _sparing(labels, unit, np.isin(unit, chosen))
    if not held.any():
        raise UserError(
            "Nothing can be held out: every class has one training example, apart from copies and the "
            "others of its group. Add more."
        )
    return np.r_[chosen[held[chosen]], np.setdiff1d(np.flatnonzero(held), chosen)]


def folds(labels: np.ndarray, unit: np.ndarray, share: float, seed: int) -> Iterator[np.ndarray]:
    """Marks of disjoint stratified samples, each about `share` of the units. The rest has every class."""
    rng = np.random.default_rng([seed, 2])
    firsts, place = rng.permutation(np.unique(unit)), np.empty(len(unit))
    rank, count = _ranks(labels[firsts])
    place[firsts] = (rank + rng.random(labels.max() + 1)[labels[firsts]]) / count
    for fold in range(round(1 / share)):
        if (held := _sparing(labels, unit, place[unit] // share == fold)).any():
            yield held


def _ranks(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each entry's place within its class, and the size of that class."""
    counts, rank = np.bincount(labels), np.empty(len(labels), np.int64)
    rank[np.argsort(labels, kind="stable")] = np.arange(len(labels))
    return rank - (np.cumsum(counts) - counts)[labels], counts[labels]


def _sparing(labels: np.ndarray, unit: np.ndarray, held: np.ndarray) -> np.ndarray:
    """Gives a unit back for each class that the rest would lack."""
    while len(lost := np.setdiff1d(labels, labels[~held])):
        held = held & (unit != unit[np.argmax(labels == lost[0])])
    return held

"""Sets examples aside for validation or testing, so that nothing related is on both sides."""

from collections.abc import Iterator

import numpy as np

from lipnets.data import copies
from lipnets.data.dataset import Split


def folds(split: Split, share: float, count: int, seed: int) -> Iterator[tuple[Split, Split]]:
    """Up to `count` disjoint stratified samples, each after the rest. Every class stays in the rest."""
    _, first, group = np.unique(copies.digests(split.images), return_index=True, return_inverse=True)
    rng = np.random.default_rng([seed, 2])
    order = rng.permutation(len(first))
    labels = split.labels[first[order]]
    sizes = np.bincount(labels)
    rank = np.empty(len(labels))
    rank[np.argsort(labels, kind="stable")] = np.arange(len(labels))
    rank -= (np.cumsum(sizes) - sizes)[labels]
    place = np.empty(len(labels))
    place[order] = np.where(
        sizes[labels] > 1, (rank + rng.random(len(sizes))[labels]) / sizes[labels], np.inf
    )
    for fold in range(count):
        held = (fold * share <= place[group]) & (place[group] < (fold + 1) * share)
        if held.any():
            yield split.take(np.flatnonzero(~held)), split.take(np.flatnonzero(held))

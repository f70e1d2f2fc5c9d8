"""A node's logits as a sum of votes, and how many flips and how much change of attributes they survive.

Each neighbour casts 1 for the class that the network gives it, and the node spreads `own_vote` over the
classes by a softmax. A flip adds or removes one neighbour, so it moves the gap between two logits by at
most 1, whoever that neighbour is.
"""

import dataclasses

import numpy as np
from scipy import sparse, special

from lipnets.batched import chunks
from lipnets.graphs.certificates import NORM_SLACK, evaluation_error
from lipnets.models.ernn import FrozenERNN

# Attributes are held in float32. This covers the rounding of a value both before and after its change.
FLOAT32_SLACK, FLOAT32_LEAST = 2.0**-22, 2.0**-148
SUM_SLACK = 1e-9  # far above float64's relative error in a softmax, and in adding it to a whole number


def scores(network: FrozenERNN, rows: sparse.csr_array) -> np.ndarray:
    """The network's outputs in float64, [rows, classes]."""
    first, *later = network.weights
    network = dataclasses.replace(network, weights=(first.astype(float), *later))
    if not rows.shape[0]:
        return np.empty((0, len(network.biases[-1])))
    return np.concatenate([network(rows[part].astype(float)) for part in chunks(rows.shape[0])])


def ballots(scores: np.ndarray) -> np.ndarray:
    """What each node casts for its neighbours: 1 for its best class."""
    return (np.arange(scores.shape[1]) == scores.argmax(axis=1)[:, None]).astype(float)


def tally(adjacency: sparse.csr_array, scores: np.ndarray, own_vote: float, sharpness: float) -> np.ndarray:
    """Each node's logits."""
    return own_vote * special.softmax(sharpness * scores, axis=1) + adjacency @ ballots(scores)


def lead_bounds(
    network: FrozenERNN, rows: sparse.csr_array, scores: np.ndarray, eps: float
) -> tuple[np.ndarray, np.ndarray]:
    """Bounds on each score less that of the row's best class, while every entry moves by up to `eps`.

    They hold for the exact network and for any float64 evaluation of it.
    """
    rows, (first, *later) = abs(rows.astype(float)), (w.astype(float) for w in network.weights)
    rounding = FLOAT32_SLACK if eps else 0.0
    eps = eps * (1 + rounding) + (FLOAT32_LEAST if eps else 0.0)
    size = np.sqrt(rows.power(2).sum(axis=1)) * (1 + rounding) + eps * np.sqrt(len(first))
    best, moved = scores.argmax(axis=1), np.zeros(scores.shape)
    if eps and later:
        # How far the first layer's output moves in L2, stretched by the layers up to the last.
        reach = min(np.linalg.norm(abs(first).sum(axis=0)), np.sqrt(len(first)) * np.linalg.norm(first, 2))
        spread = eps * reach + rounding * (rows @ np.linalg.norm(first, axis=1))
        spread *= np.prod([*(np.linalg.norm(w, 2) * NORM_SLACK for w in later[:-1]), *network.slopes])
    for winner in np.unique(best) if eps else ():
        own = np.flatnonzero(best == winner)
        if later:
            moved[own] = np.outer(spread[own], np.linalg.norm(later[-1] - later[-1][:, [winner]], axis=0))
        else:
            slopes = abs(first - first[:, [winner]])
            moved[own] = eps * slopes.sum(axis=0) + rounding * (rows[own] @ slopes)
    # Two scores, each evaluated before and after the change.
    moved = moved * NORM_SLACK + 4 * np.reshape(evaluation_error(network, size), (-1, 1))
    moved[np.arange(len(best)), best] = 0
    leads = scores - scores.max(axis=1, keepdims=True)
    return leads - moved, leads + moved


def keeps_its_class(upper: np.ndarray) -> np.ndarray:
    """Whether no other class can reach a row's best one, from the upper bounds of `lead_bounds`."""
    return (upper < 0).sum(axis=1) == upper.shape[1] - 1


def survived(
    adjacency: sparse.csr_array,
    winners: np.ndarray,
    bounds: tuple[np.ndarray, np.ndarray],
    own_vote: float,
    sharpness: float,
) -> np.ndarray:
    """For each node, the most flips under which its winner leads for all scores within `bounds`; or -1."""
    lower, upper = bounds
    possible = ~(upper < 0)
    certain = possible & keeps_its_class(upper)[:, None]
    least = own_vote * _share(sharpness * lower, sharpness * upper) + adjacency @ certain.astype(float)
    most = own_vote * _share(sharpness * upper, sharpness * lower) + adjacency @ possible.astype(float)
    nodes = np.arange(len(winners))
    most[nodes, winners] = 0
    slack = SUM_SLACK * (1 + own_vote + np.diff(adjacency.indptr))
    gaps = least[nodes, winners] - most.max(axis=1) - slack
    return np.where(gaps > 0, np.ceil(gaps) - 1, -1).astype(int)


def _share(own: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Each class's softmax, with its own logit from `own` and the rest from `others`."""
    # The rest is summed from both sides, since taking one term from the total would cancel.
    before, after = np.full((2, *others.shape), -np.inf)
    before[:, 1:] = np.logaddexp.accumulate(others[:, :-1], axis=1)
    after[:, :-1] = np.logaddexp.accumulate(others[:, :0:-1], axis=1)[:, ::-1]
    return special.expit(own - np.logaddexp(before, after))

"""How many edge flips the class of a whole graph provably survives (see docs/graph_sets.md).

A graph's logits are a sum over its nodes' rows. A flip changes two rows, each by one "move": the other
end's labels are added to or taken from the counts of one kind of edge. So k flips make 2k moves, at most k
at one node. For small k every sum of moves is evaluated at every node, and a knapsack finds the worst way
to share them out. Each further move costs at most the network's Lipschitz bound.
"""

import functools
import math

import numpy as np
from scipy import sparse

from lipnets.graphs.certificates import FLOAT64_UNIT, NORM_SLACK, evaluation_error
from lipnets.models.ernn import FrozenERNN

MOST_FLIPS = 1000  # keeps the rows, and so their rounding errors, bounded
MOST_ENUMERATED = 5
ENUMERATED_ENTRIES = 2**21  # in the rows that are evaluated for one graph
DENSE_ENTRIES = 2**24  # a larger graph gets the Lipschitz bound alone


def survived(
    network: FrozenERNN,
    rows: sparse.csr_array,
    sizes: np.ndarray,
    logits: np.ndarray,
    labels: int,
    kinds: int,
) -> np.ndarray:
    """For each graph, the most flips that cannot change its winner; -1 if it is a tie.

    `rows` holds the graphs' nodes in turn. A row starts with `labels` columns for the node's own labels,
    and as many for each of the `kinds` of edges. Later columns must not depend on the edges.
    """
    bounds, ends = _Bounds(network, labels, kinds), sizes.cumsum()
    parts = zip(ends - sizes, ends, logits, strict=True)
    return np.array([bounds.survived(rows[start:end], own) for start, end, own in parts], int)


@functools.lru_cache(maxsize=64)
def _ball(dimensions: int, radius: int) -> np.ndarray:
    """All vectors of whole numbers with an L1 norm of at most `radius`."""
    points = np.zeros((1, dimensions), np.int8)
    steps = np.concatenate([points, np.eye(dimensions, dtype=np.int8), -np.eye(dimensions, dtype=np.int8)])
    for _ in range(radius):
        points = np.unique((points[:, None] + steps[None]).reshape(-1, dimensions), axis=0)
    return points


def _ball_size(dimensions: int, radius: int) -> int:
    return sum(2**i * math.comb(dimensions, i) * math.comb(radius, i) for i in range(radius + 1))


def worst_share(losses: np.ndarray, flips: int) -> np.ndarray:
    """The largest sum of `losses[node, moves, rival]` with `2 * flips` moves, at most `flips` at a node."""
    best = np.zeros((2 * flips + 1, losses.shape[2]))
    for node in losses:
        before = best.copy()
        for moves in range(1, flips + 1):
            best[moves:] = np.maximum(best[moves:], before[:-moves] + node[moves][None])
    return best[-1]


class _Bounds:
    def __init__(self, network: FrozenERNN, labels: int, kinds: int) -> None:
        self.network, self.labels, self.kinds = network, labels, kinds
        self.counts = slice(labels, labels * (1 + kinds))
        first, *later = (w.astype(float) for w in network.weights)
        self.by_kind, self.widest = np.split(first[self.counts], kinds), max(64, *first.shape)
        self.last = later[-1] if later else np.eye(first.shape[1])
        norms = [np.linalg.norm(w, 2) * NORM_SLACK for w in later[:-1]]
        self.stretch, self.error = np.prod([*norms, *network.slopes]), evaluation_error(network)
        self.known: dict[tuple[bytes, bytes, int, int], np.ndarray] = {}  # most rows recur in many graphs

    def survived(self, rows: sparse.csr_array, logits: np.ndarray) -> int:
        winner = int(logits.argmax())
        rivals = np.arange(len(logits)) != winner
        lead = (logits[winner] - logits - self._slack(rows, logits))[rivals]
        if not (np.isfinite(logits).all() and (lead > 0).all()):
            return -1
        losses, lost = self._losses(rows, winner)[:, :, rivals], np.zeros(len(lead))
        enumerated = losses.shape[1] - 1
        for flips in range(1, enumerated + 1):
            lost = worst_share(losses, flips)
            if not (lost < lead).all():
                return flips - 1
        further = np.ceil((lead - lost) / (2 * self._move_cost(rows, winner)[rivals])).min() - 1
        return int(min(enumerated + max(further, 0), MOST_FLIPS))

    def _slack(self, rows: sparse.csr_array, logits: np.ndarray) -> float:
        """Float64's error in a gap, before and after the flips, and in the losses that are set against it."""
        nodes, entry = rows.shape[0], float(abs(rows).max()) + MOST_FLIPS
        # `error` is for entries up to 1, and is more than 4,096 roundings of any logit of such a row.
        in_sum = nodes * entry * self.error * (1 + nodes / 4096)
        return 16 * (in_sum + FLOAT64_UNIT * float(np.abs(logits).max()))

    def _move_cost(self, rows: sparse.csr_array, winner: int) -> np.ndarray:
        """For each class, the most that one move can take from the winner's lead, at any row."""
        own, depth = rows[:, : self.labels], len(self.network.weights)
        shifts = np.unique(np.concatenate([own @ w for w in self.by_kind]), axis=0)  # of the first layer
        leads = self.last[:, [winner]] - self.last
        if depth == 1:
            costs = np.abs(shifts @ leads)
        elif depth == 2 and self.network.activation != "maxmin":
            # Each neuron follows its input's direction, so only those that pull one way can add up.
            costs = (np.abs(shifts) @ np.abs(leads) + np.abs(shifts @ leads)) / 2
        else:
            costs = np.outer(np.linalg.norm(shifts, axis=1), np.linalg.norm(leads, axis=0))
        return self.stretch * costs.max(axis=0) * NORM_SLACK + 2 * self.error

    def _losses(self, rows: sparse.csr_array, winner: int) -> np.ndarray:
        """[nodes, moves from 0, classes]: the most that the winner's lead loses, as far as is affordable."""
        nothing = np.zeros((0, 1, self.last.shape[1]))
        if math.prod(rows.shape) > DENSE_ENTRIES:
            return nothing
        distinct, copies = np.unique(rows.toarray().astype(float), axis=0, return_counts=True)
        partners = np.unique(distinct[:, : self.labels], axis=0)
        affordable = ENUMERATED_ENTRIES // (len(distinct) * self.widest)
        sizes = [_ball_size(self.kinds * len(partners), k) for k in range(1, MOST_ENUMERATED + 1)]
        depth = sum(size <= affordable for size in sizes)
        if not depth:
            return nothing
        losses = []
        for row in distinct:
            key = row.tobytes(), partners.tobytes(), depth, winner
            if key not in self.known:
                self.known[key] = self._node_losses(row, partners, depth, winner)
            losses.append(self.known[key])
        return np.repeat(losses, np.minimum(copies, 2 * depth), axis=0)

    def _node_losses(self, row: np.ndarray, partners: np.ndarray, depth: int, winner: int) -> np.ndarray:
        moves = np.kron(np.eye(self.kinds), partners)
        amounts = _ball(len(moves), depth)
        changed = np.tile(row, (len(amounts), 1))
        changed[:, self.counts] += amounts @ moves
        possible = (changed[:, self.counts] >= 0).all(axis=1)
        logits, spent = self.network(changed[possible]), np.abs(amounts[possible]).sum(axis=1)
        leads = logits[:, [winner]] - logits
        lost = leads[spent == 0] - leads
        return np.stack([lost[spent <= most].max(axis=0) for most in range(depth + 1)])

"""Attacks on one node at a time, which see the model. Each success is confirmed by running the model."""

import collections
import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from scipy import sparse

from lipnets.batched import chunks
from lipnets.graphs import votes
from lipnets.graphs.features import with_self_loops
from lipnets.graphs.graph import Graph, undirected
from lipnets.models.ernn import FrozenERNN

RIVALS = 3  # the classes that are tried for a node, from the runner-up on
STEP = 1e-4  # of the differences that stand in for a gradient
AT_ONCE = 64  # nodes whose attacks are confirmed together


class Break(NamedTuple):
    """A change that gives one node another class.

    Attributes:
        prediction: that class.
        added, removed: the other ends of the node's edges that are flipped.
        shift: the vector added to the attributes of the node and of its neighbours, or None.
    """

    prediction: Any
    added: list[Any]
    removed: list[Any]
    shift: np.ndarray | None = None

    @property
    def flips(self) -> int:
        return len(self.added) + len(self.removed)

    def renamed(self, classes: Sequence[Any], nodes: Sequence[Any]) -> "Break":
        """With what stands at its positions in these lists."""
        added, removed = ([nodes[end] for end in ends] for ends in (self.added, self.removed))
        return Break(classes[self.prediction], added, removed, self.shift)


class Voter(Protocol):
    """What the attack reads of a `VoteModel`."""

    @property
    def network(self) -> FrozenERNN: ...
    @property
    def own_vote(self) -> float: ...
    @property
    def sharpness(self) -> float: ...
    @property
    def reads_attributes(self) -> bool: ...
    def outputs(self, graph: Graph) -> np.ndarray: ...
    def _rows(self, graph: Graph) -> sparse.csr_array: ...


def against_votes(model: Voter, graph: Graph, nodes: np.ndarray, budget: int, eps: float) -> dict[int, Break]:
    """Removes neighbours that vote for a node's class, and adds nodes that vote for a rival.

    With an `eps`, the attributes first move towards that rival. Without, no fewer flips reach the rival.
    """
    rows, logits, found = model._rows(graph), model.outputs(graph), dict[int, Break]()
    network, first = model.network, model.network.weights[0].astype(float)
    slopes = first if len(network.weights) == 1 else np.linalg.multi_dot([first, *network.weights[1:]])
    scores = votes.scores(network, rows)
    for (winner, rival), targets in _contests(logits, nodes).items():
        shift = eps * np.sign(slopes[:, rival] - slopes[:, winner]) if eps else None
        if shift is not None:
            biases = (network.biases[0] + shift @ first, *network.biases[1:])
            scores = votes.scores(dataclasses.replace(network, biases=biases), rows)
            logits = votes.tally(graph.adjacency, scores, model.own_vote, model.sharpness)
        cast = scores.argmax(axis=1)
        supporters, plans = np.flatnonzero(cast == rival), {}
        for node in targets:
            gap = logits[node, winner] - logits[node, rival]
            needed = max(
                0, int(np.ceil(gap) if rival < winner else np.floor(gap) + 1)
            )  # ties go to the first
            if needed > (found[node].flips - 1 if node in found else budget):
                continue
            near = _neighbours(graph, node)
            removed = near[cast[near] == winner][:needed]
            added = np.setdiff1d(supporters[: needed + len(near) + 1], [node, *near])[: needed - len(removed)]
            plans[node] = Break(None, added.tolist(), removed.tolist(), shift)
        for node, prediction in _outcomes(model, graph, plans, shift):
            if prediction != winner:
                found[node] = plans[node]._replace(prediction=prediction)
    return found


def against_rows(network: FrozenERNN, graph: Graph, nodes: np.ndarray, budget: int) -> dict[int, Break]:
    """For a network on 0/1 rows: flips the entries in the order in which the gradient favours a rival.

    The graph's nodes are in the order of the network's inputs.
    """
    rows, found = with_self_loops(graph.adjacency), dict[int, Break]()
    first = network.weights[0].astype(float)
    for (winner, rival), targets in _contests(votes.scores(network, rows), nodes).items():
        for part in chunks(len(targets), 32 * len(graph)):
            own = np.array(targets[part])
            hidden, signs = network.affine(0, rows[own]), 1 - 2 * rows[own].toarray()
            gains = signs * (_gradient(network, hidden, rival, winner) @ first.T)
            gains[np.arange(len(own)), own] = -np.inf
            order = np.argsort(-gains, axis=1)[:, : min(budget, len(graph) - 1)]
            adds, unbroken = np.take_along_axis(signs, order, axis=1), np.ones(len(own), bool)
            for k in range(1, order.shape[1] + 1):
                hidden += adds[:, [k - 1]] * first[order[:, k - 1]]
                changed = np.flatnonzero(unbroken & (_rest(network, hidden).argmax(axis=1) != winner))
                attacked = rows[own[changed]].toarray()
                np.put_along_axis(attacked, order[changed, :k], adds[changed, :k] > 0, axis=1)
                answers = votes.scores(network, sparse.csr_array(attacked)).argmax(axis=1)
                for i, now in zip(changed, answers, strict=True):
                    unbroken[i], node, ends = now == winner, int(own[i]), order[i, :k]
                    if now != winner and (node not in found or k < found[node].flips):
                        added, removed = (ends[adds[i, :k] == sign].tolist() for sign in (1, -1))
                        found[node] = Break(int(now), added, removed)
    return found


def _contests(logits: np.ndarray, nodes: np.ndarray) -> dict[tuple[int, int], list[int]]:
    """The nodes to attack for each pair of a winner and a rival."""
    contests = collections.defaultdict(list)
    ranked = np.argsort(-logits[nodes], axis=1, kind="stable")[:, : 1 + RIVALS]
    for node, (winner, *rivals) in zip(nodes.tolist(), ranked.tolist(), strict=True):
        for rival in rivals:
            contests[winner, rival].append(node)
    return contests


def _neighbours(graph: Graph, node: int) -> np.ndarray:
    return graph.adjacency.indices[graph.adjacency.indptr[node] : graph.adjacency.indptr[node + 1]]


def _outcomes(
    model: Voter, graph: Graph, plans: dict[int, Break], shift: np.ndarray | None
) -> Iterator[tuple[int, int]]:
    """Each node's class under its plan, from a graph that holds a copy of each attacked neighbourhood."""
    for start in range(0, len(plans), AT_ONCE):
        nodes = list(plans)[start : start + AT_ONCE]
        stars = [
            [node, *np.setdiff1d(_neighbours(graph, node), plans[node].removed), *plans[node].added]
            for node in nodes
        ]
        members, sizes = np.concatenate(stars), np.array([len(star) for star in stars])
        centres, attributes = sizes.cumsum() - sizes, None
        if model.reads_attributes:
            attributes = model._rows(graph)[members]
        if attributes is not None and shift is not None:
            attributes = sparse.csr_array(np.float32(attributes.toarray() + shift))
        adjacency = undirected(centres.repeat(sizes), np.arange(len(members)), len(members))
        copies = Graph(adjacency, tuple(graph.ids[node] for node in members), attributes=attributes)
        yield from zip(nodes, model.outputs(copies)[centres].argmax(axis=1).tolist(), strict=True)


def _rest(network: FrozenERNN, z: np.ndarray) -> np.ndarray:
    """The logits, from the first layer's output."""
    for layer in range(1, len(network.weights)):
        z = network.affine(layer, network.activate(layer - 1, z))
    return z


def _gradient(network: FrozenERNN, z: np.ndarray, rival: int, winner: int) -> np.ndarray:
    """Of the rival's lead, by the first layer's output. It passes back through one layer at a time."""
    inputs = [z]
    for layer in range(1, len(network.weights)):
        inputs.append(network.affine(layer, network.activate(layer - 1, inputs[-1])))
    slope = np.zeros(inputs.pop().shape)
    slope[:, rival], slope[:, winner] = 1, -1
    for layer, z in reversed(list(enumerate(inputs))):
        slope = slope @ network.weights[layer + 1].T
        if network.activation == "maxmin":
            pairs = slope.reshape(len(z), -1, 2)
            swapped = (z[:, ::2] < z[:, 1::2])[..., None]
            slope = np.where(swapped, pairs[..., ::-1], pairs).reshape(z.shape)
        else:
            slope *= (network.activate(layer, z + STEP) - network.activate(layer, z - STEP)) / (2 * STEP)
    return slope

"""Small random graphs, for runs without data."""

import dataclasses

import numpy as np

from lipnets.data.arrays import numerals
from lipnets.graphs.graph import Graph, GraphPair, GraphSet, indicator, undirected


def communities(nodes: int = 600, classes: int = 4, degree: int = 8, mixing: float = 0.2) -> Graph:
    """A planted partition: an edge stays inside its node's class, except with the chance `mixing`."""
    rng = np.random.default_rng(0)
    sources, targets = rng.integers(nodes, size=(2, nodes * degree // 2))
    inside = (targets - targets % classes + sources % classes) % nodes
    adjacency = undirected(sources, np.where(rng.random(len(sources)) < mixing, targets, inside), nodes)
    labels = indicator(np.arange(nodes), np.arange(nodes) % classes, (nodes, classes))
    return Graph(adjacency, numerals(nodes), labels, numerals(classes))


def with_words(graph: Graph, words: int = 12, length: int = 6, noise: float = 0.7) -> Graph:
    """Gives each node a short text, whose words are among its class's, except with the chance `noise`."""
    rng, nodes = np.random.default_rng(3), np.arange(len(graph)).repeat(length)
    classes = len(graph.class_names)
    topics = np.where(
        rng.random(len(nodes)) < noise, rng.integers(classes, size=len(nodes)), graph.classes[nodes]
    )
    used = topics * words + rng.integers(words, size=len(nodes))
    return dataclasses.replace(graph, attributes=indicator(nodes, used, (len(graph), classes * words)))


def noisy_copies() -> GraphPair:
    """A graph, and a shuffled copy that lacks a twentieth of its edges."""
    rng, graph = np.random.default_rng(1), communities()
    place, (sources, targets) = rng.permutation(len(graph)), graph.adjacency.nonzero()
    kept = (sources < targets) & (rng.random(len(sources)) > 0.05)
    copy = Graph(undirected(place[sources[kept]], place[targets[kept]], len(graph)), graph.ids)
    return GraphPair(graph, copy, np.stack([np.arange(len(graph)), place], axis=1))


def trees(count: int = 120, size: int = 16) -> GraphSet:
    """Random trees. In the "bushy" ones a node joins any earlier node, in the "long" ones a recent one."""
    rng, nodes = np.random.default_rng(2), np.arange(count * size)
    owner, rank = np.divmod(nodes, size)
    reach = np.where(owner % 2, np.minimum(rank, 2), rank)
    adjacency = undirected(nodes, nodes - np.ceil(rng.random(len(nodes)) * reach).astype(int), len(nodes))
    labels = indicator(nodes, np.zeros(len(nodes), int), (len(nodes), 1))
    union = Graph(adjacency, numerals(len(nodes), 1), labels, ("0",))
    return GraphSet(union, owner, adjacency.astype(int), np.arange(count) % 2, ("bushy", "long"))

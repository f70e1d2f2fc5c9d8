"""What the network reads of a set of graphs, and the set after a change."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from scipy import sparse

from lipnets import seen
from lipnets.graphs import trained_on
from lipnets.graphs.features import structure, unit_length, with_attributes
from lipnets.graphs.graph import GraphSet, subgraph

REFINEMENTS = 8  # graphs that differ only beyond so many steps get one digest


def node_rows(graphs: GraphSet, kinds: Iterable[int], settings: Mapping[str, Any]) -> sparse.csr_array:
    """A node's label, its neighbours' labels counted for each edge label, and if diffused its walks'."""
    labels = graphs.union.labels
    parts = [labels, *((graphs.kinds == kind).astype(np.float32) @ labels for kind in kinds)]
    if settings["rows"] != "adjacency":
        parts.append(unit_length(structure(graphs.union, settings) @ labels))
    return with_attributes(sparse.hstack(parts, format="csr"), graphs.union, settings)


def edge_free_rows(graphs: GraphSet, settings: Mapping[str, Any]) -> np.ndarray:
    """For each graph, the sum of what its nodes' rows hold apart from the edges."""
    assert graphs.union.labels is not None
    nodes = np.arange(len(graphs.owner))
    members = sparse.csr_array((np.ones(len(nodes)), (graphs.owner, nodes)))
    return (members @ with_attributes(graphs.union.labels, graphs.union, settings)).toarray()


def digests(graphs: GraphSet, attributes: bool = False) -> np.ndarray:
    """By colour refinement, so that a graph is recognised in any order of its nodes."""

    def mixed(x: np.ndarray) -> np.ndarray:  # SplitMix64's steps, wrapping around
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
            x = (x ^ (x >> np.uint64(shift))) * np.uint64(factor)
        return x ^ (x >> np.uint64(31))

    assert graphs.union.labels is not None
    labels, edges = graphs.union.labels.astype(np.uint64), sparse.coo_array(graphs.kinds)
    colours = mixed(labels @ mixed(np.arange(1, labels.shape[1] + 1, dtype=np.uint64)))
    if attributes:
        rows = trained_on.attribute_bytes(graphs.union, np.arange(len(colours)))
        colours = mixed(colours + seen.digests(rows).astype("S8").view("<u8"))
    for _ in range(REFINEMENTS):
        np.add.at(colours, edges.row, mixed(colours[edges.col] + edges.data.astype(np.uint64)))
        colours = mixed(colours)
    starts = np.flatnonzero(np.diff(graphs.owner, prepend=-1))
    return seen.digests(b"%016x" % colour for colour in np.add.reduceat(colours, starts).tolist())


def commonest_kind(graphs: GraphSet) -> int:
    return max(1, int(np.bincount(graphs.kinds.data, minlength=1).argmax()))


def rewired(graphs: GraphSet, adjacency: sparse.csr_array) -> GraphSet:
    """New edges take the commonest label."""
    added = adjacency - adjacency.multiply(graphs.union.adjacency)
    kinds = graphs.kinds.multiply(adjacency) + added * commonest_kind(graphs)
    return dataclasses.replace(graphs, union=graphs.union.rewired(adjacency), kinds=kinds.astype(int))


def take(graphs: GraphSet, chosen: np.ndarray) -> GraphSet:
    """The graphs at these ascending positions, under the names that they had."""
    nodes = np.flatnonzero(np.isin(graphs.owner, chosen))
    return dataclasses.replace(
        graphs,
        union=subgraph(graphs.union, nodes),
        owner=np.searchsorted(chosen, graphs.owner[nodes]),
        kinds=graphs.kinds[nodes][:, nodes],
        classes=graphs.classes[chosen],
        names=tuple(graphs.names[i] if graphs.names else str(i + 1) for i in chosen),
    )


def shares_of_budget(graphs: GraphSet, rate: float) -> np.ndarray:
    """Each graph's flips, in proportion to its edges. Together they are as many as RND's."""
    wanted = rate * np.bincount(graphs.owner, np.diff(graphs.union.adjacency.indptr)) / 2
    shares = wanted.astype(int)
    spare = round(rate * (graphs.union.adjacency.nnz // 2)) - shares.sum()
    shares[np.argsort(shares - wanted, kind="stable")[:spare]] += 1
    return shares

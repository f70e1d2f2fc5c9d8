"""What the graph readers return."""

import dataclasses
import hashlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from lipnets.data import containers
from lipnets.data.dataset import describe_classes
from lipnets.errors import UserError
from lipnets.graphs import spelling
from lipnets.io import limits


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Graph:
    """An undirected graph without weights or self-loops.

    Attributes:
        adjacency: [nodes, nodes] of 0 and 1, symmetric.
        ids: each node's name.
        labels: [nodes, classes] of 0 and 1. A node may have several labels, or none.
        class_names: the labels' columns.
        attributes: [nodes, attributes], if there are any.
        attribute_names: the attributes' columns, if a header named them.
        label_name: what the labels' column was called, if anything.

    Example:
        >>> from scipy.sparse import csr_array
        >>> graph = lipnets.graphs.Graph(csr_array([[0, 1, 0], [1, 0, 0], [0, 0, 0]]), ("a", "b", "c"))
        >>> graph.largest_component().ids
        ('a', 'b')
        >>> print(graph.rewired(csr_array(1 - np.eye(3))).describe())
        Read a graph of 3 nodes and 3 edges. No node has a label.
        >>> table = {"attributes": csr_array([[1, 2]]), "attribute_names": ("x", "y")}
        >>> lone = lipnets.graphs.Graph(csr_array([[0]]), ("a",), **table)
        >>> lone.with_columns(("y", "x")).attributes.toarray().tolist()
        [[2, 1]]
    """

    adjacency: sparse.csr_array
    ids: tuple[str, ...]
    labels: sparse.csr_array | None = None
    class_names: tuple[str, ...] = ()
    attributes: sparse.csr_array | None = None
    attribute_names: tuple[str, ...] = dataclasses.field(default=(), kw_only=True)
    label_name: str = dataclasses.field(default="", kw_only=True)

    def __len__(self) -> int:
        return len(self.ids)

    def __repr__(self) -> str:
        return f"{len(self):,} nodes and {self.adjacency.nnz // 2:,} edges"

    def describe(self) -> str:
        """What was read, so that a misreading shows before a run trains on it."""
        read = f"Read a graph of {self._size()}."
        if self.labels is None:
            return f"{read} No node has a label."
        classes = describe_classes(self.class_names, self.labels.sum(axis=0).astype(int), "nodes")
        odd = {"no label": self.label_counts == 0, "several labels": self.label_counts > 1}
        notes = [f"Nodes with {what}: {nodes.sum():,}." for what, nodes in odd.items() if nodes.any()]
        return " ".join([read, classes, *notes])

    def _size(self) -> str:
        alone = np.count_nonzero(np.diff(self.adjacency.indptr) == 0)
        attributes = (
            "" if self.attributes is None else f", with {self.attributes.shape[1]:,} attributes a node"
        )
        return f"{self!r}{attributes}" + f" (nodes without an edge: {alone:,})" * bool(alone)

    @property
    def label_counts(self) -> np.ndarray:
        return np.zeros(len(self), int) if self.labels is None else np.diff(self.labels.indptr)

    @property
    def classes(self) -> np.ndarray:
        """Each node's first label, or -1."""
        classes, labelled = np.full(len(self), -1), self.label_counts > 0
        if self.labels is not None:
            classes[labelled] = self.labels.indices[self.labels.indptr[:-1][labelled]]
        return classes

    def rewired(self, adjacency: sparse.csr_array) -> "Graph":
        """The same nodes with other edges.

        Args:
            adjacency: [nodes, nodes] of 0 and 1, symmetric.
        """
        return dataclasses.replace(self, adjacency=adjacency)

    def with_columns(self, names: tuple[str, ...]) -> "Graph":
        """With its attributes in another order. Without names on both sides, the order stays.

        Args:
            names: the attributes' names, in the order wanted.
        """
        if self.attributes is None or not (names and self.attribute_names) or names == self.attribute_names:
            return self
        places = spelling.find(self.attribute_names, names)
        own = tuple(
            names[i] if i >= 0 else name for i, name in zip(places, self.attribute_names, strict=True)
        )
        order = containers.column_order(own, names, "The graph's table of attributes")
        return dataclasses.replace(
            self, attributes=self.attributes[:, list(order)].sorted_indices(), attribute_names=names
        )

    def largest_component(self) -> "Graph":
        """The largest connected part, with its labels and attributes."""
        return subgraph(self, largest_component(self.adjacency))


@dataclasses.dataclass(frozen=True, eq=False)
class GraphPair:
    """Two graphs, and `links`, [count, 2], of nodes that are the same. `anchors` marks those to train on."""

    first: Graph
    second: Graph
    links: np.ndarray
    anchors: np.ndarray | None = None

    def __repr__(self) -> str:
        return f"graphs of {len(self.first):,} and {len(self.second):,} nodes with {len(self.links):,} links"

    def describe(self) -> str:
        sizes = f"a graph of {self.first._size()}, and one of {self.second._size()}"
        return f"Read {sizes}. They have {len(self.links):,} links."


@dataclasses.dataclass(frozen=True, eq=False)
class GraphSet:
    """Many graphs as one, whose nodes are sorted by their `owner`.

    `kinds` has each edge's label, from 1, and `kind_names` their names if the edges have labels. Without
    `labelled_nodes`, all nodes were given the label "0". A graph without a class has -1.
    """

    union: Graph
    owner: np.ndarray
    kinds: sparse.csr_array
    classes: np.ndarray
    class_names: tuple[str, ...]
    kind_names: tuple[str, ...] = ()
    labelled_nodes: bool = True
    names: tuple[str, ...] = ()  # of the graphs, unless they are numbered from 1

    def __repr__(self) -> str:
        return f"{len(self.classes):,} graphs with {self.union!r}"

    def describe(self) -> str:
        counts = np.bincount(self.classes[self.classes >= 0])
        classes = describe_classes(self.class_names, counts, "graphs") if len(counts) else "None has a class."
        return f"Read {len(self.classes):,} graphs with {self.union._size()}. {classes}"


def subgraph(graph: Graph, nodes: np.ndarray) -> Graph:
    labels, attributes = (None if m is None else m[nodes] for m in (graph.labels, graph.attributes))
    ids = tuple(graph.ids[node] for node in nodes)
    adjacency = graph.adjacency[nodes][:, nodes]
    return dataclasses.replace(graph, adjacency=adjacency, ids=ids, labels=labels, attributes=attributes)


def largest_component(adjacency: sparse.csr_array) -> np.ndarray:
    _, component = csgraph.connected_components(adjacency, directed=False)
    return np.flatnonzero(component == np.bincount(component).argmax())


def indicator(
    rows: Sequence[int] | np.ndarray, columns: Sequence[int] | np.ndarray, shape: tuple[int, int]
) -> sparse.csr_array:
    """A matrix with a 1 at each position, however often it is listed."""
    positions = np.asarray(rows, np.int32), np.asarray(columns, np.int32)
    matrix = sparse.csr_array((np.ones(len(rows), np.float32), positions), shape)
    matrix.data[:] = 1
    return matrix


def undirected(sources: np.ndarray, targets: np.ndarray, nodes: int, origin: str = "") -> sparse.csr_array:
    limits.check(nodes, limits.NODES, "nodes", origin)
    limits.check(len(sources), limits.EDGES, "edges", origin)
    sources, targets = sources[sources != targets], targets[sources != targets]
    return indicator(np.r_[sources, targets], np.r_[targets, sources], (nodes, nodes))


def checked_attributes(matrix: Any, nodes: int, origin: str) -> sparse.csr_array:
    if matrix.ndim != 2 or matrix.shape[0] != nodes:
        raise UserError(f"{origin} has attributes of shape {list(matrix.shape)} for {nodes:,} nodes.")
    limits.check(matrix.shape[1], limits.NODES, "attributes", origin)
    with np.errstate(over="ignore"):
        matrix = sparse.csr_array(matrix.astype(np.float32))
    matrix.sum_duplicates()
    if not np.isfinite(matrix.data).all():
        raise UserError(f"{origin} has attributes that are NaN or infinite, or beyond float32's range.")
    return matrix


# Stored runs hold these digests, so a field that is added later stays out of them.
_DIGESTED = {
    Graph: ("adjacency", "ids", "labels", "class_names", "attributes"),
    GraphPair: ("first", "second", "links", "anchors"),
    GraphSet: ("union", "owner", "kinds", "classes", "class_names"),
}


def fingerprint(*parts: Any) -> str:
    """A digest of graphs, arrays and names."""
    digest = hashlib.sha256()
    for part in parts:
        if type(part) in _DIGESTED:
            part = fingerprint(*(getattr(part, name) for name in _DIGESTED[type(part)]))
        elif sparse.issparse(part):
            part = part.sorted_indices()
            part = fingerprint(part.shape, part.indptr, part.indices, part.data)
        digest.update(part.astype("<f8").tobytes() if isinstance(part, np.ndarray) else ascii(part).encode())
    return digest.hexdigest()

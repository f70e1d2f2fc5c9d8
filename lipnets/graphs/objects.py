"""A graph from Python objects: NetworkX, SciPy, an `edge_index` array or a pandas frame."""

import dataclasses
import logging
import os
from collections import Counter
from collections.abc import Hashable, Sized
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from lipnets.data import containers
from lipnets.data.arrays import numbers_first, some
from lipnets.errors import UserError
from lipnets.graphs import node_data, spelling
from lipnets.graphs.graph import Graph, checked_attributes, undirected
from lipnets.graphs.node_data import keys_of, name_of, plain
from lipnets.graphs.readers.columns import Choices
from lipnets.graphs.readers.loading import NO_CHOICES, load_chosen
from lipnets.io import limits

log = logging.getLogger(__name__)

FORMS = "a NetworkX graph, an adjacency matrix, a [2, edges] array, a data frame of edges, or a path"


class Given(NamedTuple):
    """A graph, with its nodes and its classes as the user wrote them."""

    graph: Graph
    nodes: list[Any]
    classes: list[Any]


def is_networkx(graph: Any) -> bool:
    return hasattr(graph, "adj") and hasattr(graph, "nodes")


def read(graph: Any, labels: Any = None, attributes: Any = None, choices: Choices = NO_CHOICES) -> Given:
    """Direction, weights, repeated edges and self-loops are dropped, as in files."""
    label_name = labels if isinstance(labels, str) else getattr(labels, "name", "")
    labels, attributes = node_data.by_node(labels), node_data.by_node(attributes)
    if isinstance(graph, str | os.PathLike):
        # What is passed replaces what the files hold, which then need not be clear or whole.
        replaced: dict[str, Any] = {} if labels is None or choices.earlier_rules else {"classes": ()}
        replaced |= {} if attributes is None else {"attributes": False}
        graph = load_chosen(graph, "auto", dataclasses.replace(choices, **replaced))
    if isinstance(graph, Graph):
        nodes, graph = list(graph.ids), tidy(graph)
    elif is_networkx(graph):
        nodes = list(graph.nodes)
        place = {node: i for i, node in enumerate(nodes)}
        ends = np.array([(place[a], place[b]) for a, b in graph.edges()], int).reshape(-1, 2).T
        labels, attributes = node_data.looked_up(graph, labels, attributes)
    elif hasattr(graph, "columns"):
        ends, nodes = _frame(graph, choices, labels, attributes)
    else:
        ends, nodes = _array(graph, labels, attributes)
    ids = tuple(map(name_of, nodes))
    if not ids:
        raise UserError("The graph has no node.")
    for name, count in Counter(ids).items():
        if count > 1:
            raise UserError(f"The graph has {count} nodes that are written {name!r}. Rename all but one.")
    found = (
        graph if isinstance(graph, Graph) else Graph(undirected(ends[0], ends[1], len(ids), "The graph"), ids)
    )
    classes = list(spelling.as_values(found.class_names))
    if attributes is not None:
        found = node_data.with_attributes(found, attributes, choices)
    if labels is not None:
        found, classes = node_data.with_labels(found, labels, choices)
        found = dataclasses.replace(found, label_name=label_name if isinstance(label_name, str) else "")
    return Given(found, nodes, classes)


def tidy(graph: Graph) -> Graph:
    """A hand-made `Graph` may hold weights, directions or NaN, which those of the readers never do."""
    ends = _adjacency(graph.adjacency)
    if graph.adjacency.shape[0] != len(graph):
        raise UserError(f"The graph has {len(graph):,} ids for {graph.adjacency.shape[0]:,} nodes.")
    table: Any = graph.attributes
    if table is not None:
        table = table if sparse.issparse(table) else node_data.as_numbers(table, "The graph's attributes")
        table = checked_attributes(table, len(graph), "The graph")
    labels = None if graph.labels is None else sparse.csr_array(graph.labels != 0, dtype=np.float32)
    if labels is not None and labels.shape != (len(graph), len(graph.class_names)):
        raise UserError(
            f"The graph's labels have the shape {list(labels.shape)}, and not [nodes, class_names]."
        )
    ids = graph.ids if all(type(name) is str for name in graph.ids) else map(name_of, graph.ids)
    adjacency = undirected(ends[0], ends[1], len(graph))
    return dataclasses.replace(graph, adjacency=adjacency, ids=tuple(ids), labels=labels, attributes=table)


def _frame(frame: Any, choices: Choices, *tables: Any) -> tuple[np.ndarray, list[Any]]:
    written = containers.column_names(frame)
    names = [name.strip().lower() for name in written]
    if (
        hasattr(frame, "iloc")
        and names
        and list(map(name_of, frame.columns)) == list(map(name_of, frame.index))
    ):
        matrix = containers.to_numpy(frame, "The graph")
        # Two edges under pandas' own numbering make a square too.
        if names != ["0", "1"] or _is_adjacency(matrix, matrix.T, *tables):
            return _adjacency(matrix), list(frame.index)
    if len(names) != 2 and not {"source", "target"} <= set(names):
        raise UserError(
            f"The frame of edges has the columns {some([*map(repr, written)])}. Select the two ends, "
            "or name them source and target."
        )
    chosen = [0, 1] if len(names) == 2 else [names.index("source"), names.index("target")]
    if unused := [repr(name) for i, name in enumerate(written) if i not in chosen]:
        log.warning("warning: Edges have no weights or attributes here, so %s is not read.", some(unused))
    columns = node_data.frame_columns(frame)
    listed = [plain(value) for i in chosen for value in node_data.values_of(columns[i])]
    if any(map(node_data.is_missing, listed)):
        raise UserError("The frame of edges has an empty cell. Remove that row.")
    if not all(isinstance(value, Hashable) for value in listed):
        raise UserError("The frame of edges has a list in a cell. Give one edge a row, as explode() does.")
    if any(table is not None and keys_of(table) is None for table in tables):
        if not all(type(value) is int for value in listed):
            raise UserError(
                "A frame of edges gives its nodes no order. Pass labels and attributes by node: as a dict, "
                "or as a series or frame whose index holds the ids."
            )
        limits.check(max(map(abs, listed), default=0), limits.NODES, "nodes", "The graph")
        return _numbered(np.array(listed, int).reshape(2, -1), *tables)
    linked = {name_of(value): value for value in listed}
    nodes = {name_of(key): plain(key) for table in tables for key in keys_of(table) or ()} | linked
    # As in a file, "ann, bob" and "bob, cy" share a node.
    spelt = {name: name for name in nodes} if choices.earlier_rules else spelling.merged(nodes)
    if alone := sorted(set(spelt.values()) - {spelt[name] for name in linked}):
        log.warning("warning: %d node(s) are in no edge, and stay isolated: %s.", len(alone), some(alone, 3))
    place = {name: i for i, name in enumerate(numbers_first(set(spelt.values())))}
    ends = np.array([place[spelt[name_of(value)]] for value in listed], int).reshape(2, -1)
    return ends, [nodes[name] for name in place]


def _array(given: Any, *tables: Any) -> tuple[np.ndarray, list[Any]]:
    if sparse.issparse(given):
        return _adjacency(given), list(range(given.shape[0]))
    is_list = isinstance(given, list | tuple)
    if is_list and any(map(node_data.is_masked, given)):
        raise UserError("The graph has masked values. Remove or fill them.")
    array = containers.to_numpy(given, "The graph")
    if array.ndim != 2 or array.dtype.kind not in "biuf":
        raise UserError(f"The graph must be {FORMS}; got {type(given).__name__}.")
    if (
        len(array) != 2
        or (array.size and array.dtype.kind not in "iu")
        or _is_adjacency(array, array, *tables)
    ):
        return _adjacency(array), list(range(len(array)))
    pairs = is_list and array.shape == (2, 2) and isinstance(given[0], tuple)
    if pairs and _edges(array) != _edges(array.T):
        raise UserError(
            f"The graph {given} may list two edges, or their sources and their targets. Pass a [2, edges] "
            "array: np.transpose(pairs) for the first, np.array for the second."
        )
    return _numbered(array.astype(int), *tables)


def _edges(ends: np.ndarray) -> set[frozenset[int]]:
    return {frozenset(pair) for pair in ends.T.tolist() if pair[0] != pair[1]}


def _is_adjacency(square: np.ndarray, ends: np.ndarray, *tables: Any) -> bool:
    """Whether 2 x 2 numbers are the matrix of two nodes, and not two edges, which `ends` would hold."""
    if square.shape != (2, 2) or square.dtype.kind not in "biuf":
        return False
    if square.dtype.kind == "b" or (np.isfinite(square) & (square != square.round())).any():
        return True
    weighted = square[0, 1] == square[1, 0] and not square.diagonal().any()
    if not (weighted or np.isin(square, (0, 1)).all()):
        return False
    if (count := len(_numbered(np.zeros((2, 0), int), *tables)[1])) > 2:
        return False
    if _edges(ends) == _edges(_adjacency(square)) or (count == 2 and square.max() > 1):
        return True
    raise UserError(
        f"The graph {square.tolist()} may be the adjacency matrix of two nodes, or two edges. Pass a matrix "
        "as scipy.sparse.csr_array(matrix), and edges as a frame with the columns source and target."
    )


def _adjacency(matrix: Any) -> np.ndarray:
    matrix = matrix if sparse.issparse(matrix) else containers.to_numpy(matrix, "The graph")
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1] or matrix.dtype.kind not in "biuf":
        raise UserError(
            f"The graph is an array of {matrix.dtype} and shape {list(matrix.shape)}. An adjacency matrix is "
            "square, and an edge_index is [2, edges] of integers: transpose a list of pairs."
        )
    limits.check(matrix.shape[0], limits.NODES, "nodes", "The graph")
    if not np.isfinite(sparse.coo_array(matrix).data if sparse.issparse(matrix) else matrix).all():
        raise UserError("The adjacency matrix holds NaN or infinity. Write 0 where there is no edge.")
    return np.array(matrix.nonzero())


def _numbered(ends: np.ndarray, *tables: Any) -> tuple[np.ndarray, list[Any]]:
    """Nodes count from 0, and the last ones may have no edge."""
    if ends.min(initial=0) < 0:
        raise UserError(f"The edges hold the node {ends.min()}; nodes count from 0.")
    count = int(ends.max(initial=-1)) + 1
    for table in tables:
        if (keys := keys_of(table)) is not None:
            count = max([count, *(key + 1 for key in map(plain, keys) if type(key) is int)])
        elif isinstance(table, Sized) and getattr(table, "shape", None) != () and not isinstance(table, str):
            count = max(count, table.shape[0] if hasattr(table, "shape") else len(table))
    limits.check(count, limits.NODES, "nodes", "The graph")
    return ends, list(range(count))

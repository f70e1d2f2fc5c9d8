"""A graph from Python objects: NetworkX, SciPy, an `edge_index` array or a pandas frame."""

import dataclasses
import logging
import numbers
import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sized
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from lipnets.data import containers
from lipnets.data.arrays import class_name, is_one_hot, numbers_first, some
from lipnets.data.io import limits
from lipnets.errors import UserError
from lipnets.graphs.graph import Graph, checked_attributes, undirected
from lipnets.graphs.readers.loading import load_graph
from lipnets.graphs.readers.names import label_matrix

log = logging.getLogger(__name__)

FORMS = "a NetworkX graph, an adjacency matrix, a [2, edges] array, a data frame of edges, or a path"


class Given(NamedTuple):
    """A graph, with its nodes and its classes as the user wrote them."""

    graph: Graph
    nodes: list[Any]
    classes: list[Any]


def name_of(value: Any) -> str:
    """The id under which a node is stored: 7, 7.0 and "7" are one node."""
    return class_name(_plain(value))


def read(graph: Any, labels: Any = None, attributes: Any = None) -> Given:
    """Direction, weights, repeated edges and self-loops are dropped, as in files."""
    if isinstance(graph, str | os.PathLike):
        graph = load_graph(graph)
    if isinstance(graph, Graph):
        graph = tidy(graph)
        ends, nodes = np.array(graph.adjacency.nonzero()), list(graph.ids)
    elif hasattr(graph, "adj") and hasattr(graph, "nodes"):
        nodes = list(graph.nodes)
        place = {node: i for i, node in enumerate(nodes)}
        ends = np.array([(place[a], place[b]) for a, b in graph.edges()], int).reshape(-1, 2).T
        labels, attributes = _node_data(graph, labels, attributes)
    elif hasattr(graph, "columns") and hasattr(graph, "index"):
        ends, nodes = _frame(graph, labels, attributes)
    else:
        ends, nodes = _array(graph, labels, attributes)
    ids = tuple(map(name_of, nodes))
    if not ids:
        raise UserError("The graph has no node.")
    for name, count in Counter(ids).items():
        if count > 1:
            raise UserError(f"The graph has {count} nodes that are written {name!r}. Rename all but one.")
    adjacency = undirected(ends[0], ends[1], len(ids), "The graph")
    found = graph.rewired(adjacency) if isinstance(graph, Graph) else Graph(adjacency, ids)
    classes: list[Any] = list(found.class_names)
    if attributes is not None:
        matrix, names = _attributes(attributes, ids)
        found = dataclasses.replace(found, attributes=matrix, attribute_names=names)
    if labels is not None:
        found, classes = _labelled(found, labels)
    return Given(found, nodes, classes)


def tidy(graph: Graph) -> Graph:
    """A hand-made `Graph` may hold weights, directions or NaN, which those of the readers never do."""
    ends = _adjacency(graph.adjacency)
    if graph.adjacency.shape[0] != len(graph):
        raise UserError(f"The graph has {len(graph):,} ids for {graph.adjacency.shape[0]:,} nodes.")
    table = (
        None if graph.attributes is None else checked_attributes(graph.attributes, len(graph), "The graph")
    )
    return dataclasses.replace(graph, adjacency=undirected(ends[0], ends[1], len(graph)), attributes=table)


def _plain(value: Any) -> Any:
    """A Python value. pandas turns whole numbers into floats wherever one is missing."""
    value = value.item() if getattr(value, "ndim", None) == 0 else value
    if isinstance(value, tuple):
        return tuple(map(_plain, value))
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _is_missing(value: Any) -> bool:
    return value is None or type(value).__name__ in ("NAType", "NaTType") or value != value or value == ""


def _keys(table: Any) -> list[Any] | None:
    """The nodes of a dict, a series or a data frame; None for what goes by position."""
    if isinstance(table, Mapping):
        return list(table)
    return list(table.index) if hasattr(table, "iloc") else None


def _node_data(graph: Any, labels: Any, attributes: Any) -> tuple[Any, Any]:
    """Looks up what is given as the name of a NetworkX node attribute."""

    def column(key: str) -> dict[Any, Any]:
        if found := {node: data[key] for node, data in graph.nodes(data=True) if key in data}:
            return found
        known = sorted({str(key) for _, data in graph.nodes(data=True) for key in data})
        raise UserError(f"No node has the attribute {key!r}. The nodes have: {some(known) or 'none'}.")

    if isinstance(attributes, str):
        attributes = column(attributes)
    elif isinstance(attributes, list | tuple) and all(isinstance(key, str) for key in attributes):
        columns = {key: column(key) for key in attributes}
        attributes = {node: {k: v[node] for k, v in columns.items() if node in v} for node in graph.nodes}
    return column(labels) if isinstance(labels, str) else labels, attributes


def _frame(frame: Any, *tables: Any) -> tuple[np.ndarray, list[Any]]:
    names = [str(name).lower() for name in frame.columns]
    if len(names) > 2 and list(frame.columns) == list(frame.index):
        return _adjacency(containers.to_numpy(frame, "The graph")), list(frame.index)
    if len(names) != 2 and not {"source", "target"} <= set(names):
        raise UserError(
            f"The frame of edges has the columns {some([*map(repr, frame.columns)])}. Select the two ends, "
            "or name them source and target."
        )
    chosen = [0, 1] if len(names) == 2 else [names.index("source"), names.index("target")]
    if unused := [repr(name) for i, name in enumerate(frame.columns) if i not in chosen]:
        log.warning("warning: Edges have no weights or attributes here, so %s is not read.", some(unused))
    listed = [_plain(value) for i in chosen for value in frame.iloc[:, i].tolist()]
    if any(map(_is_missing, listed)):
        raise UserError("The frame of edges has an empty cell. Remove that row.")
    if any(table is not None and _keys(table) is None for table in tables):
        if not all(type(value) is int for value in listed):
            raise UserError(
                "A frame of edges gives its nodes no order. Pass labels and attributes by node: as a dict, "
                "or as a series or frame whose index holds the ids."
            )
        return _numbered(np.array(listed, int).reshape(2, -1), *tables)
    linked = {name_of(value): value for value in listed}
    nodes = {name_of(key): _plain(key) for table in tables for key in _keys(table) or ()} | linked
    if alone := sorted(nodes.keys() - linked.keys()):
        log.warning("warning: %d node(s) are in no edge, and stay isolated: %s.", len(alone), some(alone, 3))
    place = {name: i for i, name in enumerate(numbers_first(nodes))}
    ends = np.array([place[name_of(value)] for value in listed], int).reshape(2, -1)
    return ends, [nodes[name] for name in place]


def _array(given: Any, *tables: Any) -> tuple[np.ndarray, list[Any]]:
    if sparse.issparse(given):
        return _adjacency(given), list(range(given.shape[0]))
    array = containers.to_numpy(given, "The graph")
    if array.ndim != 2 or array.dtype.kind not in "biuf":
        raise UserError(f"The graph must be {FORMS}; got {type(given).__name__}.")
    if len(array) == 2 and (array.dtype.kind in "iu" or not array.size):
        return _numbered(array.astype(int), *tables)
    return _adjacency(array), list(range(len(array)))


def _adjacency(matrix: Any) -> np.ndarray:
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1] or matrix.dtype.kind not in "biuf":
        raise UserError(
            f"The graph is an array of {matrix.dtype} and shape {list(matrix.shape)}. An adjacency matrix is "
            "square, and an edge_index is [2, edges] of integers: transpose a list of pairs."
        )
    limits.check(matrix.shape[0], limits.NODES, "nodes", "The graph")
    matrix = sparse.coo_array(matrix)
    if not np.isfinite(matrix.data).all():
        raise UserError("The adjacency matrix holds NaN or infinity. Write 0 where there is no edge.")
    return np.array(matrix.nonzero())


def _numbered(ends: np.ndarray, *tables: Any) -> tuple[np.ndarray, list[Any]]:
    """Nodes count from 0, and the last ones may have no edge."""
    if ends.min(initial=0) < 0:
        raise UserError(f"The edges hold the node {ends.min()}; nodes count from 0.")
    count = int(ends.max(initial=-1)) + 1
    for table in tables:
        if (keys := _keys(table)) is not None:
            count = max([count, *(key + 1 for key in map(_plain, keys) if type(key) is int)])
        elif isinstance(table, Sized) and getattr(table, "shape", None) != () and not isinstance(table, str):
            count = max(count, table.shape[0] if hasattr(table, "shape") else len(table))
    limits.check(count, limits.NODES, "nodes", "The graph")
    return ends, list(range(count))


def positions(keys: list[Any], ids: tuple[str, ...], what: str) -> np.ndarray:
    """Where each of the user's nodes is in the graph."""
    place, names = {name: i for i, name in enumerate(ids)}, [name_of(key) for key in keys]
    for name, count in Counter(names).items():
        if name not in place or count > 1:
            fault = " more than once" if name in place else ", which the graph lacks"
            raise UserError(f"{what} has the node {name!r:.80}{fault}.")
    return np.array([place[name] for name in names], int)


def _attributes(table: Any, ids: tuple[str, ...]) -> tuple[sparse.csr_array, tuple[str, ...]]:
    if isinstance(table, str):
        raise UserError(f"attributes={table!r} names node data, which only a NetworkX graph has.")
    order, names = None, containers.column_names(table) if hasattr(table, "columns") else ()
    if (keys := _keys(table)) is not None:
        order = positions(keys, ids, "attributes")
        for node in np.setdiff1d(np.arange(len(ids)), order)[:1]:
            raise UserError(f"The node {ids[node]!r} has no attributes. Every node needs them.")
    if isinstance(table, Mapping):
        table = list(table.values())
        if all(isinstance(row, Mapping) for row in table):
            columns = list(dict.fromkeys(key for row in table for key in row))
            names = tuple(map(str, columns))
            table = [[row.get(key, np.nan) for key in columns] for row in table]
    if not sparse.issparse(table):
        try:
            table = containers.to_numpy(table, "attributes").astype(float)
        except (TypeError, ValueError) as error:
            raise UserError(f"attributes must be numbers, as many for each node: {error}") from None
        table = table[:, None] if table.ndim == 1 else table
    matrix = checked_attributes(table, len(ids), "The graph")
    return (matrix if order is None else matrix[np.argsort(order)]), names


def _labelled(graph: Graph, labels: Any) -> tuple[Graph, list[Any]]:
    if isinstance(labels, str):
        raise UserError(f"labels={labels!r} names node data, which only a NetworkX graph has.")
    if isinstance(labels, Iterator):
        raise UserError("labels is an iterator. Pass a list of them, or a dict by node.")
    keys = _keys(labels)
    if isinstance(labels, Mapping | list | tuple):
        values = list(labels.values() if isinstance(labels, Mapping) else labels)
    else:
        array = containers.to_numpy(labels, "labels")
        if array.ndim == 2 and array.shape[1] == 1:
            array = array[:, 0]
        elif is_one_hot(array):
            columns = labels.columns if hasattr(labels, "columns") else range(array.shape[1])
            array = np.array(list(columns), object)[array.argmax(axis=1)]
        values = np.atleast_1d(array).tolist()
    if keys is None and len(values) != len(graph):
        raise UserError(
            f"There are {len(values):,} labels for {len(graph):,} nodes. Write None or -1 for a node without "
            "one, or pass a dict by node."
        )
    nodes = np.arange(len(graph)) if keys is None else positions(keys, graph.ids, "labels")
    known = {}
    for node, value in zip(nodes, map(_plain, values), strict=True):
        if not np.iterable(value) and _is_missing(value):
            continue
        if not isinstance(value, str | numbers.Integral):
            raise UserError(
                f"The node {graph.ids[node]!r} has the label {value!r:.80}. A label is one whole number or "
                "one name. For several labels a node, train configs/ernn_nodes.py."
            )
        known[node] = value
    distinct = set(known.values())
    unknown = {""} | ({-1} if distinct != {-1, 1} else set())
    if -1 in distinct & unknown:
        log.warning("warning: The label -1 means none. If it is a class, pass the labels as text.")
    known = {node: value for node, value in known.items() if value not in unknown}
    if not known:
        return dataclasses.replace(graph, labels=None, class_names=()), []
    written = {class_name(value): value for value in known.values()}
    matrix, names = label_matrix(np.array([*known]), [*map(class_name, known.values())], len(graph), "labels")
    return dataclasses.replace(graph, labels=matrix, class_names=names), [written[name] for name in names]

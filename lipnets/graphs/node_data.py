"""The labels and attributes of nodes, from Python objects: by node, by position, or by a NetworkX name."""

import dataclasses
import numbers
import re
from collections import Counter
from collections.abc import ItemsView, Iterator, Mapping
from typing import Any

import numpy as np
from scipy import sparse

from lipnets.data import containers
from lipnets.data.arrays import class_name, is_one_hot, some
from lipnets.errors import UserError
from lipnets.graphs import spelling
from lipnets.graphs.graph import Graph, checked_attributes
from lipnets.graphs.readers.columns import NODE, Choices
from lipnets.graphs.readers.names import label_matrix, missing_marks


def name_of(value: Any) -> str:
    """The id under which a node is stored: 7, 7.0 and "7" are one node."""
    return class_name(plain(value))


def plain(value: Any) -> Any:
    """A Python value. pandas turns whole numbers into floats wherever one is missing."""
    value = value.tolist() if getattr(value, "ndim", None) == 0 else value  # None, if it is masked
    if isinstance(value, tuple):
        return tuple(map(plain, value))
    return int(value) if isinstance(value, float) and value.is_integer() else value


def is_missing(value: Any) -> bool:
    if isinstance(value, str):
        return not value.strip()
    if np.iterable(value):
        return False
    return value is None or type(value).__name__ in ("NAType", "NaTType") or value != value


def values_of(column: Any) -> list[Any]:
    """NumPy would misread the gaps in an Arrow array."""
    return column.to_pylist() if hasattr(column, "to_pylist") else np.asarray(column, object).tolist()


def by_node(table: Any) -> Any:
    """A view of pairs, such as `graph.nodes(data="age")`, `graph.degree` or `items()`, as a dict."""
    is_view = type(table).__module__ == "networkx.classes.reportviews" or isinstance(table, ItemsView)
    if not is_view or isinstance(table, Mapping):
        return table
    try:
        return dict(iter(table))
    except (TypeError, ValueError):
        raise UserError(f"A {type(table).__name__} does not hold a value for each node.") from None


def keys_of(table: Any) -> list[Any] | None:
    """The nodes of a dict, a series or a data frame; None for what goes by position."""
    if isinstance(table, Mapping):
        return list(table)
    return list(table.index) if hasattr(table, "iloc") else None


def looked_up(graph: Any, labels: Any, attributes: Any) -> tuple[Any, Any]:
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


def positions(keys: list[Any], ids: tuple[str, ...], what: str) -> np.ndarray:
    """Where each of the user's nodes is in the graph."""
    names = [name_of(key) for key in keys]
    places = spelling.find(names, ids)
    counts = Counter(places.tolist())
    for name, place in zip(names, places.tolist(), strict=True):
        if place < 0 or counts[place] > 1:
            fault = ", which the graph lacks" if place < 0 else " more than once"
            raise UserError(f"{what} has the node {name!r:.80}{fault}.")
    return places


def with_attributes(graph: Graph, table: Any, choices: Choices) -> Graph:
    if isinstance(table, str):
        raise UserError(f"attributes={table!r} names node data, which only a NetworkX graph has.")
    ids, order = graph.ids, None
    columns = _columns(table)
    if not choices.earlier_rules:
        _check_no_ids(table, {k: v for k, v in columns.items() if k not in choices.attribute_names}, ids)
    if (keys := keys_of(table)) is not None:
        order = positions(keys, ids, "attributes")
        if len(bare := np.setdiff1d(np.arange(len(ids)), order)):
            raise UserError(f"The node {ids[bare[0]]!r} has no attributes. Every node needs them.")
    names: tuple[str, ...] = ()
    if columns:
        blocks = {name: as_numbers(values, f"The attribute {name!r}") for name, values in columns.items()}
        table = np.hstack([*blocks.values()])
        for name, block in blocks.items():
            names += (name,) if block.shape[1] == 1 else tuple(f"{name}[{i}]" for i in range(block.shape[1]))
    elif not sparse.issparse(table):
        table = as_numbers(list(table.values()) if isinstance(table, Mapping) else table, "attributes")
    matrix = checked_attributes(table, len(ids), "The graph")
    matrix = matrix if order is None else matrix[np.argsort(order)]
    return dataclasses.replace(graph, attributes=matrix, attribute_names=names)


def _columns(table: Any) -> dict[str, Any]:
    """Those of a table that names them: a frame, or a dict or a list that has a dict for each node."""
    rows = list(table.values()) if isinstance(table, Mapping) else table
    if isinstance(rows, list | tuple) and all(isinstance(row, Mapping) for row in rows):
        keys = dict.fromkeys(key for row in rows for key in row)
        return {str(key): [row.get(key) for row in rows] for key in keys}
    if not hasattr(table, "columns"):
        return {}
    names = containers.column_names(table)
    if len(set(names)) < len(names):
        raise UserError(f"attributes has several columns named {Counter(names).most_common(1)[0][0]!r}.")
    return dict(zip(names, frame_columns(table), strict=True))


def frame_columns(frame: Any) -> list[Any]:
    """Of pandas, Arrow or Polars."""
    if hasattr(frame, "iloc"):
        return [column for _, column in frame.items()]
    return [frame[name] for name in containers.column_names(frame)]


def _check_no_ids(table: Any, columns: dict[str, Any], ids: tuple[str, ...]) -> None:
    """Ids among the values would be read as an attribute, and the rows in the wrong order."""

    def are_ids(values: list[Any]) -> bool:
        return len(values) == len(ids) > 2 and set(map(name_of, values)) == set(ids)

    for name, values in columns.items():
        if name and re.fullmatch(NODE, name.lower()) and are_ids(values_of(values)):
            raise UserError(
                f"The attribute {name!r} holds the nodes' ids. Make it the index, as set_index({name!r}) "
                "does, or leave it out."
            )
    pairs = isinstance(table, list | tuple) and all(isinstance(row, tuple) and len(row) == 2 for row in table)
    if pairs and are_ids([row[0] for row in table]):
        raise UserError(
            "attributes lists pairs that start with the nodes' ids. Pass dict(pairs); or, for two attributes "
            "a node, np.array(pairs)."
        )


def as_numbers(rows: Any, what: str) -> np.ndarray:
    """[nodes, values]. A gap is refused, since nothing can be proved of a value that was made up."""
    if hasattr(rows, "to_pylist") or (hasattr(rows, "iloc") and rows.dtype.kind not in "biufc"):
        rows = values_of(rows)
    if isinstance(rows, np.ndarray) and rows.dtype == object:
        rows = rows.tolist()
    if isinstance(rows, list | tuple):
        if any(row is None or is_masked(row) for row in rows):
            raise UserError(f"{what} is missing or masked at some nodes. Every node needs a number there.")
        rows = [row.toarray().ravel() if sparse.issparse(row) else row for row in rows]
    try:
        array = containers.to_numpy(rows, what)
        if array.dtype.kind in "cmM":
            raise TypeError(f"got {array.dtype}")
        array = array.astype(float)
    except (TypeError, ValueError, OverflowError) as error:
        raise UserError(f"{what} must be numbers, as many for each node: {error}") from None
    if array.ndim not in (1, 2):
        raise UserError(f"{what} must be a number or a vector for each node; got shape {list(array.shape)}.")
    if not np.isfinite(array).all():
        raise UserError(f"{what} is NaN or infinite at some nodes. Every node needs a number there.")
    return array[:, None] if array.ndim == 1 else array


def is_masked(row: Any) -> bool:
    return any(map(np.ma.is_masked, row)) if isinstance(row, list | tuple) else np.ma.is_masked(row)


def with_labels(graph: Graph, labels: Any, choices: Choices) -> tuple[Graph, list[Any]]:
    """The graph, and its classes as the user wrote them."""
    keys, values = keys_of(labels), _label_values(labels)
    if keys is None and len(values) != len(graph):
        raise UserError(
            f"There are {len(values):,} labels for {len(graph):,} nodes. Write None for a node without one, "
            "or pass a dict by node."
        )
    nodes = np.arange(len(graph)) if keys is None else positions(keys, graph.ids, "labels")
    known = {}
    for node, value in zip(nodes, map(plain, values), strict=True):
        if is_missing(value):
            continue
        if not isinstance(value, str | bytes | numbers.Integral):
            raise UserError(
                f"The node {graph.ids[node]!r} has the label {value!r:.80}. A label is one whole number or "
                "one name. For several labels a node, train configs/ernn_nodes.py."
            )
        known[node] = class_name(value) if isinstance(value, bytes) else value
    written = {class_name(value): value for value in known.values()}
    missing = missing_marks(*_usual_marks(set(known.values()), choices), choices, "the labels")
    spelt = {name: name for name in written} if choices.earlier_rules else spelling.merged(written)
    kept = {node: spelt[name] for node, value in known.items() if (name := class_name(value)) not in missing}
    if not kept:
        return dataclasses.replace(graph, labels=None, class_names=()), []
    matrix, names = label_matrix(np.array([*kept]), [*kept.values()], len(graph), "labels")
    return dataclasses.replace(graph, labels=matrix, class_names=names), [written[name] for name in names]


def _usual_marks(values: set[Any], choices: Choices) -> tuple[set[str], set[str]]:
    """The marks that mean no label, and those that may. scikit-learn writes -1 for none."""
    if -1 not in values:
        return set(), set()
    if choices.classes is not None or any(isinstance(value, str) for value in values):
        return {"-1"}, set()
    on_a_scale = values == {-1, 1} or (min(values) < -1 and not choices.earlier_rules)
    return set(), set() if on_a_scale else {"-1"}


def _label_values(labels: Any) -> list[Any]:
    if isinstance(labels, str):
        raise UserError(f"labels={labels!r} names node data, which only a NetworkX graph has.")
    if isinstance(labels, Iterator):
        raise UserError("labels is an iterator. Pass a list of them, or a dict by node.")
    if isinstance(labels, Mapping | list | tuple):
        return list(labels.values() if isinstance(labels, Mapping) else labels)
    if hasattr(labels, "columns") and len(columns := frame_columns(labels)) == 1:
        return values_of(columns[0])
    if hasattr(labels, "type") and hasattr(labels, "to_pylist"):
        return values_of(labels)
    array = labels if np.ma.isMaskedArray(labels) else containers.to_numpy(labels, "labels")
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    elif is_one_hot(array) and not np.ma.is_masked(array):
        names = labels.columns if hasattr(labels, "iloc") else containers.column_names(labels)
        array = np.array(list(names) or range(array.shape[1]), object)[array.argmax(axis=1)]
    return np.atleast_1d(array).tolist()

"""Finds the label among the attributes, where it would give each test example's answer away."""

import dataclasses
import re

import numpy as np
from scipy import sparse

from lipnets.data.arrays import some
from lipnets.graphs.graph import Graph, GraphSet

NAME = r"(label|class|category|group|community|target|y)s?[ _]?(id|name)?"
EVIDENCE = 9  # examples that agree, beyond the largest class and the first of each other class


def without_label(graph: Graph) -> Graph:
    """Without the columns that are named like the label and repeat it."""
    if graph.attributes is None or not (copies := _named_copies(graph)):
        return graph
    return without_columns(graph, copies)


def without_columns(graph: Graph, columns: list[int]) -> Graph:
    assert graph.attributes is not None
    kept = [i for i in range(len(graph.attribute_names)) if i not in columns]
    names = tuple(graph.attribute_names[i] for i in kept)
    return dataclasses.replace(
        graph, attributes=graph.attributes[:, kept] if kept else None, attribute_names=names
    )


def named_like_label(graph: Graph, label_name: str) -> list[int]:
    return [
        i
        for i, name in enumerate(graph.attribute_names)
        if name and (name == label_name or re.fullmatch(NAME, name.strip().lower()))
    ]


def among_nodes(graph: Graph) -> str:
    """Which attributes are the nodes' label, if any."""
    names = {graph.label_name, "label", "Label"} - {""}
    named = [i for i, name in enumerate(graph.attribute_names) if name in names]
    nodes = np.flatnonzero(graph.label_counts == 1)
    classes = graph.classes[nodes]
    return _described(graph, named or _named_copies(graph) or _telling(graph, nodes, classes, classes))


def among_graphs(graphs: GraphSet) -> str:
    """Which attributes are the class of their node's graph, if any."""
    nodes, classes = np.arange(len(graphs.owner)), graphs.classes[graphs.owner]
    return _described(graphs.union, _telling(graphs.union, nodes, classes, graphs.classes))


def _described(graph: Graph, columns: list[int]) -> str:
    names = graph.attribute_names
    return some([repr(names[i]) if names else f"number {i + 1}" for i in columns], 5)


def _by_class(table: sparse.csr_array, classes: np.ndarray) -> tuple[np.ndarray, sparse.csr_array]:
    """The columns that differ between classes but within none, and each class's values in them."""
    _, first, own = np.unique(classes, return_index=True, return_inverse=True)
    typical = table[first]
    varies_within = (table != typical[own]).sum(axis=0) > 0
    varies = (typical != typical[np.zeros(len(first), int)]).sum(axis=0) > 0
    columns = np.flatnonzero(varies & ~varies_within)
    return columns, typical[:, columns]


def _tells_apart(values: sparse.csr_array) -> bool:
    rows = sparse.lil_array(values)
    return len({(*columns, *data) for columns, data in zip(rows.rows, rows.data, strict=True)}) == len(
        rows.rows
    )


def _named_copies(graph: Graph) -> list[int]:
    nodes, named = np.flatnonzero(graph.label_counts == 1), named_like_label(graph, graph.label_name)
    # With one node to a class, any column would pass for a copy.
    if graph.attributes is None or not named or not 4 <= 2 * len(graph.class_names) <= len(nodes):
        return []
    columns, values = _by_class(graph.attributes[nodes][:, named], graph.classes[nodes])
    return [named[column] for i, column in enumerate(columns) if _tells_apart(values[:, [i]])]


def _telling(graph: Graph, nodes: np.ndarray, classes: np.ndarray, examples: np.ndarray) -> list[int]:
    """Columns that spell out every class, as a number or one-hot, on too many `examples` for chance."""
    counts = np.unique(examples, return_counts=True)[1]
    if graph.attributes is None or len(examples) - counts.max(initial=0) - (len(counts) - 1) < EVIDENCE:
        return []
    columns, values = _by_class(graph.attributes[nodes], classes)
    return columns.tolist() if len(columns) and _tells_apart(values) else []

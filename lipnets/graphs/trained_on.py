"""Which nodes, links or graphs taught a model, so that none of them is scored as test data."""

import dataclasses
import itertools
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from lipnets.graphs import spelling
from lipnets.graphs.graph import Graph
from lipnets.seen import Seen, digests

Record = dict[str, Seen]  # by role. That of an old file is empty

ROLES = ("validation", "train")
DISTINCT = 0.9  # if this share of the nodes have attributes of their own, those tell a node under any id
AGREEING = 0.1  # if this share of the known ids have their old attributes or neighbours, it is the old graph


def to_header(record: Record) -> dict[str, str]:
    return {role: seen.to_text() for role, seen in record.items()}


def from_header(header: Mapping[str, Any]) -> Record:
    return {role: Seen.from_text(text) for role, text in header.get("trained_on", {}).items()}


def roles(record: Record, *marks: np.ndarray) -> np.ndarray:
    """Each example's role in training, or "", by any of its digests."""
    found = np.full(len(marks[0]), "", object)
    for role in ROLES:
        found[np.any([record.get(role, Seen()).holds(mark) for mark in marks], axis=0)] = role
    return found


def by_id(*ids: Sequence[str]) -> np.ndarray:
    """The digests of nodes, or of the links between two lists of them."""
    return digests(ascii([*map(spelling.meaning, names)]).encode() for names in zip(*ids, strict=True))


def of_nodes(graph: Graph, split: Mapping[str, np.ndarray], takes_new_nodes: bool) -> Record:
    record, distinct = {}, np.zeros(len(graph), bool)
    if takes_new_nodes:
        rows = _by_attributes(graph, np.arange(len(graph)))
        counts = Counter(rows.tolist())
        distinct = np.array([counts[row] == 1 for row in rows.tolist()])
        distinct &= distinct.mean() >= DISTINCT
    for role in ROLES:
        nodes = split[role]
        marks = [by_id([graph.ids[node] for node in nodes])]
        if takes_new_nodes:
            marks += [*_in_place(graph, nodes), rows[nodes[distinct[nodes]]]]
        record[role] = Seen.of(np.concatenate(marks))
    return record


def node_roles(record: Record, graph: Graph, takes_new_nodes: bool, own: bool = False) -> np.ndarray:
    """`roles` for the nodes that have a label. `own` says that the ids are those of training.

    A model on attributes may get another graph whose nodes are numbered alike, or its own under other ids.
    """
    nodes, found = np.flatnonzero(graph.label_counts), np.full(len(graph), "", object)
    marks = [by_id([graph.ids[node] for node in nodes])]
    if takes_new_nodes:
        in_place = _in_place(graph, nodes)
        agreeing, known = (np.count_nonzero(roles(record, *each) != "") for each in (in_place, marks))
        marks = [*(marks if own or agreeing >= AGREEING * known else in_place), _by_attributes(graph, nodes)]
    found[nodes] = roles(record, *marks)
    return found


def scored(found: np.ndarray | None, labelled: np.ndarray) -> tuple[np.ndarray, dict[str, Any]]:
    """The examples that count in an accuracy, and what a report says of them. None stands for an old file."""
    if found is None:
        return labelled, {"split": "unverified"}
    fresh = labelled & (found == "")
    if labelled.any() and not fresh.any():
        return labelled, {"split": "train" if (found == "train").any() else "validation"}
    return fresh, {"split": "test", "left_out": int((labelled & ~fresh).sum())}


def with_labels_at(graph: Graph, kept: np.ndarray) -> Graph:
    if graph.labels is None:
        return graph
    labels = graph.labels.multiply(kept[:, None]).tocsr()
    labels.eliminate_zeros()
    return dataclasses.replace(graph, labels=labels)


def attribute_bytes(graph: Graph, nodes: np.ndarray) -> list[bytes]:
    assert graph.attributes is not None
    table = graph.attributes[nodes].sorted_indices()
    table.eliminate_zeros()
    entries = np.rec.fromarrays([table.indices, table.data], formats="<i8,<f4").tobytes()
    ends = (12 * table.indptr.astype(int)).tolist()
    return [entries[start:end] for start, end in itertools.pairwise(ends)]


def _by_attributes(graph: Graph, nodes: np.ndarray) -> np.ndarray:
    return digests(b"attributes" + row for row in attribute_bytes(graph, nodes))


def _in_place(graph: Graph, nodes: np.ndarray) -> list[np.ndarray]:
    """Each node's id with its attributes, and with its neighbours' ids."""
    ids, edges = [ascii(spelling.meaning(name)) for name in graph.ids], graph.adjacency
    near = (
        sorted(ids[i] for i in edges.indices[edges.indptr[node] : edges.indptr[node + 1]]) for node in nodes
    )
    return [
        digests(
            ids[node].encode() + row for node, row in zip(nodes, attribute_bytes(graph, nodes), strict=True)
        ),
        digests(
            " ".join(["near", ids[node], *ends]).encode() for node, ends in zip(nodes, near, strict=True)
        ),
    ]

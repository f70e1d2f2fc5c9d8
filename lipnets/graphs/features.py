"""What the network reads of a node: its adjacency row or its diffused row, and its attributes.

ERNN's Lipschitz bound is about these rows. It says nothing of how far a flip moves a diffused row.
"""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import sparse

from lipnets.errors import UserError
from lipnets.graphs.graph import Graph, fingerprint

KINDS = ("adjacency", "diffused")
TOLERANCE = 1e-4  # a walk ends where it has less mass than this for each edge, which bounds a row's work
LONGEST_WALK = 32
BLOCK = 256  # nodes diffused at once


def with_self_loops(adjacency: sparse.csr_array) -> sparse.csr_array:
    return adjacency + sparse.eye_array(adjacency.shape[0], dtype=np.float32, format="csr")


def scaled(matrix: sparse.csr_array, by_row: np.ndarray) -> sparse.csr_array:
    return sparse.csr_array(sparse.diags_array(by_row.astype(np.float32)) @ matrix)


def unit_length(matrix: sparse.csr_array) -> sparse.csr_array:
    """Each row at an L2 norm of 1, or 0."""
    lengths = np.sqrt(matrix.astype(float).power(2).sum(axis=1))
    return scaled(matrix, 1 / np.maximum(lengths, 1e-30))


def keep_largest(matrix: sparse.csr_array, keep: int) -> sparse.csr_array:
    """Each row's `keep` largest entries. Ties at the cut go by their place in the row."""
    for row in np.flatnonzero(np.diff(matrix.indptr) > keep):
        values = matrix.data[matrix.indptr[row] : matrix.indptr[row + 1]]
        values[np.argpartition(values, -keep)[:-keep]] = 0
    matrix.eliminate_zeros()
    return matrix.copy()  # lets go of the longer arrays


@dataclasses.dataclass(frozen=True)
class _Edges:
    """Equal by content, so that the cache serves a copy of a graph and not an edited one."""

    digest: str
    adjacency: sparse.csr_array = dataclasses.field(compare=False)


def diffused(
    graph: Graph, restart: float, keep: int, columns: tuple[int, ...] | None = None
) -> sparse.csr_array:
    """The square roots of each node's `keep` largest personalised PageRank scores, among `columns`.

    The walk's start does not count as a visit, and the roots even out the rest: otherwise a row is
    mostly its own node, which teaches nothing about any other.
    """
    return _diffused(_Edges(fingerprint(graph.adjacency), graph.adjacency), restart, keep, columns)


@functools.lru_cache(maxsize=4)
def _diffused(edges: _Edges, restart: float, keep: int, columns: tuple[int, ...] | None) -> sparse.csr_array:
    looped = with_self_loops(edges.adjacency)
    degrees = np.diff(looped.indptr)
    step, blocks = scaled(looped, (1 - restart) / degrees), []
    for start in range(0, len(degrees), BLOCK):
        walking = step[start : start + BLOCK]
        visits = sparse.csr_array(walking.shape, dtype=np.float32)
        for _ in range(LONGEST_WALK):
            visits = visits + walking
            walking.data[walking.data < TOLERANCE * degrees[walking.indices]] = 0
            walking.eliminate_zeros()
            if not walking.nnz:
                break
            walking = walking @ step
        blocks.append(keep_largest(visits if columns is None else visits[:, np.array(columns)], keep).sqrt())
    return sparse.vstack(blocks, format="csr")


def structure(
    graph: Graph, settings: Mapping[str, Any], columns: tuple[int, ...] | None = None
) -> sparse.csr_array:
    """The rows that a config's `graph` section asks for, before any scaling."""
    if settings["rows"] not in KINDS:
        raise UserError(f"graph.rows must be {' or '.join(KINDS)}; got {settings['rows']!r}.")
    if settings["rows"] == "diffused":
        return diffused(graph, settings["restart"], settings["keep"], columns)
    looped = with_self_loops(graph.adjacency)
    return looped if columns is None else looped[:, list(columns)]


def with_attributes(rows: sparse.csr_array, graph: Graph, settings: Mapping[str, Any]) -> sparse.csr_array:
    if not settings["attributes"]:
        return rows
    if graph.attributes is None:
        raise UserError("graph.attributes is set, but the data has no node attributes.")
    return sparse.hstack([rows, unit_length(graph.attributes)], format="csr")


def node_rows(graph: Graph, settings: Mapping[str, Any]) -> sparse.csr_array:
    """A row for each node: 0/1 with a self-loop, or diffused and of unit length."""
    rows = structure(graph, settings)
    return with_attributes(unit_length(rows) if settings["rows"] == "diffused" else rows, graph, settings)

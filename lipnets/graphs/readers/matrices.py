"""Graphs as named matrices, in `.npz` files (nodes count from 0) and `.mat` files (from 1)."""

import io
import re
import subprocess
import sys
from collections.abc import Collection
from typing import TypeAlias

import numpy as np
from scipy import sparse

from lipnets.data.arrays import class_name, numerals
from lipnets.data.readers import npz
from lipnets.errors import UserError
from lipnets.graphs.graph import Graph, GraphPair, checked_attributes, indicator, undirected
from lipnets.graphs.readers import mat_process, text_file
from lipnets.graphs.readers.columns import Choices
from lipnets.graphs.readers.names import read_labels
from lipnets.io import limits
from lipnets.io.file_tree import Tree
from lipnets.io.streams import reading

ADJACENCY = ("", "adj", "adj_matrix", "adjacency", "network", "net", "graph", "a")
LABELS = ("labels", "label", "group", "y", "gnd")
ATTRIBUTES = ("attr", "attr_matrix", "attributes", "features", "fea", "x")
MAT_SECONDS = 300
_PIECES = ("data", "shape", "row", "col", "indices", "indptr", "format", "_is_array")

AnyMatrix: TypeAlias = np.ndarray | sparse.coo_array


def compressed(
    data: np.ndarray, indices: np.ndarray, indptr: np.ndarray, shape: Collection[int], origin: str
) -> sparse.coo_array:
    """A CSR matrix from a file's arrays. SciPy's `check_format` passes some that then crash its C code."""
    limits.check(max(map(int, shape)), limits.NODES, "rows or columns", origin)
    if not {indices.dtype.kind, indptr.dtype.kind} <= set("iu") or (np.diff(indptr.astype(int)) < 0).any():
        raise ValueError("its indices are not whole numbers in order")
    rows = np.repeat(np.arange(len(indptr) - 1), np.diff(np.clip(indptr.astype(int), 0, len(indices))))
    return sparse.coo_array((data.astype(float), (rows, indices)), tuple(map(int, shape)))


def _matrices(arrays: npz.Arrays) -> dict[str, AnyMatrix | None]:
    """By name: the sparse matrices, the plain arrays that can be part of a graph, and None for others."""
    found: dict[str, AnyMatrix | None] = {}
    pieces = set[str]()
    for key in arrays.keys:
        stem = re.fullmatch(r"(|.*[._])data", key)
        if stem and f"{stem[1]}shape" in arrays.keys:
            part = {k.removeprefix(stem[1]): k for k in arrays.keys if k.startswith(stem[1])}
            data, shape = arrays.whole(key), arrays.whole(part["shape"])
            if "row" in part:
                positions = arrays.whole(part["row"]), arrays.whole(part["col"])
                matrix = sparse.coo_array((data.astype(float), positions), tuple(shape))
            else:
                flipped = "format" in part and arrays.whole(part["format"]).item() in ("csc", b"csc")
                indices, indptr = arrays.whole(part["indices"]), arrays.whole(part["indptr"])
                matrix = compressed(data, indices, indptr, shape[:: -1 if flipped else 1], arrays.origin)
                matrix = matrix.T if flipped else matrix
            limits.check(max(matrix.shape), limits.NODES, "rows or columns", arrays.origin)
            found[stem[1][:-1]] = matrix
            pieces |= {stem[1] + piece for piece in _PIECES}
        elif key.lower() in (*ADJACENCY, *LABELS, *ATTRIBUTES):
            found[key] = arrays.whole(key)
    others = [key.removesuffix(mat_process.SKIPPED) for key in arrays.keys if key not in pieces]
    return dict.fromkeys(others) | found


def _warn_of_unused(tree: Tree, name: str, keys: Collection[str], used: Collection[str | None]) -> None:
    if unused := sorted(set(keys).difference(used)):
        tree.warn(f"Skipping {len(unused):,} key(s) of {tree.origin(name)}: {text_file.shown(unused)}.")


def _read(tree: Tree, name: str) -> dict[str, AnyMatrix | None]:
    if name.lower().endswith(".npz"):
        with npz.open_arrays(tree, name) as arrays:
            return _matrices(arrays)
    origin, content = tree.origin(name), tree.read(name)
    if content.startswith(b"MATLAB 7.3"):
        raise UserError(f"{origin} is a version 7.3 file, which SciPy cannot read. Save it with -v7.")
    with reading(origin):
        command = [sys.executable, "-P", mat_process.__file__]
        done = subprocess.run(command, input=content, capture_output=True, timeout=MAT_SECONDS, check=False)
        if done.returncode:
            raise ValueError(
                (done.stderr.decode(errors="replace").splitlines() or ["its reader crashed"])[-1]
            )
        return _matrices(npz.Arrays(io.BytesIO(done.stdout), origin))


def _dense(matrix: AnyMatrix) -> np.ndarray:
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()


def _adjacency(matrix: AnyMatrix, origin: str) -> sparse.csr_array:
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
        raise UserError(
            f"{origin} has an adjacency matrix of shape {list(matrix.shape)}, which is not square."
        )
    entries = sparse.coo_array(matrix)
    if not np.isfinite(entries.data).all():
        raise UserError(f"{origin} has an adjacency matrix with NaN or infinity.")
    sources, targets = entries.nonzero()
    return undirected(sources, targets, matrix.shape[0], origin)


def _labels(
    matrix: AnyMatrix, nodes: int, first: int, choices: Choices, origin: str
) -> tuple[sparse.csr_array | None, tuple[str, ...]]:
    """From a class for each node, or from a column for each class."""
    if matrix.shape in ((nodes,), (nodes, 1), (1, nodes)):
        values = _dense(matrix).ravel()
        if values.dtype.kind in "SU":
            names = [class_name(value).strip() for value in values]
        elif (values[~np.isnan(values)] % 1 != 0).any():
            raise UserError(f"{origin} has labels that are not whole numbers.")
        else:
            names = ["NaN" if np.isnan(value) else str(int(value)) for value in values]
        return read_labels(np.arange(nodes), names, nodes, choices, origin)
    if matrix.ndim != 2 or matrix.shape[0] != nodes:
        raise UserError(f"{origin} has labels of shape {list(matrix.shape)} for {nodes:,} nodes.")
    limits.check(matrix.shape[1], limits.CLASSES, "classes", origin)
    shares = (sparse.coo_array(matrix).data % 1 > 0).any() and not choices.earlier_rules
    if matrix.max() > 1 or shares:
        raise UserError(
            f"{origin} has {matrix.shape[1]:,} columns of labels, with values up to {matrix.max():g}. Save "
            "one label for each node, or a column of 0 and 1 for each class."
        )
    rows, columns = (matrix > 0).nonzero()
    return indicator(rows, columns, matrix.shape), numerals(matrix.shape[1], first)


def read_graph(tree: Tree, name: str, choices: Choices) -> Graph:
    origin, first, found = tree.origin(name), int(name.lower().endswith(".mat")), _read(tree, name)
    spelt = {key.lower(): key for key, matrix in found.items() if matrix is not None}
    used = [next((spelt[k] for k in keys if k in spelt), None) for keys in (ADJACENCY, LABELS, ATTRIBUTES)]
    adjacency, given, attributes = (None if key is None else found[key] for key in used)
    if adjacency is None:
        raise UserError(f"{origin} holds no matrix named {', '.join(ADJACENCY[1:])}; it has {sorted(found)}.")
    with reading(origin):
        adjacency = _adjacency(adjacency, origin)
        nodes = adjacency.shape[0]
        marks, names = (None, ()) if given is None else _labels(given, nodes, first, choices, origin)
        attributes = None if attributes is None else checked_attributes(attributes, nodes, origin)
    _warn_of_unused(tree, name, found, used)
    return Graph(adjacency, numerals(nodes, first), marks, names, attributes)


def read_pair(tree: Tree, name: str) -> GraphPair:
    """Two adjacency matrices, the links `gnd` from 1, and optionally the anchors `H`, [second, first]."""
    origin, held = tree.origin(name), _read(tree, name)
    found = {key: matrix for key, matrix in held.items() if matrix is not None}
    keys = [
        k for k, m in found.items() if m.ndim == 2 and m.shape[0] == m.shape[1] > 1 and k not in ("H", "gnd")
    ]
    keys = [key for key in keys if not re.search("feat|label", key)]
    if len(keys) != 2 or "gnd" not in found or found["gnd"].shape[1:] != (2,):
        raise UserError(
            f"{origin} needs two adjacency matrices and gnd, their links; it has {sorted(found)}."
        )
    with reading(origin):
        links, prior = _dense(found["gnd"]).astype(int) - 1, found.get("H")
        if prior is not None and prior.shape[::-1] != tuple(found[key].shape[0] for key in keys):
            keys.reverse()
        graphs = []
        for key, column in zip(keys, links.T, strict=True):
            nodes, extra = found[key].shape[0], found.get(f"{key}_node_feat")
            if column.min() < 0 or column.max() >= nodes:
                raise UserError(f"gnd in {origin} must count the nodes of {key} from 1 to {nodes:,}.")
            attributes = None if extra is None else checked_attributes(extra, nodes, origin)
            graphs.append(Graph(_adjacency(found[key], origin), numerals(nodes, 1), attributes=attributes))
        # Some files hold similarities in H. Only a 0/1 matrix lists anchors.
        anchored = isinstance(prior, sparse.coo_array) and prior.nnz and np.isin(prior.data, (0, 1)).all()
        used = [*keys, *(f"{key}_node_feat" for key in keys), "gnd", "H" if anchored else None]
        _warn_of_unused(tree, name, held, used)
        if prior is None or not anchored:
            return GraphPair(graphs[0], graphs[1], np.unique(links, axis=0))
        if prior.shape != (len(graphs[1]), len(graphs[0])):
            raise UserError(f"H in {origin} has the shape {list(prior.shape)}, which fits neither graph.")
        anchors = np.stack(prior.nonzero()[::-1], axis=1)
        links, where = np.unique(np.concatenate([anchors, links]), axis=0, return_index=True)
        return GraphPair(graphs[0], graphs[1], links, where < len(anchors))

"""One small graph, and one small set of graphs, in each format."""

import collections
import pickle

import numpy as np
import scipy.io
from scipy import sparse

EDGES = [(1, 2), (0, 1), (2, 0), (2, 3), (3, 4)]
CLASSES = np.array([0, 0, 1, 1, 2, 2])  # node 5 has no edge
ATTRIBUTES = np.arange(12.0).reshape(6, 2)
DIRECTED = sparse.csr_matrix((np.full(5, 2.0), tuple(np.transpose(EDGES))), (6, 6))
ADJACENCY = ((DIRECTED + DIRECTED.T) > 0).toarray()


def write(folder, **files):
    folder.mkdir(exist_ok=True)
    for name, content in files.items():
        path = folder / (name if "." in name else f"{name}.csv")
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def lines(rows, separator=","):
    return "".join(separator.join(map(str, row)) + "\n" for row in rows)


def edge_list(folder):
    attributes = lines([i, *row] for i, row in enumerate(ATTRIBUTES))
    return write(folder, edges=lines(EDGES), labels=lines(enumerate(CLASSES)), features=attributes)


def planetoid(folder):
    neighbours = collections.defaultdict(
        list, {i: 2 * np.flatnonzero(row).tolist() for i, row in enumerate(ADJACENCY)}
    )
    x, y, tested = sparse.csr_matrix(ATTRIBUTES), np.eye(3, dtype=np.int32)[CLASSES], [5, 3, 4]
    parts = {"graph": neighbours, "allx": x[:3], "ally": y[:3], "tx": x[tested], "ty": y[tested]}
    files = {f"ind.toy.{name}": pickle.dumps(part, 2) for name, part in parts.items()}
    return write(folder, **files, **{"ind.toy.test.index": lines(zip(tested))})


def npz(folder):
    matrices = {"adj": DIRECTED, "attr": sparse.csr_matrix(ATTRIBUTES)}
    arrays = {
        f"{name}_{part}": getattr(m, part)
        for name, m in matrices.items()
        for part in ("data", "indices", "indptr", "shape")
    }
    np.savez(write(folder) / "toy.npz", labels=CLASSES, idx_to_node={0: "pickled"}, **arrays)
    return folder


def mat(folder):
    content = {
        "network": DIRECTED,
        "group": sparse.csc_matrix(np.eye(3)[CLASSES]),
        "Attributes": ATTRIBUTES,
        "note": "text",
    }
    scipy.io.savemat(write(folder) / "toy.mat", content)
    return folder


def tu(folder, **changes):
    """A triangle and a path."""
    edges = [(1, 2), (2, 1), (2, 3), (3, 2), (1, 3), (3, 1), (4, 5), (5, 4)]
    parts = {
        "A": lines(edges, ", "),
        "graph_indicator": "1\n1\n1\n2\n2\n",
        "graph_labels": "+1\n-1\n",
        "node_labels": "7\n7\n3\n3\n7\n",
        "edge_labels": "0\n0\n5\n5\n0\n0\n5\n5\n",
    }
    return write(folder, **{f"TOY_{name}.txt": text for name, text in (parts | changes).items()})

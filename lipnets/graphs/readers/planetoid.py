"""The Planetoid files of Yang et al. (2016): `ind.NAME.graph` and the pickles beside it."""

from typing import Any

import numpy as np
from scipy import sparse

from lipnets.data.arrays import numerals
from lipnets.errors import UserError
from lipnets.graphs.graph import Graph, checked_attributes, indicator, undirected
from lipnets.graphs.readers import text_file
from lipnets.graphs.readers.matrices import compressed
from lipnets.io import limits, pickles
from lipnets.io.file_tree import Tree
from lipnets.io.streams import reading

MARK = r"ind\..+\.graph"
PARTS = ("graph", "allx", "tx", "ally", "ty", "test.index")


def read_graph(tree: Tree, name: str) -> Graph:
    stem, origin = name.removesuffix("graph"), tree.origin(name)
    for part in PARTS:
        if stem + part not in tree.sizes:
            raise UserError(f"{tree.origin(stem + part)} is missing. Name the folder with all of its files.")
    tree.mark_spare([stem + "x", stem + "y"])  # they repeat the first rows of allx and ally

    def load(part: str) -> Any:
        with reading(tree.origin(stem + part)):
            value = pickles.load(tree.read(stem + part), tree.origin(stem + part))
            if isinstance(value, pickles.Sparse):
                data, indices, indptr, shape = value.parts()
                return compressed(data, indices, indptr, shape, tree.origin(stem + part))
            return value if part == "graph" else sparse.coo_array(value)

    with reading(tree.origin(stem + "test.index")):
        rows = [fields for _, fields in text_file.TextFile(tree, stem + "test.index", limits.NODES)]
        if any(len(fields) > 1 for fields in rows):
            raise UserError(f"{tree.origin(stem + 'test.index')} needs one node a line, and nothing else.")
        tested = np.array([int(fields[0]) for fields in rows])
    with reading(origin):
        neighbours = load("graph")
        limits.check(sum(map(len, neighbours.values())), limits.EDGES, "edges", origin)
        edges = np.array([(node, other) for node, others in neighbours.items() for other in others], int)
        x, y = (sparse.vstack([load(f"all{part}"), load(f"t{part}")], format="coo") for part in "xy")
        # The test nodes' rows come last, in the order of test.index. Ids that it skips have no row.
        node_of_row = np.r_[np.arange(x.shape[0] - len(tested)), tested]
        if len(np.unique(node_of_row)) != x.shape[0] or x.shape[0] != y.shape[0]:
            raise UserError(f"{tree.origin(stem + 'test.index')} does not match the files beside it.")
        nodes = int(max(edges.max(), node_of_row.max(), *neighbours)) + 1
        adjacency = undirected(edges[:, 0], edges[:, 1], nodes, origin)
        limits.check(y.shape[1], limits.CLASSES, "classes", origin)
        labels = indicator(node_of_row[y.nonzero()[0]], y.nonzero()[1], (nodes, y.shape[1]))
        attributes = sparse.coo_array((x.data, (node_of_row[x.row], x.col)), (nodes, x.shape[1]))
        attributes = checked_attributes(attributes, nodes, origin)
    return Graph(adjacency, numerals(nodes), labels, numerals(y.shape[1]), attributes)

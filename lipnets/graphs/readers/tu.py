"""The TU format for sets of graphs: `NAME_A.txt` and the files beside it, with ids from 1."""

import itertools

import numpy as np
from scipy import sparse

from lipnets.data.arrays import numerals
from lipnets.errors import UserError
from lipnets.graphs.graph import Graph, GraphSet, checked_attributes, undirected
from lipnets.graphs.readers import text_file
from lipnets.graphs.readers.columns import counts_rows
from lipnets.graphs.readers.names import label_matrix
from lipnets.io import limits
from lipnets.io.delimited import Cells
from lipnets.io.file_tree import Tree

MARK = r".+_A\.(txt|csv)"


def _numbers(tree: Tree, name: str, most_lines: int, columns: int, earlier_rules: bool) -> np.ndarray:
    """A table of exactly `columns` columns, or for 0 of any number of them."""
    table = text_file.TextFile(tree, name, most_lines, earlier_rules)
    origin, width = table.origin, columns or table.width
    too_wide = UserError(
        f"{origin} starts with {text_file.shown(table.first)}, but each of its lines must hold only "
        f"{columns or 'its'} value(s). Fill in empty cells, and save it without row numbers (pandas: "
        "index=False; R: row.names=FALSE)."
    )
    if not table.first[0] or table.width > width:
        raise too_wide
    header = all(field[:1].isalpha() and not text_file.is_missing(field) for field in table.first)

    def checked(record: Cells) -> Cells:
        line, fields = record
        if len(fields) != width:
            raise UserError(f"{origin}, line {line}, is not a row of {width} number(s): {fields!r:.80}.")
        return record

    values = table.numbers(map(checked, itertools.islice(table, header, None)), np.float64)
    if not columns and width > 1 and counts_rows(values[:, 0].tolist()):
        raise too_wide
    return values


def _node_labels(marks: np.ndarray, origin: str) -> tuple[sparse.csr_array, tuple[str, ...]]:
    """A node has a label for each column, as in PyTorch Geometric."""
    nodes, columns = marks.shape
    names = [f"{i + 1}:{mark}" if columns > 1 else str(mark) for row in marks for i, mark in enumerate(row)]
    return label_matrix(np.repeat(np.arange(nodes), columns), names, nodes, origin)


def read_set(tree: Tree, name: str, needs_classes: bool = True, earlier_rules: bool = False) -> GraphSet:
    stem, suffix = name[: -len("_A.txt")], name[-len("txt") :]
    spelt = {other.lower(): other for other in tree.sizes}

    def file(part: str) -> str:
        usual = f"{stem}_{part}.{suffix}"
        return usual if usual in tree.sizes else spelt.get(usual.lower(), usual)

    def integers(part: str, columns: int = 1, count: int | None = None) -> np.ndarray:
        origin = tree.origin(file(part))
        if file(part) not in tree.sizes:
            raise UserError(f"{origin} is missing. Name the folder with all of the set's files.")
        most = limits.EDGES if part in ("A", "edge_labels") else limits.NODES
        table = _numbers(tree, file(part), most, columns, earlier_rules)
        if (table % 1 != 0).any() or np.abs(table).max() >= 2**31:
            raise UserError(f"{origin} must hold whole numbers.")
        if count not in (None, len(table)):
            raise UserError(f"{origin} has {len(table):,} lines, where the other files call for {count:,}.")
        return table[:, 0].astype(int) if columns == 1 else table.astype(int)

    origin, owner, edges = tree.origin(name), integers("graph_indicator") - 1, integers("A", 2) - 1
    nodes = len(owner)
    if owner[0] != 0 or not np.isin(np.diff(owner), (0, 1)).all():
        raise UserError(f"{tree.origin(file('graph_indicator'))} must number the graphs in order, from 1.")
    if edges.min() < 0 or edges.max() >= nodes:
        raise UserError(f"{origin} must count its nodes from 1 to {nodes:,}.")
    if len(across := edges[owner[edges[:, 0]] != owner[edges[:, 1]]]):
        raise UserError(f"{origin} joins the nodes {across[0] + 1}, which lie in different graphs.")
    values, classes = np.empty(0), np.full(owner[-1] + 1, -1)
    if needs_classes or file("graph_labels") in tree.sizes:
        values, classes = np.unique(integers("graph_labels", count=len(classes)), return_inverse=True)

    kinds, marks, attributes = np.zeros(len(edges), int), np.zeros((nodes, 1), int), None
    kind_names: tuple[str, ...] = ()
    if file("edge_labels") in tree.sizes:
        # With several columns, each combination is a kind.
        combinations, kinds = np.unique(integers("edge_labels", 0, len(edges)), axis=0, return_inverse=True)
        kinds, kind_names = kinds.ravel(), tuple(",".join(map(str, row)) for row in combinations)
    if labelled := file("node_labels") in tree.sizes:
        marks = integers("node_labels", 0, nodes)
    if file("node_attributes") in tree.sizes:
        table = _numbers(tree, file("node_attributes"), limits.NODES, 0, earlier_rules)
        attributes = checked_attributes(table, nodes, tree.origin(file("node_attributes")))
    adjacency = undirected(edges[:, 0], edges[:, 1], nodes, origin)
    pairs, first, pair = np.unique(np.sort(edges, axis=1), axis=0, return_index=True, return_inverse=True)
    if (clashes := kinds != kinds[first][pair.ravel()]).any() and not earlier_rules:
        raise UserError(
            f"{origin} lists the edge {edges[clashes.argmax()] + 1} under two labels, and edges have no "
            f"direction here. Give both lines one label, or remove {file('edge_labels')}."
        )
    upper = sparse.triu(sparse.coo_array((kinds[first] + 1, tuple(pairs.T)), (nodes, nodes)), 1)
    labels, names = _node_labels(marks, origin)
    union = Graph(adjacency, numerals(nodes, 1), labels, names, attributes)
    both_ways = sparse.csr_array(upper + upper.T)
    return GraphSet(union, owner, both_ways, classes, tuple(map(str, values)), kind_names, labelled)

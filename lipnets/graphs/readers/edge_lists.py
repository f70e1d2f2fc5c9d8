"""Edge lists, with the text files of labels, attributes and anchor links that go with them.

A word in a file's name gives its role, such as `edge`, `label`, `class`, `attr`, `feat` or `anchor`. A line
with one id is an isolated node. The attributes of a text file are read densely.
"""

import array
import logging
import re
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from scipy import sparse

from lipnets.data.arrays import numbers_first
from lipnets.data.io import limits
from lipnets.data.io.file_tree import Tree
from lipnets.errors import UserError
from lipnets.graphs.graph import Graph, GraphPair, checked_attributes, undirected
from lipnets.graphs.readers import attribute_tables, columns, tables
from lipnets.graphs.readers.columns import ANCHORS, EDGES, LABELS, Choices, Role
from lipnets.graphs.readers.names import plain_ids, read_labels
from lipnets.graphs.readers.tables import Table

log = logging.getLogger(__name__)

# What a file's name says that it holds. The first that fits counts, and any other text file holds edges.
CONTENTS = {
    "notes": r"readme|licen[cs]e|\.(md|json|npz|mat|pdf|png|py)$",
    "content": r"\.content",
    "anchors": r"anchor|align|match|mapping|truth",
    "labels": r"label|class|group|communit",
    "attributes": r"attr|feat",
    "edges": r"edge|cites|link",
    "other": "",
}


class Pairs(NamedTuple):
    """Two columns of a table, as indices into each column's names."""

    left: np.ndarray
    right: np.ndarray
    left_names: list[str]
    right_names: list[str]


def files(tree: Tree) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {kind: [] for kind in CONTENTS}
    for name in sorted(tree.sizes):
        own = name.rpartition("/")[2].lower()
        found[next(kind for kind, pattern in CONTENTS.items() if re.search(pattern, own))].append(name)
    found["edges"] = found["edges"] or found["other"] or (list(tree.sizes) if len(tree.sizes) == 1 else [])
    return {kind: names if kind == "edges" or len(tree.sizes) > 1 else [] for kind, names in found.items()}


def _pairs(tree: Tree, name: str, role: Role, choices: Choices, known: Collection[str] = ()) -> Pairs:
    """Two columns: those that the user or the header names, or the first two. An absent right field is ""."""
    table = Table(tree, name)
    origin, first, rows = table.origin, table.first, iter(table)
    number, _ = next(rows)
    chosen, by_name = columns.chosen(table, role, choices) or (None, False)
    named = None if chosen else columns.named(table, role, known)
    left, right = chosen or named or (0, 1)
    extras = None if chosen or named else columns.Extras()
    _check_layout(table, role, extras is not None)
    names: tuple[dict[str, int], dict[str, int]] = ({}, {})
    codes = array.array("i")

    def add(number: int, fields: list[str]) -> None:
        if len(fields) > len(first) and (named or by_name):
            raise columns.unclear(table, role, "has more columns than the header", number)
        if len(fields) > 2 and extras and role is LABELS:
            raise columns.unclear(table, role, f"has {len(fields)} columns", number)
        if left >= len(fields) or not fields[left]:
            raise UserError(f"{origin}, line {number}, lacks its first node.")
        other = fields[right] if right < len(fields) else ""
        if not other and role is EDGES:
            table.note("name one node, and so no edge", number, fields[left])
        codes.append(names[0].setdefault(fields[left], len(names[0])))
        codes.append(names[1].setdefault(other, len(names[1])))
        if extras:
            extras.add(fields)

    for line, fields in rows:
        add(line, fields)
    # R's write.table leaves the row names out of its header, which shifts the header's words.
    words = first if len(first) < table.width else [first[i] for i in (left, right) if i < len(first)]
    if extras and table.width > 2 and not all(map(tables.is_number, names[0])):
        _check_extras(table, role, extras, names, codes)
    # Above row numbers that the user left out, anything but a number starts a header, such as pandas' `,0,1`.
    below = [row[0] for _, row in table.head[1:]]
    above_numbers = min(left, right) > 0 and not tables.is_number(first[0]) and all(map(str.isdigit, below))
    header = by_name or above_numbers or _is_header(table, words, bool(named), names, known)
    if named and not header and (left, right) != (0, 1):
        raise UserError(f"{origin} has nodes named like its header, {tables.shown(first)}. Rename them.")
    if not header:
        # As data, pandas' header would make node 0 the only one that is listed twice.
        twice = role is not EDGES and "0" in names[0] and 2 * len(names[0]) == len(codes)
        columns.warn_of_numbered_header(table, () if twice else names)
        add(number, first)
    for word in sorted(table.commented & {*names[0], *names[1], *known})[:1]:
        raise UserError(
            f"{origin} has lines that start with the name {word!r:.80}, which would start a comment. "
            "Put such names in double quotes."
        )
    if not codes:
        raise UserError(f"{origin} holds only a header: {tables.shown(first)}.")
    if role is not EDGES and not any(names[1]):
        empty = f"{origin} has nothing in column {right + 1}."
        if role is ANCHORS:
            raise UserError(f"{empty} Give {role.needs} in each line.")
        log.warning("warning: %s So no node has a label.", empty)
    if extras:
        _check_extras(table, role, extras, names, codes)
    if not chosen:
        columns.warn_of_unused(table, (left, right), max(extras.widths) if extras else len(first), header)
    limits.check(len(codes) // 2, limits.EDGES, "lines", origin)
    pairs = np.array(codes, np.int32).reshape(-1, 2)
    return Pairs(pairs[:, 0], pairs[:, 1], list(names[0]), list(names[1]))


def _check_layout(table: Table, role: Role, unsettled: bool) -> None:
    """Refuses, by its first lines, a table that is no list of pairs."""
    width, lines = table.width, len(table.head)
    if role is LABELS and width < 2:
        raise UserError(f"{table.origin} has one column. Give a node and its label in each line.")
    if not unsettled or width <= 2:
        return
    if role is LABELS or not table.first[0]:
        raise columns.unclear(table, role, f"has {width} columns, and no header that names the two")
    headed = table.first[:3] == ["0", "1", "2"] or not tables.is_number(table.first[0])
    if lines - headed <= width and lines > 1:
        why = f"has {width:,} columns, like an adjacency matrix or a 2 x E array (give one pair a line)"
        raise columns.unclear(table, role, why, next(n for n, row in table.head if len(row) == width))


def _check_extras(
    table: Table, role: Role, extras: columns.Extras, names: tuple[Collection[str], ...], codes: array.array
) -> None:
    # Tables that were joined count their rows again and again.
    counting = np.count_nonzero(np.diff(codes[::2]) == 1) > 0.8 * extras.lines
    if max(extras.widths, default=0) > 2 and (why := extras.doubt(names[0], names[1], bool(counting))):
        raise columns.unclear(table, role, why)


def _is_header(
    table: Table, words: list[str], named: bool, names: tuple[Collection[str], ...], known: Collection[str]
) -> bool:
    """A header's words are no numbers and occur nowhere else."""
    if words == ["", "0"]:  # a pandas Series without a name
        return True
    if tables.is_number(words[0]) or any(w in names[0] or w in names[1] or w in known for w in words if w):
        return False
    if named or not words[0] or (names[0] and all(map(tables.is_number, names[0]))):
        return not tables.is_missing(words[0]) or not any(map(tables.is_number, words))
    raise UserError(
        f"{table.origin} starts with {tables.shown(table.first)}, which could be a header or data. "
        "Start it with a header such as source,target or node,label, and with no title above that."
    )


def _single(tree: Tree, names: list[str], what: str) -> str | None:
    if len(names) > 1:
        raise UserError(
            f"{tree.path} holds several files of {what}: {', '.join(names[:4])}. Keep one, or choose by a "
            "part of their names with data.name."
        )
    return names[0] if names else None


def read_graph(tree: Tree, choices: Choices, found: dict[str, list[str]] | None = None) -> Graph:
    found = found or files(tree)
    edge_file, label_file, table_file = (
        _single(tree, names, what)
        for what, names in (
            ("edges", found["edges"]),
            ("labels", found["labels"]),
            ("attributes", found["content"] + found["attributes"]),
        )
    )
    if edge_file is None:
        raise UserError(f"{tree.path} holds no graph. See docs/graph_reference.md for the formats.")
    given = attribute_tables.read(tree, table_file, bool(found["content"]), choices) if table_file else None
    described, origin = given.ids if given else [], tree.origin(edge_file)
    labelled, classes = (described, given.labels) if given and found["content"] else ([], [])
    edges = _pairs(tree, edge_file, EDGES, choices, set(described))
    ends = plain_ids(edges.left_names + edges.right_names, origin)
    if given:
        attribute_tables.check_nodes(given, set(ends))
    if label_file:
        if labelled:
            log.warning("warning: The labels in %s replace those in %s.", tree.origin(label_file), table_file)
        pairs = _pairs(tree, label_file, LABELS, choices, set(ends))
        who = plain_ids(pairs.left_names, tree.origin(label_file))
        labelled, classes = [who[i] for i in pairs.left], [pairs.right_names[i] for i in pairs.right]
    for name, mentioned in ((label_file, labelled), (table_file, described)):
        if name and set(ends).isdisjoint(mentioned):
            raise UserError(
                f"{tree.origin(name)} names none of the nodes in {origin}. Its first column holds ids."
            )
        if name and (strangers := len(set(mentioned).difference(ends))) > len(set(mentioned)) / 2:
            log.warning(
                "warning: %d of the %d nodes in %s are not in %s. Does it hold row numbers in place of ids?",
                *(strangers, len(set(mentioned)), tree.origin(name), edge_file),
            )

    ids = numbers_first({*ends, *labelled, *described} - {""})
    index = {name: i for i, name in enumerate(ids)}
    place = np.array([index.get(name, -1) for name in ends], np.int32)
    sources, targets = place[edges.left], place[len(edges.left_names) + edges.right]
    adjacency = undirected(sources[targets >= 0], targets[targets >= 0], len(ids), origin)
    nodes, source = [index[name] for name in labelled], tree.origin(label_file or table_file or edge_file)
    marks, class_names = read_labels(nodes, classes, len(ids), choices.missing_labels, source)
    attributes = None
    if table_file and given:
        if bare := len(ids) - len(described):
            log.warning(
                "warning: %s lacks %d node(s), whose attributes are 0.", tree.origin(table_file), bare
            )
        some, rows = sparse.coo_array(given.values), np.array([index[name] for name in described], np.int32)
        full = sparse.coo_array((some.data, (rows[some.row], some.col)), (len(ids), given.values.shape[1]))
        attributes = checked_attributes(full, len(ids), tree.origin(table_file))
    return Graph(adjacency, ids, marks, class_names, attributes, attribute_names=given.names if given else ())


def read_pair(tree: Tree, choices: Choices) -> GraphPair:
    """The first graph is the one whose file sorts first; its nodes stand first in each link."""
    found = files(tree)
    link_file = _single(tree, found["anchors"], "anchor links")
    if len(found["edges"]) != 2 or link_file is None or len(found["attributes"]) not in (0, 2):
        raise UserError(
            f"Matching needs two edge lists and their links in {tree.path}, such as edges1.csv, edges2.csv "
            "and anchors.csv, with attributes for both graphs or neither; or one .mat file."
        )
    own = [{"edges": found["edges"][i : i + 1], "attributes": found["attributes"][i : i + 1]} for i in (0, 1)]
    graphs = [read_graph(tree, choices, {"labels": [], "content": [], **names}) for names in own]
    ours, theirs = (graph.attribute_names for graph in graphs)
    if sorted(ours) == sorted(theirs):  # one network embeds both graphs
        graphs[1] = graphs[1].with_columns(ours)
    elif ours and theirs:
        log.warning(
            "warning: The attributes %s and %s are matched by position, since their names differ.",
            *(tables.shown(ours), tables.shown(theirs)),
        )
    origin, links = tree.origin(link_file), []
    pairs = _pairs(tree, link_file, ANCHORS, choices, set(graphs[0].ids))
    sides = ((pairs.left, pairs.left_names), (pairs.right, pairs.right_names))
    for graph, edge_file, (codes, names) in zip(graphs, found["edges"], sides, strict=True):
        index, names = {name: i for i, name in enumerate(graph.ids)}, plain_ids(names, origin)
        for unknown in sorted(set(names) - set(index)):
            raise UserError(f"{origin} links the node {unknown!r:.80}, which {edge_file} lacks.")
        links.append(np.array([index[name] for name in names], int)[codes])
    return GraphPair(graphs[0], graphs[1], np.unique(np.stack(links, axis=1), axis=0))

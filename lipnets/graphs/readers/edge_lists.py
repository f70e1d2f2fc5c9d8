"""Edge lists, with the text files of labels, attributes and anchor links that go with them.

A line with one id is an isolated node. A text file's attributes are read densely.
"""

import dataclasses
import logging

import numpy as np
from scipy import sparse

from lipnets.data.arrays import numbers_first, numerals
from lipnets.errors import UserError
from lipnets.graphs.graph import Graph, GraphPair, checked_attributes, undirected
from lipnets.graphs.readers import attributes, text_file
from lipnets.graphs.readers.columns import ANCHORS, EDGES, FEATURES, LABELS, Choices, Role
from lipnets.graphs.readers.file_roles import chosen_files, single
from lipnets.graphs.readers.names import plain_ids, read_labels
from lipnets.graphs.readers.pairs import read_pairs
from lipnets.io.file_tree import Tree

log = logging.getLogger(__name__)


def _check_ids(
    origin: str, mentioned: set[str], ends: set[str], edge_file: str, doubted: Role | None
) -> None:
    """Refuses a table whose first column does not hold the nodes of the edges."""
    if ends.isdisjoint(mentioned):
        raise UserError(f"{origin} names none of the nodes in {edge_file}. Its first column holds ids.")
    count, strangers = len(mentioned), len(mentioned - ends)
    counts_rows = any(mentioned == set(numerals(count, start)) for start in (0, 1))
    if doubted and counts_rows and ends - mentioned and (strangers > count / 2 or count == len(ends)):
        raise UserError(
            f"{origin} seems to number its rows in place of naming nodes: it has {min(mentioned - ends)}, "
            f"which {edge_file} lacks, and lacks {min(ends - mentioned)}. Give the ids. If these are ids, "
            f"say so with --config.graph.{doubted.setting}=1,{'2' if doubted is LABELS else '...'}"
        )


def read_graph(tree: Tree, choices: Choices, found: dict[str, list[str]] | None = None) -> Graph:
    found = found or chosen_files(tree, choices)
    edge_file, label_file = (single(tree, found[kind], kind) for kind in ("edges", "labels"))
    table_file = single(tree, found["content"] + found["attributes"], "attributes")
    if edge_file is None:
        raise UserError(
            f"{tree.path} holds no graph. Name its edge list with graph.edge_file; "
            "docs/graphs.md has the formats."
        )
    given = attributes.read(tree, table_file, bool(found["content"]), choices) if table_file else None
    origin, label_name = tree.origin(edge_file), ""
    edges = read_pairs(tree, edge_file, EDGES, choices, set(given.ids if given else ()))
    ends = plain_ids(edges.left_names + edges.right_names, origin)
    linked = set(ends) - {""}
    if table_file and given:
        if attributes.starts_with_header(given, linked, choices):
            given = attributes.read(tree, table_file, bool(found["content"]), choices, header=True)
        attributes.check_nodes(given, linked)
    described = given.ids if given else []
    labelled, classes = (described, given.labels) if given and found["content"] else ([], [])
    if label_file:
        if labelled:
            log.warning("warning: The labels in %s replace those in %s.", tree.origin(label_file), table_file)
        pairs = read_pairs(tree, label_file, LABELS, choices, linked)
        who, label_name = plain_ids(pairs.left_names, tree.origin(label_file)), pairs.right_title
        labelled, classes = [who[i] for i in pairs.left], [pairs.right_names[i] for i in pairs.right]
    for name, mentioned, role in ((label_file, labelled, LABELS), (table_file, described, FEATURES)):
        if name:
            settled = choices.earlier_rules or getattr(choices, role.setting)
            _check_ids(tree.origin(name), set(mentioned), linked, edge_file, None if settled else role)

    ids = numbers_first({*ends, *labelled, *described} - {""})
    index = {name: i for i, name in enumerate(ids)}
    place = np.array([index.get(name, -1) for name in ends], np.int32)
    sources, targets = place[edges.left], place[len(edges.left_names) + edges.right]
    adjacency = undirected(sources[targets >= 0], targets[targets >= 0], len(ids), origin)
    nodes, source = [index[name] for name in labelled], tree.origin(label_file or table_file or edge_file)
    marks, class_names = read_labels(nodes, classes, len(ids), choices, source)
    graph = Graph(adjacency, ids, marks, class_names, label_name=label_name)
    if not (table_file and given):
        return graph
    if (bare := set(ids).difference(described)) and not choices.earlier_rules:
        if not choices.attributes:
            return graph
        raise UserError(
            f"{tree.origin(table_file)} lacks {len(bare):,} node(s), such as {min(bare)!r:.80}. Give every "
            "node its attributes, or leave the attributes out."
        )
    some, rows = sparse.coo_array(given.values), np.array([index[name] for name in described], np.int32)
    full = sparse.coo_array((some.data, (rows[some.row], some.col)), (len(ids), given.values.shape[1]))
    values = checked_attributes(full, len(ids), tree.origin(table_file))
    return dataclasses.replace(graph, attributes=values, attribute_names=given.names)


def read_pair(tree: Tree, choices: Choices) -> GraphPair:
    """The first graph is the one whose file is named or sorts first; its nodes stand first in each link."""
    found = chosen_files(tree, choices)
    link_file = single(tree, found["anchors"], "anchors")
    if len(found["edges"]) != 2 or link_file is None or len(found["attributes"]) not in (0, 2):
        raise UserError(
            f"Matching needs two edge lists and their links in {tree.path}, such as edges1.csv, edges2.csv "
            "and anchors.csv, with attributes for both graphs or neither; or one .mat file. "
            "graph.edge_file=A,B and graph.anchor_file name other files."
        )
    own = [{"edges": found["edges"][i : i + 1], "attributes": found["attributes"][i : i + 1]} for i in (0, 1)]
    graphs = [read_graph(tree, choices, {"labels": [], "content": [], **names}) for names in own]
    ours, theirs = (graph.attribute_names for graph in graphs)
    if sorted(ours) == sorted(theirs):  # one network embeds both graphs
        graphs[1] = graphs[1].with_columns(ours)
    elif ours and theirs and choices.attributes and not (choices.feature_columns or choices.earlier_rules):
        raise UserError(
            f"One graph has the attributes {text_file.shown(ours)}, and the other {text_file.shown(theirs)}. "
            "Name them alike, or match them by position with --config.graph.feature_columns=1,..."
        )
    origin, links = tree.origin(link_file), []
    pairs = read_pairs(tree, link_file, ANCHORS, choices, set(graphs[0].ids))
    sides = ((pairs.left, pairs.left_names), (pairs.right, pairs.right_names))
    for graph, edge_file, (codes, names) in zip(graphs, found["edges"], sides, strict=True):
        index, names = {name: i for i, name in enumerate(graph.ids)}, plain_ids(names, origin)
        if unknown := set(names) - set(index):
            raise UserError(f"{origin} links the node {min(unknown)!r:.80}, which {edge_file} lacks.")
        links.append(np.array([index[name] for name in names], int)[codes])
    return GraphPair(graphs[0], graphs[1], np.unique(np.stack(links, axis=1), axis=0))

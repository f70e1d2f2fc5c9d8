"""Edge lists, with the text files of labels, attributes and anchor links that go with them.

A word in a file's name gives its role, such as `edge`, `label`, `class`, `attr`, `feat` or `anchor`, unless
the user names the file. A line with one id is an isolated node. A text file's attributes are read densely.
"""

import array
import dataclasses
import logging
import posixpath
import re
import unicodedata
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from scipy import sparse

from lipnets.data.arrays import numbers_first, numerals, some
from lipnets.errors import UserError
from lipnets.graphs.graph import Graph, GraphPair, checked_attributes, undirected
from lipnets.graphs.readers import attributes, columns, text_file
from lipnets.graphs.readers.columns import ANCHORS, EDGES, FEATURES, LABELS, Choices, Role
from lipnets.graphs.readers.names import plain_ids, read_labels
from lipnets.graphs.readers.text_file import TextFile
from lipnets.io import delimited, limits
from lipnets.io.file_tree import Tree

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
NAMED_BY = {
    "edges": "edge_file",
    "labels": "label_file",
    "attributes": "feature_file",
    "anchors": "anchor_file",
}
# What stands below a header to give its columns' units or types.
_UNIT = r"(?i)[\[(<].*[\])>]|[-#%?]+|units?|(node[ _]?)?(id|name)|text|str(ing)?|int(eger)?|number"


class Pairs(NamedTuple):
    """Two columns of a table, as indices into each column's names."""

    left: np.ndarray
    right: np.ndarray
    left_names: list[str]
    right_names: list[str]
    right_title: str  # in the header, if there is one


def files(tree: Tree) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {kind: [] for kind in CONTENTS}
    for name in sorted(tree.sizes):
        own = name.rpartition("/")[2].lower()
        found[next(kind for kind, pattern in CONTENTS.items() if re.search(pattern, own))].append(name)
    found["edges"] = found["edges"] or found["other"] or (list(tree.sizes) if len(tree.sizes) == 1 else [])
    return {kind: names if kind == "edges" or len(tree.sizes) > 1 else [] for kind, names in found.items()}


def named_files(tree: Tree, choices: Choices) -> dict[str, list[str]]:
    """The files that the user named, by their path in the folder or by their own name."""
    found: dict[str, list[str]] = {}
    for kind, setting in NAMED_BY.items():
        said = unicodedata.normalize("NFC", getattr(choices, setting))
        for part in filter(None, map(str.strip, [said] if said in tree.sizes else said.split(","))):
            name = posixpath.normpath(part).removeprefix(f"{tree.path.as_posix()}/")
            fitting = [name] if name in tree.sizes else [n for n in tree.sizes if n.endswith(f"/{name}")]
            if len(fitting) == 1:
                found.setdefault(kind, []).append(fitting[0])
            elif choices.strict:
                raise UserError(
                    f"graph.{setting} is {part!r:.80}, but {tree.path} holds no one file of that name. It "
                    f"holds {some(sorted(fitting or tree.sizes), 6)}."
                )
    return found


def chosen_files(tree: Tree, choices: Choices) -> dict[str, list[str]]:
    """`files`, with those that the user named in the place of any others."""
    found, named = files(tree), named_files(tree, choices)
    taken = {name for names in named.values() for name in names}
    # As the MUSAE collection names its labels. Beside source.txt, target.txt would be a second graph.
    spare = [name for name in found["other"] if "edges" in named or name not in found["edges"]]
    if not (found["labels"] or choices.earlier_rules):
        found["labels"] = [name for name in spare if re.search(r"(?i)(^|[/_.-])targets?\.[\w.]+$", name)]
        found["edges"] = [name for name in found["edges"] if name not in found["labels"]]
    found = {kind: [name for name in names if name not in taken] for kind, names in found.items()} | named
    if tables := named.get("attributes"):
        labelled = re.search(CONTENTS["content"], tables[0].lower())
        found |= {"content": tables, "attributes": []} if labelled else {"content": []}
    return found


def _pairs(tree: Tree, name: str, role: Role, choices: Choices, known: Collection[str] = ()) -> Pairs:
    """Two columns: those that the user or the header names, or the first two. An absent right field is ""."""
    table = TextFile(tree, name, limits.EDGES, choices.earlier_rules, role.patterns[0])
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

    # Files that were joined repeat their header.
    may_repeat = not (choices.earlier_rules or text_file.is_number(first[0]))
    for line, fields in rows:
        if not (may_repeat and fields == first):
            add(line, fields)
        if len(names[0]) > limits.NODES or len(names[1]) > limits.NODES + 1:
            break
    nodes = len(names[0]) + sum(name not in names[0] for name in names[1] if name and role is EDGES)
    limits.check(max(nodes, len(names[1]) - 1), limits.NODES, "nodes or more", origin)
    # R's write.table leaves the row names out of its header, which shifts the header's words.
    words = first if len(first) < table.width else [first[i] for i in (left, right) if i < len(first)]
    if extras and table.width > 2 and not all(map(text_file.is_number, names[0])):
        _check_extras(table, role, extras, names, codes)
    # Above row numbers that the user left out, anything but a number starts a header, such as pandas' `,0,1`.
    below = [row[0] for _, row in table.head[1:]]
    above_numbers = (
        min(left, right) > 0 and not text_file.is_number(first[0]) and all(map(str.isdigit, below))
    )
    if columns.is_numbered(table) and not choices.earlier_rules:
        ends = first[left], first[right]
        is_data = _is_joined(ends, names, codes) if role is EDGES else False
        if role is LABELS and choices.header == "auto":  # data if just this line completes the labels
            is_data = set(known).difference(names[0]) == {ends[0]} and ends[1] in names[1]
        header = not is_data and columns.header_by_choice(table, choices)
    else:
        header = (
            by_name or above_numbers or _is_header(table, role, words, bool(named), names, known, choices)
        )
    if named and not header and (left, right) != (0, 1):
        raise UserError(f"{origin} has nodes named like its header, {text_file.shown(first)}. Rename them.")
    if not header:
        add(number, first)
    elif len(codes) > 2 and not choices.earlier_rules:
        _check_units(table, role, names, codes, known)
    _check_comments(table, role, names, known, header)
    if not codes:
        raise UserError(f"{origin} holds only a header: {text_file.shown(first)}.")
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
    title = (
        first[right] if header and right < len(first) == table.width and not first[right].isdigit() else ""
    )
    return Pairs(pairs[:, 0], pairs[:, 1], list(names[0]), list(names[1]), title)


def _check_units(
    table: TextFile,
    role: Role,
    names: tuple[Collection[str], ...],
    codes: array.array,
    known: Collection[str],
) -> None:
    """Refuses a first line below the header that gives units, such as `[id],[id]`, and names no node."""
    sides = [list(side) for side in names[: 1 if role is LABELS else 2]]
    nodes = [side[0] for side in sides if side[0]]
    if any(text_file.is_number(node) or node in known for node in nodes):
        return
    others = (name for side in sides for name in side[1:] if name)
    if not (all(re.fullmatch(_UNIT, node) for node in nodes) or all(map(text_file.is_number, others))):
        return
    later = np.array(codes, np.int32).reshape(-1, 2)[1:]
    if not any(side[code] in nodes for i, side in enumerate(sides) for code in np.unique(later[:, i])):
        number, fields = table.head[1]
        raise UserError(
            f"{table.origin}, line {number}, seems to give units or types, and no nodes: "
            f"{text_file.shown(fields)}. Remove that line. If it is data, move it further down."
        )


def _check_comments(
    table: TextFile, role: Role, names: tuple[Collection[str], ...], known: Collection[str], header: bool
) -> None:
    """Refuses a line such as `#ai,bob`, where that could be data."""
    has_words = not (table.earlier_rules or (all(map(text_file.is_number, names[0])) and names[0]))
    blanks = table.separator == delimited.BLANKS
    for word, (number, line) in table.commented.items():
        is_title = number < table.head[0][0] and (
            header or re.fullmatch(role.patterns[0], word.lstrip("#%/").lower())
        )
        is_pair = len(line.split(None if blanks else table.separator)) in range(2, table.width + 1)
        if any(word in each for each in (*names, known)) or (has_words and is_pair and not is_title):
            raise UserError(
                f"{table.origin}, line {number}, starts with {word!r:.80}, which may be a name or start a "
                "comment. Put such names in double quotes, or a blank after a comment's mark."
            )


def _is_joined(ends: tuple[str, str], names: tuple[dict[str, int], ...], codes: array.array) -> bool:
    """Whether a later line has this edge too, so that the first line changes nothing."""
    pairs = np.array(codes, np.int32).reshape(-1, 2)
    return any(
        (pairs == (names[0].get(a, -1), names[1].get(b, -1))).all(axis=1).any() for a, b in (ends, ends[::-1])
    )


def _check_layout(table: TextFile, role: Role, unsettled: bool) -> None:
    """Refuses, by its first lines, a table that is no list of pairs."""
    width, lines = table.width, len(table.head)
    if role is LABELS and width < 2:
        raise UserError(f"{table.origin} has one column. Give a node and its label in each line.")
    if not unsettled or width <= 2:
        return
    if role is LABELS or not table.first[0]:
        raise columns.unclear(table, role, f"has {width} columns, and no header that names the two")
    headed = table.first[:3] == ["0", "1", "2"] or not text_file.is_number(table.first[0])
    if lines - headed <= width and lines > 1:
        why = f"has {width:,} columns, like an adjacency matrix or a 2 x E array (give one pair a line)"
        raise columns.unclear(table, role, why, next(n for n, row in table.head if len(row) == width))


def _check_extras(
    table: TextFile,
    role: Role,
    extras: columns.Extras,
    names: tuple[Collection[str], ...],
    codes: array.array,
) -> None:
    # Tables that were joined count their rows again and again.
    counting = np.count_nonzero(np.diff(codes[::2]) == 1) > 0.8 * extras.lines
    if max(extras.widths, default=0) > 2 and (why := extras.doubt(names[0], names[1], bool(counting))):
        raise columns.unclear(table, role, why)


def _is_header(
    table: TextFile,
    role: Role,
    words: list[str],
    named: bool,
    names: tuple[Collection[str], ...],
    known: Collection[str],
    choices: Choices,
) -> bool:
    """A header's words are no numbers and occur nowhere else."""
    if words == ["", "0"]:  # a pandas Series without a name
        return True
    if text_file.is_number(words[0]):
        return False
    if any(w in names[0] or w in names[1] or w in known for w in words if w):
        # Nodes are often called u and v, or node1 and node2, but seldom source and target.
        usual = named and all(len(word) > 1 and word.isalpha() for word in words)
        return usual and not choices.earlier_rules and columns.header_by_choice(table, choices)
    if named or not words[0] or (names[0] and all(map(text_file.is_number, names[0]))):
        return not text_file.is_missing(words[0]) or not any(map(text_file.is_number, words))
    second = [word.lower() for _, row in table.head[1:2] for word in row]
    above_header = len(second) > 1 and all(map(re.fullmatch, role.patterns, second))
    if len(table.first) < min(2, table.width) or above_header:
        raise UserError(
            f"{table.origin} starts with {text_file.shown(table.first)}, which could be a title or data. "
            "Start it with a header such as source,target or node,label, and with no title above that."
        )
    return columns.header_by_choice(table, choices)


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


def _single(tree: Tree, names: list[str], kind: str) -> str | None:
    if len(names) > 1:
        raise UserError(
            f"{tree.path} holds several files of {kind}: {', '.join(names[:4])}. Name one, as in "
            f"--config.graph.{NAMED_BY[kind]}={names[0]} (in Python: {NAMED_BY[kind]}={names[0]!r}), or "
            "choose a data set by a part of its files' names with data.name."
        )
    return names[0] if names else None


def read_graph(tree: Tree, choices: Choices, found: dict[str, list[str]] | None = None) -> Graph:
    found = found or chosen_files(tree, choices)
    edge_file, label_file = (_single(tree, found[kind], kind) for kind in ("edges", "labels"))
    table_file = _single(tree, found["content"] + found["attributes"], "attributes")
    if edge_file is None:
        raise UserError(
            f"{tree.path} holds no graph. Name its edge list with graph.edge_file; "
            "docs/graphs.md has the formats."
        )
    given = attributes.read(tree, table_file, bool(found["content"]), choices) if table_file else None
    origin, label_name = tree.origin(edge_file), ""
    edges = _pairs(tree, edge_file, EDGES, choices, set(given.ids if given else ()))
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
        pairs = _pairs(tree, label_file, LABELS, choices, linked)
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
    link_file = _single(tree, found["anchors"], "anchors")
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
    pairs = _pairs(tree, link_file, ANCHORS, choices, set(graphs[0].ids))
    sides = ((pairs.left, pairs.left_names), (pairs.right, pairs.right_names))
    for graph, edge_file, (codes, names) in zip(graphs, found["edges"], sides, strict=True):
        index, names = {name: i for i, name in enumerate(graph.ids)}, plain_ids(names, origin)
        if unknown := set(names) - set(index):
            raise UserError(f"{origin} links the node {min(unknown)!r:.80}, which {edge_file} lacks.")
        links.append(np.array([index[name] for name in names], int)[codes])
    return GraphPair(graphs[0], graphs[1], np.unique(np.stack(links, axis=1), axis=0))

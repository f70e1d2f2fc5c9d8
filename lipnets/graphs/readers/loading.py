"""Finds the graph files in a folder, an archive or a file, and calls their reader."""

import contextlib
import dataclasses
import json
import logging
import os
import re
import unicodedata
from collections.abc import Iterator, Sequence

import numpy as np
from scipy import sparse

from lipnets.data.readers.source import ROLES
from lipnets.errors import UserError
from lipnets.graphs import label_leak
from lipnets.graphs.graph import Graph, GraphPair, GraphSet, undirected
from lipnets.graphs.readers import edge_lists, file_roles, matrices, planetoid, tu
from lipnets.graphs.readers.columns import Choices
from lipnets.io.file_tree import Tree, existing, list_files
from lipnets.io.streams import reading

log = logging.getLogger(__name__)

MATRICES = r".+\.(npz|mat)"
NO_CHOICES = Choices()


@contextlib.contextmanager
def opened(place: str | os.PathLike[str], name: str = "auto", what: str = "data.dir") -> Iterator[Tree]:
    """The files at `place`; unless `name` is "auto", only those whose path holds it."""
    path = existing(place, what)
    with Tree(path, list_files(path)) as tree:
        if not tree.is_folder:
            for archive in tree.archives():
                tree.mount(archive, "")
        if name != "auto":
            # BZR must not also choose BZR_MD, so a whole part of a path wins over a piece of one.
            whole = re.compile(rf"(^|[/.]){re.escape(name)}($|[/.])", re.IGNORECASE).search
            kept = list(filter(whole, tree.sizes)) or [n for n in tree.sizes if name.lower() in n.lower()]
            kept = kept or list(tree.sizes) * (name.lower() in path.name.lower())
            if not kept:
                raise UserError(f"{path} holds no file with {name!r} in its name. Set data.name=auto.")
            tree.sizes = {key: tree.sizes[key] for key in kept}
        yield tree
        tree.skip(tree.sizes, "that are not read as part of the graph")


def only(tree: Tree, pattern: str) -> str | None:
    names = sorted(n for n in tree.sizes if re.fullmatch(pattern, n.rpartition("/")[2], re.IGNORECASE))
    if len(names) > 1:
        raise UserError(
            f"{tree.path} holds several data sets: {', '.join(names[:4])}. Choose one by a part of its "
            "name, as in --config.data.name=cora, or give its own path."
        )
    return names[0] if names else None


def _checked(graph: Graph, tree: Tree) -> Graph:
    if not graph.adjacency.nnz:
        raise UserError(f"{tree.path} holds a graph without any edge between two nodes.")
    return graph


def read_graph(tree: Tree, choices: Choices) -> Graph:
    if file_roles.named_files(tree, choices):
        return _checked(edge_lists.read_graph(tree, choices), tree)
    if file := only(tree, planetoid.MARK):
        return _checked(planetoid.read_graph(tree, file), tree)
    if file := only(tree, MATRICES):
        return _checked(matrices.read_graph(tree, file, choices), tree)
    if only(tree, tu.MARK) and only(tree, r".+_graph_indicator\..+"):
        raise UserError(f"{tree.path} holds a set of graphs. Classify them with configs/ernn_graphs.py.")
    return _checked(edge_lists.read_graph(tree, choices), tree)


def load_graph(
    place: str | os.PathLike[str],
    name: str = "auto",
    *,
    edge_file: str = "",
    label_file: str = "",
    feature_file: str = "",
    edge_columns: str = "",
    label_columns: str = "",
    feature_columns: str = "",
    missing_labels: str | int | Sequence[str | int] = "auto",
    header: bool | str = "auto",
) -> Graph:
    """Reads an edge list with its labels, Planetoid files, an `.npz` or a `.mat`.

    docs/graphs.md describes the formats.

    Args:
        place: a folder, an archive or a file.
        name: a part of the files' names, to choose among several graphs.
        edge_file, label_file, feature_file: the files in the folder, where their names do not say.
        edge_columns, label_columns, feature_columns: the columns to read of each table, by name or by
            position from 1, as in "follower,followee". By default the header says, or else they come first.
        missing_labels: the values that mean no label, with commas between. "auto" takes NaN and the like,
            and refuses one that could be a class, such as -1.
        header: whether a first line that could be either, such as `0,1`, is a header.

    Example:
        >>> from pathlib import Path
        >>> _ = Path("edges.csv").write_text("source,target\\nann,bob\\nbob,cy\\n")
        >>> lipnets.graphs.load_graph("edges.csv").ids
        ('ann', 'bob', 'cy')
    """
    chosen = {
        "edge_file": edge_file,
        "label_file": label_file,
        "feature_file": feature_file,
        "edge_columns": edge_columns,
        "label_columns": label_columns,
        "feature_columns": feature_columns,
    }
    return load_chosen(place, str(name), Choices.of(chosen, missing_labels=missing_labels, header=header))


def load_chosen(place: str | os.PathLike[str], name: str, choices: Choices) -> Graph:
    with opened(place, name) as tree:
        graph = read_graph(tree, choices)
    if choices.earlier_rules or not choices.label_check:
        return graph
    if not choices.attribute_names:
        kept = label_leak.without_label(graph)
        for column in sorted(set(graph.attribute_names) - set(kept.attribute_names)):
            log.info("The column %r repeats the labels, so it is no attribute.", column)
        return kept
    # A model reads the columns of its training, whatever the labels are now.
    suspects = label_leak.named_like_label(graph, graph.label_name)
    unread = [i for i in suspects if graph.attribute_names[i] not in choices.attribute_names]
    return label_leak.without_columns(graph, unread) if unread else graph


def load_pair(place: str | os.PathLike[str], name: str = "auto", choices: Choices = NO_CHOICES) -> GraphPair:
    with opened(place, name) as tree:
        file = None if file_roles.named_files(tree, choices) else only(tree, r".+\.mat")
        pair = matrices.read_pair(tree, file) if file else edge_lists.read_pair(tree, choices)
        for graph, nodes in zip((pair.first, pair.second), pair.links.T, strict=True):
            if (counts := np.bincount(nodes)).max() > 1:
                node = counts.argmax()
                raise UserError(f"{tree.path} links the node {graph.ids[node]} to several. Keep one link.")
            _checked(graph, tree)
        return pair


def load_set(place: str | os.PathLike[str], name: str = "auto", earlier_rules: bool = False) -> GraphSet:
    with opened(place, name) as tree:
        if file := only(tree, tu.MARK):
            return tu.read_set(tree, file, earlier_rules=earlier_rules)
        raise UserError(f"{tree.path} holds no NAME_A.txt. Graph classification reads the TU format.")


def load_rewiring(
    place: str | os.PathLike[str], graph: Graph, choices: Choices = NO_CHOICES
) -> sparse.csr_array:
    """Other edges for the nodes of `graph`: a matrix goes by position, and an edge list by id."""
    choices = dataclasses.replace(choices, attributes=False, classes=graph.class_names)
    with opened(place, what="graph.attacked_file") as tree:
        other, by_position = read_graph(tree, choices), only(tree, MATRICES)
    if by_position:
        if len(other) != len(graph):
            hint = " Does it need graph.largest_component=true?" if len(other) < len(graph) else ""
            raise UserError(f"{place} has {len(other):,} nodes, and the graph {len(graph):,}.{hint}")
        return other.adjacency
    index = {name: i for i, name in enumerate(graph.ids)}
    if unknown := set(other.ids) - set(index):
        raise UserError(f"{place} has the node {min(unknown)!r:.80}, which the graph lacks.")
    ends = np.array([index[name] for name in other.ids])[np.array(other.adjacency.nonzero())]
    return undirected(ends[0], ends[1], len(graph))


def load_split(place: str | os.PathLike[str], graph: Graph) -> dict[str, np.ndarray]:
    """Nodes from JSON: ids under train, validation and test, or positions under idx_train and so on."""
    path, index = existing(place, "graph.split_file"), {name: i for i, name in enumerate(graph.ids)}
    if not path.is_file():
        raise UserError(f"graph.split_file is {path}, which is not a file. Name a JSON file.")
    form = 'Write it as {"train": [...], "validation": [...], "test": [...]}.'
    with Tree(path, list_files(path)) as tree, reading(str(path)):
        try:
            record = json.loads(tree.read(next(iter(tree.sizes))))
        except json.JSONDecodeError as error:
            raise UserError(f"{path} is damaged, or is not plain JSON ({error}). {form}") from None
    if not isinstance(record, dict):
        raise UserError(f"{path} does not name its splits. {form}")
    found: dict[str, list[int]] = {"train": [], "validation": [], "test": []}
    for key, entries in record.items():
        role, by_position = ROLES.get(key.lower().removeprefix("idx_")), key.lower().startswith("idx_")
        if role is None:
            log.warning("warning: %s has %.80r, which is no split and is ignored.", path, key)
            continue
        if not isinstance(entries, list):
            raise UserError(f"{path} has no list under {key}. {form}")
        for entry in entries:
            whole = int(entry) if isinstance(entry, float) and entry.is_integer() else entry
            name = unicodedata.normalize("NFC", str(entry))  # as in tables
            node = whole if by_position else index.get(name, index.get(str(whole)))
            if type(node) is not int or not 0 <= node < len(graph):
                raise UserError(f"{path} lists {entry!r:.80} for {role}, which the graph of {graph!r} lacks.")
            found[role].append(node)
    split = {role: np.unique(np.array(nodes, int)) for role, nodes in found.items()}
    listed = np.concatenate(list(split.values()))
    if len(np.unique(listed)) < len(listed) or not len(split["train"]):
        raise UserError(f"{path} needs nodes under train or idx_train, and no node in two splits.")
    return split

"""Many graphs from files or from Python objects, and their labels in a stored model's order."""

import dataclasses
import os
import posixpath
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from lipnets.data.arrays import numbers_first, some
from lipnets.errors import UserError
from lipnets.graphs import node_data, objects, spelling
from lipnets.graphs.graph import Graph, GraphSet, indicator
from lipnets.graphs.node_data import name_of
from lipnets.graphs.objects import is_networkx
from lipnets.graphs.readers import file_roles, loading, tu
from lipnets.graphs.readers.columns import Choices
from lipnets.graphs.readers.loading import NO_CHOICES
from lipnets.io import limits

LABEL = "label"  # the NetworkX attribute that is read unless another is named
EdgeLabels = dict[tuple[int, int], str]


def _for_members(choices: Choices) -> Choices:
    """Every node needs a label, so -1 and NA are labels like any other."""
    return dataclasses.replace(choices, missing_labels="", label_check=False)


def read_files(place: str | os.PathLike[str], choices: Choices = NO_CHOICES) -> GraphSet:
    """A TU set, whose classes are optional; a folder with a file or a folder for each graph; or one graph."""
    with loading.opened(place, "auto", "The path of the graphs") as tree:
        if file := loading.only(tree, tu.MARK):
            return tu.read_set(tree, file, needs_classes=False, earlier_rules=choices.earlier_rules)
        everything, found = tree.sizes, file_roles.files(tree)
        inner = posixpath.commonpath([posixpath.dirname(file) for file in everything] or [""])
        groups: dict[str, list[str]] = {}
        for file in everything:
            if file not in found["notes"] or file.lower().endswith((".npz", ".mat")):
                groups.setdefault(file.removeprefix(inner).lstrip("/").partition("/")[0], []).append(file)
        in_folders = all(
            file.removeprefix(inner).lstrip("/").count("/") for g in groups.values() for file in g
        )
        if not in_folders and any(found[kind] for kind in ("labels", "attributes", "content")):
            groups = {tree.path.name: list(everything)}  # they describe the nodes of one edge list
        names, members = numbers_first(groups), []
        for member in names:
            tree.sizes = {file: everything[file] for file in groups[member]}
            members.append(loading.read_graph(tree, _for_members(choices)))
        tree.sizes = everything
    return _joined(members, [None] * len(members), names, str(place), choices)


def read(
    graphs: Any,
    node_labels: Any = None,
    edge_labels: Any = None,
    attributes: Any = None,
    choices: Choices = NO_CHOICES,
) -> tuple[GraphSet, list[Any]]:
    """The set, and all of its nodes as the user wrote them. See `GraphClassifier` for the forms."""
    attributes = None if attributes is False else attributes
    parts = {"node_labels": node_labels, "edge_labels": edge_labels, "attributes": attributes}
    if isinstance(graphs, str | os.PathLike | GraphSet):
        if name := next((name for name, part in parts.items() if part is not None), None):
            raise UserError(f"{name} goes with a list of graphs. Files hold their own.")
        found = graphs if isinstance(graphs, GraphSet) else read_files(graphs, choices)
        return found, list(found.union.ids)
    if not isinstance(graphs, list | tuple):
        raise UserError(
            f"Pass a list of graphs, or a path; got {type(graphs).__name__}. Write [graph] for a single one."
        )
    columns = [_for_each(part, len(graphs), name) for name, part in parts.items()]
    members, labelled, nodes = [], [], []
    for number, (graph, marks, kinds, table) in enumerate(zip(graphs, *columns, strict=True)):
        try:
            if marks is None and is_networkx(graph) and any(LABEL in d for _, d in graph.nodes(data=True)):
                marks = LABEL
            given = objects.read(graph, marks, table, _for_members(choices))
            labelled.append(_edge_labels(graph, kinds, given.graph))
        except UserError as error:
            raise UserError(f"In graph {number} of the list: {error}") from None
        members.append(given.graph)
        nodes += given.nodes
    return _joined(members, labelled, tuple(map(str, range(len(members)))), "The list", choices), nodes


def with_classes(graphs: GraphSet, labels: Any, choices: Choices) -> tuple[GraphSet, tuple[Any, ...]]:
    """The set with a class for each graph, and the classes as the user wrote them."""
    count = len(graphs.classes)
    is_list = (
        hasattr(labels, "__len__")
        and getattr(labels, "ndim", 1) > 0
        and not isinstance(labels, str | Mapping | sparse.sparray | sparse.spmatrix)
    )
    if not is_list or len(labels) != count:
        raise UserError(f"labels must be a list with one class for each of the {count:,} graphs.")
    # They mean what a node's label does, so each graph stands in as a node. A series goes by position.
    stand_in = Graph(sparse.csr_array((count, count)), tuple(map(str, range(count))))
    try:
        by_position = labels.reset_index(drop=True) if hasattr(labels, "iloc") else labels
        given = objects.read(stand_in, by_position, choices=choices)
    except UserError as error:
        raise UserError(f"labels must hold a name or a whole number for each graph. {error}") from None
    found = dataclasses.replace(graphs, classes=given.graph.classes, class_names=given.graph.class_names)
    return found, tuple(given.classes)


def in_order_of(graphs: GraphSet, node_labels: tuple[str, ...], edge_labels: tuple[str, ...]) -> GraphSet:
    """With a model's labels as its columns and kinds. Where the model knows just one, none need be given."""
    union, kinds = graphs.union, graphs.kinds.copy()
    assert union.labels is not None
    nodes, columns = union.labels.nonzero()
    if graphs.labelled_nodes:
        columns = _places(columns, union.class_names, node_labels, "node")
    elif len(node_labels) > 1:
        raise _unlabelled("node", node_labels, "a file labels.csv, or the argument node_labels")
    if graphs.kind_names:
        kinds.data = 1 + _places(kinds.data - 1, graphs.kind_names, edge_labels, "edge")
    elif len(edge_labels) > 1 and kinds.nnz:
        raise _unlabelled("edge", edge_labels, "or the argument edge_labels")
    labels = indicator(nodes, columns, (len(union), len(node_labels)))
    union = dataclasses.replace(union, labels=labels, class_names=node_labels)
    return dataclasses.replace(graphs, union=union, kinds=kinds, kind_names=edge_labels, labelled_nodes=True)


def _places(numbers: np.ndarray, names: Sequence[str], known: Sequence[str], what: str) -> np.ndarray:
    places = spelling.find(names, known)[numbers]
    if len(unknown := numbers[places < 0]):
        seen = f"It knows {some(known)}" if known else f"It was trained without {what} labels"
        raise UserError(
            f"The graphs have the {what} label {names[unknown[0]]!r:.80}, which the model never saw. {seen}. "
            "Write the labels as in training, or train on graphs that have this one."
        )
    return places


def _unlabelled(what: str, known: Sequence[str], others: str) -> UserError:
    return UserError(
        f"The model reads {what} labels ({some(known)}), and these graphs have none. Give them as TU's "
        f"NAME_{what}_labels.txt, NetworkX's {what} attribute {LABEL!r}, {others}."
    )


def _for_each(part: Any, count: int, name: str) -> list[Any]:
    """Names of NetworkX attributes hold for all graphs."""
    listed = isinstance(part, list | tuple)
    if part is None or isinstance(part, str) or (listed and part and all(isinstance(x, str) for x in part)):
        return [part] * count
    if not listed or len(part) != count:
        raise UserError(f"{name} must name a NetworkX attribute, or be a list with an entry for each graph.")
    return list(part)


def _edge_labels(graph: Any, given: Any, read: Graph) -> EdgeLabels | None:
    """By the positions of an edge's ends, the lower first."""
    if isinstance(given, Mapping) and all(isinstance(key, tuple) and len(key) == 2 for key in given):
        triples = [(*ends, label) for ends, label in given.items()]
    elif is_networkx(graph) and isinstance(given, str | None):
        triples = [triple for triple in graph.edges(data=given or LABEL) if triple[2] is not None]
    elif given is not None:
        raise UserError("edge_labels must be a dict such as {(0, 1): 'double'}, or name NetworkX edge data.")
    if given is None and not (is_networkx(graph) and triples):
        return None
    ends = spelling.find([name_of(end) for triple in triples for end in triple[:2]], read.ids).reshape(-1, 2)
    edges = set(zip(*(ends.tolist() for ends in sparse.triu(read.adjacency).nonzero()), strict=True))
    found = EdgeLabels()
    for (a, b, label), (low, high) in zip(triples, np.sort(ends).tolist(), strict=True):
        if low == high >= 0:  # self-loops are dropped
            continue
        if (low, high) not in edges:
            raise UserError(f"edge_labels has the pair {(a, b)!r:.80}, which is no edge.")
        if node_data.is_missing(node_data.plain(label)):
            continue
        if spelling.meaning(found.setdefault((low, high), name_of(label))) != spelling.meaning(
            name_of(label)
        ):
            raise UserError(f"The edge {(a, b)!r:.80} has two labels. Keep one.")
    if bare := edges - found.keys():
        low, high = min(bare)
        raise UserError(f"The edge from {read.ids[low]!r} to {read.ids[high]!r} has no label. All need one.")
    return found


def _joined(
    members: Sequence[Graph],
    edge_labels: Sequence[EdgeLabels | None],
    names: tuple[str, ...],
    origin: str,
    choices: Choices,
) -> GraphSet:
    if not members:
        raise UserError(f"{origin} holds no graph.")
    sizes = np.array([len(graph) for graph in members])
    limits.check(sizes.sum(), limits.NODES, "nodes", origin)
    starts, nodes = sizes.cumsum() - sizes, int(sizes.sum())
    adjacency = sparse.csr_array(sparse.block_diag([graph.adjacency for graph in members], format="csr"))

    def spelt(written: Iterable[str]) -> dict[str, str]:
        return {name: name for name in written} if choices.earlier_rules else spelling.merged(written)

    def all_or_none(has: list[bool], needs: list[bool], what: str) -> bool:
        for name, own, need in zip(names, has, needs, strict=True):
            if any(has) and need and not own:
                raise UserError(f"{origin} has {what}, but graph {name} lacks some. Give them everywhere.")
        return any(has)

    label_names, labels = tuple[str, ...](("0",)), indicator(range(nodes), np.zeros(nodes), (nodes, 1))
    if labelled := any(graph.labels is not None for graph in members):
        for name, graph in zip(names, members, strict=True):
            if (node := next(iter(np.flatnonzero(graph.label_counts == 0)), None)) is not None:
                raise UserError(
                    f"{origin} has node labels, but node {graph.ids[node]!r} of graph {name} has none."
                )
        label_names = numbers_first(
            {*spelt(name for graph in members for name in graph.class_names).values()}
        )
        labels = sparse.vstack([_in_columns(graph, label_names) for graph in members], format="csr")

    attributes, everyone = None, [True] * len(members)
    has = [graph.attributes is not None for graph in members]
    columns = members[0].attribute_names if all(has) else ()
    if (all(has) or choices.attributes) and all_or_none(has, everyone, "attributes"):
        if not choices.earlier_rules:  # or one graph's names would decide how another's columns are read
            all_or_none([bool(graph.attribute_names) for graph in members], everyone, "names of attributes")
        tables: list[Any] = [graph.with_columns(columns).attributes for graph in members]
        if len(widths := sorted({table.shape[1] for table in tables})) > 1:
            raise UserError(f"{origin} has graphs with {widths[0]} and with {widths[1]} attributes a node.")
        attributes = sparse.vstack(tables, format="csr")

    kinds, kind_names = adjacency.astype(int), tuple[str, ...]()
    if all_or_none([*map(bool, edge_labels)], [graph.adjacency.nnz > 0 for graph in members], "edge labels"):
        marked = [
            (s + a, s + b, x)
            for s, own in zip(starts, edge_labels, strict=True)
            for (a, b), x in (own or {}).items()
        ]
        lows, highs, marks = zip(*marked, strict=True)
        kind_names = numbers_first({*spelt(marks).values()})
        upper = sparse.csr_array((1 + spelling.find(marks, kind_names), (lows, highs)), kinds.shape)
        kinds = upper + upper.T

    ids = tuple(name for graph in members for name in graph.ids)
    union = Graph(adjacency, ids, labels, label_names, attributes, attribute_names=columns)
    owner = np.repeat(np.arange(len(members)), sizes)
    return GraphSet(union, owner, kinds, np.full(len(members), -1), (), kind_names, labelled, names)


def _in_columns(graph: Graph, names: tuple[str, ...]) -> sparse.csr_array:
    assert graph.labels is not None
    nodes, columns = graph.labels.nonzero()
    return indicator(nodes, spelling.find(graph.class_names, names)[columns], (len(graph), len(names)))

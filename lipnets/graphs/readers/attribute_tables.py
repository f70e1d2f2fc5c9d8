"""Text tables with a line for each node: its id, its attributes and perhaps its class."""

import itertools
import logging
import re
from typing import NamedTuple

import numpy as np

from lipnets.data.io import limits
from lipnets.data.io.file_tree import Tree
from lipnets.errors import UserError
from lipnets.graphs.readers import columns, tables
from lipnets.graphs.readers.columns import FEATURES, Choices
from lipnets.graphs.readers.names import plain_ids
from lipnets.graphs.readers.tables import Table

log = logging.getLogger(__name__)


class Attributes(NamedTuple):
    ids: list[str]
    values: np.ndarray
    names: tuple[str, ...]  # of the columns of `values`, if there is a header
    labels: list[str]
    guessed: Table | None  # the table, if its first column was taken for the nodes


def _columns(table: Table, choices: Choices) -> tuple[list[int], bool, bool]:
    """The columns, the node's first; whether there is a header; and whether anything named the node's."""
    first = [field.lower() for field in table.first]
    nodes = [i for i, name in enumerate(first) if name and re.fullmatch(columns.NODE, name)]
    header = bool(nodes) or not first[0] or not any(map(tables.is_number, first[1:]))
    if chosen := columns.chosen(table, FEATURES, choices):
        return chosen[0], header or chosen[1], True
    # R's write.table leaves the row names out of its header.
    if header and table.width not in (len(first), len(first) + (not nodes)):
        raise columns.unclear(table, FEATURES, f"has {table.width} columns under a header of {len(first)}")
    counters = [i for i, name in enumerate(first) if header and re.fullmatch(columns.ROW_NUMBERS, name)]
    if len(nodes + counters) > 1 or (counters and (counters != [0] or table.width > len(first))):
        odd = tables.shown([table.first[i] for i in sorted(nodes + counters)])
        raise columns.unclear(table, FEATURES, f"has {odd} in its header")
    node, width = (nodes or [0])[0], table.width if header else len(first)
    return [node, *(i for i in range(width) if i != node)], header, bool(nodes)


def read(tree: Tree, name: str, labelled: bool, choices: Choices) -> Attributes:
    """Lines of a node, its attributes and, if `labelled`, its class."""
    table = Table(tree, name, limits.NODES)
    origin, decimals = table.origin, tables.Decimals(table.origin)
    (node, *rest), header, settled = _columns(table, choices)
    chosen = columns.chosen(table, FEATURES, choices)
    width = table.width if chosen else len(rest) + 1
    ids, values, classes = [], list[np.ndarray](), []
    for number, fields in itertools.islice(table, header, None):
        if not chosen and len(fields) != width:
            raise UserError(f"{origin}, line {number}, has {len(fields) - 1} attributes, not {width - 1}.")
        fields = fields + [""] * (width - len(fields))
        if not fields[node]:
            raise UserError(f"{origin}, line {number}, names no node.")
        ids.append(fields[node])
        cells = [fields[i] for i in rest]
        classes.append(cells.pop() if labelled and cells else "")
        with np.errstate(over="ignore"):
            values.append(np.array(decimals.read(number, cells), np.float32))
    decimals.check()
    ids = plain_ids(ids, origin)
    if len(set(ids)) < len(ids) or not ids:
        raise UserError(f"{origin} needs exactly one line for each node, which starts with its id.")
    matrix = np.array(values)
    if not chosen and node and matrix.size and columns.counts_rows(matrix[:, 0].tolist()):
        raise columns.unclear(table, FEATURES, "starts with a column that numbers the rows")
    for word in table.first[: -1 if labelled else None] if header and not chosen else ():
        if re.fullmatch(columns.LABEL, word.lower()) and word.lower() != "y":
            log.warning("warning: The column %r of %s is an attribute, not the label.", word, origin)
    if labelled and not (table.filled or chosen or header) and all(map(tables.is_number, classes)):
        log.warning("warning: The last column of %s is empty, so the one before it holds the labels.", origin)
    numbered = table.first[1:] == [str(i) for i in range(len(table.first) - 1)]
    if not (table.first[0] or numbered) and any(map(tables.is_number, table.first)):
        log.warning("warning: The first line of %s names no node, so it is read as a header.", origin)
    if not header and width > 2:
        columns.warn_of_numbered_header(table)
    # R's header lacks its first word. Names that the user chose stand above their own columns.
    words = dict(enumerate(table.first, 0 if chosen and chosen[1] else table.width - len(table.first)))
    names = tuple(words.get(i, "") for i in rest[: matrix.shape[1]]) if header else ()
    return Attributes(ids, matrix, names, classes, None if settled else table)


def check_nodes(given: Attributes, nodes: set[str]) -> None:
    """Refuses a table whose second column names the graph's nodes as well as its first."""
    if given.guessed and len(given.ids) > 2 and given.values.size:
        second = {f"{value:.0f}" for value in given.values[:, 0].tolist() if value.is_integer()}
        if len(second) == len(given.ids) and len(second & nodes) >= max(
            1, len(nodes.intersection(given.ids))
        ):
            raise columns.unclear(given.guessed, FEATURES, "has the graph's nodes in its second column")

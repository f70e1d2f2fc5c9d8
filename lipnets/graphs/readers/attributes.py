"""Text files with a line for each node: its id, its attributes and perhaps its class."""

import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from lipnets.errors import UserError
from lipnets.graphs.readers import columns, text_file
from lipnets.graphs.readers.columns import FEATURES, Choices
from lipnets.graphs.readers.names import plain_ids
from lipnets.graphs.readers.text_file import TextFile
from lipnets.io import cell_numbers, limits
from lipnets.io.delimited import Cells
from lipnets.io.file_tree import Tree


class Attributes(NamedTuple):
    ids: list[str]
    values: np.ndarray
    names: tuple[str, ...]  # of the columns of `values`, if there is a header
    labels: list[str]
    table: TextFile
    header: bool
    guessed: bool  # whether nothing but its place says that the first column holds the nodes


def _columns(table: TextFile, choices: Choices, header: bool) -> tuple[list[int], bool, bool]:
    """The columns, the node's first; whether there is a header; and whether anything named the node's."""
    first = [field.lower() for field in table.first]
    nodes = [i for i, name in enumerate(first) if name and re.fullmatch(columns.NODE, name)]
    values = [*filter(cell_numbers.is_value, first[1:])]
    if choices.earlier_rules:  # under which 25% was a word
        values = [cell for cell in values if text_file.is_number(cell) or cell.isalpha()]
    header |= bool(nodes) or not first[0] or not values
    if chosen := columns.chosen(table, FEATURES, choices):
        return chosen[0], header or chosen[1], True
    # R's write.table leaves the row names out of its header.
    if header and table.width not in (len(first), len(first) + (not nodes)):
        raise columns.unclear(table, FEATURES, f"has {table.width} columns under a header of {len(first)}")
    counters = [i for i, name in enumerate(first) if header and re.fullmatch(columns.ROW_NUMBERS, name)]
    if len(nodes + counters) > 1 or (counters and (counters != [0] or table.width > len(first))):
        odd = text_file.shown([table.first[i] for i in sorted(nodes + counters)])
        raise columns.unclear(table, FEATURES, f"has {odd} in its header")
    node, width = (nodes or [0])[0], table.width if header else len(first)
    return [node, *(i for i in range(width) if i != node)], header, bool(nodes)


def read(tree: Tree, name: str, labelled: bool, choices: Choices, header: bool = False) -> Attributes:
    """Lines of a node, its attributes and, if `labelled`, its class."""
    table = TextFile(tree, name, limits.NODES, choices.earlier_rules, columns.NODE)
    origin = table.origin
    (node, *rest), header, settled = _columns(table, choices, header)
    chosen = columns.chosen(table, FEATURES, choices)
    width = table.width if chosen else len(rest) + 1
    ids, classes = list[str](), list[str]()

    def records() -> Iterator[Cells]:
        for number, fields in itertools.islice(table, header, None):
            if header and fields == table.first and not text_file.is_number(fields[0]):
                continue  # files that were joined repeat their header
            if not chosen and len(fields) != width:
                raise UserError(
                    f"{origin}, line {number}, has {len(fields) - 1} attributes, not {width - 1}."
                )
            fields = fields + [""] * (width - len(fields))
            if not fields[node]:
                raise UserError(f"{origin}, line {number}, names no node.")
            ids.append(fields[node])
            cells = [fields[i] for i in rest]
            classes.append(cells.pop() if labelled and cells else "")
            yield number, cells

    matrix = table.numbers(records(), np.float32)
    if not header and columns.is_numbered(table) and ids[0] in ids[1:]:
        return read(tree, name, labelled, choices, header=True)
    ids = plain_ids(ids, origin)
    if len(set(ids)) < len(ids):
        raise UserError(f"{origin} needs exactly one line for each node, which starts with its id.")
    if not chosen and node and matrix.size and columns.counts_rows(matrix[:, 0].tolist()):
        raise columns.unclear(table, FEATURES, "starts with a column that numbers the rows")
    trailing = labelled and not (table.filled or chosen or header) and all(map(text_file.is_number, classes))
    if trailing and not choices.earlier_rules:
        raise UserError(
            f"Every line of {origin} ends in an empty cell, so its labels are missing or stand before that. "
            "For the latter, set --config.graph.feature_columns=1,... Without labels, name it features.csv."
        )
    # R's header lacks its first word. Names that the user chose stand above their own columns.
    words = dict(enumerate(table.first, 0 if chosen and chosen[1] else table.width - len(table.first)))
    names = tuple(words.get(i, "") for i in rest[: matrix.shape[1]]) if header else ()
    return Attributes(ids, matrix, names, classes, table, header, not settled)


def starts_with_header(given: Attributes, nodes: set[str], choices: Choices) -> bool:
    """Whether a line of numbers that was read as the first node's, such as `gene,2019,2020`, is a header."""
    if given.header or choices.earlier_rules or given.ids[0] in nodes:
        return False
    first, *rest = given.ids
    odd_id = nodes.issuperset(rest) and not text_file.is_number(first)
    counting = given.values.shape[1] > 1 and (np.diff(given.values[0]) == 1).all()
    doubtful = columns.is_numbered(given.table) or (
        odd_id and (counting or all(map(text_file.is_number, rest)))
    )
    return bool(doubtful) and columns.header_by_choice(given.table, choices)


def check_nodes(given: Attributes, nodes: set[str]) -> None:
    """Refuses a table whose second column names the graph's nodes as well as its first, or with sums."""
    last = given.ids[-1]
    if re.fullmatch(cell_numbers.TOTALS, last) and last not in nodes and not given.table.earlier_rules:
        raise UserError(
            f"The last line of {given.table.origin} seems to sum up the others. Remove or rename it."
        )
    if given.guessed and len(given.ids) > 2 and given.values.size:
        second = {f"{value:.0f}" for value in given.values[:, 0].tolist() if value.is_integer()}
        if len(second) == len(given.ids) and len(second & nodes) >= max(
            1, len(nodes.intersection(given.ids))
        ):
            raise columns.unclear(given.table, FEATURES, "has the graph's nodes in its second column")

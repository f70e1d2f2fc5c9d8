"""Two columns of a text file: the ends of edges, nodes with their labels, or anchor links."""

import array
import logging
import re
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from lipnets.errors import UserError
from lipnets.graphs.readers import columns, text_file
from lipnets.graphs.readers.columns import ANCHORS, EDGES, LABELS, Choices, Role
from lipnets.graphs.readers.text_file import TextFile
from lipnets.io import delimited, limits
from lipnets.io.file_tree import Tree

log = logging.getLogger(__name__)

# What stands below a header to give its columns' units or types.
_UNIT = r"(?i)[\[(<].*[\])>]|[-#%?]+|units?|(node[ _]?)?(id|name)|text|str(ing)?|int(eger)?|number"


class Pairs(NamedTuple):
    """Two columns of a table, as indices into each column's names."""

    left: np.ndarray
    right: np.ndarray
    left_names: list[str]
    right_names: list[str]
    right_title: str  # in the header, if there is one


def read_pairs(tree: Tree, name: str, role: Role, choices: Choices, known: Collection[str] = ()) -> Pairs:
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

"""Nodes' ids and labels, from the ways in which they are written. They mean the same in every format.

Names that differ only in case stay different, with a warning. Ids that a spreadsheet may have damaged are
refused with the value: `1.2E+11`, `1,000`, `#N/A`, or `1.200` beside `0,5`.
"""

import collections
import decimal
import logging
import re
import unicodedata
from collections.abc import Collection, Sequence

import numpy as np
from scipy import sparse

from lipnets.data.arrays import match_classes, numbers_first
from lipnets.data.io import limits
from lipnets.errors import UserError
from lipnets.graphs.graph import indicator
from lipnets.graphs.readers import tables

log = logging.getLogger(__name__)

_GROUPED = re.compile(r"-?[1-9]\d{0,2}([., ']\d{3})+")


def plain_names(names: Collection[str], origin: str, ids: bool = True) -> dict[str, str]:
    """Each name's plain spelling. Where all are whole numbers, `7.0` and `7e+00` are 7; `007` stays."""
    words, plain = (
        sorted(name for name in names if not tables.is_number(name)),
        {name: name for name in names},
    )
    # Where thousands are marked, only numbers below a thousand are bare.
    small = {name for name in names if len(name) < 4 and name.isdigit()}
    if ids and small and all(_GROUPED.fullmatch(name) for name in names if name not in small):
        for name in sorted(set(names) - small)[:1]:
            raise UserError(f"{origin} has the id {name}, which may count thousands. Save bare digits.")
    _check_words(words, len(names), origin, ids)
    spelt = {
        name: decimal.Decimal(name.replace(",", "."))
        for name in ([] if words else names)
        if not name.removeprefix("-").isdigit()
    }
    if all(value == int(value) for value in spelt.values()):
        for name, value in spelt.items():
            if int(value.as_tuple().exponent) > 0:
                raise UserError(
                    f"{origin} has the id {name}, whose digits a spreadsheet cut. Save ids as text."
                )
            if tables.THOUSANDS.fullmatch(name):
                raise UserError(f"{origin} has the id {name}, which may count thousands. Save bare digits.")
            plain[name] = str(int(value))
    return plain


def plain_ids(names: list[str], origin: str) -> list[str]:
    plain = plain_names(set(names) - {""}, origin)
    return [plain.get(name, "") for name in names]


def _check_words(words: list[str], names: int, origin: str, ids: bool) -> None:
    """Names are taken as they are, so say where a slip would make a node or a class of its own."""
    seen: dict[str, str] = {}
    twins = []
    for word in words:
        if tables.ERROR_CELL.fullmatch(word) and ids:
            raise UserError(f"{origin} has {word}, a spreadsheet's error, as an id. Fill in or remove it.")
        if word in tables.MISSING and ids and len(words) < names / 2:
            raise UserError(f"{origin} has {word} among its numbered ids. Fill in or remove that line.")
        if (
            first := seen.setdefault(unicodedata.normalize("NFKC", word).casefold().rstrip("."), word)
        ) != word:
            twins.append((first, word))
    if twins:
        log.warning("warning: %s has both %r and %r, which count as different names.", origin, *twins[0])
    slips = [seen[w] for w in ("total", "sum") if w in seen] + [
        w for w in words if ids and w in tables.MISSING
    ]
    for odd in (words if len(words) < names / 2 else slips)[:1]:
        log.warning("warning: %s has %r, which counts as a name like any other.", origin, odd)


def _missing(names: set[str]) -> set[str]:
    """The usual marks for no label, among `names`."""
    marks = {name for name in names if tables.is_missing(name)}
    if not all(map(tables.is_number, names - marks)):
        return marks - {"None"}  # as in None, Mild and Severe
    values = {name: float(name.replace(",", ".")) for name in names - marks}
    negative = {value for value in values.values() if value < 0}
    if len(negative) == 1 and set(values.values()) != {-1, 1}:
        marks |= {name for name, value in values.items() if value < 0}
    return marks


def read_labels(
    nodes: Sequence[int] | np.ndarray, names: Sequence[str], count: int, missing_labels: str, origin: str
) -> tuple[sparse.csr_array | None, tuple[str, ...]]:
    """The label matrix of `count` nodes and its class names, from a label as written for each of `nodes`."""
    counts = collections.Counter(names)
    missing = {"", *map(str.strip, missing_labels.split(","))}
    if missing_labels == "auto":
        missing = _missing({"", *counts})
        if marks := sorted(missing.intersection(counts) - {""}):
            log.warning(
                "warning: In %s, %s means no label, for %d node(s). If that is a class, set "
                "graph.missing_labels='', or list the values that do mean none.",
                *(origin, tables.shown(marks), sum(counts[mark] for mark in marks)),
            )
        if "None" in counts and "None" not in missing:
            log.warning("warning: In %s, None is a class. If not, set graph.missing_labels=None.", origin)
    plain = plain_names(counts.keys() - missing, origin, ids=False)
    kept = [i for i, name in enumerate(names) if plain.get(name, "") not in missing]
    if not kept:
        return None, ()
    return label_matrix(np.asarray(nodes)[kept], [plain[names[i]] for i in kept], count, origin)


def label_matrix(
    nodes: np.ndarray, names: Sequence[str], count: int, origin: str
) -> tuple[sparse.csr_array, tuple[str, ...]]:
    """The same, from a class name for each of `nodes`."""
    classes = numbers_first(set(names))
    limits.check(len(classes), limits.CLASSES, "classes", origin)
    return indicator(nodes, match_classes(names, classes, origin), (count, len(classes))), classes

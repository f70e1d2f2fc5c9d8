"""Nodes' labels, which mean the same in every format."""

import collections
import logging
from collections.abc import Sequence

import numpy as np
from scipy import sparse

from lipnets.graphs.graph import encode
from lipnets.graphs.readers import tables

log = logging.getLogger(__name__)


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


def from_names(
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
    plain = tables.plain_names(counts.keys() - missing, origin, ids=False)
    kept = [i for i, name in enumerate(names) if plain.get(name, "") not in missing]
    if not kept:
        return None, ()
    return encode(np.asarray(nodes)[kept], [plain[names[i]] for i in kept], count, origin)

"""Nodes' ids and labels, from the ways in which they are written. They mean the same in every format.

Ids that differ only in case stay different, with a warning. Ids that a spreadsheet may have damaged are
refused with the value: `1.2E+11`, `1,000`, `#N/A`, or `1.200` beside `0,5`.
"""

import decimal
import logging
import re
import unicodedata
from collections.abc import Collection, Sequence

import numpy as np
from scipy import sparse

from lipnets.data.arrays import match_classes, numbers_first, usual_spellings
from lipnets.errors import UserError
from lipnets.graphs import spelling
from lipnets.graphs.graph import indicator
from lipnets.graphs.readers import text_file
from lipnets.graphs.readers.columns import Choices
from lipnets.io import cell_numbers, limits

log = logging.getLogger(__name__)

_GROUPED = re.compile(r"-?[1-9]\d{0,2}([., ']\d{3})+")


def plain_names(names: Collection[str], origin: str, ids: bool = True) -> dict[str, str]:
    """Each name's plain spelling. Where all are whole numbers, `7.0` and `7e+00` are 7; `007` stays."""
    words, plain = (
        sorted(name for name in names if not text_file.is_number(name)),
        {name: name for name in names},
    )
    # Where thousands are marked, only numbers below a thousand are bare.
    small = {name for name in names if len(name) < 4 and name.isdigit()}
    grouped = sorted(set(names) - small)
    if ids and small and grouped and all(map(_GROUPED.fullmatch, grouped)):
        raise UserError(f"{origin} has the id {grouped[0]}, which may count thousands. Save bare digits.")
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
            if cell_numbers.is_ambiguous(name):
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
        if text_file.ERROR_CELL.fullmatch(word) and ids:
            raise UserError(f"{origin} has {word}, a spreadsheet's error, as an id. Fill in or remove it.")
        if word in text_file.MISSING and ids and len(words) < names / 2:
            raise UserError(f"{origin} has {word} among its numbered ids. Fill in or remove that line.")
        if (
            first := seen.setdefault(unicodedata.normalize("NFKC", word).casefold().rstrip("."), word)
        ) != word:
            twins.append((first, word))
    if twins:
        log.warning("warning: %s has both %r and %r, which count as different names.", origin, *twins[0])
    slips = [seen[w] for w in ("total", "sum") if w in seen] + [
        w for w in words if ids and w in text_file.MISSING
    ]
    if odd := words if len(words) < names / 2 else slips:
        log.warning("warning: %s has %r, which counts as a name like any other.", origin, odd[0])


def _usual_marks(names: set[str]) -> tuple[set[str], set[str]]:
    """Among a file's labels: the marks that mean none, and those that are as likely to be a class."""
    marks = {name for name in names if text_file.is_missing(name)}
    if not all(map(text_file.is_number, names - marks)):
        if {name.lower() for name in names - marks} <= cell_numbers.BOOLEANS.keys():
            return marks - {"None"}, set()
        return marks - {"None", "NA"}, marks & {"NA"}  # as in None, Mild and Severe; or North America
    values = {name: float(name.replace(",", ".")) for name in names - marks}
    negative = {value for value in values.values() if value < 0}
    doubtful = len(negative) == 1 and set(values.values()) != {-1, 1}
    return marks, {name for name, value in values.items() if doubtful and value < 0}


def missing_marks(sure: set[str], doubtful: set[str], choices: Choices, origin: str) -> set[str]:
    """The labels that mean none. The user decides on a doubtful one, or else the classes of the model."""
    if choices.missing_labels != "auto":
        return {"", *map(str.strip, choices.missing_labels.split(","))}
    if choices.classes is not None:
        return {"", *(m for m in sure | doubtful if re.sub(r"[.,]0+$", "", m) not in choices.classes)}
    if doubtful and not choices.earlier_rules:
        as_none, as_class = (",".join(sorted(marks - {""})) for marks in (sure | doubtful, sure))
        raise UserError(
            f"In {origin}, {min(doubtful)} may be a class, or may mean that there is no label. For a class, "
            f"set --config.graph.missing_labels={as_class!r} (in Python: missing_labels={as_class!r}). "
            f"For no label, set it to {as_none!r}."
        )
    return {"", *sure, *doubtful}


def read_labels(
    nodes: Sequence[int] | np.ndarray, names: Sequence[str], count: int, choices: Choices, origin: str
) -> tuple[sparse.csr_array | None, tuple[str, ...]]:
    """The label matrix of `count` nodes and its class names, from a label as written for each of `nodes`."""
    if not choices.earlier_rules:  # in two letters, case may count: CA is a carbon atom, and Ca calcium
        marks = {*text_file.MISSING, *map(str.strip, choices.missing_labels.split(","))}
        usual = usual_spellings((name for name in names if name not in marks), 3, choices.classes or ())
        names = [usual.get(name, name) for name in names]
    written = set(names)
    missing = missing_marks(*_usual_marks(written), choices, origin)
    spelt = {name: name for name in written} if choices.earlier_rules else spelling.merged(written)
    plain = plain_names({spelt[name] for name in written - missing}, origin, ids=False)
    found = ["" if name in missing else plain[spelt[name]] for name in names]
    kept = [i for i, name in enumerate(found) if name not in missing]
    if not kept:
        return None, ()
    return label_matrix(np.asarray(nodes)[kept], [found[i] for i in kept], count, origin)


def label_matrix(
    nodes: np.ndarray, names: Sequence[str], count: int, origin: str
) -> tuple[sparse.csr_array, tuple[str, ...]]:
    """The same, from a class name for each of `nodes`."""
    classes = numbers_first(set(names))
    limits.check(len(classes), limits.CLASSES, "classes", origin)
    return indicator(nodes, match_classes(names, classes, origin), (count, len(classes))), classes

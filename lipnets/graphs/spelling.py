"""Ids, labels and column names that mean the same however they were stored: True and 1, or padded text."""

import re
from collections.abc import Iterable, Sequence

import numpy as np

from lipnets.data.arrays import unknown_class
from lipnets.io.cell_numbers import BOOLEANS


def meaning(name: str) -> str:
    return str(BOOLEANS.get(name.strip().lower(), name.strip()))


def find(names: Sequence[str], known: Sequence[str]) -> np.ndarray:
    """Where each name is in `known`, or -1. The same spelling goes before the same meaning."""
    place = {name: i for i, name in enumerate(known)}
    if any(name not in place for name in names):
        place = {meaning(name): i for name, i in place.items()} | place
    return np.array([place[n] if n in place else place.get(meaning(n), -1) for n in names], int)


def find_classes(names: Sequence[str], known: Sequence[str], origin: str) -> np.ndarray:
    places = find(names, known)
    if (places < 0).any():
        raise unknown_class(names[int(places.argmin())], known, origin)
    return places


def merged(names: Iterable[str]) -> dict[str, str]:
    """For each name, the shortest of those that mean the same."""
    shortest: dict[str, str] = {}
    ordered = sorted(set(names), key=lambda name: (len(name), name))
    return {name: shortest.setdefault(meaning(name), name) for name in ordered}


def as_values(names: Sequence[str]) -> tuple[str | int, ...]:
    """A file's classes as Python holds them: whole numbers or booleans if all are, and otherwise text."""
    if all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", name) for name in names):
        return tuple(map(int, names))
    return tuple(name == "True" for name in names) if set(names) <= {"False", "True"} else tuple(names)

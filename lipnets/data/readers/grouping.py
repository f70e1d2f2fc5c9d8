"""Which image files belong together, as the frames of one video do."""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from lipnets.data.readers.label_tables import Table
from lipnets.errors import UserError


def of_training(asked: str, tables: Sequence[Table], files: Mapping[str, Sequence[str]]) -> np.ndarray:
    """A number for each of `files["train"]`. `asked` is a column of the tables, or a pattern."""
    columns = [(table, i) for table in tables if (i := table.column(asked)) is not None]
    if columns:
        groups = {name: cells[i] for table, i in columns for name, cells in table.rows if cells[i]}
    else:
        groups = _by_pattern(asked, [name for names in files.values() for name in names])
    if missing := [name for name in files["train"] if name not in groups]:
        how = "a column that is empty for" if columns else "no table's column, and as a pattern it is not in"
        raise UserError(
            f"data.groups is {asked!r}, which is {how} {missing[0]}. Every training image needs a group."
        )
    trained = {groups[name]: name for name in files["train"]}
    for role in files.keys() - {"train"}:
        if name := next((name for name in files[role] if groups.get(name) in trained), None):
            raise UserError(
                f"{name}, of the {role} split, and {trained[groups[name]]}, of the training split, are "
                f"both in the group {groups[name]!r}. Move one, or make data.groups tell them apart."
            )
    return np.unique([groups[name] for name in files["train"]], return_inverse=True)[1]


def _by_pattern(pattern: str, names: Sequence[str]) -> dict[str, str]:
    """What the pattern's brackets, or all of it, find in a file's own name, or else in its path."""
    try:
        search = re.compile(pattern).search
    except re.error as error:
        raise UserError(
            f"data.groups is {pattern!r}, which is no table's column and no pattern: {error}."
        ) from None
    matches = {name: search(name.rpartition("/")[2]) or search(name) for name in names}
    return {name: "/".join(match.groups("")) or match[0] for name, match in matches.items() if match}

"""Tables that list image files, with their labels, splits or groups."""

import collections
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import IO, NamedTuple

from lipnets.data.arrays import class_name, some
from lipnets.data.readers.source import Labelling, spelt_role
from lipnets.errors import UserError
from lipnets.io import delimited, limits
from lipnets.io.file_tree import Tree
from lipnets.io.streams import reading

SUFFIXES = (".csv", ".tsv", ".csv.gz", ".tsv.gz", ".xlsx")
_LABEL = re.compile(r"(class|label|category|target|y)(s|es|id|name|index)?")
_SPLIT = ("split", "set", "subset", "usage", "partition", "dataset")
_NO_LABEL = ("", "nan", "na", "n/a", "null")


class Table(NamedTuple):
    """`rows` has the cells of each listed image, by its name in the tree. Column `key` names it."""

    origin: str
    header: list[str]
    rows: list[tuple[str, list[str]]]
    key: int
    unmatched: int

    def column(self, name: str) -> int | None:
        return next((i for i, head in enumerate(self.header) if _plain(head) == _plain(name)), None)


class Label(NamedTuple):
    text: str
    role: str  # the split that the table gives, if any
    is_sure: bool  # False if the column is merely the only one there is


def tables(tree: Tree, images: Collection[str], labelling: Labelling) -> list[Table]:
    """The user's table, or else those in the tree that name its images."""
    if labelling.labels:
        path = Path(labelling.labels)
        with reading(str(path)), path.open("rb") as file:
            header, rows = _read(file, str(path), path.stat().st_size)
        inside = path.resolve().is_relative_to(tree.path.resolve())
        name = path.resolve().relative_to(tree.path.resolve()).as_posix() if inside else path.name
        tree.mark_spare([name])
        if table := _matched(str(path), name, header, rows, _by_ending(images)):
            return [table]
        raise UserError(f"No column of {path} names the images in {tree.path}, such as {min(images)}.")
    # A competition's sample submission has made-up labels.
    names = [
        n
        for n in sorted(tree.sizes)
        if n.lower().endswith(SUFFIXES) and tree.sizes[n] and "submission" not in n.lower()
    ]
    found, endings = [], _by_ending(images) if names else {}
    for name in names:
        with tree.open(name) as file:
            try:
                header, rows = _read(file, tree.origin(name), tree.sizes[name])
            except UserError as error:
                tree.warn(f"No labels are read from {name}. {error}")
                continue
        is_ours = {"file", "radius"} <= set(header)  # answers that lipnets wrote
        if not is_ours and (table := _matched(tree.origin(name), name, header, rows, endings)):
            found.append(table)
        else:
            tree.warn(f"Skipping {tree.origin(name)}, which is no table of these images' labels.")
    return found


def labels(found: Sequence[Table], labelling: Labelling) -> dict[str, Label]:
    """By the name of each image that has one."""
    listed: dict[str, Label] = {}
    for table in found:
        if (column := _label_column(table, labelling)) is None:
            continue
        is_sure = bool(
            labelling.label_column or (table.header and _LABEL.fullmatch(_plain(table.header[column])))
        )
        split = next((i for name in _SPLIT if (i := table.column(name)) is not None), None)
        stem_role = spelt_role(PurePosixPath(table.origin).name)[0]
        for image, cells in table.rows:
            text = re.sub(r"^(-?[0-9]+)[.,]0+$", r"\1", class_name(cells[column]))  # pandas writes 3.0
            if text.lower() in _NO_LABEL:
                continue
            role = (split is not None and spelt_role(cells[split])[0]) or stem_role
            earlier = listed.setdefault(image, Label(text, role, is_sure))
            if earlier.text != text and is_sure == earlier.is_sure:
                raise UserError(
                    f"{table.origin} labels {image} as {text!r:.80}, but it is also listed as "
                    f"{earlier.text!r:.80}. Mend that, or name the one table to read with data.labels."
                )
            if is_sure > earlier.is_sure or role > earlier.role == "":
                listed[image] = Label(text, role or earlier.role, is_sure)
    return listed


def no_label_column(tree: Tree, found: Sequence[Table], labelling: Labelling) -> UserError:
    if not found:
        return UserError(f"No table in {tree.path} lists its images. Name one with data.labels.")
    asked = (
        f"has no column {labelling.label_column!r}"
        if labelling.label_column
        else "does not say which column is the label"
    )
    columns = some(found[0].header or [*map(str, range(1, len(found[0].rows[0][1]) + 1))])
    return UserError(
        f"{found[0].origin} lists the images, but {asked}. Set data.label_column to one of: {columns}."
    )


def _plain(name: str) -> str:
    return re.sub(r"[\s_.-]", "", delimited.folded(name))


def _read(file: IO[bytes], origin: str, size: int) -> tuple[list[str], list[list[str]]]:
    limits.check(size, limits.WHOLE_FILE_BYTES, "bytes", origin)
    return delimited.read(file, origin)


def _label_column(table: Table, labelling: Labelling) -> int | None:
    width = len(table.rows[0][1])
    if asked := labelling.label_column:
        is_place = not table.header and asked.isdecimal() and 1 <= int(asked) <= width
        return int(asked) - 1 if is_place else table.column(asked)
    others = [i for i in range(width) if i != table.key]
    if table.header:
        taken = ("", _plain(labelling.groups), *_SPLIT)  # pandas leaves its index without a name
        others = [i for i in others if _plain(table.header[i]) not in taken]
        named = [i for i in others if _LABEL.fullmatch(_plain(table.header[i]))]
        # A class's number and its name say the same.
        if (
            named
            and len(
                {
                    len({tuple(cells[i] for i in some) for _, cells in table.rows})
                    for some in (named, *zip(named))
                }
            )
            == 1
        ):
            return named[0]
    return others[0] if len(others) == 1 else None


def _endings(name: str) -> Iterator[str]:
    """A path and its ever shorter ends."""
    parts = class_name(name).replace("\\", "/").split("/")
    return ("/".join(parts[i:]) for i in range(len(parts)))


def _by_ending(images: Collection[str]) -> dict[str, list[str]]:
    found = collections.defaultdict(list)
    for name in images:
        for ending in _endings(name):
            found[ending].append(name)
            found[ending.rpartition(".")[0]].append(name)
    return found


def _matched(
    origin: str, name: str, header: list[str], rows: list[list[str]], endings: dict[str, list[str]]
) -> Table | None:
    """The table, if one of its columns names images."""
    if header and any(cell in endings for cell in header if "." in cell):  # the first row is data after all
        header, rows = [], [header, *rows]

    def meant(cell: str) -> list[str]:
        return next((endings[ending] for ending in _endings(cell) if ending in endings), [])

    def merit(column: int) -> tuple[int, bool]:
        cells = {row[column] for row in rows}
        return sum(bool(meant(cell)) for cell in cells), not header or bool(header[column])

    key = max(range(len(rows[0])), key=merit, default=0) if rows else 0
    if not rows or not merit(key)[0]:
        return None
    listed = [(_nearest(files, name, origin, row[key]), row) for row in rows if (files := meant(row[key]))]
    # Bare numbers match numbered files by chance, unless they nearly all do, once each.
    if all(row[key].isdecimal() for _, row in listed) and 2 * len({image for image, _ in listed}) <= len(
        listed
    ):
        return None
    return Table(origin, header, listed, key, len(rows) - len(listed))


def _nearest(files: list[str], table: str, origin: str, cell: str) -> str:
    """Among files of one name: the one beside the table, or else in the folder of the table's split."""
    place, role = PurePosixPath(table).parent, spelt_role(PurePosixPath(table).name)[0]
    for fits in (
        lambda file: PurePosixPath(file).is_relative_to(place),
        lambda file: bool(role) and role in (spelt_role(part)[0] for part in file.split("/")[:-1]),
    ):
        files = [file for file in files if fits(file)] or files if len(files) > 1 else files
    if len(files) > 1:
        raise UserError(
            f"In {origin}, {cell!r:.80} may be {min(files)} or {max(files)}. Write its folder and suffix too."
        )
    return files[0]

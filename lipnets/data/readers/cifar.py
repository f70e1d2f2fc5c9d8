"""CIFAR-10 and CIFAR-100, in their binary and their Python versions."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from lipnets.data.arrays import check_class_names, check_labels
from lipnets.data.readers.source import Chunk, Part, Source, from_planes, read_rows
from lipnets.errors import UserError
from lipnets.io import pickles
from lipnets.io.file_tree import Tree
from lipnets.io.streams import reading

SIDE = 32
IMAGE_BYTES = 3 * SIDE * SIDE
CIFAR10_CLASSES = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")
_SPARE = r"(batches\.meta(\.txt)?|coarse_label_names\.txt|file\.txt~|cifar-100?-\w+\.tar\.gz)$"


def _binary(tree: Tree, name: str, classes: int) -> Iterator[Chunk]:
    # CIFAR-100 puts a coarse label before the fine one.
    origin, labels = tree.origin(name), 1 if classes == 10 else 2
    count, rest = divmod(tree.sizes[name], labels + IMAGE_BYTES)
    if rest or not count:
        raise UserError(f"{origin} is truncated: it ends inside an image. Copy or download it again.")
    with tree.open(name) as file:
        for _, rows in read_rows(file, (count, labels + IMAGE_BYTES), np.dtype(np.uint8), origin):
            fine = check_labels(rows[:, labels - 1], 0, classes - 1, origin)
            yield Chunk(from_planes(rows[:, labels:], SIDE), fine, origin)


def _field(record: dict[str, Any], key: str, origin: str) -> Any:
    if key not in record:
        raise UserError(f"{origin} is not a CIFAR file: it has no {key!r}.")
    value = record[key]
    # A pickle can nest a list in itself until it is too large to convert or print.
    if not isinstance(value, np.ndarray) and not all(isinstance(item, int | str | bytes) for item in value):
        raise UserError(f"{origin} is not a CIFAR file: its {key!r} is not a flat list.")
    return value


def _pickled(tree: Tree, name: str, classes: int) -> Iterator[Chunk]:
    origin = tree.origin(name)
    with reading(origin):
        record = pickles.load_dict(tree.read(name), origin)
        rows = _field(record, "data", origin)
        labels = np.asarray(_field(record, "labels" if classes == 10 else "fine_labels", origin))
        if (
            not isinstance(rows, np.ndarray)
            or rows.dtype != np.uint8
            or rows.shape != (len(labels), IMAGE_BYTES)
        ):
            raise UserError(f"{origin} must hold one row of {IMAGE_BYTES} bytes for each of its labels.")
        yield Chunk(from_planes(rows, SIDE), check_labels(labels, 0, classes - 1, origin), origin)


def _chunks(tree: Tree, found: dict[str, str | None], classes: int) -> Iterator[Chunk]:
    for wanted, name in found.items():
        if name is None:
            raise UserError(f"{tree.path} lacks {wanted}. Copy or download CIFAR-{classes} again.")
    for name in filter(None, found.values()):
        yield from (_binary if name.lower().endswith(".bin") else _pickled)(tree, name, classes)


def _parts(tree: Tree, stems: dict[str, list[str]], suffix: str, classes: int) -> dict[str, Part]:
    parts = {}
    for role, names in stems.items():
        found = {name + suffix: tree.find(name + suffix.replace(".", r"\.")) for name in names}
        if any(found.values()):
            parts[role] = Part(_chunks(tree, found, classes))
    return parts


def read_10(tree: Tree) -> Source | None:
    stems = {"train": [f"data_batch_{i}" for i in range(1, 6)], "test": ["test_batch"]}
    parts = _parts(tree, stems, ".bin", 10) or _parts(tree, stems, "", 10)
    return Source(parts, CIFAR10_CLASSES, "cifar10", spare=_SPARE) if parts else None


def read_100(tree: Tree) -> Source | None:
    stems = {"train": ["train"], "test": ["test"]}
    if meta := tree.find(r"fine_label_names\.txt"):
        parts, names = _parts(tree, stems, ".bin", 100), tree.lines(meta)
    elif (meta := tree.find("meta")) and (parts := _parts(tree, stems, "", 100)):
        with reading(origin := tree.origin(meta)):
            names = _field(pickles.load_dict(tree.read(meta), origin), "fine_label_names", origin)
    else:
        return None
    if len(names) != 100:
        raise UserError(f"{tree.origin(meta)} must name 100 classes, one a line; it has {len(names)}.")
    classes = check_class_names(names, tree.origin(meta))
    return Source(parts, classes, "cifar100", spare=_SPARE) if parts else None

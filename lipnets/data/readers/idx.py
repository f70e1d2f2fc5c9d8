"""MNIST's IDX files, plain or gzipped, which Fashion-MNIST and others use too."""

import contextlib
import math
import struct
from collections.abc import Iterator
from typing import IO

import numpy as np

from lipnets.data.arrays import check_labels, numerals
from lipnets.data.readers.source import Chunk, Part, Source, read_rows
from lipnets.errors import UserError
from lipnets.io import limits
from lipnets.io.file_tree import Tree
from lipnets.io.streams import unpacked

CLASS_NAMES = {
    "mnist": tuple("0123456789"),
    "fashion_mnist": (
        *("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat"),
        *("Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"),
    ),
}
# The two sets have the same file names and shapes, so their first labels tell them apart.
_FIRST_LABELS = {
    (5, 0, 4, 1, 9, 2, 1, 3, 1, 4): "mnist",
    (7, 2, 1, 0, 4, 1, 4, 9, 5, 9): "mnist",
    (9, 0, 0, 3, 0, 2, 7, 2, 5, 5): "fashion_mnist",
    (9, 2, 1, 1, 6, 1, 4, 6, 5, 7): "fashion_mnist",
}
_UINT8 = np.dtype(np.uint8)


@contextlib.contextmanager
def _open(tree: Tree, name: str, axes: int) -> Iterator[tuple[IO[bytes], tuple[int, ...]]]:
    origin = tree.origin(name)
    with tree.open(name) as file:
        stream = unpacked(file)
        header = stream.read(4 + 4 * axes)
        if len(header) < 4 + 4 * axes:
            raise UserError(f"{origin} is truncated: it ends inside its header. Copy or download it again.")
        shape = struct.unpack(f">{axes}I", header[4:])
        if header[:4] != bytes([0, 0, 8, axes]) or 0 in shape:
            kind = "labels" if axes == 1 else "images"
            raise UserError(f"{origin} is not an IDX file of 8-bit {kind}. Copy or download it again.")
        if stream is not file:
            limits.check_unpacked(math.prod(shape), tree.sizes[name], origin)
        try:
            yield stream, shape
        except EOFError:
            raise UserError(f"{origin} is truncated. Copy or download it again.") from None


def _labels(tree: Tree, name: str) -> np.ndarray:
    with _open(tree, name, 1) as (file, shape):
        return np.concatenate([block for _, block in read_rows(file, shape, _UINT8, tree.origin(name))])


def _chunks(tree: Tree, name: str, labels: np.ndarray) -> Iterator[Chunk]:
    origin = tree.origin(name)
    with _open(tree, name, 3) as (file, shape):
        if shape[0] != len(labels):
            raise UserError(f"{origin} declares {shape[0]:,} images, but there are {len(labels):,} labels.")
        for rows, images in read_rows(file, shape, _UINT8, origin):
            yield Chunk(images[..., None], labels[rows], origin)


def read(tree: Tree, name: str = "") -> Source | None:
    """Reads the set `name`, or whichever set the files hold."""
    found = {}
    for role, stem in (("train", "train"), ("test", "(t10k|test)")):
        images = tree.find(rf"{stem}-images[-.]idx3-ubyte(\.gz)?")
        labels = tree.find(rf"{stem}-labels[-.]idx1-ubyte(\.gz)?")
        if images and labels:
            found[role] = (images, tree.origin(labels), _labels(tree, labels))
        elif present := images or labels:
            missing = "labels-idx1" if images else "images-idx3"
            prefix = "train" if role == "train" else "t10k"
            raise UserError(f"{tree.origin(present)} needs {prefix}-{missing}-ubyte(.gz) beside it.")
    if not found:
        return None
    seen = {_FIRST_LABELS.get(tuple(values[:10].tolist()), "") for _, _, values in found.values()} - {""}
    if len(seen | {name} - {""}) > 1:
        other = min(seen - {name})
        raise UserError(
            f"{tree.path} holds files of {other}, not only of {name or max(seen)}. Check data.name."
        )
    name = name or next(iter(seen), "")
    count = 1 + max(int(values.max()) for _, _, values in found.values())
    class_names = CLASS_NAMES.get(name) or numerals(count)
    parts = {
        role: Part(_chunks(tree, images, check_labels(values, 0, len(class_names) - 1, origin)))
        for role, (images, origin, values) in found.items()
    }
    # torchvision keeps each file both plain and gzipped.
    spare = r"(train|t10k|test)-(images|labels)[-.]idx.-ubyte\.gz$"
    return Source(parts, class_names, name, numbered=not name, spare=spare)

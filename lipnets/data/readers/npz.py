"""Users' `.npz` files, streamed so that their size does not matter. Pickled arrays are refused."""

import contextlib
import math
import zipfile
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import IO

import numpy as np

from lipnets.data.arrays import (
    as_examples,
    check_examples,
    encode_labels,
    group_numbers,
    input_range,
    some,
    white_of,
)
from lipnets.data.readers.source import ROLES, RULES, UNLABELLED, Chunk, Part, Source, read_rows
from lipnets.errors import UserError
from lipnets.inputs import InputSpec
from lipnets.io import limits
from lipnets.io.file_tree import Tree
from lipnets.io.streams import blocks

_EXAMPLE_KEYS = ("x", "images", "imgs", "data", "features", "inputs", "arr_0")
_LABEL_KEYS = ("y", "labels", "label", "targets", "target", "arr_1")
_CLASS_KEYS = ("class_names", "classes", "label_names", "target_names")


class Arrays:
    """The arrays of an open `.npz` file."""

    def __init__(self, file: IO[bytes], origin: str) -> None:
        self.origin = origin
        self._zip = zipfile.ZipFile(file)
        self._members = {info.filename.removesuffix(".npy"): info for info in self._zip.infolist()}
        self.keys = list(self._members)

    def name(self, key: str) -> str:
        return f"{key} in {self.origin}"

    @contextlib.contextmanager
    def _open(self, key: str) -> Iterator[tuple[IO[bytes], tuple[int, ...], bool, np.dtype]]:
        if key not in self._members:
            raise UserError(f"{self.origin} has no array named {key}.")
        info = self._members[key]
        limits.check_unpacked(info.file_size, info.compress_size, self.name(key))
        with self._zip.open(info) as file:
            old = np.lib.format.read_magic(file) == (1, 0)
            read_header = np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0
            shape, fortran, dtype = read_header(file)
            if dtype.hasobject:
                raise UserError(
                    f"{self.name(key)} is pickled, and a pickle can run code. Save numbers of one shape, or "
                    "strings as np.array(names, dtype=str)."
                )
            size = math.prod(shape) * dtype.itemsize
            if min(shape, default=0) < 0 or not dtype.itemsize or size != info.file_size - file.tell():
                raise ValueError(f"the header of {key} does not match its size")
            yield file, shape, fortran, dtype

    def shape(self, key: str) -> tuple[int, ...]:
        with self._open(key) as (_, shape, _, _):
            return shape

    def whole(self, key: str) -> np.ndarray:
        with self._open(key) as (file, shape, fortran, dtype):
            size = math.prod(shape) * dtype.itemsize
            what = "bytes in Fortran order (save np.ascontiguousarray(x) instead)" if fortran else "bytes"
            limits.check(size, limits.WHOLE_FILE_BYTES, what, self.name(key))
            return np.frombuffer(file.read(), dtype).reshape(shape, order="F" if fortran else "C")

    def rows(self, key: str) -> Iterator[tuple[slice, np.ndarray]]:
        with self._open(key) as (file, shape, fortran, dtype):
            if not fortran:
                yield from read_rows(file, shape, dtype, self.name(key))
                return
        array = self.whole(key)
        yield from ((rows, array[rows]) for rows in blocks(len(array), array[0].nbytes))


@contextlib.contextmanager
def open_arrays(tree: Tree, name: str) -> Iterator[Arrays]:
    with tree.open_seekable(name) as file:
        yield Arrays(file, tree.origin(name))


def _keys(arrays: Arrays, words: tuple[str, ...], unmarked: str) -> dict[str, str]:
    """The key of each split, from spellings such as `x`, `X_test` and `train_images`."""
    spellings = dict.fromkeys(words, unmarked)
    for word in words:
        for mark, role in ROLES.items():
            spellings |= {f"{word}_{mark}": role, f"{mark}_{word}": role}
    found: dict[str, str] = {}
    for key in arrays.keys:
        if (split := spellings.get(key.lower())) and found.setdefault(split, key) != key:
            raise UserError(f"{arrays.origin} holds both {found[split]} and {key}. Keep one of them.")
    return found


def _files(tree: Tree) -> dict[str, str]:
    """The one `.npz` file, or one per split, with the split of its unmarked arrays."""
    names = sorted(name for name in tree.sizes if name.lower().endswith(".npz"))
    roles = {name: ROLES.get(PurePosixPath(name).stem.lower(), "") for name in names}
    if len(names) == 1:
        return {names[0]: "train"}
    if len(set(roles.values()) - {""}) < len(names):
        raise UserError(f"{tree.path} holds {len(names)} .npz files, such as {names[0]}. Name one of them.")
    return roles


def _chunks(
    tree: Tree,
    name: str,
    key: str,
    shape: tuple[int, ...],
    labels: np.ndarray,
    bounds: tuple[float, float] | None,
    white: int,
) -> Iterator[Chunk]:
    """Without `bounds` the values stay as they are stored, for a model's own rule to convert."""
    with open_arrays(tree, name) as arrays:
        single = shape != arrays.shape(key)
        for rows, block in [(slice(1), arrays.whole(key)[None])] if single else arrays.rows(key):
            values = as_examples(block, bounds, arrays.name(key), white) if bounds else block
            yield Chunk(values, labels[rows], arrays.name(key))


def _white(tree: Tree, name: str, key: str, bounds: tuple[float, float]) -> int:
    with open_arrays(tree, name) as arrays:
        return white_of((block for _, block in arrays.rows(key)), bounds)


def read(
    tree: Tree,
    spec: InputSpec | None = None,
    *,
    inputs: InputSpec | None = None,
    rules: int = RULES,
    groups: str = "",
) -> Source | None:
    """With the `spec` of a model, its range applies, labels are optional, and one bare example will do.

    inputs: those of a model to train further, which give the scale of whole numbers and the default range.
    groups: the key of an array with each training example's group.
    """
    examples, labels, model = {}, {}, spec or inputs
    grouped, class_names, bounds = None, None, model.range if model else None
    for name, unmarked in _files(tree).items():
        with open_arrays(tree, name) as arrays:
            x_keys, y_keys = _keys(arrays, _EXAMPLE_KEYS, unmarked), _keys(arrays, _LABEL_KEYS, unmarked)
            if len(arrays.keys) == 1:
                x_keys = x_keys or {unmarked: arrays.keys[0]}
            if not x_keys or (spec is None and not x_keys.keys() <= y_keys.keys()):
                raise UserError(
                    f"{arrays.origin} holds {', '.join(arrays.keys) or 'nothing'}. Name the arrays x and y, "
                    "or x_train, y_train, x_test and y_test."
                )
            for role, key in x_keys.items():
                examples[role] = (name, key, arrays.shape(key), arrays.name(key))
                if role in y_keys:
                    labels[role] = (arrays.name(y_keys[role]), np.atleast_1d(arrays.whole(y_keys[role])))
            used = {"range", *x_keys.values(), *(y_keys[role] for role in x_keys if role in y_keys)}
            if groups and "train" in x_keys:
                grouped = group_numbers(arrays.whole(groups), examples["train"][2][0], arrays.name(groups))
                used.add(groups)
            for key in _keys(arrays, _CLASS_KEYS, unmarked).values():
                listed = arrays.whole(key).ravel().tolist()
                if class_names not in (None, listed):
                    raise UserError(f"{arrays.name(key)} lists other classes than the rest of the data.")
                class_names = listed
                used.add(key)
            if unused := [repr(key[:40]) for key in arrays.keys if key not in used]:
                tree.warn(
                    f"Skipping {len(unused):,} key(s) of {arrays.origin}: {some(unused, 8)}. Those that are "
                    "read have names such as x, y, x_test, y_test and class_names."
                )
            if spec is None and "range" in arrays.keys:
                bounds = input_range(arrays.whole("range").tolist(), 0)
    if not examples:
        return None
    tree.skip(tree.sizes, "that are not read as part of the data set")
    encoded, names = encode_labels(dict(labels.values()), class_names) if labels else ({}, ())
    parts, white = {}, model.known_white if model else 255
    if "train" in examples and not model and rules > 1:
        name, key, shape, origin = examples["train"]
        check_examples(shape, None, origin)
        white = _white(tree, name, key, input_range(bounds, len(shape)))
    for role, (name, key, shape, origin) in examples.items():
        if spec and spec.shape in (shape, (*shape, 1)):
            shape = (1, *shape)
        given = encoded[labels[role][0]] if role in labels else None
        check_examples(shape, given, origin)
        limits.check(shape[0], limits.EXAMPLES, "examples", origin)
        bounds = input_range(bounds, len(shape))
        given = np.full(shape[0], UNLABELLED, np.int32) if given is None else given
        chunks = _chunks(tree, name, key, shape, given, None if spec else bounds, white)
        parts[role] = Part(chunks, groups=grouped if role == "train" else None)
    assert bounds is not None
    numbered = class_names is None and all(y.dtype.kind not in "SU" for _, y in labels.values())
    return Source(parts, names, range=bounds, numbered=numbered, white=white if rules > 1 else 0)

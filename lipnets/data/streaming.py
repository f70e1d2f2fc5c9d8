"""Examples from any number of files, one at a time. What cannot be read comes with its reason."""

import itertools
import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from lipnets.data import converter, feature_rows, sensitivity
from lipnets.data.readers import folders, npz, pixels
from lipnets.errors import UserError
from lipnets.inputs import InputSpec
from lipnets.io import file_tree
from lipnets.io.files import user_path
from lipnets.io.streams import blocks, reading

log = logging.getLogger(__name__)

ARRAYS = (".npy", ".npz")


class Item(NamedTuple):
    """An example as the model takes it, or else the `error`. `row` counts from 0 in an array or a table."""

    file: str
    row: int | None
    x: Any
    error: str = ""


def as_paths(given: object) -> list[Path] | None:
    """The paths, if `given` is one or a list of them."""
    listed = [given] if isinstance(given, str | os.PathLike) else given
    if isinstance(listed, list | tuple) and listed and all(isinstance(p, str | os.PathLike) for p in listed):
        return [user_path(path, "Each file or folder") for path in listed]
    return None


def items(paths: Iterable[Path], spec: InputSpec, ignored: Sequence[Path] = ()) -> Iterator[Item]:
    """Every example in these files and folders, in order. Folders are searched at any depth."""
    suffixes = (*ARRAYS, *(pixels.SUFFIXES if spec.pixels else feature_rows.SUFFIXES))
    for path in paths:
        for found in _folder(str(path), suffixes, ignored) if os.path.isdir(path) else [str(path)]:
            if isinstance(found, Item):
                yield found
                continue
            try:
                yield from _file(found, spec)
            except UserError as error:
                yield Item(found, None, None, str(error))


def batches(stream: Iterable[Item], spec: InputSpec) -> Iterator[list[Item]]:
    from lipnets import batched  # it loads JAX, which reading data does not need

    size, rest = (
        batched.rows_within(batched.CHUNK_BYTES, 4 * int(np.prod(spec.shape)), batched.CHUNK),
        iter(stream),
    )
    return iter(lambda: list(itertools.islice(rest, size)), [])


def arrays(paths: Sequence[Path], spec: InputSpec) -> Iterator[np.ndarray]:
    """The same as batches of examples, refusing the first that cannot be read."""
    for batch in batches(items(paths, spec), spec):
        for item in batch:
            if item.error:
                raise UserError(item.error)
        yield sensitivity.joined([item.x[None] for item in batch])


def _folder(top: str, suffixes: tuple[str, ...], ignored: Sequence[Path]) -> Iterator[str | Item]:
    """Only the names in the folders above the current file are held in memory."""
    left_out, count, skipped, first_skipped = {os.path.realpath(path) for path in ignored}, 0, 0, ""

    def walk(folder: str, above: tuple[str, ...]) -> Iterator[str | Item]:
        try:
            with reading(folder):
                names = [name for name in os.listdir(folder) if not file_tree.is_litter(name)]
        except UserError as error:
            yield Item(folder, None, None, str(error))
            return
        names.sort(key=lambda name: "".join(folders.natural(name)[0]) + "\0" + name)
        for name in names:
            if not os.path.isdir(path := os.path.join(folder, name)):
                if os.path.join(above[-1], name) not in left_out:
                    yield path
            elif (real := os.path.realpath(path)) not in above:
                yield from walk(path, (*above, real))

    for found in walk(top, (os.path.realpath(top),)):
        if isinstance(found, Item) or found.lower().endswith(suffixes):
            count += 1
            yield found
        else:
            skipped, first_skipped = skipped + 1, first_skipped or found
    if skipped:
        log.warning(
            "warning: Skipping %s file(s) of %s without a suffix that this model reads, such as %r.",
            *(f"{skipped:,}", top, first_skipped),
        )
    if not count:
        yield Item(top, None, None, f"{top} holds nothing to classify: no file ends in {' '.join(suffixes)}.")


def _file(path: str, spec: InputSpec) -> Iterator[Item]:
    if not os.path.isfile(path):
        fault = "is neither a folder nor a regular file" if os.path.exists(path) else "does not exist"
        raise UserError(f"{path} {fault}. Check the path.")
    suffix = os.path.splitext(path)[1].lower()
    if suffix in ARRAYS:
        yield from _rows(path, (_npy if suffix == ".npy" else _npz)(path, spec), spec)
    elif path.lower().endswith((*feature_rows.SUFFIXES, ".txt")):  # in a folder, that is more likely a note
        yield from _table(path, spec)
    elif file_tree.ARCHIVE.search(path):
        raise UserError(f"{path} is an archive. Unpack it, and name the folder.")
    elif not spec.pixels:
        raise UserError(
            f"{path} does not end in {' '.join(ARRAYS + feature_rows.SUFFIXES)}, and the model takes no "
            f"pictures: its inputs have shape {list(spec.shape)} and range {list(spec.range)}."
        )
    else:
        with reading(path), open(path, "rb") as file:
            image = pixels.decode(file, path)
        yield Item(path, None, converter.as_inputs(image[None], spec, path)[0])


def _rows(path: str, read: Iterator[np.ndarray], spec: InputSpec) -> Iterator[Item]:
    count = 0
    for block in read:
        converter.as_inputs(block[:0], spec, path)  # a wrong shape or type is the whole file's fault
        # Enlarging a whole block of images could take much memory.
        for rows in blocks(len(block), 4 * int(np.prod(spec.shape))):
            try:
                examples = converter.as_inputs(block[rows], spec, path)
                yield from (Item(path, row, x) for row, x in enumerate(examples, count + rows.start))
            except UserError:
                yield from (_one(path, *pair, spec) for pair in enumerate(block[rows], count + rows.start))
        count += len(block)
    if not count:
        raise UserError(f"{path} holds no examples.")


def _table(path: str, spec: InputSpec) -> Iterator[Item]:
    if len(spec.shape) != 1:
        raise UserError(f"{path} is a table, but the model takes inputs of shape {list(spec.shape)}.")
    row = None
    for row, values in enumerate(feature_rows.read(path, spec)):
        if isinstance(values, str):
            yield Item(path, row, None, f"Row {row} of {path} {values}")
        else:
            yield _one(path, row, np.array(values), spec)
    if row is None:
        raise UserError(f"{path} holds no examples.")


def _one(path: str, row: int, x: np.ndarray, spec: InputSpec) -> Item:
    try:
        return Item(path, row, converter.as_inputs(x[None], spec, f"Row {row} of {path}")[0])
    except UserError as error:
        return Item(path, row, None, str(error))


def _npy(path: str, spec: InputSpec) -> Iterator[np.ndarray]:
    def mapped() -> np.ndarray:
        array = np.lib.format.open_memmap(path, "r")
        return array[None] if spec.shape in (array.shape, (*array.shape, 1)) else np.atleast_1d(array)

    with reading(path):
        count, row_bytes = len(mapped()), mapped()[:1].nbytes
        for rows in blocks(count, row_bytes):
            yield np.array(mapped()[rows])  # a map that is kept would keep all its pages


def _npz(path: str, spec: InputSpec) -> Iterator[np.ndarray]:
    with file_tree.Tree(Path(path), file_tree.list_files(Path(path))) as tree:
        source = npz.read(tree, spec)
        assert source is not None
        role = source.role_to_classify
        if len(source.parts) > 1:
            log.warning("warning: %s holds several splits. Only its %s split is classified.", path, role)
        yield from (chunk.images for chunk in source.parts[role].chunks)

"""Decodes a source into flat files, once however many processes ask, and maps them back into memory."""

import dataclasses
import hashlib
import logging
import math
import os
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
from tqdm import tqdm

from lipnets.data import sensitivity
from lipnets.data.dataset import Decoded, Split, digest_of
from lipnets.data.readers.pixels import pieces, resized, widened
from lipnets.data.readers.source import Chunk, Part, Source
from lipnets.errors import UserError
from lipnets.inputs import as_values, is_uint16
from lipnets.io import cache, files, limits, ownership
from lipnets.io.streams import blocks

log = logging.getLogger(__name__)

# Raise these when a reader's output changes, so that older entries are decoded again. The published sets
# have their own, since they take long to decode and their readers rarely change.
DECODER_VERSION, PUBLISHED_VERSION = 4, 1


@dataclasses.dataclass
class _Run:
    """Consecutive examples that were written with one shape and type."""

    count: int
    shape: tuple[int, ...]
    dtype: np.dtype


class _Writer:
    """Writes chunks as they come. Only the last one settles whether the set is colour, or float."""

    def __init__(self, folder: Path, resize: int, source: Source, rounded: bool) -> None:
        self.folder, self.resize, self.rounded = folder, resize, rounded
        self.bounds, self.white = source.range, source.white
        self.runs: dict[str, list[_Run]] = {}
        self.converted: list[str] = []
        self.shape: tuple[int, ...] = ()
        self.dtype: np.dtype = np.dtype(np.uint8)
        self.first = ""
        self.count = 0

    def _admit(self, chunk: Chunk) -> np.ndarray:
        if is_uint16(chunk.images):
            self.white = self.white or 65535
            chunk = chunk._replace(images=as_values(chunk.images, self.bounds, chunk.origin))
        images = resized(chunk, self.resize, self.bounds, self.rounded)
        shape = images.shape[1:]
        limits.check_example(shape, chunk.origin)
        if not self.first:
            self.first, self.shape = chunk.origin, shape
        if len(shape) == 3 and {shape, self.shape} == {(*shape[:2], 1), (*shape[:2], 3)}:
            self.shape = (*shape[:2], 3)
        elif shape != self.shape:
            mend = "Set data.resize to a side length, or remove" if len(shape) == 3 else "Correct"
            others = f" and the {self.count - 1:,} after it have" if self.count > 1 else " has"
            raise UserError(
                f"{chunk.origin} has shape {list(shape)}, but {self.first}{others} {list(self.shape)}. "
                f"{mend} the odd one."
            )
        self.dtype = np.promote_types(self.dtype, images.dtype)
        self.count += len(images)
        size = self.count * math.prod(self.shape) * self.dtype.itemsize
        limits.check(size, limits.UNPACKED_BYTES, "bytes or more", f"Decoded up to {chunk.origin}, the data")
        return images

    def write(self, role: str, part: Part) -> None:
        runs = self.runs[role] = []
        labels, reaches = bytearray(), []
        total = None if part.names is None else len(part.names)
        progress = tqdm(desc=f"Decoding {role}", total=total, unit=" examples", delay=2, disable=None)
        with (self.folder / f"{role}.images").open("wb") as file, progress:
            for chunk in pieces(part.chunks, self.resize):
                images = self._admit(chunk)
                if not runs or (runs[-1].shape, runs[-1].dtype) != (images.shape[1:], images.dtype):
                    runs.append(_Run(0, images.shape[1:], images.dtype))
                runs[-1].count += len(images)
                file.write(np.ascontiguousarray(images).data)
                if isinstance(images, sensitivity.Converted):
                    reaches.append((len(labels) // 4, sensitivity.of(images)))
                labels += chunk.labels.astype("<i4").tobytes()
                progress.update(len(images))
        (self.folder / f"{role}.labels").write_bytes(labels)
        if part.groups is not None:
            (self.folder / f"{role}.groups").write_bytes(part.groups.astype("<i4").data)
        if reaches:
            table = np.tile(sensitivity.EXACT, (len(labels) // 4, 1))
            for start, reach in reaches:
                table[start : start + len(reach)] = reach
            (self.folder / f"{role}.sensitivity").write_bytes(table.astype("<f8").data)
            self.converted.append(role)

    def unify(self, role: str) -> None:
        runs, path = self.runs[role], self.folder / f"{role}.images"
        if all((run.shape, run.dtype) == (self.shape, self.dtype) for run in runs):
            return
        with (
            ownership.forced(),
            files.replacing(path) as scratch,
            path.open("rb") as narrow,
            scratch.open("wb") as wide,
        ):
            for run in runs:
                size = math.prod(run.shape)
                for rows in blocks(run.count, size * run.dtype.itemsize):
                    images = np.fromfile(narrow, run.dtype, (rows.stop - rows.start) * size)
                    wide.write(widened(images.reshape(-1, *run.shape), self.shape[-1], self.dtype).data)


def write(
    source: Source,
    folder: Path,
    resize: int,
    origin: str,
    warnings: Callable[[], list[str]] = list,
    rounded: bool = False,
) -> None:
    """Decodes every part of `source` into `folder`, which must exist. `warnings()` is asked afterwards."""
    writer = _Writer(folder, resize or source.side, source, rounded)
    for role, part in source.parts.items():
        writer.write(role, part)
        if not writer.runs[role]:
            raise UserError(f"The {role} split of {origin} holds no examples.")
    for role in source.parts:
        writer.unify(role)
    record = {
        "name": source.name,
        "class_names": source.class_names,
        "range": [str(bound) for bound in source.range],  # JSON has no infinity
        "shape": writer.shape,
        "dtype": writer.dtype.name,
        "counts": {role: sum(run.count for run in runs) for role, runs in writer.runs.items()},
        "names": {role: part.names for role, part in source.parts.items()},
        "warnings": warnings(),
        "white": writer.white,
        "numbered": source.numbered,
        "converted": writer.converted,
        "grouped": [role for role, part in source.parts.items() if part.groups is not None],
        "chosen_side": 0 if resize else source.side,
    }
    for path in folder.iterdir():
        with path.open("rb+") as file:
            os.fsync(file.fileno())
    files.write_json(folder / "index.json", {**record, "digest": digest_of(_splits(folder, record))})


def _splits(folder: Path, record: dict) -> dict[str, Split]:
    splits = {}
    for role, count in record["counts"].items():
        images: np.ndarray = np.memmap(
            folder / f"{role}.images", record["dtype"], "r", shape=(count, *record["shape"])
        )
        if role in record.get("converted", ()):
            reach = np.fromfile(folder / f"{role}.sensitivity", "<f8").reshape(count, 2)
            images = sensitivity.marked(images, reach)
        labels = np.fromfile(folder / f"{role}.labels", "<i4").reshape(count)
        groups = np.fromfile(folder / f"{role}.groups", "<i4") if role in record.get("grouped", ()) else None
        splits[role] = Split(images, labels, record["names"][role], groups)
    return splits


def read(folder: Path) -> Decoded:
    record = files.read_json(folder / "index.json")
    low, high = map(float, record["range"])
    names, warnings = tuple(record["class_names"]), tuple(record.get("warnings", ()))
    later = {key: record[key] for key in ("white", "numbered", "chosen_side") if key in record}
    splits = _splits(folder, record)
    return Decoded(record["name"], splits, names, (low, high), record["digest"], warnings, **later)


def _key(*values: object) -> str:
    return hashlib.blake2b(ascii(values).encode(), digest_size=10).hexdigest()


def uncached(decode: Callable[[Path], None]) -> Decoded:
    """Decodes into files that last only as long as their memory maps."""
    scratch = cache.scratch_folder()
    with (
        cache.storing(scratch),
        tempfile.TemporaryDirectory(dir=scratch, ignore_cleanup_errors=True) as folder,
    ):
        decode(Path(folder))
        return read(Path(folder))


def _intact(entry: Path) -> Decoded | None:
    try:
        return read(entry)
    except (OSError, ValueError, KeyError, TypeError):
        return None


def cached(
    path: Path,
    sources: dict[str, os.stat_result],
    options: tuple,
    decode: Callable[[Path], None],
    published: bool = False,
) -> Decoded:
    """The entry for `path` and `options`. `decode(folder)` makes it anew once one of `sources` changes."""
    # ctime notices an edit even where a copying tool has put the old mtime back.
    state = sorted((name, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for name, s in sources.items())
    home = files.cache_folder() / "decoded" / _key(str(path.resolve()), options)
    entry = home / _key(PUBLISHED_VERSION if published else DECODER_VERSION, state)
    if found := _intact(entry):
        return found
    if not cache.is_writable(home):
        log.warning(
            "Cannot write to %s, so the data is decoded on every run. Set LIPNETS_CACHE.", home.parent
        )
        return uncached(decode)
    with cache.storing(home.parent), cache.locked(home / "lock"):
        if found := _intact(entry):
            return found
        # Outdated entries, and what a killed process left. Maps that are open on them stay valid.
        for old in home.iterdir():
            if old.is_dir():
                shutil.rmtree(old, ignore_errors=True)
        partial = home / f"partial-{os.getpid()}"
        try:
            partial.mkdir()
            decode(partial)
            partial.rename(entry)
        finally:
            shutil.rmtree(partial, ignore_errors=True)
        return read(entry)

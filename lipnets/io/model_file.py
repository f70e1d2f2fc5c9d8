"""The model file: an `.npz` of numeric arrays and one JSON header, with no pickle."""

import contextlib
import json
import math
import os
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from lipnets import forking
from lipnets.errors import UserError
from lipnets.io import files

HEADER = "header"
MAX_HEADER_BYTES = 2**27  # if it is compressed; the hashes of 17 million examples need more
MAX_COMPRESSION = 20  # trained weights hardly compress at all


def write(path: Path, kind: str, header: dict[str, Any], arrays: dict[str, Any]) -> None:
    if os.path.isdir(path):
        raise UserError(f"{path} is a folder. Name a file, such as {path / 'model.npz'}.")
    text = json.dumps(
        {"format_version": files.FORMAT_VERSION, "kind": kind, **header}, default=_plain
    ).encode()
    members: dict[str, Any] = arrays | {HEADER: np.frombuffer(text, np.uint8)}
    with files.writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
    with files.replacing(path) as scratch, scratch.open("wb") as file:
        # Weights hardly compress, but the indices of a sparse layer do.
        indexed = any(array.dtype.kind == "i" for array in arrays.values())
        (np.savez_compressed if indexed and len(text) <= MAX_HEADER_BYTES else np.savez)(file, **members)


def _plain(value: Any) -> Any:
    if hasattr(value, "to_dict"):
        return value.to_dict()
    return value.tolist() if hasattr(value, "tolist") else str(value)


class Archive:
    """A file that anyone may have written: its sizes are checked before anything is read."""

    def __init__(self, path: Path, members: zipfile.ZipFile) -> None:
        self.path, self._members = path, members
        self.sizes = {info.filename.removesuffix(".npy"): info.file_size for info in members.infolist()}
        if HEADER not in self.sizes:
            raise _foreign(path)
        self._header_bytes = self.sizes.pop(HEADER)
        if self._header_bytes > max(MAX_HEADER_BYTES, path.stat().st_size):
            raise ValueError(f"its header unpacks to more than {MAX_HEADER_BYTES >> 20} MiB")
        if sum(self.sizes.values()) > 2**26 + MAX_COMPRESSION * path.stat().st_size:
            raise ValueError("it unpacks to far more than weights would")
        self.header = files.parse_json(self._array(HEADER, "u1").tobytes(), path)
        if not isinstance(self.header["config"], dict):
            raise ValueError("its config is malformed")

    def names(self, key: str) -> tuple[str, ...]:
        names = self.header[key]
        if not (isinstance(names, list) and all(isinstance(name, str) for name in names)):
            raise ValueError(f"its {key.replace('_', ' ')} are malformed")
        return tuple(names)

    def arrays(
        self, shapes: dict[str, tuple[int, ...]], types: dict[str, Any] | None = None
    ) -> dict[str, np.ndarray]:
        """All of the file's arrays, which must be exactly these. Those not among `types` are float32."""
        if (name := min(set(shapes) ^ set(self.sizes), default=None)) is not None:
            raise ValueError(f"{name} is {'missing' if name in shapes else 'unexpected'}")
        return {
            name: self._array(name, (types or {}).get(name, "<f4"), shape) for name, shape in shapes.items()
        }

    def _array(self, name: str, dtype: Any, shape: tuple[int, ...] | None = None) -> np.ndarray:
        with self._members.open(f"{name}.npy") as file:
            np.lib.format.read_magic(file)
            found, fortran, kind = np.lib.format.read_array_header_1_0(file)
            if kind != dtype or shape not in (None, found):
                raise ValueError(f"{name} is {kind} {found}, not {np.dtype(dtype)} {shape}")
            size = min(math.prod(found) * kind.itemsize, self.sizes.get(name, self._header_bytes))
            # Asking for more than is there makes zipfile reach the end, and so compare the checksum.
            content = file.read(size + 1)
        values = np.frombuffer(content, kind).reshape(found, order="F" if fortran else "C")
        if not np.isfinite(values).all():
            raise ValueError(f"{name} holds NaN or infinity")
        return values


@contextlib.contextmanager
def opened(path: Path) -> Iterator[Archive]:
    """Any failure inside the block is reported as damage to the file."""
    with path.open("rb") as file:
        try:
            with zipfile.ZipFile(file) as members:
                yield Archive(path, members)
        except forking.ForkedError:
            raise
        except MemoryError:
            raise UserError(f"{path} holds a model too large for this machine's memory.") from None
        except Exception as error:  # zipfile, its codecs, NumPy and Flax each have their own
            if isinstance(error, UserError) and str(error).startswith(str(path)):
                raise
            if path.suffix.lower() in (".pth", ".pt"):
                raise _foreign(path) from None
            cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)[:300].rstrip(".")
            raise UserError(
                f"{path} is damaged, or is not a lipnets model ({cause or type(error).__name__}). "
                "Copy or export it again."
            ) from None


def kind_of(path: Path) -> str:
    """A file of format 1 or 2 shows its kind only by its keys."""
    with opened(path) as stored:
        header = stored.header
        if "ernn" in header and "kind" not in header:
            return "graphs" if "whole_graphs" in header else str(header["config"].get("task", "nodes"))
        return str(header.get("kind") or next((key for key in ("table", "votes") if key in header), "images"))


def _foreign(path: Path) -> UserError:
    return UserError(f"{path} is not a lipnets model. Convert a PyTorch checkpoint with `lipnets import`.")

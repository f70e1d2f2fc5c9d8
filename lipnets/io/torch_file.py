"""Reads the tensors of a file from `torch.save`, without PyTorch and without running anything in it."""

import io
import math
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from lipnets.errors import UserError
from lipnets.io import limits, pickles

LEGACY_MAGIC = 0x1950A86A20F9469CFC6C  # starts a file in the format before PyTorch 1.6
STORAGES = {
    "Float": "float32",
    "Double": "float64",
    "Half": "float16",
    "BFloat16": jnp.bfloat16.dtype.name,  # JAX teaches NumPy this name
    "Long": "int64",
    "Int": "int32",
    "Short": "int16",
    "Char": "int8",
    "Byte": "uint8",
    "Bool": "bool",
}


class _Storage(NamedTuple):
    key: str
    dtype: np.dtype


class _Tensor(NamedTuple):
    storage: _Storage
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class _Dict(dict):
    """Stands in for an OrderedDict. A state dict's also has attributes, which are of no use here."""

    def __setstate__(self, state: Any) -> None:
        pass


_ALLOWED: dict[tuple[str, str], Any] = {
    **pickles.ALLOWED,
    ("collections", "OrderedDict"): _Dict,
    ("torch._utils", "_rebuild_tensor_v2"): lambda *args: _Tensor(*args[:4]),
    ("torch._utils", "_rebuild_parameter"): lambda tensor, *_: tensor,
    ("torch._utils", "_rebuild_parameter_with_state"): lambda tensor, *_: tensor,
    **{("torch", f"{name}Storage"): dtype for name, dtype in STORAGES.items()},
    **{("torch.cuda", f"{name}Storage"): dtype for name, dtype in STORAGES.items()},
    # What optimisers, schedulers and notes keep beside the weights. Its content is dropped.
    **dict.fromkeys(
        [
            *(("torch", name) for name in ("Size", "device", *STORAGES.values())),
            *(
                (home, name)
                for home in ("builtins", "__builtin__")
                for name in ("set", "bytearray", "complex")
            ),
            ("collections", "Counter"),
        ],
        lambda *_: _Dict(),
    ),
}


def read(path: Path) -> dict[str, np.ndarray]:
    """The tensors of a checkpoint's `state_dict`, or of a bare one, as float32 arrays.

    Each of the file's other entries, such as `optimizer`, is there as an empty array.
    """
    if not path.is_file():
        raise UserError(f"There is no checkpoint file {path}.")
    with path.open("rb") as file:
        try:
            if file.read(2) == b"PK":
                with zipfile.ZipFile(file) as members:
                    return _arrays(*_zipped(members, path))
            file.seek(0)
            return _arrays(*_legacy(file.read(), str(path)))
        except MemoryError:
            raise
        except Exception as error:  # zipfile, pickle and NumPy each have their own
            cause = str(error).removeprefix(f"{path} ").partition(", which")[0][:200].rstrip(".")
            raise UserError(
                f"{path} is damaged, is no PyTorch checkpoint, or holds objects other than tensors, which "
                f"are never loaded ({cause or type(error).__name__}). Save the state_dict() by itself."
            ) from None


def _storage(reference: tuple) -> _Storage:
    _, dtype, key, _, _, *view = reference
    if dtype not in STORAGES.values() or any(view):
        raise ValueError("a tensor has an unknown kind of storage")
    return _Storage(pickles.text_of(key), np.dtype(dtype))


def _zipped(members: zipfile.ZipFile, path: Path) -> tuple[Any, Callable[[str], Any]]:
    limits.check_unpacked(sum(info.file_size for info in members.infolist()), path.stat().st_size, str(path))
    names = members.namelist()
    root = names[0].partition("/")[0]
    if f"{root}/byteorder" in names and members.read(f"{root}/byteorder") != b"little":
        raise ValueError("it was saved on a big-endian machine")
    record = pickles.load_next(io.BytesIO(members.read(f"{root}/data.pkl")), str(path), _ALLOWED, _storage)
    return record, lambda key: members.read(f"{root}/data/{key}")


def _legacy(content: bytes, origin: str) -> tuple[Any, Callable[[str], Any]]:
    """Five pickles, and then each storage behind its number of entries."""
    file, sizes, parts = io.BytesIO(content), {}, {}

    def fetch(reference: tuple) -> _Storage:
        storage = _storage(reference)
        sizes[storage.key] = storage.dtype.itemsize
        return storage

    if pickles.load_next(file, origin, _ALLOWED) != LEGACY_MAGIC:
        raise ValueError("torch.save did not write it")
    _, _, record, keys = (pickles.load_next(file, origin, _ALLOWED, fetch) for _ in range(4))
    end = file.tell()
    for key in map(pickles.text_of, keys):
        start, end = end + 8, end + 8 + sizes[key] * int.from_bytes(content[end : end + 8], "little")
        parts[key] = memoryview(content)[start:end]
    if end != len(content):
        raise ValueError("its size is wrong")
    return record, parts.__getitem__


def _arrays(record: Any, content_of: Callable[[str], Any]) -> dict[str, np.ndarray]:
    entries = {pickles.text_of(key): value for key, value in record.items()}
    entries |= {pickles.text_of(key): value for key, value in entries.pop("state_dict", {}).items()}
    storages: dict[str, np.ndarray] = {}
    arrays = {str(name): np.empty(0, np.float32) for name in entries}
    for name, tensor in entries.items():
        if isinstance(tensor, _Tensor):
            key, dtype = tensor.storage
            if key not in storages:
                with np.errstate(over="ignore"):
                    storages[key] = np.frombuffer(content_of(key), dtype).astype(np.float32, copy=False)
            if min((tensor.offset, *tensor.strides)) < 0 or math.prod(tensor.shape) > len(storages[key]):
                raise ValueError(f"{name} is larger than its storage")
            # This constructor refuses a view that reaches past the buffer.
            strides = [4 * stride for stride in tensor.strides]
            arrays[str(name)] = np.ndarray(
                tensor.shape, np.float32, storages[key], 4 * tensor.offset, strides
            )
    return arrays

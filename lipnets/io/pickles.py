"""Reads a pickle of plain containers, numeric arrays and sparse matrices, and runs nothing that it names."""

import collections
import io
import pickle
import pickletools
import re
from collections.abc import Callable, Mapping
from typing import IO, Any

import numpy as np

from lipnets.errors import UserError


class _Recorded:
    """Stands in for a NumPy constructor. NumPy's own trust the state that a pickle hands them."""

    args: tuple = ()
    state: Any = None

    def __init__(self, *args: Any) -> None:
        self.args = args

    def __setstate__(self, state: Any) -> None:
        self.state = state


def text_of(value: str | bytes) -> str:
    return value.decode("latin-1") if isinstance(value, bytes) else value


def _dtype(recorded: _Recorded) -> np.dtype:
    code, order = text_of(recorded.args[0]), text_of(recorded.state[1])
    if not re.fullmatch(r"[<>|=][biuf][1248]", order + code):
        raise ValueError(f"an array has the type {code}")
    return np.dtype(order + code)


class _Array(_Recorded):
    def build(self) -> np.ndarray:
        if self.state is None:
            data, dtype, shape, order = self.args
        else:
            _, shape, dtype, fortran, data = self.state
            order = "F" if fortran else "C"
        return np.frombuffer(data, _dtype(dtype)).reshape(shape, order=order)


class Sparse:
    """Stands in for SciPy's CSR matrix, whose attributes a pickle sets."""

    def parts(self) -> list[Any]:
        """Its data, indices, index pointers and shape, all unchecked."""
        state = {text_of(key): _built(value) for key, value in vars(self).items()}
        return [state[name] for name in ("data", "indices", "indptr", "_shape")]


def _built(value: Any) -> Any:
    return value.build() if isinstance(value, _Array) else value


_NUMPY = {
    ("multiarray", "_reconstruct"): _Array,
    ("numeric", "_frombuffer"): _Array,
    ("multiarray", "scalar"): lambda dtype, data: np.frombuffer(data, _dtype(dtype)).item(),
}
ALLOWED = {
    ("numpy", "ndarray"): _Recorded,
    ("numpy", "dtype"): _Recorded,
    ("collections", "defaultdict"): lambda _: collections.defaultdict(list),
    **dict.fromkeys([("__builtin__", "list"), ("builtins", "list")], lambda: []),
    **dict.fromkeys([("scipy.sparse.csr", "csr_matrix"), ("scipy.sparse._csr", "csr_matrix")], Sparse),
    ("_codecs", "encode"): lambda text, _: text.encode("latin-1"),
    **{(f"numpy.{core}.{m}", name): make for core in ("core", "_core") for (m, name), make in _NUMPY.items()},
}


def load_dict(data: bytes, origin: str) -> dict[str, Any]:
    """The dictionary that `data` holds, with its keys as text."""
    return {text_of(key): _built(value) for key, value in load(data, origin).items()}


def load(data: bytes, origin: str) -> Any:
    """What `data` holds, pickled by Python 2 or 3."""
    return _built(load_next(io.BytesIO(data), origin, ALLOWED))


def load_next(
    file: IO[bytes],
    origin: str,
    table: Mapping[tuple[str, str], Any],
    fetch: Callable[[Any], Any] | None = None,
) -> Any:
    """The next pickle in `file`. It may name only what `table` stands in for, and `fetch` outside data."""

    class Unpickler(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            if (module, name) not in table:
                raise UserError(
                    f"{origin} is a pickle that calls {module}.{name}, which a data file has no need of. "
                    "It was not run. Download the file again from its publisher."
                )
            allowed: Any = table[module, name]
            if not callable(allowed):
                return allowed
            # A fresh class or function, so that the pickle cannot set attributes of our classes.
            return type("Sparse", (Sparse,), {}) if allowed is Sparse else lambda *args: allowed(*args)

        def persistent_load(self, reference: Any) -> Any:
            if fetch is None:
                raise ValueError("it refers to data outside itself")
            return fetch(reference)

    # The unpickler allocates whatever a length or memo index asks for, so hold those to the file's size.
    start, size = file.tell(), file.seek(0, io.SEEK_END)
    file.seek(start)
    for opcode, argument, _ in pickletools.genops(file):
        if opcode.name in ("PUT", "LONG_BINPUT", "FRAME") and (argument or 0) > size:
            raise ValueError(f"{opcode.name} points past the end")
    length = file.tell() - start
    file.seek(start)
    return Unpickler(io.BytesIO(file.read(length)), encoding="bytes").load()

"""Compiles src/ for a GPU, with the NVRTC that JAX's CUDA extras install, and caches the result."""

import contextlib
import ctypes
import hashlib
import re
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from lipnets.io import files, ownership

SOURCE = Path(__file__).with_name("src")
MAIN = "kernels.cu"
# The certificates' error model needs IEEE arithmetic, with only the multiply-adds that the source spells out.
OPTIONS = "--std=c++17", "-default-device", "--fmad=false", "--ftz=false", "--prec-div=true"


class CompileError(RuntimeError):
    """NVRTC refused the source or the GPU."""


class Image(NamedTuple):
    code: bytes
    log: str


def sources() -> dict[str, bytes]:
    return {path.name: path.read_bytes() for path in sorted(SOURCE.glob("*.cu*"))}


def kernel_names() -> list[str]:
    return re.findall(r"(\w+)\(Sizes n,", (SOURCE / MAIN).read_text("utf-8"))


class Compiler:
    """NVRTC of one major version of CUDA: pip's copy, or else the system's. Raises OSError without either."""

    def __init__(self, major: int) -> None:
        name = f"libnvrtc.so.{major}"
        copies = (path for entry in sys.path if entry for path in Path(entry).glob(f"nvidia/*/lib/{name}"))
        self._library = ctypes.CDLL(str((path := next(copies, None)) or name))
        self._library.nvrtcGetErrorString.restype = ctypes.c_char_p
        parts = ctypes.c_int(), ctypes.c_int()
        self._call("Version", *map(ctypes.byref, parts))
        self.version = ".".join(str(part.value) for part in parts)
        if path:  # NVRTC opens this by name, and pip's folder is not on the search path
            ctypes.CDLL(str(path.with_name(f"libnvrtc-builtins.so.{self.version}")))

    def architecture(self, capability: int) -> str:
        """Machine code for a GPU that NVRTC knows; for a later one PTX, which the driver translates."""
        count = ctypes.c_int()
        self._call("GetNumSupportedArchs", ctypes.byref(count))
        known = (ctypes.c_int * count.value)()
        self._call("GetSupportedArchs", known)
        if capability in known:
            return f"sm_{capability}"
        if capability < min(known):
            raise CompileError(f"NVRTC {self.version} does not support compute capability {capability / 10}")
        return f"compute_{max(each for each in known if each < capability)}"

    def compile(self, texts: Mapping[str, bytes], architecture: str, *options: str) -> Image:
        """Compiles `texts[MAIN]`, which may include the others."""
        program, names = ctypes.c_void_p(), [name.encode() for name in texts]
        headers = len(texts), _strings(*texts.values()), _strings(*names)
        self._call("CreateProgram", ctypes.byref(program), texts[MAIN], MAIN.encode(), *headers)
        try:
            flags = [flag.encode() for flag in (*OPTIONS, f"--gpu-architecture={architecture}", *options)]
            failed = self._library.nvrtcCompileProgram(program, len(flags), _strings(*flags))
            log = self._read(program, "ProgramLog").rstrip(b"\0").decode(errors="replace")
            if failed:
                raise CompileError(f"NVRTC {self.version} failed for {architecture}: {log.strip()}")
            return Image(self._read(program, "CUBIN" if architecture.startswith("sm_") else "PTX"), log)
        finally:
            self._call("DestroyProgram", ctypes.byref(program))

    def kernels(self, capability: int) -> bytes:
        """The kernels for a GPU, from the cache if they are there and whole."""
        texts, architecture = sources(), self.architecture(capability)
        key = hashlib.sha256(repr((texts, OPTIONS, self.version)).encode()).hexdigest()[:32]
        path = files.cache_folder() / "kernels" / f"{architecture}-{key}"
        with contextlib.suppress(OSError):
            digest, _, code = path.read_bytes().partition(b"\n")
            if digest == _digest(code):
                return code
        code = self.compile(texts, architecture).code
        with contextlib.suppress(OSError):  # without a cache, each process compiles for itself
            path.parent.mkdir(parents=True, exist_ok=True)
            with ownership.forced(), files.replacing(path) as scratch:
                scratch.write_bytes(_digest(code) + b"\n" + code)
        return code

    def _read(self, program: ctypes.c_void_p, what: str) -> bytes:
        size = ctypes.c_size_t()
        self._call(f"Get{what}Size", program, ctypes.byref(size))
        buffer = ctypes.create_string_buffer(size.value)
        self._call(f"Get{what}", program, buffer)
        return buffer.raw

    def _call(self, function: str, *arguments: object) -> None:
        if error := getattr(self._library, f"nvrtc{function}")(*arguments):
            raise CompileError(f"nvrtc{function}: {self._library.nvrtcGetErrorString(error).decode()}")


def _strings(*strings: bytes) -> ctypes.Array[ctypes.c_char_p]:
    return (ctypes.c_char_p * len(strings))(*strings)


def _digest(code: bytes) -> bytes:
    return hashlib.sha256(code).hexdigest().encode()

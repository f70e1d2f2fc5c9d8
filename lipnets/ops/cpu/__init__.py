"""The `cpu` back end: the C++ kernels in src/, for the best instruction set that the processor has."""

import ctypes
import os
from functools import cache

from lipnets.errors import UserError
from lipnets.ops import ffi, remedies
from lipnets.ops.backend import TILE, Backend, UnavailableError, count_tiles

LP_SAVED_WORDS, PLACES_IN_WORD = 2 * TILE + 2, 8  # as in src/kernels.h


@cache
def _library() -> tuple[ctypes.CDLL, tuple[str, ...]]:
    """Loads the kernels, and names their handlers."""
    try:
        library = ffi.load_library("_cpu_kernels")
    except OSError as error:
        raise UnavailableError(
            f"The fast CPU kernels are not available: {error}. Install a C++17 compiler (g++ or clang++), "
            f"then run: {remedies.rebuild()}"
        ) from error
    return library, ffi.register(library, "lipnets_cpu", "cpu")


def instruction_sets() -> tuple[str, ...]:
    """Those that the kernels can use here, best first."""
    library, _ = _library()
    return tuple(isa for isa in ("avx512", "avx2", "baseline") if library.lipnets_cpu_supports(isa.encode()))


def instruction_set() -> str:
    """The one in use. `LIPNETS_CPU_ISA` forces it."""
    available = instruction_sets()
    isa = os.environ.get("LIPNETS_CPU_ISA") or available[0]
    if isa not in available:
        raise UserError(f"LIPNETS_CPU_ISA is {isa!r}, but this machine has only: {', '.join(available)}.")
    return isa


def load() -> Backend:
    return _backend(instruction_set())


def _lp_saved(batch: int, d_out: int, d_in: int, group_size: int) -> tuple[int, ...]:
    return count_tiles(batch, group_size), d_out, LP_SAVED_WORDS


def _sparse_lp_saved(batch: int, d_out: int, fan_in: int, group_size: int) -> tuple[int, ...]:
    return count_tiles(batch, group_size), d_out, LP_SAVED_WORDS + -(-fan_in // PLACES_IN_WORD)


def _sort_saved(batch: int, d_out: int, fan_in: int, k: int) -> tuple[int, ...]:
    return count_tiles(batch, TILE), d_out, k, TILE


@cache
def _backend(isa: str) -> Backend:
    saved: dict[str, ffi.SavedShape] = {
        "lp_forward": _lp_saved,
        "sort_forward": _sort_saved,
        "sparse_lp_forward": _sparse_lp_saved,
        "sparse_sort_forward": _sort_saved,
    }
    return ffi.make_backend("lipnets_cpu", _library()[1], saved, isa=isa)

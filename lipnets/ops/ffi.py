"""Turns a compiled library of XLA FFI handlers into a back end.

A library with the prefix P exports `lipnets_interface_version` and these handlers (operands -> results):

    P_lp_forward     x, w, p, keep_in, keep_out -> y, saved             attribute group_size
    P_lp_backward    x, w, p, keep_in, keep_out, saved, g -> dx, dw     attribute group_size
    P_sort_forward   x, w, c -> y, saved
    P_sort_backward  x, w, c, saved, g -> dx, dw
    P_sort_bounds    lower, upper, w, c -> lower, upper

and the same five as `P_sparse_lp_forward` and so on, with `index` after w. It may leave any of them out.
`index`, masks and `saved` are int32, the rest float32. An empty array stands for an absent mask, or for a
result that is not wanted.
"""

import ctypes
import sys
from collections.abc import Callable, Collection, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import jax
from jax import Array
from jax import numpy as jnp

from lipnets.ops.backend import Backend, vary_alike

INTERFACE_VERSION = 1

# (batch, *w.shape, group size or k) -> the shape of `saved`
SavedShape = Callable[[int, int, int, int], tuple[int, ...]]


def load_library(name: str) -> ctypes.CDLL:
    """Loads `<name>.so` from this package, or raises an OSError that says why not."""
    # A checkout that shadows the installed package, or is installed as editable, holds no library itself.
    folders = [Path(__file__).parent, *(Path(entry, "lipnets", "ops") for entry in sys.path if entry)]
    for path in (folder / f"{name}.so" for folder in folders):
        if path.is_file():
            library = ctypes.CDLL(str(path))
            if library.lipnets_interface_version() != INTERFACE_VERSION:
                raise OSError(f"{path} was built from another version of lipnets")
            return library
    raise OSError("they were not compiled when lipnets was installed")


def register(library: ctypes.CDLL, prefix: str, platform: str) -> tuple[str, ...]:
    """Tells XLA about a library's handlers, and returns their names without the prefix."""
    handlers = tuple(name for name in Backend._fields if hasattr(library, f"{prefix}_{name}"))
    for target in (f"{prefix}_{name}" for name in handlers):
        jax.ffi.register_ffi_target(target, jax.ffi.pycapsule(getattr(library, target)), platform=platform)
    return handlers


def invoke(
    target: str, results: Any, *arrays: Array | None, aliases: dict[int, int] | None = None, **attributes: Any
) -> Any:
    """Calls a registered handler. Under `shard_map`, its results vary wherever an operand does."""
    given = [jnp.zeros((0, 0), jnp.int32) if array is None else array for array in arrays]
    handler = jax.ffi.ffi_call(target, results, vmap_method="sequential", input_output_aliases=aliases)
    return vary_alike((tuple(handler(*vary_alike(given), **attributes)), given))[0]


def make_backend(
    prefix: str, handlers: Collection[str], saved: Mapping[str, SavedShape], **constants: Any
) -> Backend:
    """The back end that calls the registered handlers. Each call also gets `constants` as attributes.

    `saved` has an entry for each forward handler.
    """

    def call(name: str, results: tuple[Any, Any], *operands: Array | None, **attributes: Any) -> Any:
        return invoke(f"{prefix}_{name}", results, *operands, **attributes, **constants)

    def lp_forward(name: str, x: Array, w: Array, *rest: Array | None, group_size: int) -> Any:
        results = floats(len(x), len(w)), ints(*saved[name](len(x), len(w), w.shape[1], group_size))
        return call(name, results, x, w, *rest, group_size=group_size)

    def sort_forward(name: str, x: Array, w: Array, *rest: Array, save: bool) -> Any:
        winners = ints(*saved[name](len(x), len(w), w.shape[1], len(rest[-1]))) if save else ints(0)
        return call(name, (floats(len(x), len(w)), winners), x, w, *rest)

    def backward(
        name: str, x: Array, w: Array, *rest: Any, need_dx: bool, need_dw: bool, **attributes: int
    ) -> Any:
        results = floats(*x.shape) if need_dx else floats(0), floats(*w.shape) if need_dw else floats(0)
        dx, dw = call(name, results, x, w, *rest, **attributes)
        return dx if need_dx else None, dw if need_dw else None

    def bounds(name: str, lower: Array, upper: Array, w: Array, *rest: Array) -> Any:
        return call(name, (floats(len(lower), len(w)),) * 2, lower, upper, w, *rest)

    kinds: dict[str, Callable[..., Any]] = {
        "lp_forward": lp_forward,
        "lp_backward": backward,
        "sort_forward": sort_forward,
        "sort_backward": backward,
        "sort_bounds": bounds,
    }
    return Backend(**{name: partial(kinds[name.removeprefix("sparse_")], name) for name in handlers})


def floats(*shape: int) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(shape, jnp.float32)


def ints(*shape: int) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(shape, jnp.int32)

"""Turns a compiled library of XLA FFI handlers into a back end.

A library with the prefix P exports `lipnets_interface_version` and these handlers (operands -> results):

    P_lp_forward     x, w, p, keep_in, keep_out -> y, saved             attribute group_size
    P_lp_backward    x, w, p, keep_in, keep_out, saved, g -> dx, dw     attribute group_size
    P_sort_forward   x, w, c -> y, saved
    P_sort_backward  x, w, c, saved, g -> dx, dw
    P_sort_bounds    lower, upper, w, c -> lower, upper

Masks and `saved` are int32, the rest float32. An empty array stands for an absent mask, or for a result
that is not wanted.
"""

import ctypes
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
from jax import Array
from jax import numpy as jnp

from lipnets.ops.backend import Backend, vary_alike

INTERFACE_VERSION = 1

# (batch, d_out, group size or k) -> the shape of `saved`
SavedShape = Callable[[int, int, int], tuple[int, ...]]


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


def register(library: ctypes.CDLL, prefix: str, platform: str) -> None:
    """Tells XLA about a library's handlers."""
    for operation in Backend._fields:
        target = f"{prefix}_{operation}"
        jax.ffi.register_ffi_target(target, jax.ffi.pycapsule(getattr(library, target)), platform=platform)


def invoke(
    target: str, results: Any, *arrays: Array | None, aliases: dict[int, int] | None = None, **attributes: Any
) -> Any:
    """Calls a registered handler. Under `shard_map`, its results vary wherever an operand does."""
    given = [jnp.zeros((0, 0), jnp.int32) if array is None else array for array in arrays]
    handler = jax.ffi.ffi_call(target, results, vmap_method="sequential", input_output_aliases=aliases)
    return vary_alike((tuple(handler(*vary_alike(given), **attributes)), given))[0]


def make_backend(prefix: str, lp_saved: SavedShape, sort_saved: SavedShape, **constants: Any) -> Backend:
    """The back end that calls the registered handlers. Each call also gets `constants` as attributes."""

    def call(operation: str, results: tuple[Any, Any], *operands: Array | None, **attributes: Any) -> Any:
        return invoke(f"{prefix}_{operation}", results, *operands, **attributes, **constants)

    def lp_forward(x: Array, w: Array, *rest: Array | None, group_size: int) -> Any:
        results = floats(len(x), len(w)), ints(*lp_saved(len(x), len(w), group_size))
        return call("lp_forward", results, x, w, *rest, group_size=group_size)

    def sort_forward(x: Array, w: Array, c: Array, *, save: bool) -> Any:
        saved = ints(*sort_saved(len(x), len(w), len(c))) if save else ints(0)
        return call("sort_forward", (floats(len(x), len(w)), saved), x, w, c)

    def backward(operation: str) -> Callable[..., tuple[Array | None, Array | None]]:
        def gradients(x: Array, w: Array, *rest: Any, need_dx: bool, need_dw: bool, **attributes: int) -> Any:
            results = (
                floats(*x.shape) if need_dx else floats(0),
                floats(*w.shape) if need_dw else floats(0),
            )
            dx, dw = call(operation, results, x, w, *rest, **attributes)
            return dx if need_dx else None, dw if need_dw else None

        return gradients

    def sort_bounds(lower: Array, upper: Array, w: Array, c: Array) -> Any:
        return call("sort_bounds", (floats(len(lower), len(w)),) * 2, lower, upper, w, c)

    return Backend(lp_forward, backward("lp_backward"), sort_forward, backward("sort_backward"), sort_bounds)


def floats(*shape: int) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(shape, jnp.float32)


def ints(*shape: int) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(shape, jnp.int32)

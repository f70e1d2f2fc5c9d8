"""Which kernels of src/kernels.cu each operation launches, and on what arrays.

XLA allocates all memory, and does the cheap work around the kernels: masks, ranges, transposes and sums.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from jax import Array
from jax import numpy as jnp

from lipnets.ops.backend import TILE, Backend
from lipnets.ops.cuda.tiles import (
    CHUNK,
    Sizes,
    ceil_div,
    from_tiles,
    poison_of,
    readers,
    tiles_and_ranges,
    to_tiles,
    whole_chunks,
)
from lipnets.ops.ffi import floats, ints, invoke
from lipnets.ops.xla import in_order

# As in src/.
WARP = STRIP = 32
LP_THREADS, THREADS = 512, 128
WARPS = THREADS // WARP
LIST = 10
NEURONS_OF_A_BLOCK = {"lp": LP_THREADS // WARP, "max": 64, "top": 32, "named": 16, "sparse": WARPS}

FULL_GRID = 256  # blocks of the Lp backward pass that keep any GPU busy

Operands = Sequence[Array | None]
Gradients = tuple[Array | None, Array | None]


@dataclass(frozen=True)
class Kernels:
    """The operations of a back end, as calls to the launcher that is registered under `target`."""

    target: str
    partial_sums: int = (
        2**26
    )  # the most floats that an Lp backward pass splits a gradient into, for XLA to sum
    full_grid: int = FULL_GRID

    def backend(self) -> Backend:
        return Backend(*(getattr(self, operation) for operation in Backend._fields))

    def launch(
        self, kernel: str, blocks: int, n: Sizes, operands: Operands, results: Sequence[Any]
    ) -> tuple[Array, ...]:
        """A result is a shape, or an array that the kernel updates."""
        updated = [i for i, result in enumerate(results) if isinstance(result, Array) and result.size]
        return invoke(
            self.target,
            [(floats if result.dtype == np.float32 else ints)(*result.shape) for result in results],
            *operands,
            *(results[i] for i in updated),
            aliases=dict(enumerate(updated, len(operands))),
            kernel=kernel,
            blocks=np.int32(blocks),
            threads=np.int32(LP_THREADS if kernel.startswith("lp_") else THREADS),
            operands=np.int32(len(operands)),
            sizes=np.array(n, np.int32),
        )

    def load(self, kernels: Sequence[str]) -> list[Array]:
        """Makes the driver load these on the device that runs this. The results hold nothing."""
        return [self.launch(kernel, 0, Sizes(*[0] * 6), (), [ints(1)])[0] for kernel in kernels]

    def forward(self, kernel: str, n: Sizes, operands: Operands, results: Sequence[Any]) -> tuple[Array, ...]:
        """Launches a block for each tile and each few kept neurons."""
        blocks = n.tiles * ceil_div(n.kept_out, NEURONS_OF_A_BLOCK[kernel.partition("_")[0]])
        return self.launch(kernel, blocks, n, operands, results)

    def lp_forward(
        self, x: Array, w: Array, p: Array, keep_in: Array | None, keep_out: Array | None, *, group_size: int
    ) -> tuple[Array, Any]:
        n = Sizes.of(x, w, keep_in, keep_out, group_size)
        keep_in, keep_out, poison = in_order(keep_in, n.d_in), in_order(keep_out, n.d_out), poison_of(w, x)
        tiles = tiles_and_ranges(n, x, keep_in)
        y, *saved = self.forward("lp_values", n, (*tiles, w, p, keep_out, poison), _lp_results(n))
        y, winners = self.forward("max_values", n, (x, w, p, keep_in, keep_out, poison), _max_results(y))
        return jnp.where(p >= 1, y, jnp.nan), (tiles, saved, winners)

    def lp_backward(self, *arrays: Any, group_size: int, need_dx: bool, need_dw: bool) -> Gradients:
        x, w, p, keep_in, keep_out, (tiles, saved, winners), g = arrays
        n = Sizes.of(x, w, keep_in, keep_out, group_size)
        strips, splits = ceil_div(n.d_in, STRIP), ceil_div(n.d_out, CHUNK)
        if need_dx:
            splits = max(1, min(splits, self.partial_sums // tiles[0].size))
        # A small layer would leave the GPU idle, so its tiles are shared out, each share with a copy of dw.
        n = n._replace(splits=splits, copies=max(1, min(n.tiles, self.full_grid // (strips * splits))))
        results = floats(splits * need_dx, n.tiles, n.d_in, TILE), floats(n.copies * need_dw, *w.shape)
        operands = *tiles, w, p, *_pulls(n, g, *saved)
        dx, dw = self.launch("lp_gradients", strips * splits * n.copies, n, operands, results)
        sums = from_tiles(n, dx.sum(axis=0)) if need_dx else None, dw.sum(axis=0) if need_dw else None
        return self.scatter(n, (p, None, winners, g), *sums)

    def sort_forward(self, x: Array, w: Array, c: Array, *, save: bool) -> tuple[Array, Any]:
        n, poison = Sizes.of(x, w)._replace(ranks=len(c)), poison_of(w, x)
        method = _sort_method(n, save)
        operands = (x, w, None, None, None, poison) if method == "max" else (x, w, c, poison)
        values = self.forward(f"{method}_values", n, operands, _sort_results(n, save))
        return values[0], values[1] if save else None

    def sort_backward(
        self, x: Array, w: Array, c: Array, saved: Array, g: Array, *, need_dx: bool, need_dw: bool
    ) -> Gradients:
        n = Sizes.of(x, w)._replace(ranks=len(c))
        return self.scatter(n, (None, c, saved, g), *_zeros(x, w, need_dx, need_dw))

    def sort_bounds(self, lower: Array, upper: Array, w: Array, c: Array) -> tuple[Array, Array]:
        n = Sizes.of(lower, w)._replace(ranks=len(c))
        return self._reach("", n, lower, upper, w, c, poison_of(w, lower, upper))

    def sparse_lp_forward(self, *arrays: Any, group_size: int) -> tuple[Array, Any]:
        x, w, index, p, keep_in, keep_out = arrays
        n = Sizes.of(x, w, None, keep_out, group_size)
        tiles = tiles_and_ranges(n, x, in_order(keep_in, n.d_in))
        operands = *tiles, w, _clamped(n, index), p, in_order(keep_out, n.d_out), poison_of(w, x)
        y, *saved = self.forward("sparse_lp_values", n, operands, _lp_results(n))
        y, winners = self.forward("sparse_max_values", n, operands, _max_results(y))
        return jnp.where(p >= 1, y, jnp.nan), (tiles, saved, winners)

    def sparse_lp_backward(self, *arrays: Any, group_size: int, need_dx: bool, need_dw: bool) -> Gradients:
        x, w, index, p, _, keep_out, (tiles, saved, winners), g = arrays
        n = Sizes.of(x, w, None, keep_out, group_size)
        # Every neuron may read the same input. With a copy of dw for each tile, no warp has all of that work.
        n = n._replace(copies=max(1, min(n.tiles, self.partial_sums // w.size)))
        index = _clamped(n, index)
        order, connections = readers(n, w, index)
        results = floats(n.tiles * need_dx, n.d_in, TILE), floats(n.copies * need_dw, w.size)
        operands = *tiles, *connections, p, *_pulls(n, g, *saved)
        dx, dw = self.launch("sparse_lp_gradients", ceil_div(n.d_in, WARPS) * n.copies, n, operands, results)
        # Unless it is told that the indices are unique, XLA writes with atomics.
        dw = jnp.zeros(w.size, w.dtype).at[order].set(dw.sum(axis=0), unique_indices=True).reshape(w.shape)
        sums = from_tiles(n, dx) if need_dx else None, dw if need_dw else None
        return self.scatter(n, (p, None, winners, g), *sums, index)

    def sparse_sort_forward(self, x: Array, w: Array, index: Array, c: Array, *, save: bool) -> Any:
        n, poison = Sizes.of(x, w)._replace(ranks=len(c)), poison_of(w, x)
        method, x, index = _sort_method(n, save), to_tiles(n, x), _clamped(n, index)
        operands = (x, None, w, index, None, None, poison) if method == "max" else (x, w, index, c, poison)
        values = self.forward(f"sparse_{method}_values", n, operands, _sort_results(n, save))
        return values[0], values[1] if save else None

    def sparse_sort_backward(self, *arrays: Array, need_dx: bool, need_dw: bool) -> Gradients:
        x, w, index, c, saved, g = arrays
        n = Sizes.of(x, w)._replace(ranks=len(c))
        return self.scatter(n, (None, c, saved, g), *_zeros(x, w, need_dx, need_dw), _clamped(n, index))

    def sparse_sort_bounds(self, lower: Array, upper: Array, w: Array, index: Array, c: Array) -> Any:
        n, poison = Sizes.of(lower, w)._replace(ranks=len(c)), poison_of(w, lower, upper)
        return self._reach(
            "sparse_", n, to_tiles(n, lower), to_tiles(n, upper), w, _clamped(n, index), c, poison
        )

    def scatter(
        self, n: Sizes, operands: Operands, dx: Array | None, dw: Array | None, index: Array | None = None
    ) -> Gradients:
        """Adds the winners' terms to the gradients."""

        def add(kernel: str, to: Array | None, *more: Array | None) -> Array | None:
            if to is None:
                return None
            sizes = n._replace(d_in=to.shape[1])
            return self.launch(kernel, ceil_div(len(to), WARPS), sizes, (*operands, *more), [to])[0]

        return add("scatter_dx", dx, index), add("scatter_dw", dw)

    def _reach(self, prefix: str, n: Sizes, lower: Array, upper: Array, *rest: Array) -> tuple[Array, Array]:
        kernel, results = f"{prefix}{_sort_method(n, save=False)}_reach", [floats(n.batch, n.d_out)]
        (nearest,) = self.forward(kernel, n, (lower, upper, *rest), results)
        (farthest,) = self.forward(kernel, n, (upper, lower, *rest), results)
        return nearest, farthest


def _clamped(n: Sizes, index: Array) -> Array:
    return jnp.clip(index, 0, n.d_in - 1)


def _lp_results(n: Sizes) -> tuple[Array, ...]:
    """y, scales, factors and cutoffs, as they stay for a neuron that is dropped."""
    scales = jnp.zeros((n.tiles, n.d_out + 1, TILE), jnp.float32)
    # In the same shape XLA would make one array of the two, and the kernel writes both.
    factors = jnp.zeros(scales.size, jnp.float32)
    cutoffs = jnp.full((n.tiles, whole_chunks(n.d_out)), jnp.inf, jnp.float32)
    return jnp.zeros((n.batch, n.d_out), jnp.float32), scales, factors, cutoffs


def _max_results(y: Array) -> tuple[Array, Array]:
    return y, jnp.zeros(y.shape, jnp.int32)


def _pulls(n: Sizes, g: Array, scales: Array, factors: Array, cutoffs: Array) -> tuple[Array, Array, Array]:
    """As `Pulls` in lp_backward.cuh."""
    return scales, factors.reshape(scales.shape) * to_tiles(n, g), cutoffs


def _sort_method(n: Sizes, save: bool) -> str:
    return "max" if n.ranks == 1 else "named" if save or n.ranks > LIST else "top"


def _sort_results(n: Sizes, save: bool) -> list[Any]:
    y, winners = floats(n.batch, n.d_out), ints(n.ranks * save, n.batch, n.d_out)
    return [y] if _sort_method(n, save) == "top" else [y, winners]


def _zeros(x: Array, w: Array, need_dx: bool, need_dw: bool) -> Gradients:
    return jnp.zeros_like(x) if need_dx else None, jnp.zeros_like(w) if need_dw else None

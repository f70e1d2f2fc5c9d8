"""Which kernels of src/kernels.cu each operation launches, and on what arrays.

XLA allocates all memory, and does the cheap work around the kernels: masks, ranges, transposes and sums.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from jax import Array
from jax import numpy as jnp

from lipnets.errors import UserError
from lipnets.ops.backend import TILE, Backend, count_tiles
from lipnets.ops.ffi import floats, ints, invoke
from lipnets.ops.xla import in_order

# As in src/.
WARP = STRIP = 32
LP_THREADS, SORT_THREADS = 512, 128
CHUNK, LIST = 256, 10
NEURONS_OF_A_BLOCK = {"lp": LP_THREADS // WARP, "max": 64, "top": 32, "named": 16}

MAX_AXIS = 2**30
FULL_GRID = 256  # blocks of the Lp backward pass that keep any GPU busy


class Sizes(NamedTuple):
    """As `Sizes` in device.cuh."""

    batch: int
    group_size: int
    d_in: int
    kept_in: int
    d_out: int
    kept_out: int
    ranks: int = 1
    splits: int = 1
    copies: int = 1

    @classmethod
    def of(
        cls, x: Array, w: Array, keep_in: Any = None, keep_out: Any = None, group_size: int = TILE
    ) -> "Sizes":
        if max(*x.shape, *w.shape) >= MAX_AXIS:
            raise UserError(
                f"The CUDA kernels take fewer than {MAX_AXIS:,} rows or columns. Split the arrays."
            )
        kept_in = (w if keep_in is None else keep_in).shape[1]
        kept_out = len(w) if keep_out is None else keep_out.shape[1]
        return cls(len(x), group_size, w.shape[1], kept_in, len(w), kept_out)

    @property
    def tiles_of_a_group(self) -> int:
        return _ceil(self.group_size, TILE)

    @property
    def tiles(self) -> int:
        return count_tiles(self.batch, self.group_size)

    def forward_blocks(self, method: str) -> int:
        return self.tiles * _ceil(self.kept_out, NEURONS_OF_A_BLOCK[method])


@dataclass(frozen=True)
class Kernels:
    """The operations of a back end, as calls to the launcher that is registered under `target`."""

    target: str
    partial_sums: int = 2**26  # the most floats of dx that the Lp backward pass leaves for XLA to sum
    full_grid: int = FULL_GRID

    def backend(self) -> Backend:
        return Backend(*(getattr(self, operation, None) for operation in Backend._fields))

    def launch(
        self, kernel: str, blocks: int, n: Sizes, operands: Sequence[Array | None], results: Sequence[Any]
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
            threads=np.int32(LP_THREADS if kernel.startswith("lp_") else SORT_THREADS),
            operands=np.int32(len(operands)),
            sizes=np.array(n, np.int32),
        )

    def lp_forward(
        self, x: Array, w: Array, p: Array, keep_in: Array | None, keep_out: Array | None, *, group_size: int
    ) -> tuple[Array, Any]:
        n = Sizes.of(x, w, keep_in, keep_out, group_size)
        keep_in, keep_out, poison = in_order(keep_in, n.d_in), in_order(keep_out, n.d_out), _poison(w, x)
        tiles = _tiles_and_ranges(n, x, keep_in)
        y, rows = (
            jnp.zeros((n.batch, n.d_out), jnp.float32),
            jnp.zeros((n.tiles, n.d_out + 1, TILE), jnp.float32),
        )
        cutoffs = jnp.full((n.tiles, _whole_chunks(n.d_out)), jnp.inf, jnp.float32)
        operands = *tiles, w, p, keep_out, poison
        y, *saved = self.launch("lp_values", n.forward_blocks("lp"), n, operands, (y, rows, rows, cutoffs))
        results = y, jnp.zeros(y.shape, jnp.int32)
        y, winners = self.launch(
            "max_values", n.forward_blocks("max"), n, (x, w, p, keep_in, keep_out, poison), results
        )
        return jnp.where(p >= 1, y, jnp.nan), (tiles, *saved, winners)

    def lp_backward(
        self,
        x: Array,
        w: Array,
        p: Array,
        keep_in: Array | None,
        keep_out: Array | None,
        saved: Any,
        g: Array,
        *,
        group_size: int,
        need_dx: bool,
        need_dw: bool,
    ) -> tuple[Array | None, Array | None]:
        tiles, scales, factors, cutoffs, winners = saved
        n = Sizes.of(x, w, keep_in, keep_out, group_size)
        strips, splits = _ceil(n.d_in, STRIP), _ceil(n.d_out, CHUNK)
        if need_dx:
            splits = max(1, min(splits, self.partial_sums // tiles[0].size))
        # A small layer would leave the GPU idle, so its tiles are shared out, each share with a copy of dw.
        n = n._replace(splits=splits, copies=max(1, min(n.tiles, self.full_grid // (strips * splits))))
        pulls = factors * _with_zero_row(_to_tiles(n, g, "constant"))
        results = floats(splits * need_dx, n.tiles, n.d_in, TILE), floats(n.copies * need_dw, *w.shape)
        operands = *tiles, w, p, scales, pulls, cutoffs
        dx, dw = self.launch("lp_gradients", strips * splits * n.copies, n, operands, results)
        sums = _from_tiles(n, dx.sum(axis=0)) if need_dx else None, dw.sum(axis=0) if need_dw else None
        return self._scatter(n, (p, None, winners, g), *sums)

    def sort_forward(self, x: Array, w: Array, c: Array, *, save: bool) -> tuple[Array, Any]:
        n, poison = Sizes.of(x, w)._replace(ranks=len(c)), _poison(w, x)
        method = _sort_method(n, save)
        y, winners = floats(n.batch, n.d_out), ints(n.ranks * save, n.batch, n.d_out)
        operands = (x, w, None, None, None, poison) if method == "max" else (x, w, c, poison)
        results = [y] if method == "top" else [y, winners]
        values = self.launch(f"{method}_values", n.forward_blocks(method), n, operands, results)
        return values[0], values[1] if save else None

    def sort_backward(
        self, x: Array, w: Array, c: Array, saved: Array, g: Array, *, need_dx: bool, need_dw: bool
    ) -> tuple[Array | None, Array | None]:
        zeros = jnp.zeros_like(x) if need_dx else None, jnp.zeros_like(w) if need_dw else None
        return self._scatter(Sizes.of(x, w)._replace(ranks=len(c)), (None, c, saved, g), *zeros)

    def sort_bounds(self, lower: Array, upper: Array, w: Array, c: Array) -> tuple[Array, Array]:
        n, poison = Sizes.of(lower, w)._replace(ranks=len(c)), _poison(w, lower, upper)
        method, results = _sort_method(n, save=False), [floats(n.batch, n.d_out)]

        def reach(*ends: Array) -> Array:
            return self.launch(
                f"{method}_reach", n.forward_blocks(method), n, (*ends, w, c, poison), results
            )[0]

        return reach(lower, upper), reach(upper, lower)

    def _scatter(
        self, n: Sizes, operands: Sequence[Array | None], dx: Array | None, dw: Array | None
    ) -> tuple[Array | None, Array | None]:
        """Adds the winners' terms to the gradients."""

        def add(kernel: str, to: Array | None) -> Array | None:
            if to is None:
                return None
            return self.launch(kernel, _ceil(len(to), SORT_THREADS // WARP), n, operands, [to])[0]

        return add("scatter_dx", dx), add("scatter_dw", dw)


def _ceil(count: int, size: int) -> int:
    return -(-count // size)


def _whole_chunks(size: int) -> int:
    return _ceil(size, CHUNK) * CHUNK


def _sort_method(n: Sizes, save: bool) -> str:
    return "max" if n.ranks == 1 else "named" if save or n.ranks > LIST else "top"


def _poison(w: Array, *sides: Array) -> Array:
    """NaN for each sample, then for each neuron, with a number that is not finite; 0 for the others."""
    samples = reduce(jnp.logical_and, (jnp.isfinite(side).all(axis=1) for side in sides))
    finite = jnp.concatenate([samples, jnp.isfinite(w).all(axis=1)])
    return jnp.where(finite, jnp.float32(0), jnp.nan)


def _to_tiles(n: Sizes, array: Array, padding: str) -> Array:
    """From `[batch, size]` to `[tiles, size, TILE]`."""
    size = array.shape[1]
    groups = jnp.pad(array, ((0, -n.batch % n.group_size), (0, 0)), padding).reshape(-1, n.group_size, size)
    tiles = jnp.pad(groups, ((0, 0), (0, -n.group_size % TILE), (0, 0)), padding).reshape(-1, TILE, size)
    return tiles[: n.tiles].swapaxes(1, 2)


def _from_tiles(n: Sizes, tiles: Array) -> Array:
    size = tiles.shape[1]
    tiles = jnp.pad(tiles.swapaxes(1, 2), ((0, -n.tiles % n.tiles_of_a_group), (0, 0), (0, 0)))
    return tiles.reshape(-1, n.tiles_of_a_group * TILE, size)[:, : n.group_size].reshape(-1, size)[: n.batch]


def _with_zero_row(tiles: Array) -> Array:
    return jnp.pad(tiles, ((0, 0), (0, 1), (0, 0)))


def _tiles_and_ranges(n: Sizes, x: Array, keep_in: Array | None) -> tuple[Array, Array]:
    """As `Tiles` in lp_forward.cuh. What is not finite is poisoned later, and must not widen a range."""
    tiles = _to_tiles(n, jnp.where(jnp.isfinite(x), x, 0), "edge")
    ranges = jnp.stack([tiles.max(axis=2), tiles.min(axis=2)], axis=2)
    ranges = jnp.pad(ranges, ((0, 0), (0, _whole_chunks(n.d_in) - n.d_in), (0, 0)))
    kept = jnp.arange(ranges.shape[1])[None] < n.d_in
    if keep_in is not None:
        groups = jnp.arange(len(keep_in))[:, None]
        listed = jnp.zeros((len(keep_in), ranges.shape[1]), jnp.int32).at[groups, keep_in].set(1, mode="drop")
        kept &= jnp.repeat(listed, n.tiles_of_a_group, axis=0)[: n.tiles] > 0
    return _with_zero_row(tiles), jnp.where(
        kept[..., None], ranges, np.array([[[-np.inf, np.inf]]], np.float32)
    )

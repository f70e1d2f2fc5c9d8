"""The sizes that every kernel takes, and the arrangements of arrays that XLA makes for the kernels."""

from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from jax import Array, lax
from jax import numpy as jnp

from lipnets.errors import UserError
from lipnets.ops.backend import TILE, count_tiles

CHUNK = 256  # as in src/hits.cuh
MAX_AXIS = 2**30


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
        return cls(len(x), group_size, x.shape[1], kept_in, len(w), kept_out)

    @property
    def tiles_of_a_group(self) -> int:
        return ceil_div(self.group_size, TILE)

    @property
    def tiles(self) -> int:
        return count_tiles(self.batch, self.group_size)


def ceil_div(count: int, size: int) -> int:
    return -(-count // size)


def whole_chunks(size: int) -> int:
    return ceil_div(size, CHUNK) * CHUNK


def poison_of(w: Array, *sides: Array) -> Array:
    """NaN for each sample, then for each neuron, with a number that is not finite; 0 for the others."""
    samples = reduce(jnp.logical_and, (jnp.isfinite(side).all(axis=1) for side in sides))
    finite = jnp.concatenate([samples, jnp.isfinite(w).all(axis=1)])
    return jnp.where(finite, jnp.float32(0), jnp.nan)


def to_tiles(n: Sizes, array: Array, padding: str = "constant") -> Array:
    """From `[batch, size]` to `[tiles, size + 1, TILE]`. A last row of 0 pads the kernels' lists."""
    size = array.shape[1]
    groups = jnp.pad(array, ((0, -n.batch % n.group_size), (0, 0)), padding).reshape(-1, n.group_size, size)
    tiles = jnp.pad(groups, ((0, 0), (0, -n.group_size % TILE), (0, 0)), padding).reshape(-1, TILE, size)
    return jnp.pad(tiles[: n.tiles].swapaxes(1, 2), ((0, 0), (0, 1), (0, 0)))


def from_tiles(n: Sizes, tiles: Array) -> Array:
    """From `[tiles, size, TILE]` to `[batch, size]`."""
    size = tiles.shape[1]
    tiles = jnp.pad(tiles.swapaxes(1, 2), ((0, -n.tiles % n.tiles_of_a_group), (0, 0), (0, 0)))
    return tiles.reshape(-1, n.tiles_of_a_group * TILE, size)[:, : n.group_size].reshape(-1, size)[: n.batch]


def tiles_and_ranges(n: Sizes, x: Array, keep_in: Array | None) -> tuple[Array, Array]:
    """As `Tiles` in lp_forward.cuh. What is not finite is poisoned later, and must not widen a range."""
    tiles = to_tiles(n, jnp.where(jnp.isfinite(x), x, 0), "edge")
    ranges = jnp.stack([tiles[:, :-1].max(axis=2), tiles[:, :-1].min(axis=2)], axis=2)
    ranges = jnp.pad(ranges, ((0, 0), (0, whole_chunks(n.d_in) - n.d_in), (0, 0)))
    kept = jnp.arange(ranges.shape[1])[None] < n.d_in
    if keep_in is not None:
        groups = jnp.arange(len(keep_in))[:, None]
        listed = jnp.zeros((len(keep_in), ranges.shape[1]), jnp.int32).at[groups, keep_in].set(1, mode="drop")
        kept &= jnp.repeat(listed, n.tiles_of_a_group, axis=0)[: n.tiles] > 0
    return tiles, jnp.where(kept[..., None], ranges, np.array([[[-np.inf, np.inf]]], np.float32))


def readers(n: Sizes, w: Array, index: Array) -> tuple[Array, tuple[Array, Array, Array]]:
    """Sorts the connections by input. Returns their places in flat w, and `Readers` of lp_backward.cuh."""
    if w.size >= MAX_AXIS:
        raise UserError(f"The CUDA kernels train fewer than {MAX_AXIS:,} weights a layer. Split the layer.")
    inputs, order = lax.sort_key_val(index.ravel(), lax.iota(jnp.int32, w.size), is_stable=True)
    starts = jnp.searchsorted(inputs, lax.iota(jnp.int32, n.d_in + 1), method="scan_unrolled")
    return order, (starts, order // n.kept_in, w.ravel()[order])

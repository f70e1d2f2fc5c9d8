"""The definition of every operation, in plain JAX. It runs on any device.

The functions named `_*_neuron` say what one neuron computes for one sample. The rest maps them over
blocks of samples and neurons, so that no `[batch, d_out, d_in]` array is ever stored. A sparse neuron is
the same function of the inputs that it lists.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
from jax import Array, lax
from jax import numpy as jnp

from lipnets.ops.backend import INFINITE_P, Backend

BLOCK_ROWS = 32  # samples in a block, where no group size is given
CPU_BLOCK_PAIRS = 2**19  # a block's distances stay in the cache
ACCELERATOR_BLOCK_PAIRS = 2**25  # a block fills the device

Neuron = Callable[[Array, Array], Array]  # of one sample and one row of weights


def _relative(d: Array) -> tuple[Array, Array]:
    """The largest distance, and all distances divided by it: their powers cannot overflow."""
    largest = d.max()
    # XLA may multiply by the reciprocal, which is inexact, and flushed to 0 past 2^126.
    t = jnp.where(d == largest, d > 0, jnp.minimum(d / largest, 1))
    return jnp.where(largest > 2.0**126, jnp.nan, largest), t


def _power(t: Array, p: Array) -> Array:
    """t^p, and 0 at t = 0. On a CPU, XLA vectorises exp and log but not `**`."""
    return jnp.where(t == 0, 0, jnp.exp(p * jnp.log(t)))


def _lp_neuron(p: Array, x: Array, w: Array) -> Array:
    largest, t = _relative(jnp.abs(x - w))
    return largest * jnp.sum(_power(t, p)) ** (1 / p)


def _lp_slope_neuron(p: Array, x: Array, w: Array) -> Array:
    _, t = _relative(jnp.abs(x - w))
    slope = _power(t, p - 1)
    return jnp.sign(x - w) * slope * jnp.maximum(jnp.sum(slope * t), 1) ** (1 / p - 1)


def _max_neuron(x: Array, w: Array) -> Array:
    return jnp.abs(x - w).max()


def _max_slope_neuron(x: Array, w: Array) -> Array:
    return jnp.where(jnp.arange(len(x)) == jnp.abs(x - w).argmax(), jnp.sign(x - w), 0)


def _weighted_top(c: Array, d: Array) -> Array:
    if len(c) == 1:
        return d.max()
    return jnp.sum(c * lax.top_k(d, len(c))[0])


def _sort_neuron(c: Array, x: Array, w: Array) -> Array:
    return _weighted_top(c, jnp.abs(x - w))


def _sort_slope_neuron(c: Array, x: Array, w: Array) -> Array:
    if len(c) == 1:
        return _max_slope_neuron(x, w)
    _, index = lax.top_k(jnp.abs(x - w), len(c))  # stable: the lower index comes first
    return jnp.zeros_like(x).at[index].set(c) * jnp.sign(x - w)


def _reach_neuron(c: Array, ends: Array, w: Array) -> Array:
    """With ends (upper, lower) the farthest that x can be from w; with (lower, upper) the nearest."""
    return _weighted_top(c, jnp.maximum(jnp.maximum(ends[0] - w, w - ends[1]), 0))


def _all_pairs(neuron: Neuron) -> Callable[[Array, Array], Array]:
    return jax.vmap(jax.vmap(neuron, (None, 0)), (0, None))


def _split(array: Array, size: int, fill: int = 0) -> Array:
    """Cuts the first axis into blocks of `size`, padding the last block."""
    padding = [(0, -len(array) % size)] + [(0, 0)] * (array.ndim - 1)
    return jnp.pad(array, padding, constant_values=fill).reshape(-1, size, *array.shape[1:])


def in_order(keep: Array | None, size: int) -> Array | None:
    """Sorts each group's indices. Repeated and out-of-range ones become `size`, which selects nothing."""
    if keep is None:
        return None
    keep = jnp.sort(jnp.where(keep < 0, size, jnp.minimum(keep, size)))
    return jnp.where(jnp.diff(keep, prepend=-1) == 0, size, keep)


def _columns(array: Array, index: Array | None) -> Array:
    return array if index is None else jnp.take(array, index, axis=1, fill_value=0)


def _spread(array: Array, index: Array | None, size: int) -> Array:
    """Undoes `_columns`, with zeros in the other columns."""
    if index is None:
        return array
    return jnp.zeros((len(array), size), array.dtype).at[:, index].set(array, mode="drop")


def _alive(keep: Array | None, size: int) -> Array:
    """Whether each index is among a group's, which are `in_order`."""
    return jnp.ones(size, bool) if keep is None else jnp.zeros(size, bool).at[keep].set(True, mode="drop")


def _neuron_blocks(w: Array, keep_out: Array | None, rows: int) -> Array:
    """The indices of a group's neurons, a block to a row."""
    neurons = jnp.arange(len(w), dtype=jnp.int32) if keep_out is None else keep_out
    pairs = CPU_BLOCK_PAIRS if jax.default_backend() == "cpu" else ACCELERATOR_BLOCK_PAIRS
    blocks = -(-len(neurons) // max(1, pairs // (rows * w.shape[1])))
    return _split(neurons, -(-len(neurons) // blocks), fill=len(w))


def _forward(
    neuron: Neuron,
    x: Array,
    w: Array,
    keep_in: Array | None = None,
    keep_out: Array | None = None,
    rows: int = BLOCK_ROWS,
) -> Array:
    """Applies `neuron` block by block, to each group's kept inputs and neurons."""
    rows = min(rows, len(x))
    # Maxima and sorts can hide a NaN.
    finite_w = jnp.isfinite(w).all(axis=1)

    def group(operands: tuple[Array, Array | None, Array | None]) -> Array:
        x, inputs, outputs = operands
        finite = jnp.isfinite(x).reshape(rows, -1).all(axis=1)[:, None]
        x = _columns(x, inputs)

        def block(neurons: Array) -> Array:
            y = _all_pairs(neuron)(x, _columns(jnp.take(w, neurons, axis=0, fill_value=0), inputs))
            return jnp.where(finite & jnp.take(finite_w, neurons)[None], y, jnp.nan)

        blocks = _neuron_blocks(w, outputs, rows)
        y = lax.map(block, blocks).swapaxes(0, 1).reshape(rows, -1)
        return y[:, : len(w)] if outputs is None else _spread(y, blocks.ravel(), len(w))

    y = lax.map(group, (_split(x, rows), in_order(keep_in, w.shape[1]), in_order(keep_out, len(w))))
    return y.reshape(-1, len(w))[: len(x)]


def _backward(
    slope: Neuron,
    x: Array,
    w: Array,
    g: Array,
    need_dx: bool,
    need_dw: bool,
    keep_in: Array | None = None,
    keep_out: Array | None = None,
    rows: int = BLOCK_ROWS,
) -> tuple[Array | None, Array | None]:
    """Sums `g[b, o] * slope(x[b], w[o])[j]` over o for dx and over b for -dw, block by block."""
    rows, d_in = min(rows, len(x)), w.shape[1]

    def group(dw: Array, operands: tuple[Array, Array, Array | None, Array | None]) -> tuple[Array, Array]:
        x, g, inputs, outputs = operands
        x = _columns(x, inputs)

        def block(sums: tuple[Array, Array], neurons: Array) -> tuple[tuple[Array, Array], None]:
            dx, dw = sums
            weights = _columns(jnp.take(w, neurons, axis=0, fill_value=0), inputs)
            terms = _columns(g, neurons)[:, :, None] * _all_pairs(slope)(x, weights)
            dw = dw.at[neurons].add(_spread(-terms.sum(axis=0), inputs, d_in), mode="drop")
            return (dx + terms.sum(axis=1), dw), None

        (dx, dw), _ = lax.scan(block, (jnp.zeros_like(x), dw), _neuron_blocks(w, outputs, rows))
        return dw, _spread(dx, inputs, d_in)

    groups = (_split(x, rows), _split(g, rows), in_order(keep_in, d_in), in_order(keep_out, len(w)))
    dw, dx = lax.scan(group, jnp.zeros_like(w), groups)
    # The compiler removes the work behind a gradient that is not returned.
    return dx.reshape(-1, d_in)[: len(x)] if need_dx else None, dw if need_dw else None


def _listed(neuron: Neuron, x: Array, w: Array, index: Array, alive: Array) -> Array:
    """`neuron` on the inputs that each row of `index` lists, [batch, neurons, ...]. Dropped ones equal w."""

    def one(x: Array, w: Array, index: Array) -> Array:
        return neuron(jnp.where(alive[index], x.T[index].T, 0), jnp.where(alive[index], w, 0))

    return jax.vmap(jax.vmap(one, (None, 0, 0)), (0, None, None))(x, w, index)


def _sparse_forward(
    neuron: Neuron,
    x: Array,
    w: Array,
    index: Array,
    keep_in: Array | None = None,
    keep_out: Array | None = None,
    rows: int = BLOCK_ROWS,
) -> Array:
    rows, d_in = min(rows, len(x)), x.shape[-1]
    index, finite_w = jnp.clip(index, 0, d_in - 1), jnp.isfinite(w).all(axis=1)

    def group(operands: tuple[Array, Array | None, Array | None]) -> Array:
        x, inputs, outputs = operands
        finite, alive = jnp.isfinite(x).reshape(rows, -1).all(axis=1)[:, None], _alive(inputs, d_in)

        def block(neurons: Array) -> Array:
            y = _listed(neuron, x, w[neurons], index[neurons], alive)
            return jnp.where(finite & finite_w[neurons][None], y, jnp.nan)

        blocks = _neuron_blocks(w, outputs, rows)
        return _spread(lax.map(block, blocks).swapaxes(0, 1).reshape(rows, -1), blocks.ravel(), len(w))

    y = lax.map(group, (_split(x, rows), in_order(keep_in, d_in), in_order(keep_out, len(w))))
    return y.reshape(-1, len(w))[: len(x)]


def _sparse_backward(
    slope: Neuron,
    x: Array,
    w: Array,
    index: Array,
    g: Array,
    need_dx: bool,
    need_dw: bool,
    keep_in: Array | None = None,
    keep_out: Array | None = None,
    rows: int = BLOCK_ROWS,
) -> tuple[Array | None, Array | None]:
    rows, d_in = min(rows, len(x)), x.shape[1]
    index = jnp.clip(index, 0, d_in - 1)

    def group(dw: Array, operands: tuple[Array, Array, Array | None, Array | None]) -> tuple[Array, Array]:
        x, g, inputs, outputs = operands
        alive = _alive(inputs, d_in)

        def block(sums: tuple[Array, Array], neurons: Array) -> tuple[tuple[Array, Array], None]:
            dx, dw = sums
            weights = jnp.take(w, neurons, axis=0, fill_value=0)
            terms = _columns(g, neurons)[:, :, None] * _listed(slope, x, weights, index[neurons], alive)
            dx = dx.at[:, index[neurons]].add(terms)
            return (dx, dw.at[neurons].add(-terms.sum(axis=0), mode="drop")), None

        (dx, dw), _ = lax.scan(block, (jnp.zeros_like(x), dw), _neuron_blocks(w, outputs, rows))
        return dw, dx

    groups = (_split(x, rows), _split(g, rows), in_order(keep_in, d_in), in_order(keep_out, len(w)))
    dw, dx = lax.scan(group, jnp.zeros_like(w), groups)
    return dx.reshape(-1, d_in)[: len(x)] if need_dx else None, dw if need_dw else None


def _for_p(p: Array, finite: Callable[..., Array], infinite: Neuron, run: Callable[[Neuron], Any]) -> Any:
    """Branches once, around all blocks: a GPU waits for the host at every branch."""
    return lax.cond(p >= INFINITE_P, lambda: run(infinite), lambda: run(partial(finite, p)))


def lp_forward(
    x: Array, w: Array, p: Array, keep_in: Array | None, keep_out: Array | None, *, group_size: int
) -> tuple[Array, None]:
    y = _for_p(p, _lp_neuron, _max_neuron, lambda f: _forward(f, x, w, keep_in, keep_out, group_size))
    return jnp.where(p >= 1, y, jnp.nan), None


def lp_backward(
    x: Array,
    w: Array,
    p: Array,
    keep_in: Array | None,
    keep_out: Array | None,
    saved: None,
    g: Array,
    *,
    group_size: int,
    need_dx: bool,
    need_dw: bool,
) -> tuple[Array | None, Array | None]:
    operands = x, w, g, need_dx, need_dw, keep_in, keep_out, group_size
    return _for_p(p, _lp_slope_neuron, _max_slope_neuron, lambda slope: _backward(slope, *operands))


def sort_forward(x: Array, w: Array, c: Array, *, save: bool) -> tuple[Array, None]:
    return _forward(partial(_sort_neuron, c), x, w), None


def sort_backward(
    x: Array, w: Array, c: Array, saved: Any, g: Array, *, need_dx: bool, need_dw: bool
) -> tuple[Array | None, Array | None]:
    return _backward(partial(_sort_slope_neuron, c), x, w, g, need_dx, need_dw)


def sort_bounds(lower: Array, upper: Array, w: Array, c: Array) -> tuple[Array, Array]:
    reach = partial(_forward, partial(_reach_neuron, c))
    return reach(jnp.stack([lower, upper], axis=1), w), reach(jnp.stack([upper, lower], axis=1), w)


def sparse_lp_forward(
    x: Array,
    w: Array,
    index: Array,
    p: Array,
    keep_in: Array | None,
    keep_out: Array | None,
    *,
    group_size: int,
) -> tuple[Array, None]:
    operands = x, w, index, keep_in, keep_out, group_size
    y = _for_p(p, _lp_neuron, _max_neuron, lambda neuron: _sparse_forward(neuron, *operands))
    return jnp.where(p >= 1, y, jnp.nan), None


def sparse_lp_backward(
    x: Array,
    w: Array,
    index: Array,
    p: Array,
    keep_in: Array | None,
    keep_out: Array | None,
    saved: None,
    g: Array,
    *,
    group_size: int,
    need_dx: bool,
    need_dw: bool,
) -> tuple[Array | None, Array | None]:
    operands = x, w, index, g, need_dx, need_dw, keep_in, keep_out, group_size
    return _for_p(p, _lp_slope_neuron, _max_slope_neuron, lambda slope: _sparse_backward(slope, *operands))


def sparse_sort_forward(x: Array, w: Array, index: Array, c: Array, *, save: bool) -> tuple[Array, None]:
    return _sparse_forward(partial(_sort_neuron, c), x, w, index), None


def sparse_sort_backward(
    x: Array, w: Array, index: Array, c: Array, saved: Any, g: Array, *, need_dx: bool, need_dw: bool
) -> tuple[Array | None, Array | None]:
    return _sparse_backward(partial(_sort_slope_neuron, c), x, w, index, g, need_dx, need_dw)


def sparse_sort_bounds(lower: Array, upper: Array, w: Array, index: Array, c: Array) -> tuple[Array, Array]:
    reach = partial(_sparse_forward, partial(_reach_neuron, c), w=w, index=index)
    return reach(jnp.stack([lower, upper], axis=1)), reach(jnp.stack([upper, lower], axis=1))


BACKEND = Backend(
    *(lp_forward, lp_backward, sort_forward, sort_backward, sort_bounds),
    *(sparse_lp_forward, sparse_lp_backward, sparse_sort_forward, sparse_sort_backward, sparse_sort_bounds),
)

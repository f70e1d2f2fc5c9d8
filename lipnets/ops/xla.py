"""The plain back end: the functions of `lipnets.neuron` under `vmap`. It runs on any device.

It takes samples and neurons in blocks, so that no `[batch, d_out, d_in]` array is ever stored. A sparse
neuron is the same function of the inputs that it lists. JAX derives the gradients.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
from jax import Array, lax
from jax import numpy as jnp

from lipnets import neuron
from lipnets.ops.backend import Backend, Pair

BLOCK_ROWS = 32  # samples in a block, where no group size is given
CPU_BLOCK_PAIRS = 2**19  # a block's distances stay in the cache
ACCELERATOR_BLOCK_PAIRS = 2**25  # a block fills the device

Neuron = Callable[[Array, Array, Any], Array]  # of one sample, one row of weights, and which inputs count


def _layer(
    one: Neuron,
    x: Array,
    w: Array,
    index: Array | None,
    keep_in: Array | None = None,
    keep_out: Array | None = None,
    rows: int = BLOCK_ROWS,
) -> Array:
    """Applies `one` to each group's kept inputs and neurons. A gradient computes each block again."""
    rows, d_in = min(rows, len(x)), x.shape[-1]
    finite_w = jnp.isfinite(w).all(axis=1)  # maxima and sorts can hide a NaN

    def dense(x: Array, inputs: Array | None, blocks: Array) -> Array:
        x, keep = _columns(x, inputs), True if inputs is None else inputs < d_in
        pairs = jax.vmap(jax.vmap(lambda x, w: one(x, w, keep), (None, 0)), (0, None))
        return lax.map(jax.checkpoint(partial(pairs, x)), _columns(_rows(w, blocks), inputs))

    def sparse(x: Array, inputs: Array | None, blocks: Array) -> Array:
        keep = _kept(inputs, d_in)
        pairs = jax.vmap(
            jax.vmap(lambda x, w, at: one(x.T[at].T, w, keep[at]), (None, 0, 0)), (0, None, None)
        )
        listed = _rows(w, blocks), _rows(jnp.clip(index, 0, d_in - 1), blocks)  # type: ignore[arg-type]
        return lax.map(jax.checkpoint(lambda block: pairs(x, *block)), listed)

    def group(operands: tuple[Array, Array | None, Array | None]) -> Array:
        x, inputs, outputs = operands
        blocks = _neuron_blocks(w, outputs, rows)
        y = (dense if index is None else sparse)(x, inputs, blocks).swapaxes(0, 1).reshape(rows, -1)
        finite = jnp.isfinite(x).reshape(rows, -1).all(axis=1)[:, None] & finite_w[blocks.ravel()][None]
        y = jnp.where(finite, y, jnp.nan)
        if outputs is None:
            return y[:, : len(w)]
        return jnp.zeros_like(y, shape=(rows, len(w))).at[:, blocks.ravel()].set(y, mode="drop")

    groups = _split(x, rows), in_order(keep_in, d_in), in_order(keep_out, len(w))
    return lax.map(jax.checkpoint(group), groups).reshape(-1, len(w))[: len(x)]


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


def _rows(array: Array, index: Array) -> Array:
    return jnp.take(array, index, axis=0, fill_value=0)


def _columns(array: Array, index: Array | None) -> Array:
    return array if index is None else jnp.take(array, index, axis=-1, fill_value=0)


def _kept(keep: Array | None, size: int) -> Array:
    """Whether each index is among a group's, which are `in_order`."""
    return jnp.ones(size, bool) if keep is None else jnp.zeros(size, bool).at[keep].set(True, mode="drop")


def _neuron_blocks(w: Array, keep_out: Array | None, rows: int) -> Array:
    """The indices of a group's neurons, a block to a row."""
    neurons = jnp.arange(len(w), dtype=jnp.int32) if keep_out is None else keep_out
    pairs = CPU_BLOCK_PAIRS if jax.default_backend() == "cpu" else ACCELERATOR_BLOCK_PAIRS
    blocks = -(-len(neurons) // max(1, pairs // (rows * w.shape[1])))
    return _split(neurons, -(-len(neurons) // blocks), fill=len(w))


def _lp(x: Array, w: Array, index: Array | None, p: Array, *masks: Any, group_size: int, finite: bool) -> Any:
    one = partial(neuron.masked_lp, p=p) if finite else neuron.masked_max
    y = _layer(one, x=x, w=w, index=index, keep_in=masks[0], keep_out=masks[1], rows=group_size)
    return jnp.where(p >= 1, y, jnp.nan), None


def _by_p(
    function: Pair, x: Array, w: Array, index: Array | None, p: Array, *more: Any, **options: Any
) -> Any:
    """One branch around a whole pass, since a GPU waits for the host at every branch."""
    either = partial(function, x, w, index, p, *more, **options)
    branches = (jax.checkpoint(partial(either, finite=finite)) for finite in (False, True))
    return lax.cond(p >= neuron.INFINITE_P, *branches)


def _sort_forward(x: Array, w: Array, index: Array | None, c: Array, save: bool = False) -> Any:
    """`sort_neuron`, whose weights `c` arrive as an array so that every rho shares one program."""
    return _layer(lambda x, w, _: neuron.ranked_sum(neuron.distances(x, w), c), x, w, index), None


def _sort_bounds(lower: Array, upper: Array, w: Array, index: Array | None, c: Array) -> tuple[Array, Array]:
    def reach(ends: Array, w: Array, _: Any) -> Array:
        """With ends (upper, lower) the farthest that x can be from w; with (lower, upper) the nearest."""
        return neuron.ranked_sum(jnp.maximum(jnp.maximum(ends[0] - w, w - ends[1]), 0), c)

    nearest, farthest = (jnp.stack(ends, axis=1) for ends in ((lower, upper), (upper, lower)))
    return _layer(reach, nearest, w, index), _layer(reach, farthest, w, index)


def _backward(
    forward: Pair, x: Array, w: Array, *more: Any, need_dx: bool, need_dw: bool, **size: int
) -> Any:
    *rest, _, g = more
    dx, dw = jax.vjp(lambda x, w: forward(x, w, *rest, **size)[0], x, w)[1](g)
    # The compiler removes the work behind a gradient that is not returned.
    return dx if need_dx else None, dw if need_dw else None


def _dense(sparse: Pair, place: int) -> Pair:
    """The same function with no index, which would stand at `place`."""
    return lambda *arrays, **options: sparse(*arrays[:place], None, *arrays[place:], **options)


_SPARSE: dict[str, Pair] = {
    "lp_forward": partial(_by_p, _lp),
    "lp_backward": partial(_by_p, partial(_backward, _lp)),
    "sort_forward": _sort_forward,
    "sort_backward": partial(_backward, _sort_forward),
    "sort_bounds": _sort_bounds,
}
BACKEND = Backend(
    **{name: _dense(function, 3 if name == "sort_bounds" else 2) for name, function in _SPARSE.items()},
    **{f"sparse_{name}": function for name, function in _SPARSE.items()},
)

"""Sorting many vectors at once, which XLA's own sort does very slowly on a CPU."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

try:
    from jax.experimental.buffer_callback import buffer_callback
except ImportError:  # the interface is experimental, and XLA's sort gives the same results
    buffer_callback = None  # type: ignore[assignment]

UNROLLED = 4  # vectors up to this long go through a network of maxima and minima
CACHED_KEYS = 2**15  # ranked at once, so that the passes over them stay in the cache


@functools.cache
def comparator_network(size: int) -> np.ndarray:
    """Batcher's merge exchange as [stages, size]: the wire that each wire meets, or itself if it rests.

    Putting the larger value on the lower wire at every meeting sorts in descending order.
    """
    wires, stages = np.arange(size), []
    top = 1 << (size - 1).bit_length() >> 1
    bit = top
    while bit:
        reach, wanted, distance = top, 0, bit
        while distance:
            low = wires[(wires + distance < size) & (wires & bit == wanted)]
            partner = wires.copy()
            partner[low], partner[low + distance] = low + distance, low
            stages.append(partner)
            reach, wanted, distance = reach // 2, bit, reach - bit
        bit //= 2
    return np.array(stages, np.int32).reshape(-1, size)


def descending(x: Array) -> Array:
    """Sorts float32 along the last axis, largest first. Nothing is rounded, and no NaN is lost."""
    if x.shape[-1] > UNROLLED:
        return _long(x)
    wires = [x[..., i] for i in range(x.shape[-1])]
    for stage in comparator_network(len(wires)):
        for i, j in enumerate(stage):
            if i < j:
                wires[i], wires[j] = jnp.maximum(wires[i], wires[j]), jnp.minimum(wires[i], wires[j])
    return jnp.stack(wires, axis=-1)


@jax.custom_vjp
def _long(x: Array) -> Array:
    keys = _keys(x)
    return _floats(_by_platform(keys, _numpy_sort, lambda keys: lax.sort(keys, is_stable=False)))


def _long_forward(x: Array) -> tuple[Array, Array]:
    keys, ranks = _by_platform(_keys(x), _numpy_ranks, _xla_ranks)
    return _floats(keys), ranks


def _long_backward(ranks: Array, g: Array) -> tuple[Array]:
    # A gather by rank; the automatic rule would scatter, which is many times slower.
    return (jnp.take_along_axis(g, ranks, axis=-1, mode="promise_in_bounds"),)


_long.defvjp(_long_forward, _long_backward, optimize_remat=True)


def _keys(x: Array) -> Array:
    """Integers that rise as the floats fall. They compare faster, and are never flushed to zero."""
    return ~_flip(lax.bitcast_convert_type(x, jnp.int32))


def _floats(keys: Array) -> Array:
    return lax.bitcast_convert_type(_flip(~keys), jnp.float32)


def _flip(bits: Array) -> Array:
    """Sign and magnitude to two's complement, and back."""
    return bits ^ ((bits >> 31) & 0x7FFFFFFF)


def _by_platform(keys: Array, on_cpu: Any, elsewhere: Any) -> Any:
    if buffer_callback is None:
        return elsewhere(keys)

    def in_numpy(keys: Array) -> Any:
        return buffer_callback(on_cpu, jax.eval_shape(elsewhere, keys), vmap_method="expand_dims")(keys)

    return lax.platform_dependent(keys, cpu=in_numpy, default=elsewhere)


def _xla_ranks(keys: Array) -> tuple[Array, Array]:
    """The sorted keys, and where each key went. Among equal keys the first goes first."""
    places = lax.broadcasted_iota(jnp.int32, keys.shape, keys.ndim - 1)
    keys, order = lax.sort((keys, places), num_keys=1)
    return keys, lax.sort((order, places), num_keys=1)[1]


def _numpy_sort(context: Any, out: Any, keys: Any) -> None:
    result = np.asarray(out)
    result[...] = np.asarray(keys)
    result.sort()


def _numpy_ranks(context: Any, out: Any, keys: Any) -> None:
    size = keys.shape[-1]
    rows, result, ranks = (np.asarray(buffer).reshape(-1, size) for buffer in (keys, *out))
    step = max(1, CACHED_KEYS // size)
    places = np.arange(min(step, len(rows)) * size)
    ranked = (places % size).astype(np.int32)
    for start in range(0, len(rows), step):
        part = slice(start, start + step)
        # Sorting the keys with their places attached is stable, and faster than argsort.
        packed = np.left_shift(rows[part], 32, dtype=np.int64)
        flat = packed.reshape(-1)
        flat |= places[: flat.size]
        packed.sort()
        result[part] = packed >> 32
        ranks[part].reshape(-1)[flat & 0xFFFFFFFF] = ranked[: flat.size]

"""Sorting many vectors at once, which XLA's own sort does very slowly on a CPU."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from lipnets.ops import sharding
from lipnets.ops.backend import vary_alike
from lipnets.ops.linear_map import linear_map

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


@jax.custom_jvp
def _long(x: Array) -> Array:
    return _floats(_by_platform(_keys(x), _numpy_sort, lambda keys: lax.sort(keys, is_stable=False)))


@_long.defjvp
def _long_derivative(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    def scatter(ranks: list[Array], t: list[Array]) -> Array:
        return _gather([jnp.argsort(ranks[0])], t[0])[0]

    (x,) = primals
    keys, ranks = _by_platform(_keys(lax.stop_gradient(x)), _numpy_ranks, _xla_ranks)
    # A gradient gathers by rank; the automatic rule would scatter, which is many times slower.
    return _sorted_by(x, _floats(keys)), linear_map(scatter, _gather, [ranks], list(tangents), like=x)


# The sorted values, already computed, as a function of x: a second derivative passes through them.
_sorted_by = jax.custom_jvp(lambda x, values: values)
_sorted_by.defjvp(lambda primals, tangents: _long_derivative(primals[:1], tangents[:1]))


def _gather(ranks: list[Array], g: Array) -> list[Array]:
    return [jnp.take_along_axis(g, ranks[0], axis=-1, mode="promise_in_bounds")]


def _keys(x: Array) -> Array:
    """Integers that rise as the floats fall. They compare faster, and are never flushed to zero."""
    return ~_flip(lax.bitcast_convert_type(x, jnp.int32))


def _floats(keys: Array) -> Array:
    return lax.bitcast_convert_type(_flip(~keys), jnp.float32)


def _flip(bits: Array) -> Array:
    """Sign and magnitude to two's complement, and back."""
    return bits ^ ((bits >> 31) & 0x7FFFFFFF)


def _by_platform(keys: Array, on_cpu: Any, elsewhere: Any) -> Any:
    """A callback cannot run on a sharded array, so XLA sorts those."""
    if buffer_callback is None or jax.typeof(keys).sharding.mesh.explicit_axes:
        return elsewhere(keys)

    def in_numpy(keys: Array) -> Any:
        return vary_alike((buffer_callback(on_cpu, jax.eval_shape(elsewhere, keys))(keys), keys))[0]

    def whole(rows: list[Array], *_: Any) -> Any:
        return lax.platform_dependent(*rows, cpu=in_numpy, default=elsewhere)

    @jax.custom_batching.custom_vmap
    def sort(keys: Array) -> Any:
        found = sharding.by_rows(whole, [jnp.atleast_2d(keys)], [], lambda rows, *_: elsewhere(*rows))
        return jax.tree.map(lambda array: array.reshape(keys.shape), found)

    @sort.def_vmap
    def all_at_once(_: int, batched: list[bool], keys: Array) -> Any:
        found = sort(keys)
        return found, jax.tree.map(lambda _: batched[0], found)

    return sort(keys)


def _xla_ranks(keys: Array) -> tuple[Array, Array]:
    """The sorted keys, and where each key went. Among equal keys the first goes first."""
    # The zeros bring the keys' sharding.
    places = jnp.zeros_like(keys) + lax.broadcasted_iota(jnp.int32, keys.shape, keys.ndim - 1)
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

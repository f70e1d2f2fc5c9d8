"""The random sub-networks of training. A mask depends on a sample's place in the global batch alone."""

import math

import jax
import jax.numpy as jnp
from jax import Array, lax

from lipnets.ops.sharding import Window

SUB_BATCH = 32  # samples that share a mask


def window(batch: int, axis_name: str | None) -> Window:
    """Where a device's samples lie among the sub-batches."""
    return Window.on_axis(batch, SUB_BATCH, axis_name)


def sample(key: Array, neurons: int, rho: float, batch: int, axis_name: str | None) -> Array:
    """The surviving neurons of each sub-batch in the window. Their number is fixed, so shapes stay static."""
    keys = jax.vmap(jax.random.fold_in, (None, 0))(key, window(batch, axis_name).groups())
    lots = jax.vmap(lambda k: jax.random.uniform(k, (neurons,), jnp.float32))(keys)
    return lax.top_k(lots, max(1, round((1 - rho) * neurons)))[1]


def survivals(keep: Array | None, shape: tuple[int, ...], axis_name: str | None) -> Array:
    """In how many of a batch's samples and positions each channel survived."""
    batch, channels, positions = shape[0], shape[-1], math.prod(shape[1:-1])
    if keep is None:
        return jnp.full(channels, batch * positions, jnp.float32)
    rows = window(batch, axis_name).sizes() * positions
    return jnp.zeros(channels, jnp.int32).at[keep].add(rows[:, None]).astype(jnp.float32)

"""Random changes of training images. An image's draw depends on its place in the global batch alone."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from lipnets.layers.sequence import to_float
from lipnets.ops.fusion import unfused


class Strengths(NamedTuple):
    """The config's `data` fields of these names. `distort` also takes them traced."""

    crop: int
    flip: bool
    warp: float
    light: float


def augment(key: Array, images: Array, positions: Array, crop: int, flip: bool) -> Array:
    """Shifts each image by up to `crop` pixels, repeating its edge, and mirrors half if `flip`."""
    if images.ndim != 4 or not (crop or flip):
        return images

    def shifted(image: Array, corner: Array) -> Array:
        padded = jnp.pad(image, ((crop, crop), (crop, crop), (0, 0)), mode="edge")
        return lax.dynamic_slice(padded, (*corner, jnp.uint32(0)), image.shape)

    draws = jax.vmap(lambda at: jax.random.bits(jax.random.fold_in(key, at), (3,), jnp.uint32))(positions)
    corners, mirrored = draws[:, :2] % (2 * crop + 1), draws[:, 2, None, None, None] % 2 == 1
    if crop:
        images = unfused(lambda x: jax.vmap(shifted)(x, corners), images)
    return unfused(lambda x: jnp.where(mirrored, x[:, :, ::-1], x), images) if flip else images


def distort(key: Array, images: Array, positions: Array, by: Strengths, limits: tuple[float, float]) -> Array:
    """As `augment`, and it stretches and shears by up to `warp`, and scales light by up to `exp(light)`.

    Each pixel is copied from the nearest one. Interpolating would blur, and trains no better.
    """
    if images.ndim != 4:
        return to_float(images)
    count, height, width, channels = images.shape
    draws = jax.vmap(lambda at: jax.random.uniform(jax.random.fold_in(key, at), (8,), minval=-1))(positions)
    mirror, light = draws[:, :1], draws[:, 1:2]
    stretch, shear, shift = (draws[:, first::3] for first in (2, 3, 4))  # each [count, 2 axes]
    sides = np.array([height, width], np.float32)
    down, across = np.indices((height, width), np.float32).reshape(2, 1, -1) - (sides[:, None, None] - 1) / 2

    def sources(sign: Array, stretch: Array, shear: Array, shift: Array) -> Array:
        def along(axis: int, own: ArrayLike, other: ArrayLike) -> Array:
            moved = own * stretch[:, axis, None] + other * shear[:, axis, None] + shift[:, axis, None]
            return jnp.clip(jnp.round(moved + (sides[axis] - 1) / 2), 0, sides[axis] - 1).astype(jnp.int32)

        rows, columns = along(0, down, across * sign), along(1, across * sign, down)
        return (jnp.arange(count)[:, None] * height + rows) * width + columns

    sign = jnp.where(by.flip & (mirror > 0), -1.0, 1.0)
    at = unfused(sources, sign, jnp.exp(stretch * by.warp), shear * by.warp, shift * (by.crop + 0.499))
    pixels = images.reshape(-1, channels)
    moved = unfused(lambda pixels, at: pixels.at[at].get(mode="promise_in_bounds"), pixels, at.ravel())
    black = limits[0] if limits[0] > -jnp.inf else 0.0
    flat = to_float(moved.reshape(count, 1, 1, -1)).reshape(count, -1)  # XLA is slow on rows of 3 channels
    return jnp.clip(black + (flat - black) * jnp.exp(light * by.light), *limits).reshape(images.shape)

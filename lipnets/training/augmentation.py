"""Random changes of training images. An image's draw depends on its place in the global batch alone."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from lipnets.layers.sequence import to_float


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

    def unfused(change: Callable[[Array], Array], images: Array) -> Array:
        # Fused with what follows, XLA's CPU code handles one pixel at a time. It removes an
        # optimization_barrier before it fuses, but never fuses across a branch. This one is always taken.
        return lax.platform_dependent(
            images, cpu=lambda x: lax.cond(positions[0] >= 0, change, lambda x: x, x), default=change
        )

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
    mirror, light, *each_axis = draws.T[..., None, None]
    down = (jnp.arange(height) - (height - 1) / 2)[None, :, None]
    across = (jnp.arange(width) - (width - 1) / 2)[None, None] * jnp.where(by.flip & (mirror > 0), -1, 1)

    def source(own: Array, other: Array, size: int, stretch: Array, shear: Array, shift: Array) -> Array:
        moved = own * jnp.exp(stretch * by.warp) + other * (shear * by.warp) + shift * (by.crop + 0.499)
        return jnp.clip(jnp.round(moved + (size - 1) / 2), 0, size - 1).astype(jnp.int32)

    rows, columns = source(down, across, height, *each_axis[:3]), source(across, down, width, *each_axis[3:])
    pixels = images.reshape(count, -1, channels)
    moved = jax.vmap(lambda image, at: image.at[at].get(mode="promise_in_bounds"))(
        pixels, rows * width + columns
    )
    black = limits[0] if limits[0] > -jnp.inf else 0.0
    return jnp.clip(black + (to_float(moved) - black) * jnp.exp(light * by.light)[..., None], *limits)

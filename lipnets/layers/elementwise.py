"""Layers that act on each entry by itself."""

from typing import ClassVar

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import lax

from lipnets.errors import UserError
from lipnets.layers import masks
from lipnets.layers.base import Batch, Increasing, Layer, Mode, Radii, per_channel
from lipnets.ops.interval import Interval, roundoff

MOMENTUM = 0.9
# XLA's tanh errs by under 7 roundings of its result; a slow test checks every float32 on the CPU.
TANH_STEPS = 16


class Normalize(Increasing):
    """`(x - mean) / std`, with a mean per channel and one std, so that a ball stays a ball.

    Args:
        mean: one number, or one for each entry of the last axis.
        std: one number. The layer's Lipschitz constant is its inverse.

    Example:
        >>> lipnets.layers.Normalize(mean=(1.0,), std=2.0).apply({}, [[5.0]]).tolist()
        [[2.0]]
    """

    mean: tuple[float, ...] = (0.0,)
    std: float = 1.0
    norm: ClassVar[str] = "any"

    def __post_init__(self) -> None:
        if np.size(self.std) != 1:
            raise UserError(f"Normalize takes a mean per channel, but only one std; got {self.std!r:.80}.")
        super().__post_init__()

    def forward(self, x: Batch, mode: Mode) -> Batch:
        if not 1e-20 <= self.std <= 1e20:
            raise UserError(f"Normalize's std must lie between 1e-20 and 1e20; got {self.std}.")
        mean = np.ravel(self.mean).astype(np.float32)
        if mode.train and x.ndim == 4 and 1 < len(mean) == x.shape[3]:  # XLA is slow on rows of 3 channels
            rows = x.reshape(*x.shape[:2], x.shape[2] * x.shape[3])
            return ((rows - np.tile(mean, x.shape[2])[None, None]) * (1 / self.std)).reshape(x.shape)
        return (x - per_channel(jnp.asarray(mean), x)) * (1 / self.std)

    def rounding(self, size: Batch) -> Batch:
        mean = per_channel(jnp.abs(jnp.asarray(self.mean, jnp.float32)), size)
        error = roundoff(size + mean, 6) * self.lipschitz()
        return error + roundoff(error, 2)

    def lipschitz(self) -> float:
        return 1 / self.std

    def spread(self, x: Batch, y: Batch, radius: Radii) -> Radii:
        # The error rises with the size, so a column's largest entry speaks for it. On a CPU, XLA takes
        # ten times as long over every entry of an image with few channels.
        return super().spread(jnp.abs(x).max(axis=1, keepdims=True) if x.ndim > 2 else x, y, radius)


class MeanShift(Increasing):
    """Subtracts each channel's mean: batch normalisation without the scale, which would stretch.

    Training takes the mean over the samples in which the channel survived. The running mean that
    it leaves belongs to sampled, relaxed networks: recompute it with `calibrate=True` before use.

    Example:
        >>> layer, x = lipnets.layers.MeanShift(), np.array([[1.0], [3.0]])
        >>> _, means = layer.apply({}, x, calibrate=True, mutable="batch_stats")
        >>> layer.apply(means, x).tolist()
        [[-1.0], [1.0]]
    """

    norm: ClassVar[str] = "any"

    @nn.compact
    def forward(self, x: Batch, mode: Mode) -> Batch:
        stored = self.variable("batch_stats", "mean", jnp.zeros, x.shape[-1:], jnp.float32)
        if not (mode.train or mode.calibrate):
            return x - per_channel(stored.value, x)
        # Dropped outputs are zero, so only the count needs the mask.
        total = x.reshape(-1, x.shape[-1]).sum(axis=0)
        count = masks.survivals(mode.keep_out, x.shape, mode.axis_name)
        if mode.axis_name is not None:
            total, count = lax.psum((total, count), mode.axis_name)
        mean = total / jnp.maximum(count, 1)
        if self.is_mutable_collection("batch_stats") and not self.is_initializing():
            running = jnp.where(count > 0, MOMENTUM * stored.value + (1 - MOMENTUM) * mean, stored.value)
            stored.value = mean if mode.calibrate else running
        return x - per_channel(mean, x)

    def rounding(self, size: Batch) -> Batch:
        return roundoff(size + per_channel(jnp.abs(self.get_variable("batch_stats", "mean")), size), 1)

    def lipschitz(self) -> float:
        return 1.0


class Bias(Increasing):
    """Adds a learned value to each channel.

    Example:
        >>> lipnets.layers.Bias().apply({"params": {"bias": jnp.ones(1)}}, [[2.0]]).tolist()
        [[3.0]]
    """

    norm: ClassVar[str] = "any"

    @nn.compact
    def forward(self, x: Batch, mode: Mode) -> Batch:
        return x + per_channel(self.param("bias", nn.initializers.zeros, x.shape[-1:], jnp.float32), x)

    def rounding(self, size: Batch) -> Batch:
        return roundoff(size + per_channel(jnp.abs(self.get_variable("params", "bias")), size), 1)

    def lipschitz(self) -> float:
        return 1.0


class Negate(Layer):
    """`-x`: turns distances into logits, of which the largest wins.

    Example:
        >>> lipnets.layers.Negate().apply({}, [[2.0]]).tolist()
        [[-2.0]]
    """

    norm: ClassVar[str] = "any"

    def forward(self, x: Batch, mode: Mode) -> Batch:
        return -x

    def bounds(self, box: Interval) -> Interval:
        return Interval(-box.upper, -box.lower)

    def rounding(self, size: Batch) -> Batch:
        return roundoff(size, 0)

    def lipschitz(self) -> float:
        return 1.0


class Tanh(Increasing):
    """The hyperbolic tangent.

    Example:
        >>> lipnets.layers.Tanh().apply({}, [[0.0, 50.0]]).tolist()
        [[0.0, 1.0]]
    """

    norm: ClassVar[str] = "any"

    def forward(self, x: Batch, mode: Mode) -> Batch:
        return jnp.tanh(x)

    def rounding(self, size: Batch) -> Batch:
        return roundoff(jnp.minimum(size, 1), TANH_STEPS)

    def lipschitz(self) -> float:
        return 1.0

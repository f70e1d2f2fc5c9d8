"""SortNet's layers (equation 7): a row of `neuron.sort_neuron`, which trains as `neuron.masked_lp`."""

import dataclasses
import math
from numbers import Integral
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array, lax

from lipnets import ops
from lipnets.errors import UserError
from lipnets.layers import masks
from lipnets.layers.base import Batch, Layer, Mode, Radii, flatten, largest
from lipnets.ops.interval import Interval, roundoff

IDENTITY_WEIGHT = -10.0
GEOMETRY = {"kernel": 1, "stride": 1, "padding": 0}  # a convolution's settings, with their least values


class SortLayer(Layer):
    """What the sort layers share. They differ in their rows, and in the entries that a neuron reads."""

    features: int
    rho: float = 0.0
    k: int = 10
    identity_init: bool = False
    initial_std: float = dataclasses.field(default=1.0, kw_only=True)

    def rows(self, x: Array) -> Array:
        """The neurons' inputs, [batch, *positions, inputs]."""
        raise NotImplementedError

    def reads_channels(self, ndim: int) -> bool:
        """Whether a row is just the channels of an input of this rank, so that masks carry over."""
        raise NotImplementedError

    def declare(self, inputs: int) -> Array:
        """Makes the variables, and returns the weights."""
        return self.param("weight", self._initial_weight, (self.features, inputs))

    def gathered(self, rows: Array) -> Array:
        """What each neuron compares with its weights, [rows, 1 or neurons, entries]."""
        return rows[:, None]

    def distances(self, rows: Array, w: Array) -> Array:
        return ops.sort_distance(rows, w, self.rho, k=self.k)

    def relaxed(self, rows: Array, w: Array, p: Array | float, **masking: Any) -> Array:
        return ops.lp_distance(rows, w, p, **masking)

    def distance_bounds(self, rows: Interval, w: Array) -> Interval:
        return ops.sort_distance_bounds(*rows, w, self.rho, k=self.k)

    def survivors(self, inputs: int, batch: int, mode: Mode) -> Array | None:
        if not 0 <= self.rho < 1:
            raise UserError(f"rho is the probability of dropping a neuron, in [0, 1); got {self.rho}.")
        if not mode.train or self.rho == 0:
            return None
        return masks.sample(self.make_rng("dropout"), inputs, self.rho, batch, mode.axis_name)

    @nn.compact
    def forward(self, x: Batch, mode: Mode) -> Batch:
        rows = self.rows(x)
        flat = rows.reshape(-1, rows.shape[-1])
        if not isinstance(self.features, Integral) or self.features < 1:
            raise UserError(f"A sort layer's features must be a whole number from 1; got {self.features!r}.")
        w = self.declare(flat.shape[1])
        if mode.train:
            keep_in = self.survivors(flat.shape[1], len(x), mode) if mode.keep_in is None else mode.keep_in
            p = jnp.inf if mode.p is None else mode.p
            y = self._masked(rows, w, p, keep_in, mode)
        else:
            y = self.distances(flat, w)
            if mode.p is not None:
                relaxed = self.relaxed(flat, w, mode.p)
                y = lax.stop_gradient(y) + (relaxed - lax.stop_gradient(relaxed))
        return y.reshape(*rows.shape[:-1], self.features)

    @nn.nowrap
    def _masked(self, rows: Array, w: Array, p: Array | float, keep_in: Array | None, mode: Mode) -> Array:
        """`neuron.masked_lp`. A device's samples are padded to whole sub-batches, which fill the kernels."""
        window = masks.window(
            len(rows), None if keep_in is None and mode.keep_out is None else mode.axis_name
        )
        rows, group = window.widen(rows), masks.SUB_BATCH * math.prod(rows.shape[1:-1])
        flat = rows.reshape(-1, rows.shape[-1])
        y = self.relaxed(flat, w, p, keep_in=keep_in, keep_out=mode.keep_out, group_size=group)
        return window.narrow(y.reshape(*rows.shape[:-1], self.features))

    def bounds(self, box: Interval) -> Interval:
        lower, upper = self.rows(box.lower), self.rows(box.upper)
        flat = (side.reshape(-1, side.shape[-1]) for side in (lower, upper))
        out = self.distance_bounds(Interval(*flat), self.get_variable("params", "weight"))
        return Interval(*(side.reshape(*lower.shape[:-1], self.features) for side in out))

    def lipschitz(self) -> float:
        return 1.0

    def spread(self, x: Batch, y: Batch, radius: Radii) -> Radii:
        # The error is relative to the output, so no pass over the weights is needed.
        relative = ops.sort_rounding(self.rho, self.k, self.get_variable("params", "weight").shape[1])
        reach = radius + 2 * relative / (1 - relative) * (largest(y) + radius)
        return reach + 3 * roundoff(reach, 2)

    @nn.nowrap
    def _initial_weight(self, key: Array, shape: tuple[int, int]) -> Array:
        w = jax.random.normal(key, shape, jnp.float32)
        neurons, inputs = shape
        if self.identity_init and inputs <= neurons:
            chosen = jnp.arange(neurons)[:, None] % inputs == jnp.arange(inputs)[None]
            w = jnp.where(chosen, IDENTITY_WEIGHT, w)
        return w * self.initial_std


class SortDense(SortLayer):
    """SortNet's layer: a weighted mean of the largest entries of `|x - w|`, over the flattened example.

    Args:
        features: the number of neurons.
        rho: the probability of dropping an *input* in training, and the ratio of the geometric
            weights at inference. 0 gives the L-infinity distance.
        k: how many of the largest distances inference sums.
        identity_init: start each neuron as a shifted copy of one input, if there are enough neurons.
        initial_std: the factor of the starting weights, which are otherwise standard normal.

    Example:
        >>> variables = {"params": {"weight": np.zeros((1, 2), np.float32)}}
        >>> lipnets.layers.SortDense(1).apply(variables, [[3, -4]]).tolist()
        [[4.0]]
    """

    def rows(self, x: Array) -> Array:
        return flatten(x)

    def reads_channels(self, ndim: int) -> bool:
        return ndim == 2


class SortConv(SortLayer):
    """A sort layer over the patches of images, [batch, height, width, channels], or of signals.

    A signal is [batch, length, channels]. In training, all positions share one mask over a patch's entries.

    Args:
        features: the number of neurons, which become the output's channels.
        rho: as in `SortDense`.
        k: as in `SortDense`.
        identity_init, initial_std: as in `SortDense`.
        kernel: a patch's side, or `(height, width)`. `(length,)` reads any input as a signal.
        stride: the step between patches: one number, or one for each axis.
        padding: the zeros added at both ends: one number, or one for each axis.

    Example:
        >>> layer = lipnets.layers.SortConv(4, kernel=(1, 3), stride=(1, 2))
        >>> layer.init_with_output(jax.random.key(0), np.zeros((1, 2, 7, 3)))[0].shape
        (1, 2, 3, 4)
        >>> layer = lipnets.layers.SortConv(4, kernel=5)
        >>> layer.init_with_output(jax.random.key(0), np.zeros((1, 9, 3)))[0].shape
        (1, 5, 4)
    """

    kernel: int | tuple[int, ...] = 1
    stride: int | tuple[int, ...] = 1
    padding: int | tuple[int, ...] = 0

    def __post_init__(self) -> None:
        for name in GEOMETRY:
            if isinstance(value := getattr(self, name), list):
                object.__setattr__(self, name, tuple(value))  # jit needs a hashable model
        super().__post_init__()

    def rows(self, x: Array) -> Array:
        axes = len(self.kernel) if isinstance(self.kernel, tuple) else min(max(x.ndim - 2, 1), 2)
        kernel, stride, padding = (self._per_axis(name, axes) for name in GEOMETRY)
        if x.ndim not in (axes + 2, 4) or any(
            n + 2 * p < k for n, p, k in zip(x.shape[1:], padding, kernel, strict=False)
        ):
            raise UserError(
                f"A sort convolution with kernel {self.kernel} and padding {self.padding} does not fit "
                f"inputs of shape {x.shape[1:]}. It takes [height, width, channels] or [length, channels]; "
                "try a smaller kernel."
            )
        x = x.reshape(*x.shape[: axes + 1], -1)  # `fit` gives signals a last axis, as it does grey images
        x = jnp.pad(x, ((0, 0), *((p, p) for p in padding), (0, 0)))
        for axis in range(axes, 0, -1):
            x = _windows(x, axis, kernel[axis - 1], stride[axis - 1])
        if axes == 2:
            x = x.swapaxes(2, 3)  # [batch, row, column, kernel row, kernel column, channel]
        return x.reshape(*x.shape[: axes + 1], -1)

    def reads_channels(self, ndim: int) -> bool:
        return self.kernel in (1, (1,) * (ndim - 2))

    @nn.nowrap
    def _per_axis(self, name: str, axes: int) -> tuple[int, ...]:
        value, least = getattr(self, name), GEOMETRY[name]
        values = value if isinstance(value, tuple) else (value,) * axes
        whole = all(isinstance(n, Integral) and int(n) >= least for n in values)
        if not (whole and len(values) == axes and axes in (1, 2)):
            raise UserError(
                f"SortConv's {name} is one whole number, at least {least}, or one for each of an image's two "
                f"axes or a signal's one; got {value!r:.80}."
            )
        return values


def _windows(x: Array, axis: int, size: int, stride: int) -> Array:
    """Splits `axis` into [window, offset]. Slices copy exactly, as a patch convolution on a GPU does not."""
    count = (x.shape[axis] - size) // stride + 1
    if count <= size:
        starts = range(0, count * stride, stride)
        return jnp.stack([lax.slice_in_dim(x, i, i + size, axis=axis) for i in starts], axis)
    span = (count - 1) * stride + 1
    return jnp.stack([lax.slice_in_dim(x, i, i + span, stride, axis) for i in range(size)], axis + 1)

"""SortNet's layers: each neuron is a geometric mean of the largest entries of |x - w|."""

from numbers import Integral

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array, lax

from lipnets import ops
from lipnets.errors import UserError
from lipnets.layers import masks
from lipnets.layers.base import Layer, Mode, flatten, largest
from lipnets.ops.interval import Interval, roundoff

IDENTITY_WEIGHT = -10.0


class SortLayer(Layer):
    """What the dense and the convolutional layer share; they differ in the rows that neurons read.

    features: the number of neurons.
    rho: the probability of dropping an *input* in training, and the ratio of the geometric
        weights at inference. 0 gives the L-infinity distance.
    k: how many of the largest distances inference sums.
    identity_init: start each neuron as a shifted copy of one input, if there are enough neurons.
    """

    features: int
    rho: float = 0.0
    k: int = 10
    identity_init: bool = False

    def rows(self, x: Array) -> Array:
        """The neurons' inputs, [batch, *positions, inputs]."""
        raise NotImplementedError

    def reads_channels(self, ndim: int) -> bool:
        """Whether a row is just the channels of an input of this rank, so that masks carry over."""
        raise NotImplementedError

    def survivors(self, inputs: int, batch: int, mode: Mode) -> Array | None:
        if not 0 <= self.rho < 1:
            raise UserError(f"rho is the probability of dropping a neuron, in [0, 1); got {self.rho}.")
        if not mode.train or self.rho == 0:
            return None
        return masks.sample(self.make_rng("dropout"), inputs, self.rho, batch, mode.axis_name)

    @nn.compact
    def forward(self, x: Array, mode: Mode) -> Array:
        rows = self.rows(x)
        flat = rows.reshape(-1, rows.shape[-1])
        if not isinstance(self.features, Integral) or self.features < 1:
            raise UserError(f"A sort layer's features must be a whole number from 1; got {self.features!r}.")
        w = self.param("weight", self._initial_weight, (self.features, flat.shape[1]))
        if mode.train:
            keep_in = self.survivors(flat.shape[1], len(x), mode) if mode.keep_in is None else mode.keep_in
            group = masks.group_size(len(x), mode.axis_name) * (len(flat) // len(x))
            p = jnp.inf if mode.p is None else mode.p
            y = ops.lp_distance(flat, w, p, keep_in=keep_in, keep_out=mode.keep_out, group_size=group)
        else:
            y = ops.sort_distance(flat, w, self.rho, k=self.k)
            if mode.p is not None:
                relaxed = ops.lp_distance(flat, w, mode.p)
                y = lax.stop_gradient(y) + (relaxed - lax.stop_gradient(relaxed))
        return y.reshape(*rows.shape[:-1], self.features)

    def bounds(self, box: Interval) -> Interval:
        lower, upper = self.rows(box.lower), self.rows(box.upper)
        w: Array = self.get_variable("params", "weight")
        out = ops.sort_distance_bounds(
            lower.reshape(-1, w.shape[1]), upper.reshape(-1, w.shape[1]), w, self.rho, k=self.k
        )
        return Interval(*(side.reshape(*lower.shape[:-1], self.features) for side in out))

    def lipschitz(self) -> float:
        return 1.0

    def spread(self, x: Array, y: Array, radius: Array) -> Array:
        # The error is relative to the output, so no pass over the weights is needed.
        relative = ops.sort_rounding(self.rho, self.k, self.get_variable("params", "weight").shape[1])
        reach = radius + 2 * relative / (1 - relative) * (largest(y) + radius)
        return reach + 3 * roundoff(reach, 2)

    @nn.nowrap
    def _initial_weight(self, key: Array, shape: tuple[int, int]) -> Array:
        w = jax.random.normal(key, shape, jnp.float32)
        neurons, inputs = shape
        if not self.identity_init or inputs > neurons:
            return w
        chosen = jnp.arange(neurons)[:, None] % inputs == jnp.arange(inputs)[None]
        return jnp.where(chosen, IDENTITY_WEIGHT, w)


class SortDense(SortLayer):
    """A fully connected sort layer. Every neuron reads the whole example, flattened."""

    def rows(self, x: Array) -> Array:
        return flatten(x)

    def reads_channels(self, ndim: int) -> bool:
        return ndim == 2


class SortConv(SortLayer):
    """A sort layer over the square patches of [batch, height, width, channels], padded with zeros.

    All positions share a mask over the patch's entries: with a 1x1 kernel, over the channels.
    """

    kernel: int = 1
    stride: int = 1
    padding: int = 0

    def rows(self, x: Array) -> Array:
        for name, least in (("kernel", 1), ("stride", 1), ("padding", 0)):
            value = getattr(self, name)
            if not isinstance(value, Integral) or int(value) < least:
                raise UserError(
                    f"SortConv's {name} is one whole number for both sides of a square patch, at least "
                    f"{least}; got {value!r:.80}."
                )
        if x.ndim != 4 or min(x.shape[1:3]) + 2 * self.padding < self.kernel:
            raise UserError(
                f"A sort convolution with kernel {self.kernel} and padding {self.padding} does not fit "
                f"inputs of shape {x.shape[1:]}. It takes [height, width, channels]; try a smaller kernel."
            )
        margin = (self.padding, self.padding)
        x = jnp.pad(x, ((0, 0), margin, margin, (0, 0)))
        x = _windows(_windows(x, 2, self.kernel, self.stride), 1, self.kernel, self.stride)
        x = x.swapaxes(2, 3)  # [batch, row, column, kernel row, kernel column, channel]
        return x.reshape(*x.shape[:3], -1)

    def reads_channels(self, ndim: int) -> bool:
        return self.kernel == 1


def _windows(x: Array, axis: int, size: int, stride: int) -> Array:
    """Splits `axis` into [window, offset]. Slices copy exactly, as a patch convolution on a GPU does not."""
    count = (x.shape[axis] - size) // stride + 1
    if count <= size:
        starts = range(0, count * stride, stride)
        return jnp.stack([lax.slice_in_dim(x, i, i + size, axis=axis) for i in starts], axis)
    span = (count - 1) * stride + 1
    return jnp.stack([lax.slice_in_dim(x, i, i + span, stride, axis) for i in range(size)], axis + 1)

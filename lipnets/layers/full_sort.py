"""Layers that compute order statistics by a full sort."""

import math
from collections.abc import Callable
from numbers import Integral
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array, lax

from lipnets.errors import UserError
from lipnets.layers.activations import Activated, relative_error
from lipnets.layers.base import Batch, Increasing, Layer, Mode, flatten, largest
from lipnets.layers.constrained import unit_rows, unit_rows_steps
from lipnets.ops import sharding
from lipnets.ops.full_sort import descending
from lipnets.ops.interval import Interval, enclose, roundoff

# The entries of [examples, neurons, inputs] held at once, unless one example has more.
CPU_BLOCK, ACCELERATOR_BLOCK = 2**16, 2**24


class Sorting(Layer):
    def descending(self, x: Array) -> Array:
        """A method, so that `check_layer` can put a float64 sort in its place."""
        return descending(x)


class GroupSort(Sorting, Increasing):
    """Sorts each run of `group_size` channels, largest first. Size 2 is MaxMin.

    Args:
        group_size: the channels in a run. It must divide their number.

    Example:
        >>> lipnets.layers.GroupSort(2).apply({}, [[1, 2, 4, 3]]).tolist()
        [[2.0, 1.0, 4.0, 3.0]]
    """

    group_size: int = 2

    def forward(self, x: Batch, mode: Mode) -> Batch:
        return self.descending(self._groups(x)).reshape(x.shape)

    def rounding(self, size: Batch) -> Batch:
        groups = self._groups(size)
        return roundoff(jnp.broadcast_to(groups.max(axis=-1, keepdims=True), groups.shape), 0).reshape(
            size.shape
        )

    def lipschitz(self) -> float:
        return 1.0

    def _groups(self, x: Array) -> Array:
        size, channels = self.group_size, x.shape[-1]
        if not isinstance(size, Integral) or size < 1 or channels % size:
            raise UserError(f"The group size must divide the width, {channels}; got {size!r}.")
        return x.reshape(*x.shape[:-1], channels // size, size)


class GeneralSortDense(Sorting, Activated):
    """Definition 4.1's layer: neuron k is `w[k] @ sort(activation(x + bias[k]))` on the flattened example.

    `w = weight / max(1, the row's L1 norm)`, and its first column weighs the largest entry.

    Args:
        features: the number of neurons.
        activation, pieces, spacing: as in `Activation`.

    Example:
        >>> layer = lipnets.layers.GeneralSortDense(3)
        >>> layer.init_with_output(jax.random.key(0), np.zeros((5, 2)))[0].shape
        (5, 3)
    """

    features: int  # type: ignore[misc]  # mypy misses that Flax honours the base's kw_only

    @nn.compact
    def forward(self, x: Batch, mode: Mode) -> Batch:
        x = flatten(x)
        shape = (self.features, x.shape[1])
        w = unit_rows(self.param("weight", _geometric, shape))
        bias = self.param("bias", nn.initializers.normal(1.0), shape, jnp.float32)
        self.declare_activation()
        sigma = self.sigma(mode.train)
        return self._per_example(lambda x: (w * self.descending(sigma.apply(x[None] + bias))).sum(axis=1), x)

    def bounds(self, box: Interval) -> Interval:
        w = unit_rows(self.get_variable("params", "weight"))
        bias: Array = self.get_variable("params", "bias")
        sigma = self.sigma()

        def one(box: Interval) -> tuple[Array, Array]:
            # Every order statistic rises with every entry, so sorting the ends bounds it.
            image = sigma.image(Interval(box.lower[None] + bias, box.upper[None] + bias))
            low, high = (w * descending(end) for end in image)
            return jnp.minimum(low, high).sum(axis=1), jnp.maximum(low, high).sum(axis=1)

        lower, upper = self._per_example(one, Interval(flatten(box.lower), flatten(box.upper)))
        return enclose(lower, upper, self.rounding(box.size))

    def rounding(self, size: Batch) -> Batch:
        # No sorted entry exceeds this reach, or errs by more than the worst entry; the weights average them.
        bias: Array = self.get_variable("params", "bias")
        reach = largest(size)[:, None] + jnp.abs(bias).max(axis=1)[None]
        inputs = bias.shape[1]
        return relative_error(reach, inputs + unit_rows_steps(inputs) + self.sigma().steps + 4)

    def lipschitz(self) -> float:
        return 1.0

    def _per_example(self, function: Callable[[Any], Any], examples: Any) -> Any:
        """Maps in blocks. The backward pass sorts again, so that it stores no block either."""
        entries = self.get_variable("params", "bias").size * (
            2 * self.pieces if self.activation == "spline" else 1
        )
        block = max(1, (CPU_BLOCK if jax.default_backend() == "cpu" else ACCELERATOR_BLOCK) // entries)
        count = len(jax.tree.leaves(examples)[0])
        if count <= block:
            return jax.vmap(function)(examples)
        # Each block takes from every device's share, since a loop cannot run along a sharded axis.
        shares = math.gcd(count, sharding.possible_devices())
        # A power of two divides the usual batches, and a remainder would be compiled separately.
        size = 1 << max(1, block // shares).bit_length() - 1
        split = jax.tree.map(lambda array: array.reshape(shares, -1, *array.shape[1:]), examples)
        found = jax.vmap(lambda share: lax.map(jax.checkpoint(function), share, batch_size=size))(split)
        return jax.tree.map(lambda array: array.reshape(count, *array.shape[2:]), found)


def _geometric(key: Array, shape: tuple[int, int]) -> Array:
    """Starts as the practical SortNet with a slow decay, so that gradients reach many inputs.

    The entries are 1 on average, which suits the learning rate of the biases.
    """
    inputs = shape[1]
    row = (1 - inputs**-0.5) ** jnp.arange(inputs, dtype=jnp.float32)
    return jnp.broadcast_to(row * (inputs / row.sum()), shape)

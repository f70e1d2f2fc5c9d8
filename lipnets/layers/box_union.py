"""Unions of boxes, the shape of the most robust classifiers in the L-infinity norm."""

from numbers import Integral

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from lipnets.errors import UserError
from lipnets.layers.base import Layer, Mode, flatten, largest
from lipnets.ops.interval import Interval, enclose, roundoff


class BoxUnion(Layer):
    """`max_k min_j (x[j] + weight[c, k, j])` for each output c. It never falls when an input rises.

    Fed with `z` and `-z`, it is positive inside a union of boxes, and measures the distance to their walls.

    Args:
        features: the number of outputs.
        boxes: the number of boxes in each output's union.

    Example:
        >>> between_1_and_4 = {"params": {"weight": jnp.array([[[-1.0, 4.0]]])}}
        >>> lipnets.layers.BoxUnion(1, boxes=1).apply(between_1_and_4, [[2.0, -2.0], [6.0, -6.0]]).tolist()
        [[1.0], [-2.0]]
    """

    features: int
    boxes: int = 8

    @nn.compact
    def forward(self, x: Array, mode: Mode) -> Array:
        if not all(isinstance(size, Integral) and size >= 1 for size in (self.features, self.boxes)):
            raise UserError(
                f"BoxUnion needs features and boxes of at least 1; got {self.features!r}, {self.boxes!r}."
            )
        x = flatten(x)
        shape = (self.features, self.boxes, x.shape[1])
        w = self.param("weight", nn.initializers.normal(1.0), shape, jnp.float32)
        return (x[:, None, None] + w[None]).min(axis=3).max(axis=2)

    def bounds(self, box: Interval) -> Interval:
        # Rounding is monotone, so the result is the rounded exact result, however large the other sums are.
        out = Interval(*(self.forward(corner, Mode()) for corner in box))
        return enclose(*out, roundoff(out.size, 1))

    def rounding(self, size: Array) -> Array:
        w: Array = self.get_variable("params", "weight")
        return roundoff(largest(size)[:, None] + largest(jnp.abs(w))[None], 1)

    def lipschitz(self) -> float:
        return 1.0

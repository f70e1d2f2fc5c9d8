"""Affine layers whose rows have an L1 norm of at most 1, whatever their parameters."""

from typing import ClassVar

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from lipnets.layers import dense
from lipnets.layers.base import Batch, Mode, flatten
from lipnets.layers.dense import Dense
from lipnets.ops.interval import TINY

HUGE = 2.0**44  # a sum of squares up to its own cannot overflow, nor the sum's reciprocal be flushed
# A GPU's division is up to 2 ulps from the rounded quotient, and may become a reciprocal and a product.
DIVISION_STEPS = 6


def unit_rows(w: Array, squared: bool = False) -> Array:
    """Divides each row of `w`, or of `w * |w|` if `squared`, by its L1 norm if that is above 1."""
    top = jnp.abs(w).max(axis=1, keepdims=True)
    # This rescaling is exact, and the division undoes it.
    w = w * jnp.where(top > HUGE**2, HUGE**-2, jnp.where(top > HUGE, 1 / HUGE, 1)).astype(w.dtype)
    w = w * jnp.abs(w) if squared else w
    blocks = jnp.pad(jnp.abs(w), ((0, 0), (0, -w.shape[1] % dense.BLOCK))).reshape(-1, dense.BLOCK)
    # Two short sums round less than a long one. The maximum keeps the compiler from merging them.
    norm = jnp.maximum(blocks.sum(axis=1), TINY).reshape(len(w), -1).sum(axis=1, keepdims=True)
    return w / jnp.where(norm < 1, 1, norm)


def unit_rows_steps(inputs: int) -> int:
    """The most roundings in an entry of `unit_rows`: its square, the norm's squares and sum, a division."""
    return dense.depth(inputs) + 2 + DIVISION_STEPS


class LipschitzDense(Dense):
    """`x @ W.T + bias` on the flattened example, with `W = root |root| / max(1, the row's sum of root**2)`.

    Good rows are sparse. Squaring lets the many small entries settle near 0, where an optimiser's
    noise in them would otherwise use up the row's norm.

    Args:
        features: the number of outputs.

    Example:
        >>> variables = {"params": {"root": jnp.array([[3.0, -3.0]]), "bias": jnp.zeros(1)}}
        >>> lipnets.layers.LipschitzDense(1).apply(variables, [[4.0, 2.0]]).tolist()
        [[1.0]]
    """

    constrained: ClassVar[bool] = True

    def affine(self) -> tuple[Array, Array]:
        return unit_rows(self.get_variable("params", "root"), True), self.get_variable("params", "bias")

    def steps(self, inputs: int) -> int:
        return super().steps(inputs) + unit_rows_steps(inputs)

    @nn.compact
    def forward(self, x: Batch, mode: Mode) -> Batch:
        x = flatten(x)
        # Small roots can reshape their row in few steps, at a rate that also suits the biases.
        initial = nn.initializers.normal(max(0.1, x.shape[1] ** -0.5))
        self.param("root", initial, (self.features, x.shape[1]), jnp.float32)
        self.param("bias", nn.initializers.zeros, (self.features,), jnp.float32)
        w, b = self.affine()
        return (x @ w.T if mode.train else dense.product(x, w)) + b[None]

    def lipschitz(self) -> Array:
        # The exact rows never pass 1; that the rounded ones may is part of `rounding`.
        return jnp.minimum(super().lipschitz(), 1)

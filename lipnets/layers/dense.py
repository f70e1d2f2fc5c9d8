"""The affine layer, summed so that its rounding error stays small."""

import math
from collections.abc import Callable
from typing import ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array, lax

from lipnets.batched import rows_within
from lipnets.layers.base import Batch, Labels, Layer, Mode, flatten
from lipnets.ops import interval
from lipnets.ops.interval import Interval, enclose, roundoff

BLOCK = 64  # terms that the compiler may sum in any order
# The most entries of [examples, classes, inputs] held at once. On a CPU they must stay in the cache.
CPU_FOLD, ACCELERATOR_FOLD = 2**16, 2**24


def product(x: Array, w: Array) -> Array:
    """`x @ w.T` in true float32, whatever the global precision, with at most `depth` roundings a term.

    The blocks are multiplied in a loop, since the compiler would merge one batched product back
    into a single long sum.
    """

    def blocks(a: Array) -> Array:
        return jnp.pad(a, ((0, 0), (0, -a.shape[1] % BLOCK))).reshape(len(a), -1, BLOCK).swapaxes(0, 1)

    def multiply(pair: tuple[Array, Array]) -> Array:
        return jnp.matmul(pair[0], pair[1].T, precision=lax.Precision.HIGHEST)

    return lax.map(multiply, (blocks(x), blocks(w))).sum(axis=0)


def depth(inputs: int) -> int:
    """The most roundings that a term of `product` passes through."""
    return min(inputs, BLOCK) + math.ceil(inputs / BLOCK)


class Dense(Layer):
    """`x @ weight.T / sqrt(inputs) + bias` on the flattened example, with unconstrained weights.

    Args:
        features: the number of outputs.

    Example:
        >>> layer = lipnets.layers.Dense(3)
        >>> layer = layer.bind(layer.init(jax.random.key(0), np.zeros((5, 2, 2))))
        >>> [part.shape for part in layer.affine()], layer.steps(4)
        ([(3, 4), (3,)], 13)
    """

    features: int
    constrained: ClassVar[bool] = False
    initial_std: ClassVar[float] = 1.0

    def affine(self) -> tuple[Array, Array]:
        """The effective matrix, [features, inputs], and the bias."""
        w: Array = self.get_variable("params", "weight")
        return w * (1 / math.sqrt(w.shape[1])), self.get_variable("params", "bias")

    def steps(self, inputs: int) -> int:
        """Roundings a term can meet: the sum's, and spare ones for `affine`, the bias and a box's centre.

        Args:
            inputs: the length of a row.
        """
        return depth(inputs) + 8

    @nn.compact
    def forward(self, x: Batch, mode: Mode) -> Batch:
        x = flatten(x)
        self.param(
            "weight", nn.initializers.normal(self.initial_std), (self.features, x.shape[1]), jnp.float32
        )
        self.param("bias", nn.initializers.zeros, (self.features,), jnp.float32)
        w, b = self.affine()
        return (x @ w.T if mode.train else product(x, w)) + b[None]

    def rounding(self, size: Batch) -> Batch:
        w, b = self.affine()
        # A flushed operand is small, but its partner in the product may be huge.
        terms = product(flatten(size) + interval.TINY, jnp.abs(w) + interval.TINY) + jnp.abs(b)[None]
        steps = self.steps(w.shape[1])
        return roundoff(terms + roundoff(terms, steps), steps)

    def lipschitz(self) -> Array:
        w, _ = self.affine()
        norm = jnp.abs(w).sum(axis=1).max()
        return norm + roundoff(norm, w.shape[1] + self.steps(w.shape[1]))

    def bounds(self, box: Interval) -> Interval:
        w, b = self.affine()
        center, radius = _center_and_radius(box)
        center, radius = product(center, w) + b[None], product(radius, jnp.abs(w))
        return enclose(center - radius, center + radius, self.rounding(box.size))

    def training_bounds(self, box: Interval) -> Interval:
        w, b = self.affine()
        center, radius = _center_and_radius(box)
        center, radius = center @ w.T + b[None], radius @ jnp.abs(w).T
        return Interval(center - radius, center + radius)

    def gaps(self, box: Interval, labels: Labels, train: bool = False) -> Array:
        """Bounds each difference as one affine function, which is tighter than bounding its sides."""
        w, _ = self.affine()
        center, radius = _center_and_radius(box)
        own = jax.nn.one_hot(labels, len(w), dtype=bool)

        # Not a gather, whose gradient is a scatter: on a GPU that adds atomically, in no fixed order.
        def of_label(values: Array) -> Array:
            return jnp.where(own, values, 0).sum(axis=1, keepdims=True)

        out = self.forward(center, Mode(train=train))
        swings = _swings(_times(own.astype(w.dtype), w) if train else w[labels], w, radius)
        gaps = of_label(out) - out - swings
        if train:
            return gaps
        error = self.rounding(box.size)
        return gaps - (3 * (of_label(error) + error) + roundoff(swings, w.shape[1] + 4))


class LinearHead(Dense):
    """A `Dense` that starts near 0 and gives the logits. A model that ends in one trains on its worst case.

    Args:
        features: the number of classes.

    Example:
        >>> logits, _ = lipnets.layers.LinearHead(3).init_with_output(jax.random.key(0), np.ones((5, 4)))
        >>> logits.shape, bool(abs(logits).max() < 0.1)
        ((5, 3), True)
    """

    initial_std: ClassVar[float] = 0.01

    def affine(self) -> tuple[Array, Array]:
        # These factors let the head share the sort layers' learning rate. Very many inputs need less.
        w: Array = self.get_variable("params", "weight")
        b: Array = self.get_variable("params", "bias")
        return w * min(1 / 8, 7 / math.sqrt(w.shape[1])), b * (1 / 8)


def _times(a: Array, b: Array) -> Array:
    return jnp.matmul(a, b, precision=lax.Precision.HIGHEST)


def _swings(own: Array, w: Array, radius: Array) -> Array:
    """`|own[i] - w[j]| @ radius[i]` for each example i and class j, a few examples at a time."""

    @jax.checkpoint
    def swing(example: tuple[Array, Array]) -> Array:
        row, reach = example
        return _times(jnp.abs(row[None] - w), reach)

    def in_blocks(entries: int) -> Callable[[], Array]:
        # A power of two divides the usual batches, and a remainder would be compiled separately.
        return lambda: lax.map(swing, (own, radius), batch_size=rows_within(entries, w.size, len(own)))

    return lax.platform_dependent(cpu=in_blocks(CPU_FOLD), default=in_blocks(ACCELERATOR_FOLD))


def _center_and_radius(box: Interval) -> tuple[Array, Array]:
    return flatten(box.upper + box.lower) * 0.5, flatten(box.upper - box.lower) * 0.5

"""The 1-Lipschitz activations. Each maps 0 to 0, so that its output is no larger than its input."""

import dataclasses
from collections.abc import Callable
from numbers import Integral, Real
from typing import ClassVar, NamedTuple

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from lipnets.errors import UserError
from lipnets.layers.base import Batch, Layer, Mode, per_channel
from lipnets.layers.elementwise import TANH_STEPS
from lipnets.layers.sequence import LIMIT
from lipnets.ops.interval import Interval, enclose, roundoff

# Within these limits `x / spacing` cannot overflow below LIMIT, and TINY covers whatever is flushed.
MAX_PIECES = 1024
SPACINGS = (2.0**-20, 2.0**10)


class Unary(NamedTuple):
    """A function of one number, its extremes over an interval, and its error in roundings of the input."""

    apply: Callable[[Array], Array]
    image: Callable[[Interval], Interval]
    steps: int


def _increasing(function: Callable[[Array], Array], steps: int = 0) -> Unary:
    return Unary(function, lambda box: Interval(function(box.lower), function(box.upper)), steps)


def _abs_image(box: Interval) -> Interval:
    return Interval(jnp.maximum(jnp.maximum(box.lower, -box.upper), 0), box.size)


FIXED = {
    "identity": _increasing(lambda x: x),
    "abs": Unary(jnp.abs, _abs_image, 0),
    "relu": _increasing(nn.relu),
    "tanh": _increasing(jnp.tanh, TANH_STEPS),
}
NAMES = (*FIXED, "spline")


def spline(slopes: Array, spacing: float) -> Unary:
    """The piecewise linear function through 0 with these slopes, from left to right.

    Its knots are the multiples of `spacing` around 0, and its two outer pieces never end.
    """
    side = len(slopes) // 2
    # Each piece is measured from its end nearer to 0, so the pieces' lengths add up to |x| and none cancels.
    starts = np.r_[1 - side : 1, :side].astype(np.float32)
    lows = np.r_[-np.inf, [-1] * (side - 1), [0] * side].astype(np.float32)
    knots = np.arange(1 - side, side, dtype=np.float32)

    def on_grid(t: Array) -> Array:
        t = t[..., None]
        start, low, high, slope = (
            per_channel(jnp.asarray(a), t) for a in (starts, lows, -lows[::-1], slopes)
        )
        return (slope * jnp.clip(t - start, low, high)).sum(axis=-1) * spacing

    def image(box: Interval) -> Interval:
        left, right = (end * (1 / spacing) for end in box)
        at, heights = (
            per_channel(a, left[..., None]) for a in (jnp.asarray(knots), on_grid(jnp.asarray(knots)))
        )
        inside = (left[..., None] <= at) & (at <= right[..., None])
        ends = on_grid(left), on_grid(right)
        return Interval(
            jnp.minimum(jnp.minimum(*ends), jnp.where(inside, heights, jnp.inf).min(axis=-1)),
            jnp.maximum(jnp.maximum(*ends), jnp.where(inside, heights, -jnp.inf).max(axis=-1)),
        )

    # Two roundings for each scaling, one for the shift, one for the product, and the sum's.
    return Unary(lambda x: on_grid(x * (1 / spacing)), image, len(slopes) + 8)


def relative_error(size: Array, steps: int) -> Array:
    """`roundoff`, or no bound at all where an activation might overflow."""
    return jnp.where(size < LIMIT, roundoff(size, steps), jnp.inf)


class Activated(Layer):
    """A layer with an activation: "identity", "abs", "relu", "tanh" or "spline".

    A spline is learned. It is piecewise linear with `pieces` pieces on each side of 0, each `spacing`
    wide, and its slopes are cut to [-1, 1]. It starts as the absolute value.
    """

    activation: str = dataclasses.field(default="abs", kw_only=True)
    pieces: int = dataclasses.field(default=4, kw_only=True)
    spacing: float = dataclasses.field(default=0.5, kw_only=True)

    def __post_init__(self) -> None:
        if not isinstance(self.activation, str) or self.activation not in NAMES:
            raise UserError(
                f"The activation must be one of {', '.join(NAMES)}; got {self.activation!r}. "
                "A spline can take the shape of any other 1-Lipschitz function."
            )
        if not (isinstance(self.pieces, Integral) and 1 <= self.pieces <= MAX_PIECES):
            raise UserError(f"A spline has 1 to {MAX_PIECES} pieces on each side; got {self.pieces!r}.")
        if not (isinstance(self.spacing, Real) and SPACINGS[0] <= self.spacing <= SPACINGS[1]):
            raise UserError(f"A spline's spacing must lie between 2**-20 and 1024; got {self.spacing!r}.")
        super().__post_init__()

    def declare_activation(self) -> None:
        if self.activation == "spline":
            self.param("slopes", lambda key: jnp.repeat(jnp.array([-1, 1], jnp.float32), self.pieces))

    def sigma(self, train: bool = False) -> Unary:
        if self.activation in FIXED:
            return FIXED[self.activation]
        raw: Array = self.get_variable("params", "slopes")
        slopes = jnp.clip(raw, -1, 1)
        if train:  # a slope past its limit would get no gradient, and never come back
            slopes = lax.stop_gradient(slopes) + (raw - lax.stop_gradient(raw))
        return spline(slopes, float(self.spacing))


class Threshold(Layer):
    """A ReLU with a learned threshold for each channel. Even channels fire above theirs, odd ones below.

    On distances, the first kind notices that something differs, and the second that everything matches.

    Example:
        >>> lipnets.layers.Threshold().apply({"params": {"bias": jnp.zeros(2)}}, [[2, 2], [-3, -3]]).tolist()
        [[2.0, 0.0], [0.0, 3.0]]
    """

    norm: ClassVar[str] = "any"
    constrained: ClassVar[bool] = False  # it begins the head, so that a silent feature costs no margin

    @nn.compact
    def forward(self, x: Batch, mode: Mode) -> Batch:
        self.param("bias", nn.initializers.zeros, x.shape[-1:], jnp.float32)
        return nn.relu(
            x * per_channel(jnp.asarray(self.signs(x.shape[-1])), x) + per_channel(self.shift(), x)
        )

    @staticmethod
    def signs(channels: int) -> np.ndarray:
        return np.resize(np.array([1, -1], np.float32), channels)

    def shift(self) -> Array:
        """An eighth of the parameter, so that it learns as slowly as a `LinearHead`."""
        bias: Array = self.get_variable("params", "bias")
        return bias * (1 / 8)

    def training_bounds(self, box: Interval) -> Interval:
        left, right = (self.forward(corner, Mode()) for corner in box)
        rising = per_channel(jnp.asarray(self.signs(box.lower.shape[-1]) > 0), box.lower)
        return Interval(jnp.where(rising, left, right), jnp.where(rising, right, left))

    def bounds(self, box: Interval) -> Interval:
        return enclose(*self.training_bounds(box), self.rounding(box.size))

    def rounding(self, size: Batch) -> Batch:
        return roundoff(size + per_channel(jnp.abs(self.shift()), size), 2)

    def lipschitz(self) -> float:
        return 1.0


class Activation(Activated):
    """Applies a 1-Lipschitz activation to each entry.

    Args:
        activation: "identity", "abs", "relu", "tanh" or "spline", which is learned and piecewise linear.
        pieces: a spline's pieces on each side of 0.
        spacing: the width of each of those pieces.

    Example:
        >>> lipnets.layers.Activation("abs").apply({}, [[-2.0]]).tolist()
        [[2.0]]
    """

    activation: str = "relu"
    norm: ClassVar[str] = "any"

    @nn.compact
    def forward(self, x: Batch, mode: Mode) -> Batch:
        self.declare_activation()
        return self.sigma(mode.train).apply(x)

    def bounds(self, box: Interval) -> Interval:
        return enclose(*self.sigma().image(box), self.rounding(box.size))

    def rounding(self, size: Batch) -> Batch:
        return relative_error(size, self.sigma().steps)

    def lipschitz(self) -> float:
        return 1.0

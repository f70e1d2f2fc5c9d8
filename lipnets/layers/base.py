"""What every layer provides: a forward pass, and bounds on it."""

import dataclasses
from typing import Any, ClassVar

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from lipnets.errors import UserError
from lipnets.ops.interval import Interval, enclose, roundoff


@dataclasses.dataclass(frozen=True)
class Mode:
    """How a forward pass runs. The default is inference, the only mode that is certified.

    train: sample a sub-network, relax its maxima to Lp norms, and centre on the batch's means.
    p: the relaxation's exponent (None: infinity). At inference it keeps the exact values and
        gives them the relaxation's gradients, which attacks need.
    calibrate: run the inference network, but centre on the batch's means and store them.
    axis_name: the `pmap` axis over which the batch is split.
    keep_in, keep_out: the surviving inputs and outputs, where neighbouring layers share a mask.
    """

    train: bool = False
    p: Array | float | None = None
    calibrate: bool = False
    axis_name: str | None = None
    keep_in: Array | None = None
    keep_out: Array | None = None


def largest(x: Array) -> Array:
    """Each example's largest entry."""
    return x.reshape(len(x), -1).max(axis=1)


def per_example(values: Array, like: Array) -> Array:
    """Shapes one value per example so that it broadcasts against `like`."""
    return values.reshape(-1, *[1] * (like.ndim - 1))


def per_channel(values: Array, like: Array) -> Array:
    """Shapes one value per entry of the last axis so that it broadcasts against `like`."""
    return values.reshape(*[1] * (like.ndim - 1), -1)


def flatten(x: Array) -> Array:
    return x.reshape(len(x), -1)


def settings_of(module: nn.Module) -> dict[str, Any]:
    """A module's own fields, without those that Flax adds."""
    names = (field.name for field in dataclasses.fields(module))
    return {name: getattr(module, name) for name in names if name not in ("parent", "name")}


class Layer(nn.Module):
    """A function of a batch that knows its own bounds.

    A subclass writes `forward`, `bounds`, `rounding` and `lipschitz`. All bounds are about
    inference, and hold for the exact function and its float32 evaluation alike.
    """

    norm: ClassVar[str] = "inf"  # the norm in which `lipschitz` holds, or "any"
    constrained: ClassVar[bool] = True  # False if training can raise the Lipschitz constant

    def __call__(
        self,
        x: Array,
        *,
        train: bool = False,
        p: Array | float | None = None,
        calibrate: bool = False,
        axis_name: str | None = None,
    ) -> Array:
        return self.forward(jnp.asarray(x, jnp.float32), Mode(train, p, calibrate, axis_name))

    def forward(self, x: Array, mode: Mode) -> Array:
        raise NotImplementedError

    def bounds(self, box: Interval) -> Interval:
        """Encloses the output for every input in `box`."""
        raise NotImplementedError

    def rounding(self, size: Array) -> Array:
        """Bounds |float32 output - exact output| for inputs no larger than `size`, entry by entry."""
        raise NotImplementedError

    def lipschitz(self) -> Array | float:
        """An upper bound on the exact function's Lipschitz constant, up to one rounding."""
        raise UserError(
            f"{type(self).__name__} does not state its Lipschitz constant. Give it a lipschitz()."
        )

    def spread(self, x: Array, y: Array, radius: Array) -> Array:
        """How far the output can lie from `y = forward(x)` if the input lies within `radius` of `x`."""
        error = largest(self.rounding(jnp.abs(x) + per_example(radius, x)))
        reach = self.lipschitz() * radius + 2 * error
        return reach + roundoff(reach, 4)

    def training_bounds(self, box: Interval) -> Interval:
        """Bounds for a loss, where speed counts and rounding does not."""
        return self.bounds(box)

    def gaps(self, box: Interval, labels: Array, train: bool = False) -> Array:
        """Lower bounds on `output[label] - output[j]` over `box`, whose signs are exact."""
        out = self.training_bounds(box) if train else self.bounds(box)
        return jnp.take_along_axis(out.lower, labels[:, None], axis=1) - out.upper


class Increasing(Layer):
    """A layer whose every output never falls when an input rises."""

    def bounds(self, box: Interval) -> Interval:
        lower, upper = (self.forward(corner, Mode()) for corner in box)
        return enclose(lower, upper, self.rounding(box.size))

"""What every layer provides: a forward pass, and bounds on it."""

import dataclasses
from typing import Any, ClassVar, TypeVar

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int

from lipnets.errors import UserError
from lipnets.ops.interval import Interval, around, enclose, roundoff

Batch = Float[Array, "batch ..."]
Radii = Float[Array, " batch"]
Labels = Int[Array, " batch"]


@dataclasses.dataclass(frozen=True)
class Mode:
    """How a forward pass runs. The default is inference, the only mode that is certified.

    Args:
        train: sample a sub-network, relax its maxima to Lp norms, and centre on the batch's means.
        p: the relaxation's exponent (None: infinity). At inference it keeps the exact values and
            gives them the relaxation's gradients, which attacks need.
        calibrate: run the inference network, but centre on the batch's means and store them.
        axis_name: the `pmap` axis over which the batch is split.
        keep_in: the inputs that survive, where neighbouring layers share a mask.
        keep_out: the outputs that survive, likewise.

    Example:
        >>> lipnets.layers.Negate().forward(jnp.ones((1, 1)), lipnets.layers.Mode(train=True)).tolist()
        [[-1.0]]
    """

    train: bool = False
    p: Array | float | None = None
    calibrate: bool = False
    axis_name: str | None = None
    keep_in: Array | None = None
    keep_out: Array | None = None


Values = TypeVar("Values", Array, np.ndarray)


def largest(x: Batch) -> Radii:
    """Each example's largest entry."""
    return x.reshape(len(x), -1).max(axis=1)


def per_example(values: Values, like: Array | np.ndarray) -> Values:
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
    """A function of a batch that knows its own bounds. Subclass it to write a layer of your own.

    A subclass writes `forward`, `lipschitz` and `rounding`, and for tighter certificates `bounds`. Every
    claim is about inference, and must hold for the exact function and its float32 evaluation alike,
    whatever the variables. `register` admits the layer, and `testing.check_layer` tries its claims.

    Example:
        >>> from lipnets import layers
        >>> class Abs(layers.Layer):
        ...     def forward(self, x, mode):
        ...         return jnp.abs(x)
        ...     def lipschitz(self):
        ...         return 1.0
        ...     def rounding(self, size):
        ...         return layers.roundoff(size, 0)
        >>> layer, x, radius = Abs().bind({}), jnp.array([[-5.0, 1.0]]), jnp.array([1.0])
        >>> y = layer.forward(x, layers.Mode())
        >>> y.tolist(), layer.lipschitz(), bool(layer.rounding(abs(x)).max() < 1e-6)
        ([[5.0, 1.0]], 1.0, True)

        The rest follows from those three:

        >>> box = lipnets.ops.Interval(x - 1, x + 1)
        >>> print(f"{layer.spread(x, y, radius)[0]:.2f} {layer.ball(x, radius)[1][0]:.2f}")
        1.00 1.00
        >>> print(f"{layer.bounds(box).upper[0, 0]:.2f} {layer.training_bounds(box).upper[0, 0]:.2f}")
        6.00 6.00
        >>> print(f"{layer.gaps(box, jnp.array([0]))[0, 1]:.2f}")
        2.00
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
    ) -> Batch:
        return self.forward(jnp.asarray(x, jnp.float32), Mode(train, p, calibrate, axis_name))

    def forward(self, x: Batch, mode: Mode) -> Batch:
        """The output. Each example's may depend on that example alone, unless `mode` trains or calibrates.

        Args:
            x: a batch of float32 examples.
            mode: inference by default. Most layers ignore it.
        """
        raise NotImplementedError

    def bounds(self, box: Interval) -> Interval:
        """Encloses the output for every input in `box`. By default, from the ball around the box.

        Args:
            box: each example's `lower` and `upper` corner.
        """
        center = (box.lower + box.upper) * 0.5
        radius = largest(jnp.maximum(box.upper - center, center - box.lower))
        y, reach = self.ball(center, radius + roundoff(radius, 2))
        return around(y, per_example(reach, y))

    def rounding(self, size: Batch) -> Batch:
        """Bounds `|float32 output - exact output|` for inputs no larger than `size`, entry by entry.

        Args:
            size: a bound on each input entry's magnitude. `roundoff` turns it into an error.
        """
        raise NotImplementedError

    def lipschitz(self) -> Array | float:
        """An upper bound on the exact function's Lipschitz constant, up to one rounding."""
        raise UserError(
            f"{type(self).__name__} does not state its Lipschitz constant. Give it a lipschitz()."
        )

    def spread(self, x: Batch, y: Batch, radius: Radii) -> Radii:
        """How far the output can lie from `y = forward(x)` if the input lies within `radius` of `x`.

        Args:
            x, y: a batch and its output.
            radius: one for each example.
        """
        error = largest(self.rounding(jnp.abs(x) + per_example(radius, x)))
        reach = self.lipschitz() * radius + 2 * error
        return reach + roundoff(reach, 4)

    def ball(self, x: Batch, radius: Radii) -> tuple[Batch, Radii]:
        """The output and its `spread`, for layers that find both at once.

        Args:
            x, radius: as in `spread`.
        """
        y = self.forward(x, Mode())
        return y, self.spread(x, y, radius)

    def training_bounds(self, box: Interval) -> Interval:
        """Bounds for a loss, where speed counts and rounding does not.

        Args:
            box: each example's `lower` and `upper` corner.
        """
        return self.bounds(box)

    def gaps(self, box: Interval, labels: Labels, train: bool = False) -> Float[Array, "batch classes"]:
        """Lower bounds on `output[label] - output[j]` over `box`, up to one rounding of each.

        Args:
            box: each example's `lower` and `upper` corner.
            labels: each example's class.
            train: whether this is for a loss, which needs no allowance for rounding.
        """
        out = self.training_bounds(box) if train else self.bounds(box)
        return jnp.take_along_axis(out.lower, labels[:, None], axis=1) - out.upper


class Increasing(Layer):
    """A `Layer` whose every output never falls when an input rises. It gets tight `bounds` for free.

    Example:
        >>> from lipnets import layers, ops
        >>> box = ops.Interval(jnp.array([[0.0]]), jnp.array([[100.0]]))
        >>> isinstance(layers.Tanh(), layers.Increasing), round(layers.Tanh().bounds(box).upper.item(), 3)
        (True, 1.0)
    """

    def bounds(self, box: Interval) -> Interval:
        lower, upper = (self.forward(corner, Mode()) for corner in box)
        return enclose(lower, upper, self.rounding(box.size))

"""Layers whose branches all read the same input: their mean, a residual mix, or all side by side."""

import functools
import math
from collections.abc import Sequence
from numbers import Real
from typing import Any, ClassVar

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from lipnets.errors import UserError
from lipnets.layers import sequence
from lipnets.layers.base import Batch, Labels, Layer, Mode, Radii, largest, per_example
from lipnets.layers.sequence import Sequential
from lipnets.ops.interval import Interval, enclose, roundoff

LEAST_SHARE = 2.0**-10  # the compiler may fold a share into its neighbours' factors, which must not underflow


class Branching(Layer):
    """A layer that joins its branches' outputs. Its claims hold only if every layer inside it is right."""

    def paths(self) -> list[list[Layer]]:
        """Each branch's layers, in order."""
        raise NotImplementedError

    def join(self, outputs: Sequence[Array]) -> Array:
        """The layer's output. It never falls when a branch's output rises."""
        raise NotImplementedError

    def join_rounding(self, sizes: Sequence[Array]) -> Array:
        """Bounds the float32 error of `join`, for outputs no larger than `sizes`."""
        raise NotImplementedError

    def join_distances(self, distances: Sequence[Array]) -> Array:
        """How far the exact `join` moves, when each branch's output moves by at most its distance."""
        raise NotImplementedError

    @property
    def constrained(self) -> bool:  # type: ignore[override]
        return all(getattr(layer, "constrained", False) for path in self.paths() for layer in path)

    def forward(self, x: Batch, mode: Mode) -> Batch:
        return self.join([sequence.run(path, x, mode) for path in self.paths()])

    def bounds(self, box: Interval) -> Interval:
        boxes = [sequence.bounds(path, box) for path in self.paths()]
        lower, upper = map(self.join, zip(*boxes, strict=True))
        return enclose(lower, upper, self.join_rounding([out.size for out in boxes]))

    def training_bounds(self, box: Interval) -> Interval:
        boxes = [sequence.bounds(path, box, train=True) for path in self.paths()]
        return Interval(*map(self.join, zip(*boxes, strict=True)))

    def ball(self, x: Batch, radius: Radii) -> tuple[Batch, Radii]:
        balls = [sequence.ball(path, x, radius) for path in self.paths()]
        sizes = [jnp.abs(y) + per_example(reach, y) for y, reach in balls]
        outputs, reaches = zip(*balls, strict=True)
        reach = self.join_distances(reaches) + 2 * largest(self.join_rounding(sizes))
        return self.join(outputs), reach + roundoff(reach, len(balls) + 4)

    def spread(self, x: Batch, y: Batch, radius: Radii) -> Radii:
        center, reach = self.ball(x, radius)
        reach += largest(jnp.abs(y - center))
        return reach + roundoff(reach, 2)

    def lipschitz(self) -> Array:
        paths = self.paths()
        factors = [math.prod((layer.lipschitz() for layer in path), start=jnp.float32(1)) for path in paths]
        bound = self.join_distances(list(map(jnp.asarray, factors)))
        return bound + roundoff(bound, 3 * max(map(len, paths)) + len(paths) + 2)


class Mix(Branching):
    """A convex combination of the branches."""

    norm: ClassVar[str] = "any"

    def shares(self) -> list[float]:
        raise NotImplementedError

    def join(self, outputs: Sequence[Array]) -> Array:
        if len({out.shape for out in outputs}) > 1:
            raise UserError(
                f"{type(self).__name__} adds arrays of one shape, but got {_shapes(outputs)}. "
                "Give each branch's last layer the same number of features."
            )
        return functools.reduce(jnp.add, (s * out for s, out in zip(self.shares(), outputs, strict=True)))

    def join_rounding(self, sizes: Sequence[Array]) -> Array:
        # A term meets its rounded share, the product and the additions.
        total, steps = self.join(sizes), len(sizes) + 1
        return roundoff(total + roundoff(total, steps), steps)

    def join_distances(self, distances: Sequence[Array]) -> Array:
        return self.join(distances)

    def gaps(self, box: Interval, labels: Labels, train: bool = False) -> Array:
        """Mixes the branches' own gaps, which are tighter than their logits' bounds where they end affine."""
        ends = [(path[-1:], sequence.bounds(path[:-1], box, train)) for path in self.paths()]
        parts = [sequence.gaps(*end, labels, train) for end in ends]
        own = jnp.arange(parts[0].shape[1])[None] == labels[:, None]
        parts = [jnp.where(own, 0, part) for part in parts]
        if train:
            return self.join(parts)
        # The first error is that of the two logits; the second, of the parts and of mixing them.
        error = self.join_rounding([sequence.bounds(*end).size for end in ends])
        error += jnp.where(own, error, 0).sum(axis=1, keepdims=True)
        return self.join(parts) - 3 * (error + self.join_rounding([jnp.abs(part) for part in parts]))


class Average(Mix):
    """The mean of the branches' outputs: an ensemble. It is no steeper than its steepest branch.

    A head inside a branch is certified by intervals: `crown` reaches only one that ends the whole model.

    Args:
        branches: layers, sequences, models or lists of layers, whose outputs have one shape.

    Example:
        >>> from lipnets.layers import Average, Negate, Normalize
        >>> Average([Negate(), Normalize(std=0.25)]).apply({}, np.array([[2.0]])).tolist()
        [[3.0]]
    """

    branches: Sequence[Any]

    def __post_init__(self) -> None:
        object.__setattr__(self, "branches", _branches(self.branches, "Average"))
        super().__post_init__()

    def paths(self) -> list[list[Layer]]:
        return [sequence.flat([branch]) for branch in self.branches]

    def shares(self) -> list[float]:
        return [1 / len(self.branches)] * len(self.branches)


class Residual(Mix):
    """`(1 - alpha) * x + alpha * branch(x)`. Unlike a plain sum, it is 1-Lipschitz if its branch is.

    Args:
        branch: a layer, a `Sequential` or a list of layers, whose output has the shape of its input.
        alpha: the branch's share, from 0.001 to 0.999.

    Example:
        >>> from lipnets.layers import Negate, Residual
        >>> Residual(Negate(), alpha=0.25).apply({}, np.array([[8.0]])).tolist()
        [[4.0]]
    """

    branch: Any
    alpha: float = 0.5

    def __post_init__(self) -> None:
        if not (isinstance(self.alpha, Real) and LEAST_SHARE <= float(self.alpha) <= 1 - LEAST_SHARE):
            raise UserError(f"Residual's alpha must lie between 0.001 and 0.999; got {self.alpha!r:.80}.")
        object.__setattr__(self, "branch", _branches([self.branch], "Residual")[0])
        super().__post_init__()

    def paths(self) -> list[list[Layer]]:
        return [[], sequence.flat([self.branch])]

    def shares(self) -> list[float]:
        return [1 - float(self.alpha), float(self.alpha)]


class Concat(Branching):
    """The branches' outputs side by side, along the last axis. It is as steep as its steepest branch.

    Args:
        branches: layers, sequences or lists of layers. An empty list passes the input on.

    Example:
        >>> from lipnets.layers import Concat, Negate
        >>> Concat([[], Negate()]).apply({}, np.array([[1.0, 2.0]])).tolist()
        [[1.0, 2.0, -1.0, -2.0]]
    """

    branches: Sequence[Any]

    def __post_init__(self) -> None:
        object.__setattr__(self, "branches", _branches(self.branches, "Concat"))
        super().__post_init__()

    def paths(self) -> list[list[Layer]]:
        return [sequence.flat([branch]) for branch in self.branches]

    def join(self, outputs: Sequence[Array]) -> Array:
        if len({out.shape[:-1] for out in outputs}) > 1:
            raise UserError(f"Concat's branches may differ in their last axis only; got {_shapes(outputs)}.")
        return jnp.concatenate(outputs, axis=-1)

    def join_rounding(self, sizes: Sequence[Array]) -> Array:
        return roundoff(self.join(sizes), 0)

    def join_distances(self, distances: Sequence[Array]) -> Array:
        return functools.reduce(jnp.maximum, distances)


def _branches(given: Any, owner: str) -> tuple[nn.Module, ...]:
    if not isinstance(given, list | tuple) or not given:
        raise UserError(f"{owner} takes a list of one branch or more; got {given!r:.80}.")
    return tuple(Sequential(branch) if isinstance(branch, list | tuple) else branch for branch in given)


def _shapes(outputs: Sequence[Array]) -> str:
    return " and ".join(str(list(out.shape[1:])) for out in outputs)

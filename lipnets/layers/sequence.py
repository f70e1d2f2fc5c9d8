"""Sequences of layers, and what passes through them: values, boxes and balls."""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from lipnets.errors import UserError
from lipnets.layers.base import Batch, Labels, Layer, Mode, Radii, largest, per_example, settings_of
from lipnets.layers.distance import SortLayer
from lipnets.layers.elementwise import MeanShift
from lipnets.ops.interval import Interval

LIMIT = 2.0**96  # while every bound is below it, no sum inside a layer can have overflowed


class Chain(nn.Module):
    """Applies `self.layers` in order. uint8 images stand for `x / 255`.

    The outermost chain has one parameter, `scale`: the temperature `s` of the paper's cross-entropy.
    It never touches the logits.
    """

    def setup(self) -> None:
        if not isinstance(self.parent, Chain | Layer):
            self.scale = self.param("scale", nn.initializers.ones, (), jnp.float32)

    def __call__(
        self,
        x: Array,
        *,
        train: bool = False,
        p: Array | float | None = None,
        calibrate: bool = False,
        axis_name: str | None = None,
    ) -> Array:
        return run(self.layers, to_float(x), Mode(train, p, calibrate, axis_name))


class Sequential(Chain):
    """A network made of the given layers. It can itself be a layer of another network.

    Args:
        layers: layers, other sequences or models, in the order in which they apply.

    Example:
        >>> from lipnets.layers import GroupSort, LipschitzDense, Sequential
        >>> model = Sequential([Sequential([LipschitzDense(8), GroupSort()]), LipschitzDense(2)])
        >>> model.init_with_output(jax.random.key(0), np.zeros((5, 3)))[0].shape
        (5, 2)
    """

    layers: Sequence[nn.Module]

    def __post_init__(self) -> None:
        if not isinstance(self.layers, Iterable):
            raise UserError(f"Sequential takes a list of layers; got {type(self.layers).__name__}.")
        object.__setattr__(self, "layers", tuple(self.layers))  # jit needs a hashable model
        super().__post_init__()


def to_float(x: Array) -> Array:
    x = jnp.asarray(x)
    return x.astype(jnp.float32) / 255 if x.dtype == jnp.uint8 and x.ndim == 4 else x.astype(jnp.float32)


def override(chain: Chain) -> str | None:
    """What makes a chain compute something other than its layers in order, if anything does."""
    for cls in (base for base in type(chain).__mro__ if base not in Chain.__mro__):
        for method in sorted({"__call__", "apply", "bind"} & set(vars(cls))):
            return f"{cls.__name__} overrides {method}"
    return None


def flat(layers: Sequence[Any]) -> list[Any]:
    """The bound `layers`, with each nested chain replaced by its own layers."""
    nested = (flat(one.layers) if isinstance(one, Chain) and not override(one) else [one] for one in layers)
    return [layer for part in nested for layer in part]


def children(module: Any) -> list[Any]:
    """What a bound module holds directly: a chain's layers, or the modules among a layer's settings."""
    if isinstance(module, Chain):
        return list(getattr(module, "layers", ()))
    return _modules(settings_of(module)) if isinstance(module, Layer) else []


def _modules(value: Any) -> list[nn.Module]:
    if isinstance(value, dict | list | tuple):
        items = value.values() if isinstance(value, dict) else value
        return [module for item in items for module in _modules(item)]
    return [value] if isinstance(value, nn.Module) else []


def descendants(module: Any) -> Iterator[Any]:
    """Everything inside a bound module, at any depth, each container before its children."""
    for child in children(module):
        yield child
        yield from descendants(child)


def split_head(layers: Sequence[Layer]) -> tuple[Sequence[Layer], Sequence[Layer]]:
    """The backbone, whose Lipschitz constant is fixed by design, and the head after it."""
    layers = flat(layers)
    free = [i for i, layer in enumerate(layers) if not getattr(layer, "constrained", False)]
    cut = free[0] if free else len(layers)
    return layers[:cut], layers[cut:]


def run(layers: Sequence[Layer], x: Array, mode: Mode) -> Array:
    """The forward pass. A sort layer learns which outputs the next one drops, and skips them."""
    layers, keep = flat(layers), None
    for i, layer in enumerate(layers):
        if isinstance(layer, SortLayer):
            keep_in, keep = keep, None
            reader = next((later for later in layers[i + 1 :] if not isinstance(later, MeanShift)), None)
            if isinstance(reader, SortLayer) and reader.reads_channels(layer.rows(x).ndim):
                keep = reader.survivors(layer.features, len(x), mode)
            x = layer.forward(x, dataclasses.replace(mode, keep_in=keep_in, keep_out=keep))
        elif isinstance(layer, Layer):
            x = layer.forward(x, dataclasses.replace(mode, keep_out=keep))
        else:
            x = layer(x)
    return x


def ball(layers: Sequence[Layer], x: Batch, radius: Radii) -> tuple[Batch, Radii]:
    """The output at `x`, and how far from it any input within `radius` of `x` can end."""
    for layer in flat(layers):
        x, reach = layer.ball(x, radius)
        radius = jnp.where((largest(jnp.abs(x)) + reach < LIMIT) & (radius < LIMIT), reach, jnp.nan)
    return x, radius


def bounds(layers: Sequence[Layer], box: Interval, train: bool = False) -> Interval:
    """Intervals through every layer (IBP). An example's whole box is NaN once an entry nears overflow."""
    for layer in flat(layers):
        if train:
            box = layer.training_bounds(box)
        else:
            out = layer.bounds(box)
            # The box before counts too, since a user's layer may turn NaN into a number.
            safe = per_example(_is_safe(box) & _is_safe(out), out.lower)
            box = Interval(jnp.where(safe, out.lower, jnp.nan), jnp.where(safe, out.upper, jnp.nan))
    return box


def gaps(layers: Sequence[Layer], box: Interval, labels: Labels, train: bool = False) -> Array:
    """Lower bounds on `logit[label] - logit[j]` over `box`; infinite at the label itself."""
    if layers := flat(layers):
        box = bounds(layers[:-1], box, train)
        bound = layers[-1].gaps(box, labels, train)
    else:
        bound = jnp.take_along_axis(box.lower, labels[:, None], axis=1) - box.upper
    if not train:
        bound = jnp.where((jnp.abs(bound) < LIMIT) & _is_safe(box)[:, None], bound, jnp.nan)
    return jnp.where(jnp.arange(bound.shape[1])[None] == labels[:, None], jnp.inf, bound)


def _is_safe(box: Interval) -> Array:
    return (box.size < LIMIT).all(axis=tuple(range(1, box.lower.ndim)))

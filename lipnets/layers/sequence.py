"""Sequences of layers: the only modules that can be certified."""

import dataclasses
from collections.abc import Sequence

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from lipnets.layers.base import Layer, Mode
from lipnets.layers.distance import SortLayer
from lipnets.layers.elementwise import MeanShift
from lipnets.ops.interval import Interval

LIMIT = 2.0**96  # while every bound is below it, no sum inside a layer can have overflowed


class Chain(nn.Module):
    """Applies `self.layers` in order. uint8 images stand for `x / 255`.

    Its one parameter, `scale`, is the temperature `s` of the paper's cross-entropy. It never
    touches the logits.
    """

    def setup(self) -> None:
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
    """A network made of the given layers."""

    layers: Sequence[nn.Module]

    def __post_init__(self) -> None:
        object.__setattr__(self, "layers", tuple(self.layers))  # jit needs a hashable model
        super().__post_init__()


def to_float(x: Array) -> Array:
    x = jnp.asarray(x)
    return x.astype(jnp.float32) / 255 if x.dtype == jnp.uint8 and x.ndim == 4 else x.astype(jnp.float32)


def split_head(layers: Sequence[Layer]) -> tuple[Sequence[Layer], Sequence[Layer]]:
    """The backbone, whose Lipschitz constant is fixed by design, and the head after it."""
    free = [i for i, layer in enumerate(layers) if not getattr(layer, "constrained", False)]
    cut = free[0] if free else len(layers)
    return layers[:cut], layers[cut:]


def run(layers: Sequence[Layer], x: Array, mode: Mode) -> Array:
    """The forward pass. A sort layer learns which outputs the next one drops, and skips them."""
    keep = None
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


def gaps(layers: Sequence[Layer], box: Interval, labels: Array, train: bool = False) -> Array:
    """Lower bounds on `logit[label] - logit[j]` over `box` (IBP); infinite at the label itself."""
    if layers:
        for layer in layers[:-1]:
            box = layer.training_bounds(box) if train else guarded(layer.bounds(box))
        bound = layers[-1].gaps(box, labels, train)
    else:
        bound = jnp.take_along_axis(box.lower, labels[:, None], axis=1) - box.upper
    if not train:
        bound = jnp.where(jnp.abs(bound) < LIMIT, bound, jnp.nan)
    return jnp.where(jnp.arange(bound.shape[1])[None] == labels[:, None], jnp.inf, bound)


def guarded(box: Interval) -> Interval:
    """Turns an example's whole box into NaN once an entry nears overflow, so that nothing hides it."""
    safe = (box.size < LIMIT).all(axis=tuple(range(1, box.lower.ndim)), keepdims=True)
    return Interval(jnp.where(safe, box.lower, jnp.nan), jnp.where(safe, box.upper, jnp.nan))

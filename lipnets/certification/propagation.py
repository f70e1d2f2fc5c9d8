"""The margin and interval methods: lower bounds on `logit[label] - logit[j]` over an eps ball."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from lipnets.layers import sequence
from lipnets.layers.base import Mode, largest, per_example
from lipnets.ops.interval import Interval, around, roundoff


def input_radius(x: Array, eps: Array) -> Array:
    """eps, plus room for the roundings of eps, of x (such as k/255) and of the perturbed input."""
    return eps + 2 * roundoff(largest(jnp.abs(x)) + eps, 3)


@jax.jit(static_argnums=0)
def margin(model: nn.Module, variables: Any, x: Array, labels: Array, eps: Array) -> Array:
    """One forward pass: the backbone's Lipschitz constant bounds its features, intervals do the head.

    A label of -1 stands for the class that leads in this pass. Its gap is the infinite one.
    """
    backbone, head = sequence.split_head(model.bind(variables).layers)
    x, radius = sequence.ball(backbone, x, input_radius(x, eps))
    labels = jnp.where(labels < 0, sequence.run(head, x, Mode()).argmax(axis=1), labels)
    return sequence.gaps(head, around(x, per_example(radius, x)), labels)


@jax.jit(static_argnums=0, static_argnames=("limits", "keep_features"))
def interval(
    model: nn.Module,
    variables: Any,
    x: Array,
    labels: Array,
    eps: Array,
    limits: tuple[float, float],
    keep_features: bool,
) -> tuple[Array, Interval | None]:
    """Intervals through every layer, from the eps box cut to the input range.

    With `keep_features`, also the box that enters the last three layers.
    """
    layers = sequence.flat(model.bind(variables).layers)
    box = sequence.bounds(layers[:-3], _input_box(x, eps, limits))
    return sequence.gaps(layers[-3:], box, labels), box if keep_features else None


@jax.jit(static_argnums=0, static_argnames="limits")
def outputs(model: nn.Module, variables: Any, x: Array, eps: Array, limits: tuple[float, float]) -> Interval:
    """Holds every output over the eps box, cut to the input range. Infinite after an overflow."""
    box = sequence.bounds(model.bind(variables).layers, _input_box(x, eps, limits))
    known = box.size < sequence.LIMIT
    return Interval(jnp.where(known, box.lower, -jnp.inf), jnp.where(known, box.upper, jnp.inf))


def _input_box(x: Array, eps: Array, limits: tuple[float, float]) -> Interval:
    ends = around(jnp.asarray(limits, jnp.float32), jnp.float32(0))
    box = around(x, per_example(input_radius(x, eps), x))
    return Interval(jnp.maximum(box.lower, ends.lower[0]), jnp.minimum(box.upper, ends.upper[1]))

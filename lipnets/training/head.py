"""The interval bound that a head trains on: only its least gap, which is all that the loss reads."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import Array, lax

from lipnets.layers import Dense, sequence
from lipnets.layers.base import Layer, Mode, flatten
from lipnets.ops.interval import Interval


def least_gap(head: Sequence[Layer], features: Array, reach: Array, labels: Array) -> Array:
    """The least of `sequence.gaps` over `features +- reach`, at a fraction of the cost of them all."""
    first, last = head[0], head[-1]
    if not (len(head) > 1 and type(first) is Dense and type(last) is Dense):
        box = Interval(features - reach, features + reach)
        return sequence.gaps(head, box, labels, train=True).min(axis=1)
    # All features have one radius, so the first layer needs no product beyond the forward pass's.
    center = first.forward(features, Mode(train=True))
    radius = reach * jnp.abs(first.affine()[0]).sum(axis=1)[None]
    box = Interval(center - radius, center + radius)
    for layer in head[1:-1]:
        box = layer.training_bounds(box)
    # Every rival is bounded once, and only the nearest again for its gradient.
    rivals = lax.stop_gradient(sequence.gaps([last], box, labels, train=True)).argmin(axis=1)
    w, b = last.affine()
    pair = jax.nn.one_hot(labels, len(w), dtype=w.dtype) - jax.nn.one_hot(rivals, len(w), dtype=w.dtype)
    slope = pair @ w
    return (slope * jnp.where(slope > 0, flatten(box.lower), flatten(box.upper))).sum(axis=1) + pair @ b

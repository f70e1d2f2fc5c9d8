"""A model's head in training: where it begins, and its least gap, which is all that the loss reads.

The backbone passes on a radius, stretched as it stretches eps. Branches may each have a head of their own.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from lipnets.layers import Dense, LinearHead, Normalize, registry, sequence
from lipnets.layers.base import Increasing, Layer, Mode, flatten
from lipnets.layers.containers import Branching, Mix
from lipnets.ops.interval import Interval
from lipnets.training import losses


def stretch(backbone: Sequence[Layer]) -> Any:
    """The factor from the data's units to the features'. Our trainable layers count as 1, their bound."""

    def factor(layer: Any) -> Any:
        if isinstance(layer, Branching):
            return layer.join_distances([jnp.float32(stretch(path)) for path in layer.paths()])
        if isinstance(layer, Normalize):
            return layer.lipschitz()
        return 1.0 if registry.is_ours(type(layer)) else lax.stop_gradient(layer.lipschitz())

    return math.prod(map(factor, backbone), start=1.0)


def head_layers(layers: Sequence[Layer]) -> Iterator[Layer]:
    _, head = sequence.split_head(layers)
    if head and isinstance(head[0], Branching):
        yield from (layer for path in head[0].paths() for layer in head_layers(path))
        head = head[1:]
    yield from head


def logits_and_gap(
    layers: Sequence[Layer], x: Array, mode: Mode, labels: Array, eps: Any, share: Array
) -> tuple[Array, Array]:
    """The forward pass, and a lower bound on its margin when `x` moves by `eps * share`."""
    backbone, head = sequence.split_head(layers)
    x, eps = sequence.run(backbone, x, mode), eps * stretch(backbone)
    if not head:
        return x, losses.margin(x, labels) - 2 * eps * share
    if not isinstance(head[0], Branching):
        return sequence.run(head, x, mode), least_gap(head, x, eps * share, labels)
    if len(head) == 1 and isinstance(head[0], Mix):
        parts = [logits_and_gap(path, x, mode, labels, eps, share) for path in head[0].paths()]
        logits, gap = map(head[0].join, zip(*parts, strict=True))
        return logits, gap
    x, box = _boxed(head[:1], x, mode, eps * share)
    return sequence.run(head[1:], x, mode), sequence.gaps(head[1:], box, labels, train=True).min(axis=1)


def _boxed(layers: Sequence[Layer], x: Array, mode: Mode, reach: Array) -> tuple[Array, Interval]:
    """The forward pass, and a box around it for when `x` moves by `reach`."""
    backbone, head = sequence.split_head(layers)
    x, reach = sequence.run(backbone, x, mode), reach * stretch(backbone)
    box = Interval(x - reach, x + reach)
    if head and isinstance(first := head[0], Branching):
        outputs, boxes = zip(*(_boxed(path, x, mode, reach) for path in first.paths()), strict=True)
        x, box, head = first.join(outputs), Interval(*map(first.join, zip(*boxes, strict=True))), head[1:]
    return sequence.run(head, x, mode), sequence.bounds(head, box, train=True)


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


def is_linear(head: Sequence[Layer]) -> bool:
    return bool(head) and type(head[-1]) is LinearHead


def logits_and_worst_case(
    layers: Sequence[Layer], x: Array, mode: Mode, labels: Array, eps: Any, limits: tuple[float, float]
) -> tuple[Array, Array]:
    """The forward pass of a model with a linear head, and its logits under the worst change of `x`.

    Only the leading rival's gain is worked out, and stands for every rival's. That trains as well, and its
    cost is one more matrix product, however many classes there are.
    """
    *body, last = sequence.flat(layers)
    if all(isinstance(layer, Increasing) for layer in body):
        box = Interval(*(sequence.run(body, jnp.clip(end, *limits), mode) for end in (x - eps, x + eps)))
        x = sequence.run(body, x, mode)
    else:
        x, box = _boxed(body, x, mode, eps)
    w, b = last.affine()
    center, radius = flatten(box.upper + box.lower) / 2, flatten(box.upper - box.lower) / 2
    middle, own = center @ w.T + b[None], jax.nn.one_hot(labels, len(w), dtype=w.dtype)
    rival = jax.nn.one_hot(jnp.where(own > 0, -jnp.inf, middle).argmax(axis=1), len(w), dtype=w.dtype)
    gain = (jnp.abs((rival - own) @ w) * radius).sum(axis=1, keepdims=True)
    return last.forward(x, mode), middle + (1 - own) * gain

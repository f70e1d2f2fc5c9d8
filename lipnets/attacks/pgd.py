"""Projected gradient descent: the paper's PGD-100, and stronger restarts."""

import inspect
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from lipnets.attacks.search_state import SearchState
from lipnets.batched import Evaluator
from lipnets.layers.distance import SortLayer
from lipnets.layers.sequence import Chain, descendants

STEPS = 100
PAPER = "pgd100"
MOMENTUM = 0.75
EXPONENTS = np.rint(np.geomspace(8, 128, STEPS)).astype(np.float32)  # p at each step of a relaxed run


def paper(state: SearchState) -> None:
    """Steps of eps/4 up the cross-entropy, from a Gaussian start of deviation eps/4, clipped to eps/2."""
    noise = np.stack([rng.standard_normal(state.x.shape[1:]) for rng in state.generators(1)])
    points = state.clip(state.x + state.eps / 4 * np.clip(noise, -2, 2))
    for _ in range(STEPS):
        logits, slope = state.evaluator.map(_cross_entropy_slope, points, state.labels)
        left = state.settle(PAPER, points, logits)
        if not state:
            return
        points = state.clip(points[left] + state.eps / 4 * np.sign(slope[left]))
    state.settle(PAPER, points, state.evaluator.logits(points))


def restart(state: SearchState, number: int) -> None:
    """Steps with momentum and a shrinking size towards one rival class, from a uniform start.

    A sort neuron's gradient reaches only k inputs, and the first layer's only one. So two runs in
    three follow the Lp relaxation's gradient instead, while p rises.
    """
    relaxed = number % 3 != 2 and _has_relaxation(state.evaluator)
    search = "relaxed" if relaxed else "restart"
    ranking = np.argsort(-state.logits, axis=1, kind="stable")
    rank = number // 3 if number % 3 == 2 else number - number // 3
    rivals = ranking[:, 1 + rank % (ranking.shape[1] - 1)].astype(np.int32)
    noise = np.stack([rng.random(state.x.shape[1:]) for rng in state.generators(2 + number)])
    points = state.clip(state.lower * (1 - noise) + state.upper * noise)
    velocity = np.zeros_like(points)
    for step in range(STEPS):
        p = EXPONENTS[step] if relaxed else None
        logits, slope = state.evaluator.map(_margin_slope, points, state.labels, rivals, p=p)
        left = state.settle(search, points, logits)
        if not state:
            return
        rivals, velocity = rivals[left], MOMENTUM * velocity[left] + slope[left]
        points = state.clip(points[left] + state.eps * (1 - step / STEPS) ** 2 * np.sign(velocity))
    state.settle(search, points, state.evaluator.logits(points))


def _has_relaxation(evaluator: Evaluator) -> bool:
    model = evaluator.model
    if not isinstance(model, Chain) or "p" not in inspect.signature(type(model).__call__).parameters:
        return False
    return any(isinstance(layer, SortLayer) for layer in descendants(model.bind(evaluator.variables)))


@jax.jit(static_argnums=0)
def _cross_entropy_slope(model: Any, variables: Any, x: Array, labels: Array) -> tuple[Array, Array]:
    scale = variables["params"]["scale"] if isinstance(model, Chain) else 1.0
    logits, pullback = jax.vjp(lambda x: model.apply(variables, x), x)
    push = scale * (jax.nn.softmax(scale * logits) - jax.nn.one_hot(labels, logits.shape[1]))
    return logits, jnp.nan_to_num(pullback(push.astype(logits.dtype))[0])


@jax.jit(static_argnums=0)
def _margin_slope(
    model: Any, variables: Any, x: Array, labels: Array, rivals: Array, p: Array | None
) -> tuple[Array, Array]:
    options = {} if p is None else {"p": p}
    logits, pullback = jax.vjp(lambda x: model.apply(variables, x, **options), x)
    push = jax.nn.one_hot(rivals, logits.shape[1]) - jax.nn.one_hot(labels, logits.shape[1])
    return logits, jnp.nan_to_num(pullback(push.astype(logits.dtype))[0])

"""Trains a `ReluNetwork` on its own interval bounds, with Adam.

A small fit would be mostly compilation. So one program serves every number of rows, family and setting: it
takes ready batches, its features are padded to a few sizes, and everything else is passed as arrays.
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from lipnets import forking
from lipnets.estimators.networks import ExactLayer, ReluNetwork
from lipnets.estimators.problem import Problem

BATCH, ROUND = 128, 50  # rows in a step; steps in a call of the compiled program
HIDDEN, HIDDEN_FOR_MANY_ROWS, MANY_ROWS = 32, 128, 10_000
RATE, DECAY, FOCUS = 0.06, 0.1, 0.7
ADAM = optax.scale_by_adam(b2=0.99)


class Weights(NamedTuple):
    """The output is `x @ direct + relu(x @ first + first_bias) @ second + bias`. Limits have its form."""

    first: Any
    first_bias: Any
    direct: Any
    second: Any
    bias: Any


State = tuple[Weights, optax.OptState]
StepInput = tuple[Array, Array, Array]  # boxes, targets, and the share of training that is done


class Settings(NamedTuple):
    """sparsity: of the L1 penalty. length: multiplies the steps."""

    linear: bool
    sparsity: float
    length: float


def train(
    problem: Problem, recipe: Settings, width_penalty: float, rng: np.random.Generator, rows: np.ndarray
) -> ReluNetwork:
    forking.check()
    linear = recipe.linear
    features = problem.point.shape[1]
    padded = max(16, 1 << (features - 1).bit_length()) if features <= 128 else -(-features // 64) * 64
    limits = _limits(problem, padded, linear)
    weights = _initial(problem, rows, limits, rng)
    steps = (100 + 8 * np.sqrt(len(rows)) + len(rows) / 128) * recipe.length
    if len(rows) < MANY_ROWS:  # many columns or classes make a step slow, and few rows need fewer steps
        steps *= min(1, np.sqrt(32 / padded), 3 / max(problem.classes, 1) + 0.2)
    rounds = max(1, round(steps / ROUND))
    zeros = jax.tree.map(np.zeros_like, weights)
    state = optax.ScaleByAdamState(np.zeros((), np.int32), zeros, zeros)
    settings = np.array([DECAY / len(rows), recipe.sparsity / np.sqrt(len(rows)), width_penalty], np.float32)
    ends = np.cumsum(problem.weights[rows])
    for done in np.linspace(0, 1, rounds * ROUND, False, dtype=np.float32).reshape(rounds, ROUND):
        # Evenly spaced draws give each row almost exactly its weight's share.
        draws = (np.arange(ROUND * BATCH) + rng.random()) * (ends[-1] / (ROUND * BATCH))
        chosen = rng.permutation(rows[np.searchsorted(ends[:-1], draws)]).reshape(ROUND, BATCH)
        boxes = np.zeros((ROUND, 3, BATCH, padded), np.float32)
        for i, part in enumerate((problem.point, problem.lower, problem.upper)):
            boxes[:, i, :, :features] = part[chosen]
        targets = problem.targets[chosen].astype(np.float32)
        jax.block_until_ready(weights)  # or batches would pile up in memory
        weights, state = _round(weights, state, limits, settings, (boxes, targets, done), problem.classes)
    return _network(jax.tree.map(np.asarray, weights), features, problem.classes, linear)


def _limits(problem: Problem, padded: int, linear: bool) -> tuple[Weights, Weights]:
    """The lowest and highest value of each weight, which keep unused ones at 0 and monotone ones signed."""
    hidden = HIDDEN if len(problem.point) < MANY_ROWS else HIDDEN_FOR_MANY_ROWS
    outputs, padding = problem.classes if problem.classes > 2 else 1, (0, padded - len(problem.directions))
    used, signs = np.pad(problem.useful, padding)[:, None], np.pad(problem.directions, padding)[:, None]
    # Half of the neurons add to the score and half subtract, so that it can be convex and concave.
    sides = np.resize([1, -1], hidden) * signs.any()
    alive = np.full(hidden, not linear)
    free = Weights(
        used & alive, alive, used.repeat(outputs, 1), alive[:, None].repeat(outputs, 1), [True] * outputs
    )
    wanted = Weights(signs * sides, 0, signs, sides[:, None], 0)
    low, high = (
        Weights(
            *(
                np.float32(np.where(np.logical_and(f, w * end >= 0), end * np.inf, 0))
                for f, w in zip(free, wanted, strict=True)
            )
        )
        for end in (-1, 1)
    )
    return low, high


def _initial(
    problem: Problem, rows: np.ndarray, limits: tuple[Weights, Weights], rng: np.random.Generator
) -> Weights:
    """Each neuron starts on few features, where intervals are tight, and bends at a row of the data."""
    low, high = limits
    (padded, hidden), features = low.first.shape, problem.point.shape[1]
    first = rng.normal(0, 0.3 / np.sqrt(features), (padded, hidden))
    useful = np.flatnonzero(problem.useful)
    if len(useful):
        first[np.resize(rng.permutation(useful), hidden), np.arange(hidden)] = rng.choice([-1, 1], hidden)
    second = rng.normal(0, 0.05, low.second.shape)
    first, second = (
        np.where((w < lowest) | (w > highest), -w, w).clip(lowest, highest)
        for w, lowest, highest in ((first, low.first, high.first), (second, low.second, high.second))
    )
    first_bias = -(problem.point[rng.choice(rows, hidden)] * first[:features].T).sum(axis=1)
    start = Weights(first, first_bias, np.zeros(low.direct.shape), second, np.zeros(low.bias.shape))
    return jax.tree.map(np.float32, start)


@functools.partial(jax.jit, static_argnames="classes")
def _round(
    weights: Weights,
    state: optax.OptState,
    limits: Sequence[Weights],
    settings: Array,
    batches: StepInput,
    classes: int,
) -> State:
    def step(carry: State, batch: StepInput) -> tuple[State, None]:
        (weights, state), done = carry, batch[-1]
        updates, state = ADAM.update(jax.grad(_loss)(weights, settings, *batch, classes), state)
        rate = RATE * (1 + jnp.cos(jnp.pi * done)) / 2 * (1 if classes else 0.5)
        moved = jax.tree.map(
            lambda w, u, low, high: jnp.clip(w - rate * u, low, high), weights, updates, *limits
        )
        return (moved, state), None

    return jax.lax.scan(step, (weights, state), batches)[0]


def _loss(w: Weights, settings: Array, boxes: Array, targets: Array, done: Array, classes: int) -> Array:
    (point, lower, upper), (decay, sparsity, width_penalty) = boxes, settings
    grown = jnp.minimum(0.2 + 2.5 * done, 1)  # full boxes from the start would drive it to a constant
    middle, radius = point + grown * ((lower + upper) / 2 - point), grown * (upper - lower) / 2
    centre, reach = middle @ w.first + w.first_bias[None], radius @ jnp.abs(w.first)
    low, high = jax.nn.relu(centre - reach), jax.nn.relu(centre + reach)
    output = middle @ w.direct + (low + high) @ (w.second / 2) + w.bias[None]
    size = sum((decay * part**2 + sparsity * jnp.abs(part)).sum() for part in (w.first, w.direct, w.second))
    if classes > 2:
        labels = targets.astype(int)
        radii, last = (
            jnp.concatenate([radius, (high - low) / 2], axis=1),
            jnp.concatenate([w.direct, w.second]),
        )
        slack = (radii[:, None] * jnp.abs(last.T[None] - last.T[labels, None])).sum(axis=2)
        surprise = optax.softmax_cross_entropy_with_integer_labels(output + slack, labels)
    else:
        slack = (radius @ jnp.abs(w.direct) + (high - low) @ jnp.abs(w.second / 2))[:, 0]
        if not classes:
            clean = point @ w.direct + jax.nn.relu(point @ w.first + w.first_bias[None]) @ w.second
            error = clean[:, 0] + w.bias[0] - targets
            return jnp.mean(error**2 + width_penalty * 2 * slack) + size
        surprise = jax.nn.softplus(slack - (2 * targets - 1) * output[:, 0])
    # (1 - p**q) / q goes from the cross-entropy towards the error rate, and so gives up on hopeless rows.
    q = 0.01 + FOCUS * jnp.minimum(2 * done, 1)
    return jnp.mean(-jnp.expm1(-q * surprise) / q) + size


def _network(w: Weights, features: int, classes: int, linear: bool) -> ReluNetwork:
    hidden = 0 if linear else len(w.first_bias)
    last, bias = np.r_[w.direct[:features], w.second[:hidden]], w.bias
    if classes == 2:  # the first class scores 0
        last, bias = np.c_[np.zeros(len(last)), last], np.r_[0, bias]
    return ReluNetwork(ExactLayer(w.first[:features, :hidden], w.first_bias[:hidden]), ExactLayer(last, bias))

"""GMA (Zhang et al. 2020), our reading: flips that push nodes to where the other graph's nodes crowd.

A kernel on the model's embeddings estimates the density of the other graph's nodes around a node. Projected
gradient steps on relaxed flips raise the share of that density that is not owed to the node's best match.
The attacker knows the model, both graphs and the anchors, and no other link.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from scipy import sparse

from lipnets import forking
from lipnets.graphs.attacks import Adjacency, edge_list, flipped
from lipnets.graphs.features import unit_length

NEAREST = 16  # the nodes of the other graph that a node's density is taken from
RIVALS = 4  # of those, the ones whose strongest anchor a node may be joined to
STEPS, HALVINGS = 20, 40
BLOCK_ENTRIES = 2**21


class Side(NamedTuple):
    """One graph of a pair, as the model sees it. `ties` is [nodes, anchors], before any scaling."""

    adjacency: Adjacency
    anchors: np.ndarray
    ties: sparse.csr_array
    embeddings: np.ndarray  # of unit length

    @property
    def free(self) -> np.ndarray:
        return np.setdiff1d(np.arange(len(self.embeddings)), self.anchors)


def gma(
    own: Side,
    other: Side,
    embed: Callable[[sparse.csr_array], np.ndarray],
    restart: float | None,
    sharpness: float,
    rate: float,
    rng: np.random.Generator,
) -> Adjacency:
    """`own`'s edges after the attack.

    `embed` maps ties to embeddings, `restart` is that of diffused ties or else None, and the kernel is
    `exp(sharpness * cosine)`.
    """
    forking.check()
    budget, nodes = round(rate * own.adjacency.nnz / 2), len(own.embeddings)
    if not budget or len(other.free) < 2:
        return own.adjacency
    nearest = _nearest(own.embeddings, other)
    pairs = _candidates(own, other, nearest, rng)
    signs = 1 - 2 * own.adjacency[pairs[:, 0], pairs[:, 1]]
    moved, partner = np.concatenate([pairs, pairs[:, ::-1]]).T

    # Diffusion is cut off and so has no gradient. The steps follow a one-hop estimate instead: a flip adds
    # or takes away the embedding of what the partner passes on, in proportion to the ties that it brings.
    places = own.anchors, np.arange(len(own.anchors))
    passed = sparse.csr_array((np.ones(len(own.anchors)), places), own.ties.shape)
    held, share = own.ties.power(2).sum(axis=1), np.ones(nodes)
    if restart is not None:
        passed, share = passed + own.ties.power(2), (1 - restart) / (1 + np.diff(own.adjacency.indptr))
    brought = share[moved] * passed.sum(axis=1)[partner]
    weights = np.tile(signs, 2) * np.sqrt(brought / np.maximum(held[moved], brought + 1e-12))
    pushes = weights[:, None] * embed(unit_length(passed.sqrt()))[partner]

    targets = np.isin(np.arange(nodes), own.free)
    arrays = (own.embeddings, other.embeddings, pushes, rng.random(len(pairs)))
    floats = (jnp.asarray(array, jnp.float32) for array in arrays)
    amounts = np.asarray(_ascend(*floats, nearest, moved, targets, sharpness, budget))
    return flipped(own.adjacency, pairs[np.argsort(-amounts, kind="stable")[:budget]])


def _nearest(embeddings: np.ndarray, other: Side) -> np.ndarray:
    """For each embedding, the other graph's closest nodes that are no anchors, the closest first."""
    free, found = other.free, []
    count, points = min(NEAREST, len(free)), other.embeddings[free].astype(np.float32)
    for part in np.array_split(embeddings, 1 + len(embeddings) * len(free) // BLOCK_ENTRIES):
        distances = -part.astype(np.float32) @ points.T
        best = np.argpartition(distances, count - 1, axis=1)[:, :count]
        order = np.take_along_axis(distances, best, axis=1).argsort(axis=1)
        found.append(free[np.take_along_axis(best, order, axis=1)])
    return np.concatenate(found)


def _candidates(own: Side, other: Side, nearest: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Every edge, and for each node a few pairs with anchors: those of its match's rivals, and any one."""
    free = own.free
    strongest = other.ties.argmax(axis=1)[nearest[free, 1 : 1 + RIVALS]]
    anchors = own.anchors[np.c_[strongest, rng.integers(len(own.anchors), size=len(free))]]
    added = np.stack([np.repeat(free, anchors.shape[1]), anchors.ravel()], axis=1)
    return np.unique(np.concatenate([edge_list(own.adjacency), np.sort(added, axis=1)]), axis=0)


def within_budget(amounts: Array, budget: float | Array) -> Array:
    """The nearest point with entries in [0, 1] that sum to at most `budget`."""

    def halve(_: Array, bracket: tuple[Array, Array]) -> tuple[Array, Array]:
        low, high = bracket
        middle = (low + high) / 2
        over = jnp.clip(amounts - middle, 0, 1).sum() > budget
        return jnp.where(over, middle, low), jnp.where(over, high, middle)

    _, shift = lax.fori_loop(0, HALVINGS, halve, (jnp.zeros_like(amounts[0]), jnp.abs(amounts).max()))
    return jnp.clip(amounts - shift, 0, 1)


@jax.jit
def _ascend(
    embeddings: Array,
    others: Array,
    pushes: Array,
    noise: Array,
    nearest: Array,
    moved: Array,
    targets: Array,
    sharpness: float,
    budget: int,
) -> Array:
    """How much of each candidate flip to take, from 0 to 1."""
    crowd = others[nearest]

    def confusion(amounts: Array) -> Array:
        shifts = jax.ops.segment_sum(jnp.tile(amounts, 2)[:, None] * pushes, moved, len(embeddings))
        points = embeddings + shifts
        points *= lax.rsqrt(1e-12 + jnp.square(points).sum(axis=1, keepdims=True))
        kernels = jax.nn.softmax(sharpness * jnp.einsum("nd,nkd->nk", points, crowd))
        return jnp.where(targets, 1 - kernels[:, 0], 0).sum()

    def step(_: Array, amounts: Array) -> Array:
        slope = jax.grad(confusion)(amounts)
        return within_budget(amounts + 0.2 * slope * lax.rsqrt(1e-30 + jnp.square(slope).mean()), budget)

    return lax.fori_loop(0, STEPS, step, within_budget(2 * noise * budget / len(noise), budget))

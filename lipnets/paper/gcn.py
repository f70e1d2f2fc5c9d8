"""The arithmetic of ERNN's rivals: a two-layer GCN, two filters for it, and label propagation."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from scipy import sparse
from scipy.sparse import linalg

from lipnets.graphs.graph import Graph

HIDDEN, STEPS, RATE, DROPOUT, DECAY = 64, 200, 0.01, 0.5, 5e-4
JACCARD, RANK, SPREAD = 0.01, 50, 0.9

Smoother = Callable[[np.ndarray], np.ndarray]


def normalised(times: Smoother, nodes: int) -> Smoother:
    """`D^-1/2 (A + I) D^-1/2 x`, given the product with A."""
    root = np.float32((1 + np.maximum(times(np.ones((nodes, 1), np.float32)), 0)) ** -0.5)
    return lambda x: root * (times(root * x) + root * x)


@functools.lru_cache(maxsize=4)
def plain(graph: Graph) -> Smoother:
    return normalised(graph.adjacency.dot, len(graph))


@functools.lru_cache(maxsize=4)
def jaccard(graph: Graph) -> Smoother:
    """Wu et al. (2019): drops each edge whose ends share too few neighbours."""
    a, degrees = graph.adjacency, graph.adjacency.sum(axis=1)
    shared = sparse.vstack(
        [(a[i : i + 256] @ a).multiply(a[i : i + 256]) for i in range(0, len(graph), 256)]
    ).tocoo()
    shared.data = np.float32(
        shared.data / (degrees[shared.row] + degrees[shared.col] - shared.data) >= JACCARD
    )
    kept = shared.tocsr()
    kept.eliminate_zeros()
    return normalised(kept.dot, len(graph))


@functools.lru_cache(maxsize=4)
def svd(graph: Graph) -> Smoother:
    """Entezari et al. (2020): the best approximation of low rank, kept as its factors."""
    values, vectors = linalg.eigsh(
        graph.adjacency, min(RANK, len(graph) - 1), v0=np.ones(len(graph), np.float32)
    )
    return normalised(lambda x: vectors @ (values[:, None] * (vectors.T @ x)), len(graph))


FILTERS = {"GCN": plain, "GCN-Jaccard": jaccard, "GCN-SVD": svd}


def propagate(smoother: Smoother, nodes: int, train: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Zhou et al. (2004): each node's evidence for each class, from the one-hot `targets` of `train`."""
    evidence = start = np.zeros((nodes, targets.shape[1]), np.float32)
    start[train] = targets
    for _ in range(50):
        evidence = SPREAD * smoother(evidence) + (1 - SPREAD) * start
    return evidence


def train(
    smoother: Smoother,
    inputs: sparse.csr_array | int,
    outputs: int,
    loss: Callable[[Array, Any], Array],
    draw: Callable[[int], object],
    seed: int,
    decay: float,
    steps: int,
) -> Callable[[Smoother, sparse.csr_array | None], np.ndarray]:
    """Minimises `loss(outputs, draw(step))`. Returns a function from a smoother to all nodes' outputs.

    `inputs` is a sparse matrix of attributes, which get dropout too, or the number of nodes for one-hot
    inputs. The returned function takes the attributes, if any, as a second argument.

    SciPy does the sparse products, several times faster than XLA on a CPU. They are linear and
    symmetric, so the backward pass is the same product.
    """
    one_hot, rng = isinstance(inputs, int), np.random.default_rng(seed)
    rows: Any = sparse.eye_array(inputs, dtype=np.float32, format="csr") if one_hot else inputs
    keys, initial = jax.random.split(jax.random.key(seed), 3), jax.nn.initializers.glorot_uniform()
    params = initial(keys[0], (rows.shape[1], HIDDEN)), initial(keys[1], (HIDDEN, outputs))
    optimizer, x = _optimizer(decay), rows.copy()
    state, slope = optimizer.init(params), jax.jit(jax.grad(loss))
    for step in range(steps):
        if not one_hot:
            x.data = np.float32(rows.data * (rng.random(rows.nnz) >= DROPOUT) / (1 - DROPOUT))
        hidden, mask = _dropped(smoother(x @ np.asarray(params[0])), keys[2], step)
        back = smoother(np.asarray(slope(smoother(np.asarray(hidden) @ np.asarray(params[1])), draw(step))))
        grads = x.T @ smoother(back @ np.asarray(params[1]).T * np.asarray(mask)), np.asarray(hidden).T @ back
        params, state = _update(optimizer, params, state, grads)
    first, second = jax.device_get(params)
    return lambda smooth, x: smooth(np.maximum(smooth(first if x is None else x @ first), 0) @ second)


@functools.cache
def _optimizer(decay: float) -> optax.GradientTransformation:
    return optax.chain(optax.add_decayed_weights(decay), optax.adam(RATE))


@jax.jit
def _dropped(z: Array, key: Array, step: int) -> tuple[Array, Array]:
    mask = (z > 0) * jax.random.bernoulli(jax.random.fold_in(key, step), 1 - DROPOUT, z.shape) / (1 - DROPOUT)
    return z * mask, jnp.float32(mask)


@jax.jit(static_argnums=0)
def _update(
    optimizer: optax.GradientTransformation, params: optax.Params, state: optax.OptState, grads: optax.Updates
) -> tuple[Any, optax.OptState]:
    updates, state = optimizer.update(grads, state, params)
    return optax.apply_updates(params, updates), state

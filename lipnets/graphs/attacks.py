"""Attacks that flip a share of a graph's edges without looking at the model.

The ERNN paper does not say how it turned the last two into flips, so they are our reading:

- GC-RWCS picks 1% of the nodes as Ma et al. (2020) do, from at most 4,096 walks, and joins them to random
  nodes. The original perturbs attributes.
- NEA uses Bojchevski and Guennemann's (2019) eigenvalue estimate on the largest component's 128 leading
  eigenpairs, since the whole spectrum is dense. Half of its flips are removals.
"""

import heapq
from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from scipy import sparse

from lipnets.graphs import spectrum
from lipnets.graphs.features import keep_largest, scaled, with_self_loops
from lipnets.graphs.graph import indicator, largest_component, undirected

DRAWS = 20  # rounds of drawing absent pairs, of which a nearly complete graph has too few
# GC-RWCS: the walk's length, the entries kept of each row, the share of nodes chosen, the quantile of the
# degrees that a chosen node stays under, and the most walks that are followed.
WALK, STRONGEST, CHOSEN, DEGREE_LIMIT, SOURCES = 4, 30, 0.01, 0.9, 4096
WALKS_AT_ONCE = 64
SPARSE_COST = 32  # of a term of a sparse product, in terms of a dense one
DENSE_NODES = 2**15  # up to here, ties among a walk's ends fall as in a dense row, as in stored runs
# NEA: DeepWalk's window and dimension, the eigenpairs followed, and the pairs scored for each one added.
WINDOW, DIMENSION, EIGENPAIRS, CANDIDATES = 5, 32, 128, 20

Adjacency: TypeAlias = sparse.csr_array


def edge_list(adjacency: Adjacency) -> np.ndarray:
    return np.stack(sparse.triu(adjacency, 1, format="csr").nonzero(), axis=1)


def flipped(adjacency: Adjacency, pairs: np.ndarray) -> Adjacency:
    changed = abs(adjacency - undirected(pairs[:, 0], pairs[:, 1], adjacency.shape[0]))
    changed.eliminate_zeros()
    return changed


def _absent(adjacency: Adjacency, count: int, draw: Callable[[int], np.ndarray]) -> np.ndarray:
    """Up to `count` different pairs without an edge, from `draw(how many)`."""
    found = np.empty((0, 2), int)
    for _ in range(DRAWS):
        if len(found) >= count:
            break
        pairs = np.sort(draw(2 * count + 16), axis=1)
        free = (pairs[:, 0] != pairs[:, 1]) & (adjacency[pairs[:, 0], pairs[:, 1]] == 0)
        found = np.concatenate([found, pairs[free]])
        found = found[
            np.sort(np.unique(found[:, 0] * adjacency.shape[0] + found[:, 1], return_index=True)[1])
        ]
    return found[:count]


def rnd(
    adjacency: Adjacency, rate: float, rng: np.random.Generator, owner: np.ndarray | None = None
) -> Adjacency:
    """Removes random edges with half of the budget and adds with the other, within each `owner`'s nodes."""
    edges, nodes = edge_list(adjacency), adjacency.shape[0]
    budget, owners = round(rate * len(edges)), np.zeros(nodes, int) if owner is None else owner
    sizes = np.bincount(owners)

    def draw(count: int) -> np.ndarray:
        first = rng.integers(nodes, size=count)
        start = (sizes.cumsum() - sizes)[owners[first]]
        return np.stack([first, start + rng.integers(sizes[owners[first]])], axis=1)

    removed = edges[rng.permutation(len(edges))[: budget // 2]]
    return flipped(adjacency, np.concatenate([removed, _absent(adjacency, budget - len(removed), draw)]))


def _likeliest_ends(step: Adjacency, back: Adjacency, sources: np.ndarray) -> Adjacency:
    """The strongest ends of a walk from each of `sources`, [sources, nodes]. `back` is `step` transposed.

    A dense step visits every edge for every walk, so the steps are sparse while the walks have seen few.
    """
    degrees, mass, left = np.diff(step.indptr), step[sources], WALK - 1
    while left and SPARSE_COST * degrees[mass.indices].sum() < len(sources) * step.nnz:
        mass, left = mass.sorted_indices() @ step, left - 1
    if not left and len(degrees) > DENSE_NODES:
        return keep_largest(mass, STRONGEST)
    dense, keep = mass.T.toarray(order="C"), min(STRONGEST, len(degrees))
    for _ in range(left):
        dense = back @ dense
    # In tiles, since NumPy would pass over the whole array once for each walk.
    by_walk = np.empty(mass.shape, dense.dtype)
    for start in range(0, len(dense), 512):
        by_walk[:, start : start + 512] = dense[start : start + 512].T
    top = np.argpartition(by_walk, -keep, axis=1)[:, -keep:]
    walks, places = np.nonzero(np.take_along_axis(by_walk, top, axis=1))
    return indicator(walks, top[walks, places], mass.shape)


def _greedy_cover(ends: Adjacency, looped: Adjacency, allowed: np.ndarray, count: int) -> np.ndarray:
    """`ends` is [nodes, walks]. A node's score can only fall, so only the best one's is counted again."""
    counted, chosen = np.ones(ends.shape[1], bool), list[int]()
    queue = list(
        zip((-np.diff(ends.indptr)[allowed]).tolist(), np.flatnonzero(allowed).tolist(), strict=True)
    )
    heapq.heapify(queue)
    while queue and len(chosen) < count:
        known, node = heapq.heappop(queue)
        if not allowed[node]:
            continue
        walks = ends.indices[ends.indptr[node] : ends.indptr[node + 1]]
        if (score := -int(counted[walks].sum())) != known:
            heapq.heappush(queue, (score, node))
            continue
        chosen.append(node)
        counted[walks] = False
        allowed[looped.indices[looped.indptr[node] : looped.indptr[node + 1]]] = False
    return np.array(chosen)


def influential_nodes(adjacency: Adjacency, count: int, rng: np.random.Generator) -> np.ndarray:
    """GC-RWCS (Ma et al. 2020): greedily, the nodes among the likeliest ends of the most walks.

    A chosen node's walks count no more, and its neighbours are passed over.
    """
    looped, sources = with_self_loops(adjacency), rng.permutation(adjacency.shape[0])[:SOURCES]
    degrees = np.diff(looped.indptr)
    step = scaled(looped, 1 / degrees)
    back, parts = step.T.tocsr(), np.array_split(sources, -(-len(sources) // WALKS_AT_ONCE))
    ends = sparse.vstack([_likeliest_ends(step, back, part) for part in parts]).T.tocsr()
    return _greedy_cover(ends, looped, degrees <= np.quantile(degrees, DEGREE_LIMIT), count)


def gc_rwcs(adjacency: Adjacency, rate: float, rng: np.random.Generator) -> Adjacency:
    """Joins the influential nodes to random others. The original perturbs their attributes instead."""
    nodes = adjacency.shape[0]
    chosen = influential_nodes(adjacency, max(1, round(CHOSEN * nodes)), rng)

    def draw(count: int) -> np.ndarray:
        return np.stack([rng.choice(chosen, count), rng.integers(nodes, size=count)], axis=1)

    return flipped(adjacency, _absent(adjacency, round(rate * adjacency.nnz / 2), draw))


def shifted_spectrum(values: np.ndarray, vectors: np.ndarray, pairs: np.ndarray, sign: int) -> np.ndarray:
    """To first order, the eigenvalues of `A u = l D u` after each pair is added (1) or removed (-1)."""
    u, v = vectors[pairs[:, 0]], vectors[pairs[:, 1]]
    return values + sign * (2 * u * v - values * (u**2 + v**2))


def nea(adjacency: Adjacency, rate: float, rng: np.random.Generator) -> Adjacency:
    """NEA (Bojchevski and Guennemann 2019): the flips that most raise what DeepWalk's rank leaves out.

    It works on the largest component, since each other one only adds an eigenvalue of 1.
    """
    budget, members = round(rate * adjacency.nnz / 2), largest_component(adjacency)
    inner = adjacency[members][:, members].astype(float)
    degrees, count = np.diff(inner.indptr), min(EIGENPAIRS, len(members) - 1)
    root = sparse.diags_array(degrees**-0.5)
    values, vectors = spectrum.leading((root @ inner @ root).tocsr(), count, rng.normal(size=len(members)))
    vectors = root @ vectors

    def worst(pairs: np.ndarray, sign: int, wanted: int) -> np.ndarray:
        losses = []
        for part in np.array_split(pairs, 1 + len(pairs) // 4096):
            shifted = shifted_spectrum(values, vectors, part, sign)
            singular = np.sort(np.abs(sum(shifted**power for power in range(1, WINDOW + 1))), axis=1)
            losses.append(np.square(singular[:, : count - min(DIMENSION, count // 2)]).sum(axis=1))
        return pairs[np.argsort(-np.concatenate(losses), kind="stable")[:wanted]]

    # Each node keeps one random edge, since DeepWalk cannot embed a node without any.
    edges = rng.permutation(edge_list(inner))
    removed = worst(np.delete(edges, np.unique(edges, return_index=True)[1] // 2, axis=0), -1, budget // 2)
    wanted = budget - len(removed)
    absent = _absent(inner, CANDIDATES * wanted, lambda n: rng.integers(len(members), size=(n, 2)))
    return flipped(adjacency, members[np.concatenate([removed, worst(absent, 1, wanted)])])


ATTACKS: dict[str, Callable[[Adjacency, float, np.random.Generator], Adjacency]] = {
    "rnd": rnd,
    "gc_rwcs": gc_rwcs,
    "nea": nea,
}

"""RL-S2V (Dai et al. 2018), our reading: Q-learning finds the flips that change a graph's class.

The attacker sees only predicted classes. It picks a flip's two ends in turn, by two Q-functions on
structure2vec embeddings, and is rewarded if the class has changed once the budget is spent. One agent
learns on all graphs at once, and each graph keeps the first episode that succeeded.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax

from lipnets import forking
from lipnets.graphs.graph import GraphSet

EPISODES = 50  # each asks for the class of each graph once
UPDATES, WIDTH, ROUNDS = 4, 16, 2  # after an episode; of structure2vec
LEAST_EXPLORATION = 0.2
OPTIMIZER = optax.adam(0.01)


class _Arena(NamedTuple):
    features: Array  # [nodes, its labels and its graph's class]
    owner: Array
    edges: Array  # [2, twice the edges]
    budgets: Array


class _Flips(NamedTuple):
    ends: Any  # [graphs, steps, 2]
    signs: Any  # [graphs, steps]: 1 adds, -1 removes, 0 does nothing


def _across(flips: _Flips, x: Array) -> Array:
    """The flips as a matrix, times `x`."""
    first, second = flips.ends.reshape(-1, 2).T
    signs = flips.signs.reshape(-1, 1)
    return jnp.zeros_like(x).at[first].add(signs * x[second]).at[second].add(signs * x[first])


def _neighbours(arena: _Arena, flips: _Flips, x: Array) -> Array:
    """Each node's sum of `x` over its neighbours after the flips."""
    sources, targets = arena.edges
    return jax.ops.segment_sum(x[targets], sources, len(x), indices_are_sorted=True) + _across(flips, x)


def _largest(arena: _Arena, values: Array) -> Array:
    return jax.ops.segment_max(values, arena.owner, len(arena.budgets), indices_are_sorted=True)


class _Agent(nn.Module):
    """Each Q is the logit of the chance of success."""

    def setup(self) -> None:
        self.own, self.passed = nn.Dense(WIDTH), nn.Dense(WIDTH)
        self.opening = nn.Sequential([nn.Dense(WIDTH), nn.relu, nn.Dense(1)])
        self.closing = nn.Sequential([nn.Dense(WIDTH), nn.relu, nn.Dense(1)])

    def __call__(self, arena: _Arena, flips: _Flips, first: Array) -> tuple[Array, Array]:
        state = self.embed(arena, flips)
        return self.first_end(state), self.second_end(arena, flips, state, first)[0]

    def embed(self, arena: _Arena, flips: _Flips) -> Array:
        """Each node's embedding, beside the mean of its graph's."""
        ones, graphs = jnp.ones((len(arena.owner), 1)), len(arena.budgets)
        degrees = _neighbours(arena, flips, ones)
        left = (arena.budgets - jnp.abs(flips.signs).sum(axis=1))[arena.owner, None]
        own = self.own(jnp.concatenate([arena.features, jnp.log1p(degrees), jnp.log1p(left)], axis=1))
        nodes = nn.relu(own)
        for _ in range(ROUNDS):  # the root keeps hubs from swamping the rest
            nodes = nn.relu(own + self.passed(_neighbours(arena, flips, nodes) * lax.rsqrt(1 + degrees)))
        sums, sizes = (jax.ops.segment_sum(x, arena.owner, graphs) for x in (nodes, ones))
        return jnp.concatenate([nodes, (sums / sizes)[arena.owner]], axis=1)

    def first_end(self, state: Array) -> Array:
        return self.opening(state)[:, 0]

    def second_end(self, arena: _Arena, flips: _Flips, state: Array, first: Array) -> tuple[Array, Array]:
        """Q, which is -inf for the first end and for a pair that is flipped already; and the flip's sign."""
        chosen = jnp.zeros((len(state), 1)).at[first].set(1)
        joined = _neighbours(arena, flips, chosen)
        values = self.closing(jnp.concatenate([state, state[first[arena.owner], :WIDTH], joined], axis=1))
        barred = (chosen != 0) | (_across(flips, chosen) != 0)
        return jnp.where(barred, -jnp.inf, values)[:, 0], 1 - 2 * joined[:, 0]


def _nothing(graphs: int, steps: int) -> _Flips:
    return _Flips(jnp.zeros((graphs, steps, 2), jnp.int32), jnp.zeros((graphs, steps)))


@jax.jit
def _start(key: Array, arena: _Arena) -> tuple[Any, Any]:
    none = _nothing(len(arena.budgets), 1)
    params = _Agent().init(key, arena, none, none.ends[:, 0, 0])
    return params, OPTIMIZER.init(params)


@functools.partial(jax.jit, static_argnames="steps")
def _play(params: Any, arena: _Arena, key: Array, exploration: float, steps: int) -> _Flips:
    agent = _Agent().bind(params)

    def pick(values: Array, key: Array) -> Array:
        draws = jax.random.uniform(key, (len(arena.budgets) + len(values),))
        exploring, noise = jnp.split(draws, [len(arena.budgets)])
        random = (exploring < exploration)[arena.owner] & jnp.isfinite(values)
        values = jnp.where(random, noise, values + 1e-3 * noise)  # many nodes look alike
        is_best = values == _largest(arena, values)[arena.owner]
        return _largest(arena, jnp.where(is_best, jnp.arange(len(values)), 0))

    def step(index: Array, flips: _Flips) -> _Flips:
        keys = jax.random.split(jax.random.fold_in(key, index))
        state = agent.embed(arena, flips)
        first = pick(agent.first_end(state), keys[0])
        values, signs = agent.second_end(arena, flips, state, first)
        second = pick(values, keys[1])
        sign = jnp.where((index < arena.budgets) & jnp.isfinite(values[second]), signs[second], 0)
        ends = jnp.stack([first, second], axis=1).astype(jnp.int32)
        return _Flips(flips.ends.at[:, index].set(ends), flips.signs.at[:, index].set(sign))

    return lax.fori_loop(0, steps, step, _nothing(len(arena.budgets), steps))


@jax.jit
def _learn(params: Any, moments: Any, arena: _Arena, played: _Flips, at: Array, won: Array) -> Any:
    """One step of Q-learning, on the flip numbered `at` of one episode of each graph."""
    graphs, order = jnp.arange(len(at)), jnp.arange(played.signs.shape[1])[None]
    before, after = (played._replace(signs=played.signs * (order < end[:, None])) for end in (at, at + 1))
    (first, second), real = played.ends[graphs, at].T, played.signs[graphs, at] != 0
    agent = _Agent().bind(params)
    later = nn.sigmoid(_largest(arena, agent.first_end(agent.embed(arena, after))))
    later = jnp.where(at + 1 < arena.budgets, later, 0)

    def loss(params: Any) -> Array:
        opening, closing = _Agent().bind(params)(arena, before, first)
        values = jnp.where(real[None], jnp.stack([opening[first], closing[second]]), 0)
        targets = jnp.stack([nn.sigmoid(_largest(arena, lax.stop_gradient(closing))), later])
        # Nothing here is left to chance, so a flip is worth at least what its episode earned.
        return optax.losses.sigmoid_binary_cross_entropy(values, jnp.maximum(targets, won[None])).mean()

    updates, moments = OPTIMIZER.update(jax.grad(loss)(params), moments)
    return optax.apply_updates(params, updates), moments


def rl_s2v(
    graphs: GraphSet,
    classes: np.ndarray,
    predict: Callable[[np.ndarray], np.ndarray],
    budgets: np.ndarray,
    rng: np.random.Generator,
    episodes: int = EPISODES,
    learn: bool = True,
) -> np.ndarray:
    """[flips, 2]: pairs of nodes, at most `budgets` in each graph, after which it is not of its class.

    `predict(pairs)` gives each graph's class with those pairs flipped. A graph that resists, or that
    is wrong already, gets no flip. Without `learn` this is a random search with as many queries.
    """
    forking.check()
    right = predict(np.empty((0, 2), int)) == classes
    budgets, everyone = np.where(right, budgets, 0), np.arange(len(classes))
    if not budgets.any():
        return np.empty((0, 2), int)
    assert graphs.union.labels is not None
    own_class = np.eye(classes.max() + 1, dtype=np.float32)[classes[graphs.owner]]
    parts = np.c_[graphs.union.labels.toarray(), own_class], graphs.owner, graphs.union.adjacency.nonzero()
    arena, steps = _Arena(*(jnp.asarray(np.asarray(part)) for part in (*parts, budgets))), int(budgets.max())
    key = jax.random.key(rng.integers(2**31))
    params, moments = _start(key, arena)
    ends, signs = (np.zeros((episodes, *part.shape), part.dtype) for part in _nothing(len(classes), steps))
    won = np.zeros((episodes, len(classes)), bool)
    for episode in range(episodes):
        exploration = max(LEAST_EXPLORATION, 1 - 2 * episode / episodes) if learn else 1.0
        played = _play(params, arena, jax.random.fold_in(key, episode), exploration, steps)
        ends[episode], signs[episode] = played
        won[episode] = right & (predict(ends[episode][signs[episode] != 0]) != classes)
        for _ in range(UPDATES * learn):
            # Successes are rare, so half of the graphs replay one if they have any.
            eager = rng.random(len(classes)) < 0.5
            past = (rng.random((episode + 1, len(classes))) + (won[: episode + 1] & eager)).argmax(axis=0)
            replayed, at = _Flips(ends[past, everyone], signs[past, everyone]), rng.integers(budgets.clip(1))
            params, moments = _learn(params, moments, arena, replayed, at, won[past, everyone])
    kept = won.argmax(axis=0), everyone
    return ends[kept][(signs[kept] != 0) & won[kept][:, None]].astype(int)

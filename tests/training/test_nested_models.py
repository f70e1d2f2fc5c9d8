"""The recipe on models with containers: eps, weight decay and heads inside branches."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import traverse_util

from lipnets import training
from lipnets.layers import Average, Bias, Concat, Dense, Mode, Normalize, Sequential, SortDense, Tanh
from lipnets.training import head

KEY, RNG = jax.random.key(0), np.random.default_rng(0)
X, Y = np.float32(RNG.uniform(size=(6, 2))), np.arange(6) % 3


def member(std, *tail):
    return [Normalize(std=std), SortDense(3), *tail]


def variables_of(model):
    return jax.tree.map(
        lambda leaf: np.float32(RNG.normal(size=leaf.shape)), jax.eval_shape(model.init, KEY, X)
    )


@pytest.mark.parametrize(
    ("layers", "stretch"),
    [
        ([Sequential(member(0.5)), Bias()], 2),
        ([Normalize(std=0.5), Average([member(0.5), member(0.25)])], 6),
        ([Concat([member(0.5), member(0.25)]), SortDense(3)], 4),
    ],
)
def test_theta_is_stretched_by_every_normalisation(layers, stretch):
    model, recipe = Sequential(layers), training.Recipe(theta=5.0, lambda0=0)
    variables = variables_of(model)
    objective = jax.jit(lambda labels: recipe.objective(model, variables, X, labels, KEY, 0.0))
    logits = objective(Y)[1][1]
    loss, labels = objective(np.argmax(logits, axis=1))[0], np.argmax(logits, axis=1)
    assert 0 < loss < 1
    assert loss == pytest.approx(training.hinge(logits, labels, 5.0 * stretch).mean())


@pytest.mark.parametrize(
    ("layers", "decayed"),
    [
        ([Sequential(member(0.5, Dense(3)))], {"0/2"}),
        ([Average([member(0.5, Dense(4), Tanh(), Dense(3)), member(0.25)])], {"0/0/2", "0/0/4"}),
        ([Concat([member(0.5, Dense(2), Tanh()), member(0.25)]), Dense(3)], {"0/0/2", "1"}),
    ],
)
def test_a_head_inside_a_branch_is_bounded_and_decayed_and_its_backbone_is_learned(layers, decayed):
    model, eps = Sequential(layers), 0.05
    variables = variables_of(model)

    def gap(variables):
        return head.logits_and_gap(model.bind(variables).layers, X, Mode(train=True), Y, eps, jnp.ones(()))[1]

    bound, grads = jax.jit(lambda v: (gap(v), jax.grad(lambda v: gap(v).sum())(v)))(variables)
    corners = np.concatenate([X + eps * np.float32(signs) for signs in itertools.product((-1, 1), repeat=2)])
    margins = jax.jit(lambda: training.margin(model.apply(variables, corners), np.tile(Y, 4)))()
    least = np.reshape(margins, (4, -1)).min(axis=0)
    assert (bound <= least + 1e-5).all()
    assert (bound > least - 2).all()
    flat = traverse_util.flatten_dict(grads["params"])
    assert all(np.any(grad) for path, grad in flat.items() if path[-1] == "weight")

    optimizer, params = training.Recipe().optimizer(model, variables, 9), variables["params"]
    updates, _ = jax.jit(
        lambda: optimizer.update(jax.tree.map(np.zeros_like, params), optimizer.init(params), params)
    )()
    moved = [path for path, update in traverse_util.flatten_dict(updates).items() if np.any(update)]
    assert {"/".join(name[-1] for name in path[:-1]) for path in moved} == {"", *decayed}

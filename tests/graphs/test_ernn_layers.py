"""ERNN's layers against the SVD, exact arithmetic and pairs of points, for arbitrary parameters."""

import functools

import jax
import numpy as np
import pytest
import soundness
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from lipnets import UserError, layers, models
from lipnets.layers import polar
from lipnets.layers.weibull import weibull
from lipnets.models.ernn import FrozenERNN, slopes_from_budget
from lipnets.ops.sparse_rows import stack

SEEDS = st.integers(0, 2**32 - 1)
iterate = jax.jit(polar.polar, static_argnums=1)


def with_singular_values(rng, shape, values):
    left, right = (np.linalg.qr(rng.normal(size=(side, min(shape))))[0] for side in shape)
    return np.float32(left * values @ right.T)


@pytest.mark.parametrize("shape", [(300, 17), (5, 41), (16, 16), (9, 1)])
def test_the_iteration_finds_the_polar_factor_of_the_svd(shape):
    w = 37 * with_singular_values(np.random.default_rng(0), shape, np.geomspace(1, 0.1, min(shape)))
    left, _, right = np.linalg.svd(w.astype(float), full_matrices=False)
    assert np.linalg.norm(iterate(w, polar.STEPS) - left @ right, 2) < 3e-4


def test_the_gradient_is_that_of_the_svds_factor():
    w, direction, weights = np.random.default_rng(1).normal(size=(3, 12, 5))

    def exact(a):
        left, _, right = np.linalg.svd(a, full_matrices=False)
        return (left @ right * weights).sum()

    gradient = jax.jit(jax.grad(lambda a: (polar.polar(a) * weights).sum()))(np.float32(w))
    numeric = (exact(w + 1e-6 * direction) - exact(w - 1e-6 * direction)) / 2e-6
    assert (gradient * direction).sum() == pytest.approx(numeric, rel=2e-3)


@pytest.mark.parametrize("steps", [0, 2, polar.STEPS])
@given(seed=SEEDS, scale=st.sampled_from([0, 1e-38, 1e-20, 1, 1e20, 1e37]), rank=st.integers(1, 8))
def test_the_norm_is_at_most_one_converged_or_not(steps, seed, scale, rank):
    rng = np.random.default_rng(seed)
    w = with_singular_values(rng, (70, 8), scale * 10 ** rng.uniform(-6, 0, 8) * (np.arange(8) < rank))
    assert np.linalg.norm(np.asarray(iterate(w, steps), float), 2) <= 1


@given(seed=SEEDS, stretch=st.sampled_from([1e-7, 1e-3, 1, 30]))
def test_the_norm_bound_holds_for_any_matrix(seed, stretch):
    rng = np.random.default_rng(seed)
    q = with_singular_values(rng, (70, 8), 1 + stretch * rng.random(8))
    assert jax.jit(polar.norm_bound)(q) >= np.linalg.norm(q.astype(float), 2)


def test_rank_deficient_matrices_have_finite_gradients():
    rng, slope = np.random.default_rng(0), jax.jit(jax.grad(lambda a: polar.polar(a).sum()))
    for rank in (0, 1, 7):
        assert np.isfinite(slope(with_singular_values(rng, (70, 8), np.arange(8) < rank))).all()


@given(seed=SEEDS, slope=st.sampled_from([0.5, 1, 2.5]), spread=st.sampled_from([0.3, 3, 100]))
def test_the_slope_is_at_most_k_and_reaches_it_next_to_mu(seed, slope, spread):
    terms = spread * np.random.default_rng(seed).normal(size=(3, 4))
    near = np.geomspace(1e-9, 1e3, 200)
    z = np.sort((terms[2][:, None] + np.r_[-near, 0, near]).ravel())
    rises = np.diff(weibull(z, terms, slope, np))
    assert (rises >= -1e-12).all()
    assert (rises <= slope * np.diff(z) + 1e-12).all()
    terms[2] = 0
    assert weibull(np.array([1e-12]), terms, slope, np)[0] == pytest.approx(slope * 1e-12, rel=1e-6)


@pytest.mark.parametrize("slope", [0.5, 2.5])
@given(seed=SEEDS, scale=st.sampled_from([1e-6, 1, 5]), input_scale=st.sampled_from([1e-8, 1, 1e6]))
def test_the_activations_bounds_hold_the_exact_and_the_float32_value(slope, seed, scale, input_scale):
    assert soundness.escapes(layers.Weibull(slope, 2), (2,), seed, scale, input_scale) == (0, 0)


def test_those_bounds_fail_without_the_slack():
    with soundness.without_slack():
        assert soundness.escapes(layers.Weibull(2.5, 2), (8,), 0, 1, 1)[0] > 0


@functools.cache
def network(constraint, activation):
    model = models.ERNN(3, 6, 3, (2.5, 0.5), activation, constraint, terms=3)
    return model, jax.jit(model.apply), jax.jit(jax.vmap(jax.jacobian(model.apply, 1), (None, 0)))


@pytest.mark.parametrize(
    ("constraint", "activation"), [("2", "weibull"), ("inf", "weibull"), ("2", "maxmin"), ("inf", "relu")]
)
@given(seed=SEEDS, scale=st.sampled_from([1e-3, 0.1, 1, 1e3]))
@pytest.mark.slow_except("2-weibull")
def test_the_network_is_1_lipschitz_for_any_parameters(constraint, activation, seed, scale):
    (model, apply, jacobians), rng, order = (
        network(constraint, activation),
        np.random.default_rng(seed),
        float(constraint),
    )
    variables = soundness.random_variables(model, (9,), rng, scale)
    frozen, x = model.freeze(variables), np.float32(scale * rng.normal(size=(40, 9)))
    for w, slope in zip(frozen.weights, (1, *frozen.slopes), strict=True):
        assert slope * np.linalg.norm(w.T.astype(float), order) <= 1
    moves = np.geomspace(1e-6, 10, 40)[:, None] * scale * np.sign(rng.normal(size=x.shape))
    stretch = np.linalg.norm(frozen(x + moves) - frozen(x), order, 1) / np.linalg.norm(moves, order, 1)
    assert stretch.max() <= 1 + 1e-6
    assert np.linalg.norm(jacobians(variables, x[:, None])[:, 0, :, 0], order, (1, 2)).max() <= 1 + 1e-4
    np.testing.assert_allclose(frozen(x), apply(variables, x), atol=2e-3 * scale)


def test_without_the_constraint_it_is_not():
    model = models.ERNN(3, 6, activation="relu", constraint="none")
    frozen = model.freeze(soundness.random_variables(model, (9,), np.random.default_rng(0), 3))
    assert np.linalg.norm(frozen(np.eye(9)) - frozen(np.zeros((1, 9))), axis=1).max() > 2


def test_sparse_rows_give_what_dense_ones_do():
    model, apply, _ = network("2", "weibull")
    variables = soundness.random_variables(model, (9,), np.random.default_rng(0))
    rows = sparse.random_array((5, 9), density=0.3, format="csr", rng=0)
    packed = jax.tree.map(lambda leaf: leaf[0], stack([rows], 7, 40))
    np.testing.assert_allclose(apply(variables, packed)[:5], apply(variables, rows.toarray()), atol=1e-5)


@pytest.mark.parametrize(("budget", "slope"), [(0, 1.0), (6, 1.25), (7.5, 2.0), (9, 2.5), (50, 2.5)])
def test_the_error_budget_gives_theorem_3s_slope(budget, slope):
    def chain(gain):
        return FrozenERNN((np.eye(2), gain * np.eye(2)), (np.zeros(2), np.ones(2)), "relu", (1.0,), ())

    # |f(z)| is 5 and |W f(z)| is 10.
    assert slopes_from_budget(chain(1), chain(2), np.array([[3.0, 4.0]]), budget) == (slope,)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"slopes": 0}, "slope K"),
        ({"slopes": (1, 2)}, "slopes"),
        ({"constraint": "1"}, "constraint"),
        ({"activation": "tanh"}, "activation"),
        ({"terms": 0}, "terms"),
    ],
)
def test_bad_options_are_named(options, cause):
    with pytest.raises(UserError, match=cause):
        jax.eval_shape(models.ERNN(2, **options).init, jax.random.key(0), np.zeros((1, 3)))

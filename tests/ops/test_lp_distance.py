import jax
import numpy as np
import ops_oracle as oracle
import pytest
from ops_backends import backend  # noqa: F401

from lipnets import ops

# ruff: noqa: F811

POWERS = [1, 1.01, 1.5, 2, 3, 7, 8, 9.5, 10, 13.5, 14, 16, 20.5, 28, 33, 64, 96, 150.5, 896, 1000, np.inf]
SHAPE = 45, 301, 11  # odd sizes, past one tile, one strip of inputs and one partial sum


def normal(batch, d_in, d_out, seed=0):
    rng = np.random.default_rng(seed)
    return (rng.standard_normal(s, np.float32) for s in ((batch, d_in), (d_out, d_in), (batch, d_out)))


def survivors(groups, size, seed=1):
    rng = np.random.default_rng(seed)
    return np.stack([rng.permutation(size)[: -(-7 * size // 10)] for _ in range(groups)])


def evaluate(backend, x, w, g, p, **masks):
    y, pull = jax.vjp(lambda x, w: ops.lp_distance(x, w, p, backend=backend, **masks), x, w)
    return [np.asarray(array) for array in (y, *pull(g))]


def check(backend, x, w, g, p, **masks):
    y, dx, dw = evaluate(backend, x, w, g, p, **masks)
    expected, slopes = oracle.lp(x, w, p, **masks)
    np.testing.assert_allclose(y, expected, rtol=3e-6, err_msg=f"p = {p}")
    # A power multiplies the rounding error of its base by p.
    tolerance = 3e-6 if p == np.inf else 3e-6 + 4e-7 * p
    sizes = oracle.pull_back(np.abs(slopes), np.abs(g))
    for actual, wanted, size in zip((dx, dw), oracle.pull_back(slopes, g), sizes, strict=True):
        allowed = tolerance * (np.abs(size) + 0.1 * np.abs(g).max())
        assert (np.abs(actual - wanted) <= allowed).all(), f"p = {p}"


def test_values_and_gradients_match_float64(backend):
    x, w, g = normal(*SHAPE)
    for p in POWERS:
        check(backend, x, w, g, p)


@pytest.mark.parametrize("group_size", [5, 40])
def test_masks(backend, group_size):
    x, w, g = normal(*SHAPE)
    groups = -(-len(x) // group_size)
    masks = {"keep_in": survivors(groups, w.shape[1]), "keep_out": survivors(groups, len(w))}
    for p in [1, 8, 20, 20.5, 200, np.inf]:
        check(backend, x, w, g, p, group_size=group_size, **masks)


@pytest.mark.parametrize("shape", [(1, 1, 1), (3, 17, 300), (130, 33, 5)])
def test_other_sizes_with_one_mask(backend, shape):
    x, w, g = normal(*shape)
    groups = -(-len(x) // 32)
    masks = {"keep_in": survivors(groups, w.shape[1])} if len(w) < 9 else {"keep_out": survivors(1, len(w))}
    for p in [8, 48, np.inf]:
        check(backend, x, w, g, p, **masks)


@pytest.mark.parametrize("scale", [1e-25, 1e-6, 1e6, 1e30])
def test_no_power_overflows_or_underflows(backend, scale):
    x, w, g = normal(*SHAPE)
    for p in [2, 8, 32, 77.5, 1000]:
        check(backend, x * np.float32(scale), w * np.float32(scale), g * np.float32(1e-12), p)


def test_rows_of_very_different_sizes(backend):
    x, w, g = normal(*SHAPE)
    x *= np.logspace(-9, 9, len(x), dtype=np.float32)[:, None]
    w[::2] *= 1e-9
    w[1, 5] = -10
    for p in [1, 8, 12.5, 16, 64]:
        check(backend, x, w, g, p)


def test_zero_distance_has_zero_value_and_gradient(backend):
    x, w, g = normal(*SHAPE)
    x[: len(w)] = w
    x[:, 7] = w[:, 7] = 1e30
    for p in [1, 1.5, 8, 1000, np.inf]:
        check(backend, x, w, g, p)
        y, dx, dw = evaluate(backend, x, w, np.eye(*g.shape, dtype=np.float32), p)
        assert not y.diagonal().any()
        assert not dx.any()
        assert not dw.any()


def test_a_tied_maximum_pulls_on_the_lowest_kept_index(backend):
    x, w, g = np.float32([[5, -2, 2, 2, 1]]), np.zeros((1, 5), np.float32), np.ones((1, 1), np.float32)
    keep_in = np.array([[3, 4, 1, 2]])
    for p in [2.0**24, 1e30, np.inf]:
        y, dx, dw = evaluate(backend, x, w, g, p, keep_in=keep_in)
        assert y == 2
        assert dx.tolist() == (-dw).tolist() == [[0, -1, 0, 0, 0]]
    for scale in np.float32([1, 0.3, 41, 47]):
        _, dx, _ = evaluate(backend, x * scale, w, g, 1e7, keep_in=keep_in)
        np.testing.assert_allclose(dx, [[0, -1 / 3, 1 / 3, 1 / 3, 0]], rtol=1e-5)


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_a_number_that_is_not_finite_poisons_its_row_or_column_only(backend, bad):
    x, w, g = normal(*SHAPE)
    masks = {"keep_in": survivors(2, w.shape[1]), "keep_out": survivors(2, len(w)), "group_size": 40}
    dirty_x, dirty_w = x.copy(), w.copy()
    dirty_x[[3, 44], [0, 300]] = dirty_w[[4, 5, 6, 7], [0, 17, 150, 300]] = bad
    poisoned = ~np.isfinite(dirty_x).all(axis=1)[:, None] | ~np.isfinite(dirty_w).all(axis=1)[None]
    poisoned &= oracle.masks(masks["keep_out"], len(w), len(x), 40)
    for p in [8, 20.5, 1000, np.inf]:
        y = evaluate(backend, dirty_x, dirty_w, g, p, **masks)[0]
        np.testing.assert_allclose(y, np.where(poisoned, np.nan, oracle.lp(x, w, p, **masks)[0]), rtol=3e-6)


@pytest.mark.filterwarnings("ignore:overflow")
def test_distances_near_the_largest_float_are_right_or_not_finite(backend):
    x, w, g = normal(*SHAPE)
    x[0, 0], x[1, 1], w[0, 0] = 3e38, 1e38, -3e38
    for p in [1.5, 8, 1000, np.inf]:
        y = evaluate(backend, x, w, g, p)[0]
        assert (~np.isfinite(y) | np.isclose(y, oracle.lp(x, w, p)[0], rtol=1e-5)).all()
        assert np.isfinite(y[2:, 1:]).all()


def test_traced_indices_that_repeat_or_are_out_of_range_select_nothing(backend):
    x, w, g = normal(4, 6, 5)
    keep_in, keep_out = np.array([[4, -1, 6, 1, 2**31 - 1, 4]]), np.array([[-(2**31), 3, 3, 5, 0]])

    @jax.jit
    def run(p, keep_in, keep_out):
        masks = {"keep_in": keep_in, "keep_out": keep_out}
        y, pull = jax.vjp(lambda x, w: ops.lp_distance(x, w, p, backend=backend, **masks), x, w)
        return y, *pull(g)

    for p in [8.0, 50.0, np.inf]:
        for inputs in keep_in, np.full_like(keep_in, 99):
            y, slopes = oracle.lp(x, w, p, inputs, keep_out)
            expected = (y, *oracle.pull_back(slopes, g))
            for actual, wanted in zip(run(p, inputs, keep_out), expected, strict=True):
                np.testing.assert_allclose(actual, wanted, atol=1e-4)
    for p in [0.5, np.nan]:
        assert np.isnan(run(p, keep_in, keep_out)[0]).all()


def test_each_gradient_alone_equals_its_part_of_both(backend):
    x, w, g = normal(*SHAPE)

    def loss(x, w, p):
        return (ops.lp_distance(x, w, p, backend=backend) * g).sum()

    for p in [8.0, 100.0, np.inf]:
        dx, dw, dp = jax.grad(loss, (0, 1, 2))(x, w, p)
        np.testing.assert_allclose(jax.grad(loss, 0)(x, w, p), dx, atol=1e-5)
        np.testing.assert_allclose(jax.grad(loss, 1)(x, w, p), dw, atol=1e-5)
        assert dp == 0

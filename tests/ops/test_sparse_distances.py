from fractions import Fraction
from functools import partial

import jax
import numpy as np
import ops_oracle as oracle
import pytest
from ops_backends import backend  # noqa: F401
from test_lp_distance import POWERS, survivors
from test_sort_distance import KINDS, NEURONS, draw

from lipnets import ops
from lipnets.ops.interval import TINY

# ruff: noqa: F811

SHAPE = 45, 53, 19, 37  # batch, d_in, d_out, fan-in: odd, past one tile, and with repeated inputs


def layer(shape=SHAPE, seed=0, kinds=("normal", "normal")):
    batch, d_in, d_out, fan_in = shape
    rng = np.random.default_rng(seed)
    x, w = draw(kinds[0], rng, (batch, d_in)), draw(kinds[1], rng, (d_out, fan_in))
    return x, w, rng.integers(d_in, size=w.shape), draw("normal", rng, (batch, d_out))


def strained():
    """Each kind of input once, and each kind of weight."""
    pairs = [*zip(KINDS, KINDS, strict=True), *zip(KINDS, KINDS[1:] + KINDS[:1], strict=True)]
    return [layer(seed=seed, kinds=kinds) for seed, kinds in enumerate(pairs)]


def masks(x, w, group_size=40):
    groups = -(-len(x) // group_size)
    keep_in, keep_out = survivors(groups, x.shape[1]), survivors(groups, len(w))
    return {"keep_in": keep_in, "keep_out": keep_out, "group_size": group_size}


@partial(jax.jit, static_argnames=("backend", "group_size"))
def lp(backend, x, w, index, g, p, **masks):
    y, pull = jax.vjp(lambda x, w: ops.sparse_lp_distance(x, w, index, p, backend=backend, **masks), x, w)
    return y, *pull(g)


@partial(jax.jit, static_argnames=("backend", "rho", "k"))
def sort(backend, x, w, index, g, rho, k):
    y, pull = jax.vjp(lambda x, w: ops.sparse_sort_distance(x, w, index, rho, k=k, backend=backend), x, w)
    return y, *pull(g)


@pytest.fixture(autouse=True)
def _trace_again(backend):
    """The instruction set is read while a function is traced."""
    lp.clear_cache()
    sort.clear_cache()


def check_lp(backend, x, w, index, g, p, drift=0.0, **masks):
    y, *gradients = lp(backend, x, w, index, g, np.float32(p), **masks)
    listed = np.clip(index, 0, x.shape[1] - 1)
    expected, wanted, sizes = oracle.sparse(partial(oracle.lp, p=p), x, w, listed, g, **masks)
    np.testing.assert_allclose(y, expected, rtol=3e-6, err_msg=f"p = {p}")
    # A power multiplies the rounding error of its base by p.
    tolerance = 3e-6 if p == np.inf else 3e-6 + 4e-7 * p + drift
    for actual, right, size in zip(gradients, wanted, sizes, strict=True):
        assert (np.abs(np.asarray(actual) - right) <= tolerance * (size + 0.1 * np.abs(g).max())).all(), p


def check_sort(backend, x, w, index, g, rho, k):
    y, *gradients = sort(backend, x, w, index, g, rho, k)
    listed = np.clip(index, 0, x.shape[1] - 1)
    expected, wanted, _ = oracle.sparse(partial(oracle.sort, rho=rho, k=k), x, w, listed, g)
    np.testing.assert_allclose(y, expected, rtol=ops.sort_rounding(rho, k, w.shape[1]), atol=TINY)
    for actual, right in zip(gradients, wanted, strict=True):
        np.testing.assert_allclose(actual, right, atol=2e-5)


def test_by_hand(backend):
    x, index = np.float32([[3, 4, -4, 9]]), np.array([[0, 1, 1], [2, 1, 0], [3, 3, 3]])
    w, g = np.float32([[0, 0, 4], [0, 0, 3], [0, 0, 0]]), np.float32([[1, 10, 100]])
    y, dx, dw = lp(backend, x, w, index, g, np.inf, keep_in=np.array([[2, 0, 1]]))
    assert y.tolist() == [[4, 4, 0]]
    assert dx.tolist() == [[0, 1, -10, 0]]
    assert dw.tolist() == [[0, -1, 0], [10, 0, 0], [0, 0, 0]]


def test_lp_matches_float64(backend):
    x, w, index, g = layer()
    for p in POWERS:
        check_lp(backend, x, w, index, g, p)
    for scale in np.float32([1e-25, 1e-6, 1e6, 1e30]):
        for p in [2, 8, 32, 77.5, 1000]:
            check_lp(backend, x * scale, w * scale, index, g * np.float32(1e-12), p)
    for arrays in strained():
        for p in [1, 8, 12.5, 64, np.inf]:
            check_lp(backend, *arrays, p)


def test_every_p_at_every_ratio_of_distances(backend):
    """The `cpu` kernels fit a polynomial to each p. A lone rival shows its error, and many add it up."""
    ratios, g = np.linspace(0, 1, 64, dtype=np.float32)[:, None] ** 0.5, np.ones((64, 1), np.float32)
    for rivals in 1, 300:
        x, w = np.hstack([g, *[ratios] * rivals]), np.zeros((1, 1 + rivals), np.float32)
        for p in np.float32([*np.geomspace(6.9, 70, 24), 8.999, 9, 11.999, 16.999, 17, 31.999]):
            # The roundings of a sum of equal terms do not cancel.
            check_lp(backend, x, w, np.arange(1 + rivals)[None], g, float(p), drift=rivals * 2.0**-25)


@pytest.mark.parametrize(
    ("shape", "group_size"),
    [(SHAPE, 40), ((11, 300, 70, 2), 5), ((70, 9, 3, 300), 32), ((5, 2100, 3, 50), 32)],
)
@pytest.mark.slow_except("cpu|shape0")
def test_lp_with_masks(backend, shape, group_size):
    x, w, index, g = layer(shape)
    for p in [1, 8, 20, 20.5, 200, np.inf]:
        check_lp(backend, x, w, index, g, p, **masks(x, w, group_size))


def test_zero_distance_has_zero_value_and_gradient(backend):
    x, w, index, g = layer()
    x[:, 7], w[:] = 1e30, np.take_along_axis(x[: len(w)], index, axis=1)
    w[index == 7] = 1e30
    for p in [1, 1.5, 8, 1000, np.inf]:
        check_lp(backend, x, w, index, g, p)
        y, dx, dw = lp(backend, x, w, index, np.eye(*g.shape, dtype=np.float32), np.float32(p))
        assert not any(np.any(array) for array in (np.diagonal(y), dx, dw))


@pytest.mark.parametrize(("rho", "k"), NEURONS)
def test_sort_matches_a_literal_sort(backend, rho, k):
    for arrays in strained():
        check_sort(backend, *arrays, rho, k)


@pytest.mark.parametrize(("shape", "k"), [((1, 1, 1, 1), 10), ((3, 99, 300, 7), 10), ((70, 40, 2, 290), 10)])
def test_sort_at_other_sizes(backend, shape, k):
    check_sort(backend, *layer(shape, kinds=("ties", "ties")), 0.95, k)


def test_a_traced_index_out_of_range_is_clamped(backend):
    x, w, index, g = layer()
    index[:, :4] = -1, x.shape[1], 2**31 - 1, -(2**31)
    for p in [8, np.inf]:
        check_lp(backend, x, w, index, g, p)
    check_sort(backend, x, w, index, g, 0.3, 10)
    bounds = jax.jit(lambda index: ops.sparse_sort_distance_bounds(x, x + 1, w, index, 0.3, backend=backend))
    np.testing.assert_array_equal(bounds(index), bounds(np.clip(index, 0, x.shape[1] - 1)))
    assert np.isnan(lp(backend, x, w, index, g, np.float32(0.5))[0]).all()


@pytest.mark.slow_except("cpu")
def test_each_gradient_alone_equals_its_part_of_both(backend):
    x, w, index, g = layer()
    for operation, powers in (ops.sparse_lp_distance, [8, 100, np.inf]), (ops.sparse_sort_distance, [0.3]):
        for p in powers:

            def loss(x, w, operation=operation, p=p):
                return (operation(x, w, index, p, backend=backend) * g).sum()

            for argnum, both in enumerate(jax.grad(loss, (0, 1))(x, w)):
                np.testing.assert_allclose(jax.grad(loss, argnum)(x, w), both, atol=1e-5)


@pytest.mark.parametrize(("rho", "k"), NEURONS)
def test_bounds_enclose_the_extremes_and_are_tight(backend, rho, k):
    rng = np.random.default_rng(1)
    for (x, w, index, _), radius in zip(strained(), [0, 1e-7, 0.1, 3, 0.5] * 4, strict=False):
        lower, upper = (x + np.float32(sign * radius * rng.random(x.shape)) for sign in (-1, 1))
        bounds = np.stack(ops.sparse_sort_distance_bounds(lower, upper, w, index, rho, k=k, backend=backend))
        for o, listed in enumerate(index):
            low, high = lower[:, listed], upper[:, listed]
            farthest = np.where(np.float64(high) - w[o] > w[o] - np.float64(low), high, low)
            for side, point, sign in (0, np.clip(w[o], low, high), -1), (1, farthest, 1):
                exact = oracle.sort(point, w[[o]], rho, k)[0][:, 0]
                np.testing.assert_allclose(bounds[side, :, o], exact, rtol=5e-6, atol=1e-29)
                assert (sign * bounds[side, :, o] >= sign * exact).all()
        for point in lower, upper:
            y = np.asarray(ops.sparse_sort_distance(point, w, index, rho, k=k, backend=backend))
            assert ((bounds[0] <= y) & (y <= bounds[1])).all()


@pytest.mark.parametrize("rho", [0.0, 1e-30, 0.3, 1 - 2.0**-50])
def test_rounding_against_exact_rationals(backend, rho):
    c = [Fraction(rho) ** i for i in range(10)]
    for scale in [1e-42, 1e-37, 1, 1e37]:
        x, w, index, _ = layer((4, 30, 4, 12))
        x, w = np.float32(x * np.float64(scale)), np.float32(w * np.float64(scale))
        y = np.asarray(ops.sparse_sort_distance(x, w, index, rho, backend=backend))
        lower, upper = map(np.asarray, ops.sparse_sort_distance_bounds(x, x, w, index, rho, backend=backend))
        for b, o in np.ndindex(y.shape):
            pairs = zip(x[b, index[o]].tolist(), w[o].tolist(), strict=True)
            d = sorted((abs(Fraction(u) - Fraction(v)) for u, v in pairs), reverse=True)
            exact = sum(weight * value for weight, value in zip(c, d, strict=False)) / sum(c)
            assert abs(Fraction(float(y[b, o])) - exact) <= ops.sort_rounding(rho, 10, 12) * exact + TINY
            assert float(lower[b, o]) <= exact <= float(upper[b, o])
        assert ((lower <= y) & (y <= upper)).all()


@pytest.mark.parametrize(("rho", "k"), NEURONS[:2])
def test_a_row_does_not_depend_on_the_others(backend, rho, k):
    for x, w, index, _ in strained():

        def results(x, w=w, index=index):
            options = {"k": k, "backend": backend}
            bounds = ops.sparse_sort_distance_bounds(x - 0.25, x + 0.25, w, index, rho, **options)
            return np.stack([ops.sparse_sort_distance(x, w, index, rho, **options), *bounds])

        others = x[[5] * len(x)]
        others[0] = 1e12
        np.testing.assert_array_equal(results(others)[:, -1], results(x)[:, 5])


def test_a_last_row_may_repeat_in_either_end_of_a_box(backend):
    x, w, index, _ = layer()
    x[9:] = x[9]
    upper = x + np.float32(np.minimum(np.arange(len(x)), 40) / 64)[:, None]

    def results(rows):
        bounds = ops.sparse_sort_distance_bounds(x[rows], upper[rows], w, index, 0.3, backend=backend)
        return np.stack([ops.sparse_sort_distance(x[rows], w, index, 0.3, backend=backend), *bounds])

    np.testing.assert_array_equal(results(np.s_[:]), results(np.s_[::-1])[:, ::-1])


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_a_number_that_is_not_finite_poisons_its_row_or_column_only(backend, bad):
    x, w, index, g = layer()
    index[index == 0] = 1  # no neuron reads the first bad input
    dirty_x, dirty_w, kept = x.copy(), w.copy(), masks(x, w)
    dirty_x[[3, 44], [0, 52]] = dirty_w[[4, 5, 6], [0, 17, 36]] = bad
    poisoned = ~np.isfinite(dirty_x).all(axis=1)[:, None] | ~np.isfinite(dirty_w).all(axis=1)[None]
    for p in [8, 20.5, 1000, np.inf]:
        expected = oracle.sparse(partial(oracle.lp, p=p), x, w, index, g, **kept)[0]
        expected[poisoned & oracle.masks(kept["keep_out"], len(w), len(x), 40)] = np.nan
        y = lp(backend, dirty_x, dirty_w, index, g, np.float32(p), **kept)[0]
        np.testing.assert_allclose(y, expected, rtol=3e-6)
    for rho in 0.0, 0.3:
        expected = np.where(poisoned, np.nan, oracle.sparse(partial(oracle.sort, rho=rho), x, w, index, g)[0])
        for y in (
            ops.sparse_sort_distance(dirty_x, dirty_w, index, rho, backend=backend),
            *ops.sparse_sort_distance_bounds(dirty_x, x, dirty_w, index, rho, backend=backend),
            *ops.sparse_sort_distance_bounds(x, dirty_x, dirty_w, index, rho, backend=backend),
        ):
            np.testing.assert_allclose(y, expected, rtol=5e-6)


@pytest.mark.filterwarnings("ignore:overflow")
def test_an_overflow_is_right_or_not_finite_and_proves_nothing(backend):
    x, w, index, g = layer()
    x[0, index[0, 0]], x[1, 1], w[0, 0] = 3e38, 1e38, -3e38
    for p in [1.5, 8, 1000, np.inf]:
        y = np.asarray(lp(backend, x, w, index, g, np.float32(p))[0])
        expected = oracle.sparse(partial(oracle.lp, p=p), x, w, index, g)[0]
        assert (~np.isfinite(y) | np.isclose(y, expected, rtol=1e-5)).all()
        assert np.isfinite(y[2:, 1:]).all()
    lower, upper = np.float32([[0, 1], [3e38, 0]]), np.float32([[1, 0], [3e38, 0]])
    w, index = np.float32([[-1e38, 0]]), np.array([[0, 1]])
    bounds = ops.sparse_sort_distance_bounds(lower, upper, w, index, 0.9, backend=backend)
    np.testing.assert_array_equal(np.hstack(bounds), [[np.nan, np.nan], [0, np.inf]])

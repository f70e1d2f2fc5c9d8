"""The paper's equations, and every back end against them."""

import itertools

import jax
import numpy as np
import pytest
from ops_backends import backend  # noqa: F401

from lipnets import neuron, ops

# ruff: noqa: F811

RNG = np.random.default_rng(0)


@pytest.mark.parametrize(("inputs", "rho"), [(1, 0.3), (4, 0.0), (7, 0.9), (10, 0.3)])
def test_the_masked_maximum_averages_to_the_sort_neuron(inputs, rho):
    """Proposition 4.4, over every mask."""
    x, w = RNG.standard_normal((2, inputs), np.float32)
    masks = np.array(list(itertools.product([False, True], repeat=inputs)))
    maxima = jax.vmap(neuron.masked_max, (None, None, 0))(x, w, masks)
    mean = np.where(masks, 1 - rho, rho).prod(axis=1) @ np.float64(maxima)
    assert mean == pytest.approx((1 - rho**inputs) * float(neuron.sort_neuron(x, w, rho)), rel=1e-6)


@pytest.mark.parametrize("p", [1, 2.5, 1000, np.inf])
def test_the_masked_norm_is_numpys_and_is_0_without_inputs(p):
    x, w, keep = np.float32([3, -90, 4, 1]), np.float32([0, 0, 8.5, 1]), np.array([True, False, True, True])
    expected = 4.5 * np.linalg.norm([3 / 4.5, 1], p)
    assert float(neuron.masked_lp(x, w, keep, p)) == pytest.approx(expected, rel=1e-6)
    for function in neuron.masked_max, lambda *arguments: neuron.masked_lp(*arguments, p):
        value, slopes = jax.value_and_grad(function)(x, w, np.zeros(4, bool))
        assert (value, slopes.tolist()) == (0, [0] * 4)


@pytest.mark.parametrize("sparse", [False, True])
def test_each_back_end_computes_these_functions(sparse, backend):
    x, w = (
        RNG.standard_normal((5, 23), np.float32),
        RNG.standard_normal((6, 12 if sparse else 23), np.float32),
    )
    index = RNG.integers(23, size=w.shape) if sparse else np.tile(np.arange(23), (6, 1))
    kept = RNG.permutation(23)[None, :15]
    lp, sort = (
        (ops.sparse_lp_distance, ops.sparse_sort_distance) if sparse else (ops.lp_distance, ops.sort_distance)
    )

    def defined(x, w):
        def one(x, w, keep):
            return (
                neuron.sort_neuron(x, w, 0.3),
                neuron.masked_max(x, w, keep),
                neuron.masked_lp(x, w, keep, 8),
            )

        return jax.vmap(jax.vmap(one), (0, None, None))(x[:, index], w, np.isin(index, kept))

    def computed(x, w):
        arrays = (x, w, index) if sparse else (x, w)
        return sort(*arrays, 0.3, backend=backend), *(
            lp(*arrays, p, keep_in=kept, backend=backend) for p in (np.inf, 8)
        )

    def with_gradients(layer):
        y, pull = jax.vjp(layer, x, w)
        return *y, *pull(y)

    for actual, expected in zip(
        *(jax.jit(with_gradients, static_argnums=0)(f) for f in (computed, defined)), strict=True
    ):
        np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-5)

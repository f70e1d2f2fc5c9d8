"""Average pooling, as a layer and as the models' `pool` field."""

from fractions import Fraction

import jax
import numpy as np
import pytest

from lipnets import InputSpec, UserError, layers, models
from lipnets.ops.interval import Interval


def exact_means(x, size):
    out = np.zeros((len(x), x.shape[1] // size, x.shape[2] // size, x.shape[3]), object)
    for n, row, column, channel in np.ndindex(x.shape):
        out[n, row // size, column // size, channel] += Fraction(float(x[n, row, column, channel])) / size**2
    return out


@pytest.mark.parametrize("size", [1, 2, 3])
def test_the_output_and_its_bounds_against_exact_means(size):
    scales = np.float32([1e-40, 1e-3, 1, 1e12]).reshape(-1, 1, 1, 1)
    x = np.float32(np.random.default_rng(0).normal(size=(4, 6, 12, 2))) * scales
    layer, exact = layers.AveragePool(size).bind({}), exact_means(x, size)
    results = jax.jit(lambda x: (layer(x), layer.rounding(abs(x)), *layer.bounds(Interval(x, x))))(x)
    y, error, lower, upper = (np.asarray(a, float).astype(object) for a in results)
    assert (abs(np.vectorize(Fraction)(y) - exact) <= error).all()
    assert ((lower <= exact) & (exact <= upper) & (lower <= y) & (y <= upper)).all()
    assert (upper - lower <= 2e-5 * scales + 1e-28).all()


@pytest.mark.parametrize("name", models.MODELS)
def test_a_pooled_model_is_the_plain_one_on_a_smaller_image(name):
    def shapes(side, pool):
        spec = InputSpec((side, side, 3))
        model = models.create(name, 3, spec, width=4, depth=2, kernel=2, pool=pool)
        return jax.eval_shape(model.init, jax.random.key(0), np.zeros((1, *spec.shape)))["params"]

    plain, pooled = shapes(2, 1), shapes(6, 3)
    assert ("layers_1" in plain, "layers_1" in pooled) == (True, False)
    assert jax.tree.leaves(plain) == jax.tree.leaves(pooled)


@pytest.mark.parametrize(
    ("size", "shape", "message"),
    [
        (4, (6, 12, 1), "does not divide images of 6 x 12 pixels. Set model.pool to one of 1, 2, 3, 6."),
        (2, (8,), r"takes images .* got \[8\]"),
        (0, (4, 4, 1), "at least 1"),
        (2.0, (4, 4, 1), "whole number"),
    ],
)
def test_a_pool_that_does_not_fit_is_named(size, shape, message):
    with pytest.raises(UserError, match=message):
        jax.eval_shape(models.SortNet(2, pool=size).init, jax.random.key(0), np.zeros((1, *shape)))

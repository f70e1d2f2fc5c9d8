"""Searches for a point that escapes a layer's bounds or breaks a certificate."""

import contextlib
import itertools
from fractions import Fraction

import jax
import numpy as np
import oracles
import pytest

from lipnets.certification import certifiable
from lipnets.layers.base import Layer
from lipnets.ops import Interval, interval, rounding


@contextlib.contextmanager
def without_slack():
    """Removes the rounding slack, to show that a test can notice."""
    with pytest.MonkeyPatch.context() as patch:
        for module, name in itertools.product((interval, rounding), ("UNIT", "TINY")):
            patch.setattr(module, name, 0.0)
        patch.setattr(certifiable, "check_arithmetic", lambda device: None)
        jax.clear_caches()
        try:
            yield
        finally:
            jax.clear_caches()


def random_variables(module, shape, rng, scale=1.0):
    shapes = jax.eval_shape(module.init, jax.random.key(0), np.zeros((1, *shape), np.float32))
    wired = {}
    if "constants" in shapes:
        wired["constants"] = module.init(jax.random.key(0), np.zeros((1, *shape), np.float32))["constants"]
    return jax.tree.map(lambda leaf: np.float32(scale * rng.normal(size=leaf.shape)), shapes) | wired


@jax.jit(static_argnums=0)
def _claims(layer: Layer, variables, box, points, radius):
    bound = layer.bind(variables)
    return (
        bound.bounds(box),
        bound(points),
        bound(box.lower),
        bound.spread(box.lower, bound(box.lower), radius),
    )


def escapes(layer, shape, seed, scale, input_scale):
    """How many exact or float32 outputs lie outside the layer's `bounds`, and outside its `spread`."""
    rng = np.random.default_rng(seed)
    variables = random_variables(layer, shape, rng, scale)
    lower = np.float32(input_scale * rng.normal(size=(6, *shape)))
    widths = np.array([0, 0, 1e-7, 1e-7, 1e-3, 1]).reshape(-1, *[1] * len(shape))
    upper = np.float32(lower + widths * input_scale * rng.random(lower.shape))
    points = np.where(rng.random(lower.shape) < 0.5, lower, upper)
    radius = np.nextafter(
        np.float32((upper.astype(float) - lower).reshape(6, -1).max(axis=1)), np.float32(np.inf)
    )
    box, floats, center, spread = jax.device_get(
        _claims(layer, variables, Interval(lower, upper), points, radius)
    )
    outside_box = outside_ball = 0
    for i, point in enumerate(points):
        for y in (oracles.exact_layer(layer.bind(variables), point), oracles.rational(floats[i])):
            outside_box += np.sum((y < oracles.rational(box.lower[i])) | (y > oracles.rational(box.upper[i])))
            outside_ball += np.sum(abs(y - oracles.rational(center[i])) > Fraction(float(spread[i])))
    return int(outside_box), int(outside_ball)


def threshold(classifier, x, method):
    """Per example, the last float32 eps that is certified before one that is not; NaN if 0 is not."""
    labels, as_float = classifier.predict(x), classifier.inputs.to_float(x)

    def proved(bits):
        eps = bits.astype(np.int32).view(np.float32)
        found = classifier.prover.least_gap(as_float, labels, eps, method) > 0
        # `radius` takes that path and `certify` this one, so the oracle must speak for both.
        predicted, certified = classifier.prover.verdicts(as_float, labels, eps, method)
        np.testing.assert_array_equal(certified, found)
        np.testing.assert_array_equal(predicted[found], labels[found])
        return found

    low, high = np.zeros(len(x), np.int64), np.full(len(x), np.float32(1).view(np.int32), np.int64)
    possible = proved(low)
    while (high - low > 1).any():
        middle = (low + high) // 2
        good = proved(middle)
        low, high = np.where(good, middle, low), np.where(good, high, middle)
    return np.where(possible, low.astype(np.int32).view(np.float32), np.nan)


def broken_at_threshold(classifier, pixels, method, per_side=2):
    """How many certificates of uint8 images fail, exactly or in float32, on a grid over the real ball."""
    labels, radii, broken = classifier.predict(pixels), threshold(classifier, pixels, method), 0
    assert np.isfinite(radii).any(), "nothing was certified, so nothing would be checked"
    steps = [Fraction(2 * i, per_side - 1) - 1 for i in range(per_side)]
    layers = classifier.model.bind(jax.device_get(classifier.variables)).layers
    for image, label, eps in zip(pixels, labels, radii, strict=True):
        if np.isnan(eps):
            continue
        axes = [
            [min(1, max(0, Fraction(int(k), 255) + s * Fraction(float(eps)))) for s in steps]
            for k in image.ravel()
        ]
        points = np.array([[Fraction(v) for v in p] for p in itertools.product(*axes)]).reshape(
            -1, *image.shape
        )
        outputs = list(classifier.logits(points.astype(np.float32)))
        for y in points:
            for layer in layers:
                y = oracles.exact_layer(layer, y)
            outputs.append(y)
        broken += any(z[label] <= np.delete(z, label).max() for z in outputs)
    return broken

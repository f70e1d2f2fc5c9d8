"""Whole models' certificates on the emulated CUDA back end, against NumPy in float64."""

import cuda_emulation
import numpy as np
import oracles
import pytest
from soundness import random_variables

from lipnets import Classifier, InputSpec, models
from lipnets.ops import dispatch

SPEC = InputSpec((7, 6, 1), mean=(0.5,), std=0.25)


@pytest.mark.parametrize("fan_in", [0, 13])
@pytest.mark.slow_except("^0")
def test_radii_are_sound_and_as_large_as_those_of_exact_intervals(fan_in, monkeypatch):
    monkeypatch.setitem(dispatch.LOADERS, "emulated", cuda_emulation.load)
    monkeypatch.setenv("LIPNETS_BACKEND", "emulated")
    # No other test has this model, so none shares the programs that are compiled for it here.
    model = models.SortNetMLP(3, width=41, depth=2, head_width=7, fan_in=fan_in, inputs=SPEC)
    rng = np.random.default_rng(0)
    variables = random_variables(model, SPEC.shape, rng)
    for layer in variables["params"].values():
        if isinstance(layer, dict) and "bias" in layer:
            layer["bias"][:] = 0  # or one class would always win
    pixels = rng.integers(0, 256, (35, *SPEC.shape), np.uint8)
    variables |= model.apply(variables, pixels, calibrate=True, mutable="batch_stats")[1]
    classifier = Classifier(model, variables)

    def emulated(method, *arguments):
        with cuda_emulation.settings() as state:
            result = np.asarray(method(pixels, *arguments))
            assert state.counts.launches
        return result

    def gaps(eps):
        """In float64 and without slack: the least that each image's label leads by."""
        examples = zip(pixels / 255, labels, np.broadcast_to(np.float64(eps), len(pixels)), strict=True)
        return np.array([oracles.float64_gaps(model, variables, *example).min() for example in examples])

    logits = emulated(classifier.logits)
    labels = logits.argmax(axis=1)
    assert len(set(labels)) > 1
    np.testing.assert_allclose(np.diff(np.sort(logits))[:, -1], gaps(0), atol=1e-5)

    margin, interval = (emulated(classifier.radius, method) for method in ("margin", "interval"))
    assert np.median(margin) > 1e-3
    assert (gaps(margin) > 0).all()
    assert (gaps(interval) > 0).all()
    assert (gaps(1.002 * interval + 2e-5) < 0).all()

    eps = float(np.mean(np.sort(interval)[17:19]))
    certified = emulated(lambda x: classifier.certify(x, labels, eps, "interval").certified)
    np.testing.assert_array_equal(certified, gaps(eps) > 0)
    assert certified.sum() == 17

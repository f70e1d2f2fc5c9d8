"""The head's training bound against all its gaps, and the main config's step as a GPU would get it."""

import re

import jax
import numpy as np
import pytest

from lipnets import config, data, layers
from lipnets.images.task import ImageTask
from lipnets.layers import sequence
from lipnets.ops import Interval
from lipnets.training import loop
from lipnets.training.head import least_gap


def in_float64(params, x, reach, labels):
    (w1, b1), (w2, b2) = (
        (np.float64(p["weight"]) / np.sqrt(p["weight"].shape[1]), p["bias"])
        for p in (params["layers_0"], params["layers_2"])
    )
    low, high = (np.tanh(x @ w1.T + b1 + sign * reach * abs(w1).sum(axis=1))[:, None] for sign in (-1, 1))
    slope = w2[labels, None] - w2
    gaps = np.minimum(slope * low, slope * high).sum(axis=2) + b2[labels, None] - b2
    return np.where(np.eye(len(w2), dtype=bool)[labels], np.inf, gaps).min(axis=1)


def test_the_least_gap_and_its_gradient_are_those_of_all_gaps():
    rng, reach = np.random.default_rng(0), np.float32(0.05)
    model = layers.Sequential([layers.Dense(6), layers.Tanh(), layers.Dense(7)])
    x, labels = np.float32(rng.normal(size=(11, 5))), rng.integers(0, 7, 11)
    shapes = jax.eval_shape(model.init, jax.random.key(0), x)
    variables = jax.tree.map(lambda leaf: np.float32(rng.normal(size=leaf.shape)), shapes)

    def nearest(v, x):
        return least_gap(model.bind(v).layers, x, reach, labels)

    def of_all(v, x):
        return sequence.gaps(model.bind(v).layers, Interval(x - reach, x + reach), labels, True).min(axis=1)

    def with_gradient(function):
        y, pullback = jax.vjp(function, variables, x)
        return jax.tree.leaves((y, pullback(np.arange(11, dtype=np.float32))))

    found, expected = jax.jit(lambda: (with_gradient(nearest), with_gradient(of_all)))()
    np.testing.assert_allclose(found[0], in_float64(variables["params"], x, reach, labels), atol=1e-4)
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)


@pytest.mark.parametrize("name", ["tinyimagenet", "tinyimagenet_2x", "cifar10"])
def test_a_step_has_no_scatter_that_adds(name):
    """On a GPU that is an atomic addition, whose order, and so whose result, varies from run to run."""
    chosen = config.load(name, {"model.width": 8, "model.depth": 2, "train.batch_size": 4})
    task = ImageTask(chosen, data.from_arrays(np.zeros((4, 64, 64, 3), np.uint8) + 9, np.arange(4)))
    state = jax.eval_shape(loop.starter(task))
    text = loop.compiled_step(task).lower(state, task.batch(0)).as_text()
    assert "stablehlo.add" in text
    for body in re.findall(r'"stablehlo.scatter".*?stablehlo.return', text, re.DOTALL):
        assert not re.search(r"stablehlo.add.*f32", body), body

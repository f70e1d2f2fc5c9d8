"""The slack under a GPU's approximate operations, each made to err by its whole allowance."""

import contextlib
import re
from unittest import mock

import family_oracles  # noqa: F401
import jax
import numpy as np
import oracles
import pytest
from jax import lax
from soundness import random_variables

from lipnets import InputSpec, layers, models
from lipnets.certification import propagation
from lipnets.layers.constrained import unit_rows, unit_rows_steps
from lipnets.ops.interval import UNIT

# Roundings on top of the CPU's own; see docs/gpu.md. A GPU's tanh differs by its one division.
EXTRA = {"div": 5, "sqrt": 2, "rsqrt": 3, "tanh": 5} | dict.fromkeys(("exp", "expm1", "log1p", "pow"), 32)
TRIALS, MOST_CALLS, MOST_ENTRIES = 64, 16, 512


def approximately(function, *args, scale=1):
    """`function(*args)` for many signs of the errors: one for each operation, then one for each entry."""

    def run(signs, *args):
        rows = iter(signs)

        def erring(bind, roundings):
            def wrapper(*operands, **options):
                y = bind(*operands, **options)
                return y + y * (scale * roundings * UNIT * next(rows)[: y.size].reshape(y.shape))

            return wrapper

        # Without jit, jax.numpy's functions bind their primitives anew and leave nothing in a cache.
        with contextlib.ExitStack() as stack, jax.disable_jit():
            for name, roundings in EXTRA.items():
                primitive = getattr(lax, f"{name}_p")
                stack.enter_context(mock.patch.object(primitive, "bind", erring(primitive.bind, roundings)))
            return function(*args)

    signs = np.random.default_rng(0).choice(np.float32([-1, 1]), (TRIALS, MOST_CALLS, MOST_ENTRIES))
    signs[: TRIALS // 2] = signs[: TRIALS // 2, :, :1]
    compiled = jax.jit(run)
    return np.array([compiled(each, *args) for each in signs], float)


APPROXIMATE = {
    "Tanh": (layers.Tanh(), 128),
    "Activation": (layers.Activation("tanh"), 128),
    "Weibull": (layers.Weibull(3.0), 24),
    "LipschitzDense": (layers.LipschitzDense(8), 2),
    "GeneralSortDense": (layers.GeneralSortDense(8, activation="tanh"), 2),
}


def share_of_slack(layer, inputs, scale=1):
    rng = np.random.default_rng(0)
    variables = random_variables(layer, (inputs,), rng)
    x = np.float32(rng.normal(size=(1, inputs)) * np.geomspace(8, 0.1, inputs))
    exact = oracles.exact_layer(layer.bind(variables), x[0]).astype(float)
    allowed = np.asarray(jax.jit(lambda v, x: layer.bind(v).rounding(abs(x)))(variables, x))
    return (abs(approximately(layer.apply, variables, x, scale=scale) - exact) / allowed).max()


@pytest.mark.parametrize("name", APPROXIMATE)
def test_a_layer_stays_within_its_slack(name):
    assert share_of_slack(*APPROXIMATE[name]) < 1


def test_coarser_operations_would_be_noticed():
    assert share_of_slack(*APPROXIMATE["Tanh"], scale=4) > 1


@pytest.mark.parametrize("inputs", [1, 3])
def test_short_rows_leave_room_for_the_division(inputs):
    w = np.float32(np.random.default_rng(0).uniform(1, 9, (128, inputs)))
    exact = w.astype(float) ** 2 / (w.astype(float) ** 2).sum(axis=1, keepdims=True)
    error = abs(approximately(lambda w: unit_rows(w, True), w) / exact - 1).max()
    assert 4 * UNIT < error <= unit_rows_steps(inputs) * UNIT


@pytest.mark.parametrize(("shape", "constraint"), [((1, 1), "inf"), ((9, 4), "2")])
def test_a_polar_matrix_never_stretches(shape, constraint):
    layer, w = layers.PolarDense(shape[1], constraint), np.random.default_rng(0).normal(size=shape)
    variables = {"params": {"weight": np.float32(w), "bias": np.zeros(shape[1], np.float32)}}
    norms = np.linalg.norm(approximately(lambda v: layer.bind(v).affine()[0], variables), 2, axis=(1, 2))
    assert 0.999 < norms.min() <= norms.max() <= 1


def test_the_main_configs_intervals_approximate_nothing_but_tanh():
    spec = InputSpec((4, 4, 3), mean=(0.4, 0.5, 0.6), std=0.3)
    model = models.SortNetMLP(3, width=4, depth=2, head_width=4, inputs=spec, pool=2)
    x, labels = np.zeros((2, *spec.shape), np.float32), np.zeros(2, np.int32)
    variables = jax.eval_shape(model.init, jax.random.key(0), x)
    static = {"limits": (0, 1), "keep_features": False}
    text = propagation.interval.lower(model, variables, x, labels, x[:, 0, 0, 0], **static).as_text()
    used = set(re.findall(r"hlo\.(divide|r?sqrt|tanh|exponential|log|power).*f32>", text))
    assert used == {"tanh"}

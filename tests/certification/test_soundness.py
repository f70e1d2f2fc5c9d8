"""Bounds and certificates against exact rationals and exhaustive search."""

import importlib
import itertools
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from soundness import broken_at_threshold, escapes, random_variables, threshold, without_slack

import lipnets
from lipnets import Classifier, InputSpec, layers, models

LAYERS = {
    "normalize": (layers.Normalize((0.4914, 0.1307), 0.2009), (3, 2)),
    "mean_shift": (layers.MeanShift(), (5,)),
    "bias": (layers.Bias(), (5,)),
    "tanh": (layers.Tanh(), (9,)),
    "dense": (layers.Dense(3), (70,)),
    "linear_head": (layers.LinearHead(3), (70,)),
    "threshold": (layers.Threshold(), (2, 5)),
    "max": (layers.SortDense(3), (5,)),
    "top_k": (layers.SortDense(3, rho=0.3), (13,)),
    "convolution": (layers.SortConv(2, rho=0.4, k=3, kernel=2, stride=2, padding=1), (3, 2, 2)),
    "sparse": (layers.SparseSort(3, rho=0.3, fan_in=4), (13,)),
    "sparse_convolution": (layers.SparseSortConv(2, kernel=2, fan_in=3), (3, 2, 2)),
    "pool": (layers.AveragePool(3), (3, 6, 2)),
    "average": (layers.Average([layers.SortDense(3), [layers.Bias(), layers.Dense(3)], []]), (3,)),
    "residual": (layers.Residual([layers.SortDense(4), layers.Residual(layers.Bias())], 0.3), (4,)),
}
# These are exact, or their rounding is that of the layers above, or has its own test without the slack.
ALL_LAYERS = LAYERS | {
    "negate": (layers.Negate(), (5,)),
    "weibull": (layers.Weibull(2.5, 2), (2,)),
    "concat": (layers.Concat([[], layers.Normalize(std=0.3), layers.SortDense(2)]), (3,)),
    "oblong": (layers.SortConv(2, kernel=(1, 3), stride=(2, 1), padding=(0, 1)), (3, 2, 1)),
    "signal": (layers.SortConv(2, rho=0.3, kernel=3, stride=2, padding=1), (5, 2)),
}
SCALES = st.sampled_from([1e-40, 1e-20, 1e-3, 1.0, 1e4, 1e12])
SEEDS = st.integers(0, 2**32 - 1)
PAIR = InputSpec((1, 2, 1), mean=(0.1307,), std=0.3081)
ONE = InputSpec((1, 1, 1), mean=(0.1307,), std=0.3081)


@pytest.mark.parametrize("name", ALL_LAYERS)
@settings(max_examples=15)
@given(seed=SEEDS, scale=SCALES, input_scale=SCALES)
def test_bounds_hold_the_exact_and_the_float_output(name, seed, scale, input_scale):
    assert escapes(*ALL_LAYERS[name], seed, scale, input_scale) == (0, 0)


@pytest.mark.parametrize("shape", [(4, 2), (4, 3, 2), (4, 3, 5, 2)])
def test_normalize_spreads_by_the_rounding_of_its_worst_entry(shape):
    x = np.random.default_rng(0).normal(size=shape).astype(np.float32) ** 5
    layer, radius = layers.Normalize((9.0, 0.1), 0.2).bind({}), np.zeros(len(x), np.float32)
    worst = np.asarray(layer.rounding(abs(x))).reshape(len(x), -1).max(axis=1)
    np.testing.assert_allclose(layer.spread(x, layer(x), radius), 2 * worst, rtol=1e-6)


def test_every_layer_that_is_certified_is_in_a_soundness_suite(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "families")
    cases = [*ALL_LAYERS.values(), *importlib.import_module("test_family_layers").LAYERS.values()]
    assert {type(layer) for layer, _ in cases} == set(layers.LAYERS.values())


def tight_sortnet(seed, scale):
    """Two distant neurons on opposite sides, where both methods are exact but for rounding."""
    rng, model = np.random.default_rng(seed), models.SortNet(2, depth=1, inputs=PAIR)
    variables = random_variables(model, PAIR.shape, rng, 0.1)
    variables["params"]["layers_1"]["weight"] += np.float32([[scale + 4], [-scale - 2]])
    return Classifier(model, variables), rng.integers(0, 256, (10, *PAIR.shape), np.uint8)


def tight_head(seed, scale):
    """A monotone chain through one tanh unit, with a large offset that cancels."""
    rng, model = np.random.default_rng(seed), models.SortNetMLP(2, width=1, depth=1, head_width=1, inputs=ONE)
    variables = random_variables(model, ONE.shape, rng, 0.1)
    params = variables["params"]
    params["layers_1"]["weight"] -= np.float32(scale + 1)
    variables["batch_stats"]["layers_2"]["mean"] += np.float32(scale + 2)
    params["layers_3"]["weight"] += 1
    params["layers_5"]["weight"] += np.float32([[scale], [-scale]])
    return Classifier(model, variables), rng.integers(0, 256, (10, *ONE.shape), np.uint8)


def tight_pool(seed, scale):
    """As `tight_sortnet`, on the mean of four pixels."""
    spec = InputSpec((2, 2, 1), mean=(0.1307,), std=0.3081)
    rng, model = np.random.default_rng(seed), models.SortNet(2, depth=1, inputs=spec, pool=2)
    variables = random_variables(model, spec.shape, rng, 0.1)
    variables["params"]["layers_2"]["weight"] += np.float32([[scale + 4], [-scale - 2]])
    return Classifier(model, variables), rng.integers(0, 256, (10, *spec.shape), np.uint8)


def tight_linear(seed, scale, depth=0):
    """With a sort layer, each of its two neurons follows one pixel, so the intervals are exact too."""
    rng, model = np.random.default_rng(seed), models.SortNetLinear(2, width=2, depth=depth, inputs=PAIR)
    variables = random_variables(model, PAIR.shape, rng, 0.1)
    params = variables["params"]
    params[f"layers_{1 + 3 * depth}"]["weight"] += np.float32([[scale + 8, scale - 8], [scale, scale]])
    if depth:
        params["layers_1"]["weight"] -= np.float32((scale + 9) * np.eye(2))
        variables["batch_stats"]["layers_2"]["mean"] += np.float32(scale + 10)
        params["layers_3"]["bias"] += 32
    return Classifier(model, variables), rng.integers(0, 256, (10, *PAIR.shape), np.uint8)


def tight_thresholds(seed, scale):
    return tight_linear(seed, scale, depth=1)


def tight_ensemble(seed, scale):
    members = [tight_sortnet(seed + i, scale) for i in range(3)]
    return lipnets.ensemble([member for member, _ in members]), members[0][1]


def tight_heads(seed, scale):
    members = [tight_head(seed + i, scale) for i in range(3)]
    return lipnets.ensemble([member for member, _ in members]), members[0][1]


TIGHT = [
    (tight_ensemble, "margin"),
    (tight_ensemble, "interval"),
    (tight_heads, "interval"),
    (tight_linear, "interval"),
    (tight_thresholds, "margin"),
    (tight_thresholds, "interval"),
    (tight_sortnet, "margin"),
    (tight_sortnet, "interval"),
    *((tight_head, m) for m in ("margin", "interval", "crown")),
]


@pytest.mark.parametrize(("build", "method"), [*TIGHT, (tight_pool, "margin"), (tight_pool, "interval")])
@settings(max_examples=5)
@given(seed=SEEDS, scale=st.sampled_from([1.0, 100.0, 1e4]))
def test_certificates_hold_one_ulp_from_the_threshold(build, method, seed, scale):
    assert broken_at_threshold(*build(seed, scale), method) == 0


def test_these_tests_fail_without_the_slack():
    with without_slack():
        for name, case in LAYERS.items():
            assert min(escapes(*case, seed=0, scale=1.0, input_scale=1.0)) > 0, name
        for build, method in TIGHT:
            assert any(broken_at_threshold(*build(seed, 100.0), method) for seed in range(4)), method


CUBE = InputSpec((1, 3, 1), mean=(0.5,), std=0.25)
DEEP = {
    "sortnet": models.SortNet(3, width=6, depth=3, rho=0.3, inputs=CUBE),
    "mlp": models.SortNetMLP(3, width=5, depth=2, rho=0.3, head_width=7, inputs=CUBE),
    "sparse": models.SortNet(3, width=6, depth=3, rho=0.3, fan_in=2, inputs=CUBE),
    "linear_head": models.SortNetLinear(3, width=6, depth=2, fan_in=2, inputs=CUBE),
}


def contested(model, seed):
    """A random network whose classes all win somewhere, with images."""
    rng = np.random.default_rng(seed)
    variables = random_variables(model, CUBE.shape, rng)
    pixels = rng.integers(0, 256, (40, *CUBE.shape), np.uint8)
    variables["batch_stats"] = model.apply(variables, pixels, calibrate=True, mutable="batch_stats")[1][
        "batch_stats"
    ]
    last = [
        params for params in variables["params"].values() if isinstance(params, dict) and "bias" in params
    ][-1]
    sign = {models.SortNetMLP: -1, models.SortNetLinear: -8}.get(type(model), 1)
    last["bias"] += sign * Classifier(model, variables).logits(pixels).mean(axis=0)
    return Classifier(model, variables), pixels


@pytest.mark.parametrize("name", DEEP)
@pytest.mark.parametrize("seed", range(2))
def test_exhaustive_search_finds_no_other_class_within_the_radius(name, seed):
    classifier, pixels = contested(DEEP[name], seed)
    radii, predicted = classifier.radius(pixels), classifier.predict(pixels)
    assert len(set(predicted)) > 1
    grid = np.array(list(itertools.product(np.linspace(-1, 1, 9), repeat=3))).reshape(-1, *CUBE.shape)

    def flips(factor):
        balls = (np.clip(x / 255 + factor * r * grid, 0, 1) for x, r in zip(pixels, radii, strict=True))
        return sum(
            (classifier.predict(ball) != label).any() for ball, label in zip(balls, predicted, strict=True)
        )

    assert flips(1) == 0
    assert flips(4) > 0, "the search is too weak to notice an inflated radius"
    assert broken_at_threshold(classifier, pixels[:4], classifier.prover.resolve("auto")) == 0


def test_crown_holds_behind_a_pool():
    spec, rng = InputSpec((2, 2, 1)), np.random.default_rng(0)
    model = layers.Sequential([layers.AveragePool(2), layers.Dense(3), layers.Tanh(), layers.Dense(2)])
    classifier = Classifier(model, random_variables(model, spec.shape, rng), spec)
    pixels = rng.integers(0, 256, (4, *spec.shape), np.uint8)
    assert broken_at_threshold(classifier, pixels, "crown") == 0


def test_each_method_is_at_least_as_tight_as_the_cheaper_ones():
    classifier, pixels = contested(DEEP["mlp"], 0)
    margin, interval, crown = (threshold(classifier, pixels, m) for m in ("margin", "interval", "crown"))
    assert (margin <= interval).all()
    assert (interval <= crown).all()
    assert (crown > 1.05 * interval).mean() > 0.5
    np.testing.assert_allclose(classifier.radius(pixels), crown, rtol=0.01)


def test_crown_is_nearly_exact_where_hidden_units_cancel():
    """In z0 - z1 = 2 tanh(x) - tanh(2x) + 0.05, intervals add the two slopes that cancel."""
    model, spec = (
        layers.Sequential([layers.Dense(2), layers.Tanh(), layers.Dense(2)]),
        InputSpec((1,), (-9, 9)),
    )
    first = {"weight": np.float32([[1], [2]]), "bias": np.zeros(2, np.float32)}
    last = {"weight": np.float32([[2, -1], [0, 0]]) * 2**0.5, "bias": np.float32([0.05, 0])}
    classifier = Classifier(model, {"params": {"scale": 1.0, "layers_0": first, "layers_2": last}}, spec)
    x = np.float32([[0.02]])
    left = np.linspace(0, -1, 100001)
    true_radius = 0.02 - left[np.argmax(2 * np.tanh(left) - np.tanh(2 * left) + 0.05 <= 0)]
    assert classifier.radius(x, "interval") < 0.013
    assert 0.75 * true_radius < classifier.radius(x, "crown") < true_radius


@pytest.mark.slow
def test_tanh_stays_within_its_slack_for_every_float32():
    import jax

    tanh = layers.Tanh()
    evaluate = jax.jit(lambda x: (tanh.apply({}, x), -tanh.apply({}, -x), tanh.rounding(x)))
    for start in range(0, 0x7F800000, 2**23):
        x = np.arange(start, start + 2**23, dtype=np.int32).view(np.float32)
        y, mirrored, allowed = map(np.asarray, evaluate(x))
        assert np.array_equal(y, mirrored)
        assert (np.abs(y - np.tanh(x.astype(float))) <= allowed / 2).all()

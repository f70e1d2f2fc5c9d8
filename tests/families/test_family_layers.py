"""The families' layers: values, gradients and bounds against exact rationals."""

import itertools

import family_oracles  # noqa: F401
import jax
import jax.numpy as jnp
import numpy as np
import oracles
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from soundness import broken_at_threshold, escapes, random_variables, without_slack

from lipnets import Classifier, InputSpec, UserError, layers
from lipnets.ops import Interval, full_sort

ROUNDING = {
    "affine": (layers.LipschitzDense(3), (70,)),
    "tanh": (layers.Activation("tanh"), (9,)),
    "spline": (layers.Activation("spline", pieces=3, spacing=0.3), (9,)),
    "general_abs": (layers.GeneralSortDense(3), (7,)),
    "general_spline": (layers.GeneralSortDense(2, activation="spline", spacing=0.7), (3, 1)),
}
LAYERS = ROUNDING | {
    "abs": (layers.Activation("abs"), (9,)),
    "relu": (layers.Activation("relu"), (3, 2)),
    "maxmin": (layers.GroupSort(2), (2, 4)),
    "groupsort": (layers.GroupSort(5), (10,)),
    "general_tanh": (layers.GeneralSortDense(2, activation="tanh"), (3,)),
}
SCALES = st.sampled_from([1e-40, 1e-20, 1e-3, 0.1, 1.0, 1e4, 1e12])
SEEDS = st.integers(0, 2**32 - 1)


@pytest.mark.parametrize("name", LAYERS)
@settings(max_examples=12)
@given(seed=SEEDS, scale=SCALES, input_scale=SCALES)
def test_bounds_hold_the_exact_and_the_float_output(name, seed, scale, input_scale):
    assert escapes(*LAYERS[name], seed, scale, input_scale) == (0, 0)


@pytest.mark.parametrize("name", LAYERS)
def test_bounds_hold_inside_wide_boxes_and_close_on_a_point(name):
    """Corners alone would miss the turning points of a non-monotone activation."""
    (layer, shape), rng = LAYERS[name], np.random.default_rng(0)
    variables = random_variables(layer, shape, rng)
    lower = np.float32(rng.normal(size=(200, *shape)) - 0.5)
    upper = lower + np.float32(1.5)
    claims = jax.jit(lambda box, x: (layer.bind(variables).bounds(box), layer.apply(variables, x)))
    for _ in range(20):
        x = np.clip(lower + np.float32(1.5 * rng.random(lower.shape)), lower, upper)
        box, y = claims(Interval(lower, upper), x)
        assert (box.lower <= y).all()
        assert (y <= box.upper).all()
    box, y = claims(Interval(x, x), x)
    exact = oracles.exact_layer(layer.bind(variables), x[0]).astype(float)
    np.testing.assert_allclose(y[0], exact, atol=1e-5)
    assert (box.upper - box.lower).max() < 2e-4


def test_bounds_of_signed_weights_are_the_hand_computed_ones():
    # |x| lies in [0, 2] and [3, 4], so half the largest minus half the least lies in [0.5, 2].
    layer = layers.GeneralSortDense(1).bind(
        {"params": {"weight": jnp.array([[3.0, -3]]), "bias": jnp.zeros((1, 2))}}
    )
    box = layer.bounds(Interval(jnp.array([[-1.0, -4]]), jnp.array([[2.0, -3]])))
    np.testing.assert_allclose(np.ravel(box), [0.5, 2], atol=1e-4)


@pytest.mark.parametrize(("name", "key"), [("affine", "root"), ("general_abs", "weight")])
def test_weights_whose_sum_overflows_give_the_same_function(name, key):
    (layer, shape), rng = LAYERS[name], np.random.default_rng(0)
    variables, x = random_variables(layer, shape, rng), np.float32(rng.normal(size=(4, *shape)))
    weights, apply = np.float32(rng.uniform(-2, 2, variables["params"][key].shape)), jax.jit(layer.apply)
    found = [
        apply({"params": variables["params"] | {key: np.ldexp(weights, e)}}, x) for e in range(0, 127, 2)
    ]
    np.testing.assert_array_equal(found, [found[0]] * len(found))


PAIR = InputSpec((1, 2, 1), mean=(0.1307,), std=0.3081)


def tight(kind, seed, scale):
    """Two opposite weighted means of both pixels, where the bounds are exact but for rounding."""
    rng, normalize = np.random.default_rng(seed), layers.Normalize(PAIR.mean, PAIR.std)
    weight = np.float32(rng.uniform(1, 2, (2, 2)) * [[1], [-1]])
    if kind == "general":
        model = layers.Sequential([normalize, layers.GeneralSortDense(2), layers.Bias()])
        first = {"weight": weight, "bias": np.float32(scale + 1 + rng.random((2, 2)))}
        params = {"layers_1": first, "layers_2": {"bias": np.float32([-scale - 2, scale + 2])}}
    else:  # a large offset goes through the nonlinearity and cancels after it
        middle = {"maxmin": layers.GroupSort(2), "standard": layers.Activation("abs"), "tanh": layers.Tanh()}[
            kind
        ]
        model = layers.Sequential([normalize, layers.LipschitzDense(2), middle, layers.LipschitzDense(2)])
        shift = 0 if kind == "tanh" else scale + 1
        first = {"root": abs(weight), "bias": np.float32([shift, shift])}
        params = {"layers_1": first, "layers_3": {"root": weight, "bias": np.float32([-shift, shift])}}
    classifier = Classifier(model, {"params": {"scale": 1.0, **params}}, PAIR)
    return classifier, rng.integers(0, 256, (10, *PAIR.shape), np.uint8)


TIGHT = [("general", "margin"), ("general", "interval"), ("maxmin", "interval"), ("standard", "margin")]


@pytest.mark.parametrize(("kind", "method"), [*TIGHT, ("tanh", "crown")])
@settings(max_examples=3)
@given(seed=SEEDS, scale=st.sampled_from([1.0, 100.0, 1e4]))
def test_certificates_hold_one_ulp_from_the_threshold(kind, method, seed, scale):
    assert broken_at_threshold(*tight(kind, seed, scale), method) == 0


@pytest.mark.slow
def test_these_tests_fail_without_the_slack():
    with without_slack():
        for name, case in ROUNDING.items():
            assert min(escapes(*case, seed=0, scale=1.0, input_scale=1.0)) > 0, name
        for kind, method in TIGHT[1:3]:
            assert any(broken_at_threshold(*tight(kind, seed, 100.0), method) for seed in range(4)), kind


@pytest.mark.parametrize("size", range(1, 13))
def test_the_comparator_network_sorts_every_vector_of_bits(size):
    """By the 0-1 principle it then sorts everything."""
    x = np.array(list(itertools.product((0, 1), repeat=size)))
    expected = np.sort(x)[:, ::-1]
    for partner in full_sort.comparator_network(size):
        x = np.where(partner > np.arange(size), np.maximum(x, x[:, partner]), np.minimum(x, x[:, partner]))
    np.testing.assert_array_equal(x, expected)


@pytest.mark.parametrize(("size", "numpy"), [(3, True), (5, True), (700, True), (700, False)])
def test_sorting_and_its_gradient_match_numpy(size, numpy, monkeypatch):
    if not numpy:  # what an accelerator runs
        monkeypatch.setattr(full_sort, "buffer_callback", None)
    rng = np.random.default_rng(size)
    x, g = np.float32(rng.normal(size=(2, 2, 50, size)))
    x[0, 0, :3], x[0, 1, 0] = (np.inf, -np.inf, 0), np.nan
    if size > full_sort.UNROLLED:
        x[1] = x[1].round()  # among ties, the first takes the first rank
        x[1] += 0  # which makes -0 and 0 alike
    y = jax.pmap(lambda x: full_sort.descending(x))(x)
    dx = jax.pmap(jax.vmap(jax.grad(lambda x, g: full_sort.descending(x) @ g)))(x, g)
    order, expected = np.argsort(-x, kind="stable"), np.empty_like(x)
    np.put_along_axis(expected, order, g, axis=-1)
    finite = ~np.isnan(x).any(axis=-1)
    np.testing.assert_array_equal(np.asarray(y)[finite], np.take_along_axis(x, order, -1)[finite])
    np.testing.assert_array_equal(np.asarray(dx)[finite], expected[finite])
    assert np.isnan(np.asarray(y)[0, 1]).any()


def test_a_blocked_general_layer_has_the_literal_formulas_gradients():
    layer, rng = layers.GeneralSortDense(40), np.random.default_rng(0)
    variables, x = random_variables(layer, (300,), rng), np.float32(rng.normal(size=(11, 300)))

    def literal(variables, x):
        w, b = variables["params"]["weight"], variables["params"]["bias"]
        ordered = -jnp.sort(-jnp.abs(x[:, None] + b[None]))
        return (ordered * (w / jnp.abs(w).sum(axis=1, keepdims=True))[None]).sum(axis=2)

    found, expected = (
        jax.jit(jax.grad(lambda *args, f=f: jnp.sin(f(*args)).sum(), (0, 1)))(variables, x)
        for f in (layer.apply, literal)
    )
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-6), found, expected)


def test_a_big_general_layer_stores_no_array_of_batch_by_outputs_by_inputs():
    layer, x = layers.GeneralSortDense(512), jax.ShapeDtypeStruct((256, 784), np.float32)
    variables = jax.eval_shape(layer.init, jax.random.key(0), x)
    gradient = jax.jit(jax.grad(lambda v, x: jnp.sin(layer.apply(v, x)).sum(), (0, 1)))
    assert (
        gradient.lower(variables, x).compile().memory_analysis().temp_size_in_bytes < 4 * 256 * 512 * 784 / 10
    )


def test_a_slope_past_its_limit_can_come_back_in_training():
    layer, variables = layers.Activation("spline", pieces=1), {"params": {"slopes": jnp.array([-3.0, 3.0])}}
    value, gradient = jax.value_and_grad(
        lambda v: layer.apply(v, jnp.array([[-1.0, 2.0]]), train=True).sum()
    )(variables)
    assert value == 3
    assert gradient["params"]["slopes"].tolist() == [-1, 2]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: layers.Activation("gelu"), "must be one of identity, abs"),
        (lambda: layers.GeneralSortDense(2, activation=jnp.sin), "A spline can take the shape"),
        (lambda: layers.Activation("spline", pieces=0), "1 to 1024 pieces"),
        (lambda: layers.Activation("spline", spacing=-1.0), "spacing must lie"),
        (lambda: layers.GroupSort(4).apply({}, np.zeros((1, 6))), "must divide the width, 6; got 4"),
    ],
)
def test_bad_layers_are_refused(make, message):
    with pytest.raises(UserError, match=message):
        make()

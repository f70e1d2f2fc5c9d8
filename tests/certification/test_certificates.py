"""What is certified, what never is, and what is refused."""

import flax.linen as nn
import jax
import numpy as np
import oracles
import pytest
from soundness import random_variables

from lipnets import Classifier, InputSpec, UserError, layers, models, testing
from lipnets.certification import certifiable, propagation
from lipnets.layers import dense

METHODS = ("margin", "interval")
SPEC = InputSpec((4, 4, 1), mean=(0.5,), std=0.25)


def two_prototypes(std=1.0, first=0.2, second=0.8):
    """The nearer of two grey levels wins, so the boundary lies halfway."""
    model = models.SortNet(2, depth=1, inputs=InputSpec((1, 1, 1), mean=(0.3,), std=std))
    weight = (np.array([[first], [second]]) - 0.3) / std
    return Classifier(
        model, {"params": {"scale": 1.0, "layers_1": {"weight": weight}, "layers_2": {"bias": np.zeros(2)}}}
    )


def grey(*levels):
    return np.float32(levels).reshape(-1, 1, 1, 1)


@pytest.fixture(scope="module")
def mlp():
    model, rng = models.SortNetMLP(4, width=80, depth=2, head_width=16, inputs=SPEC), np.random.default_rng(0)
    variables = random_variables(model, SPEC.shape, rng)
    pixels = rng.integers(0, 256, (75, *SPEC.shape), np.uint8)
    variables |= model.apply(variables, pixels, calibrate=True, mutable="batch_stats")[1]
    return Classifier(model, variables), pixels


@pytest.mark.parametrize("std", [0.01, 0.3081, 7.0])
@pytest.mark.parametrize("method", METHODS)
def test_a_known_radius_is_certified_just_below_and_not_at_it(std, method):
    classifier, x = two_prototypes(std), grey(0.375)
    assert classifier.certify(x, [0], 0.125 - 1e-5, method).certified.all()
    assert not classifier.certify(x, [0], 0.125, method).certified.any()
    assert not classifier.certify(x, [1], 0.0, method).certified.any()
    assert 0.125 * 0.998 < classifier.radius(x, method)[0] < 0.125


def test_intervals_use_the_range_of_the_inputs():
    classifier = two_prototypes(first=0.4, second=1.0)
    assert classifier.certify(grey(0), [0], 0.5, "interval").certified.all()
    assert not classifier.certify(grey(0), [0], 0.5, "margin").certified.any()


@pytest.mark.parametrize("method", METHODS)
def test_ties_and_overflow_never_certify(method):
    for first, second in [(0.5, 0.5), (-3e38, 0.5), (3e38, -3.1e38)]:
        classifier = two_prototypes(first=first, second=second)
        assert not classifier.certify(grey(0.1, 0.5), None, 0.0, method).certified.any()
        assert not classifier.radius(grey(0.1, 0.5), method).any()


@pytest.mark.parametrize("method", [*METHODS, "crown"])
def test_an_overflow_that_tanh_would_hide_never_certifies(mlp, method):
    classifier, pixels = mlp
    variables = jax.tree.map(np.array, classifier.variables)
    variables["params"]["layers_5"]["weight"][0] = 3e38
    variables["params"]["layers_7"]["bias"][0] = 100
    assert not Classifier(classifier.model, variables).certify(pixels, None, 0.0, method).certified.any()


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e39])
def test_weights_that_are_not_finite_are_refused(value):
    with pytest.raises(UserError, match="layers_1/weight is not finite"):
        two_prototypes(first=value)


def test_intervals_match_float64_but_for_the_slack(mlp):
    classifier, pixels = mlp
    labels, eps = classifier.predict(pixels).astype(np.int32), np.full(len(pixels), 0.01, np.float32)
    x = SPEC.to_float(pixels)
    ours, _ = classifier.evaluator.map(
        propagation.interval, x, labels, eps, limits=(0.0, 1.0), keep_features=True
    )
    for i in range(8):
        plain = oracles.float64_gaps(classifier.model, classifier.variables, pixels[i] / 255, labels[i], 0.01)
        loss = plain - np.delete(ours[i], labels[i])
        assert (loss > 0).all()
        assert (loss < 2e-3).all()


def test_a_proof_of_one_class_never_certifies_another(monkeypatch):
    """The margin's pass and the logits' own may break a near tie differently."""
    classifier, x = testing.smallest_entry(2), np.float32([[0.25, 0.5]])
    first_leads = np.float32([[np.inf, -1e-3]])
    evaluator, real = classifier.evaluator, classifier.evaluator.map

    def mapped(function, *arrays, **static):
        if function is propagation.margin:
            return first_leads.copy()
        if function is propagation.interval:  # for the second class, and open against the first
            return np.float32([[-1.0, np.inf]]), None
        return real(function, *arrays, **static)[:, ::-1]

    monkeypatch.setattr(evaluator, "map", mapped)
    result = classifier.certify(x, None, 0.01)
    assert (result.predicted.tolist(), result.certified.tolist()) == ([1], [False])


def test_batch_size_and_matmul_precision_change_nothing(mlp):
    classifier, pixels = mlp
    radii = classifier.radius(pixels)
    eps = np.median(radii)

    def results(x):
        return classifier.logits(x), classifier.certify(x, None, eps).certified, classifier.radius(x)

    whole = results(pixels)
    assert 0.4 < whole[1].mean() < 0.6
    for part in (slice(74, 75), slice(61, 68)):
        for got, expected in zip(results(pixels[part]), whole, strict=True):
            np.testing.assert_array_equal(got, expected[part])
    # A CPU ignores the precision, so look at what a GPU would be asked to do.
    with jax.default_matmul_precision("bfloat16"):
        arguments = (
            classifier.model,
            classifier.variables,
            SPEC.to_float(pixels),
            np.zeros(75, np.int32),
            radii,
        )
        text = propagation.margin.lower(*arguments).as_text()
    products = [line for line in text.splitlines() if "dot_general" in line]
    assert products
    assert all("HIGHEST, HIGHEST" in line for line in products)


def test_a_device_with_coarse_products_is_refused(monkeypatch):
    exact = dense.product
    monkeypatch.setattr(dense, "product", lambda x, w: exact(jax.lax.reduce_precision(x, 8, 10), w))
    with pytest.raises(UserError, match="coarser than float32"):
        certifiable.check_arithmetic.__wrapped__(jax.devices()[0])


def triple(x):
    return 3 * x


class Tripled(models.SortNet):
    def __call__(self, x, **options):
        return 3 * super().__call__(x, **options)


class Tripling(nn.Module):
    def apply(self, *args, **options):
        return 3 * super().apply(*args, **options)


class Mixed(models.SortNet, Tripling):
    pass


class Plain(nn.Module):
    @nn.compact
    def __call__(self, x):
        return layers.SortDense(2)(x)


class Negate(layers.Negate):
    def forward(self, x, mode):
        return -3 * x


@pytest.mark.parametrize(
    ("model", "name"),
    [
        (Plain(), "Plain"),
        (Tripled(2, width=2), "Tripled overrides __call__"),
        (Mixed(2, width=2), "Tripling overrides apply"),
        (layers.Sequential([layers.SortDense(2), triple]), "triple"),
        (layers.Sequential([layers.SortDense(2), nn.Dense(2)]), "flax.linen.linear.Dense"),
        (layers.Sequential([layers.SortDense(2), Negate()]), "test_certificates.Negate"),
    ],
)
def test_anything_but_a_sequence_of_our_layers_is_refused_by_name(model, name):
    classifier = Classifier(model, random_variables(model, SPEC.shape, np.random.default_rng(0)), SPEC)
    with pytest.raises(UserError, match=name):
        classifier.certify(np.zeros((1, *SPEC.shape)), [0], 0.1)


class Unstated(layers.Layer):
    def forward(self, x, mode):
        return -3 * x


@pytest.mark.parametrize("layer", [Unstated, Negate])
def test_a_listed_layer_must_state_its_own_lipschitz_constant(layer, monkeypatch):
    monkeypatch.setitem(layers.LAYERS, layer.__name__, layer)
    classifier = Classifier(layers.Sequential([layer()]), {"params": {"scale": 1.0}}, InputSpec((2,)))
    with pytest.raises(UserError, match="does not state its Lipschitz constant"):
        classifier.certify([[0.4, 0.6]], None, 0.05, "margin")
    with pytest.raises(UserError, match="does not state"):
        Unstated().lipschitz()


@pytest.mark.parametrize("stds", [(1e20, 1e20), (1e-20, 1e-20), (1e13,) * 3, (1e-20, 1e20, 1e19, 1e-19)])
def test_factors_that_could_be_folded_out_of_float32_are_refused(stds):
    chain = [part for std in stds for part in (layers.Normalize((0.0,), std), layers.Negate())]
    classifier = Classifier(layers.Sequential(chain), {"params": {"scale": 1.0}}, InputSpec((2,)))
    with pytest.raises(UserError, match="Normalize layers up to layer"):
        classifier.radius([[1, 0]])


def test_a_std_per_channel_is_refused():
    with pytest.raises(UserError, match="only one std"):
        layers.Normalize((0.4, 0.5), (0.2, 0.3))


@pytest.mark.parametrize(
    "field", [{"kernel": (1, 2, 3)}, {"stride": (1,)}, {"stride": 1.5}, {"padding": "same"}, {"kernel": 0}]
)
def test_a_convolution_names_a_bad_size(field):
    with pytest.raises(UserError, match=f"{next(iter(field))} is one whole number"):
        layers.SortConv(2, **field).init(jax.random.key(0), np.zeros((1, 9, 9, 1)))


@pytest.mark.parametrize(
    ("x", "labels", "eps", "message"),
    [
        (grey(0.5), [0], 8, "8/255"),
        (grey(0.5), [0], -0.1, "negative"),
        (grey(0.5), [0], float("nan"), "finite"),
        (grey(0.5), [2], 0.1, "from 0 to 1"),
        (grey(0.5), [0, 1], 0.1, "shape"),
        (grey(128), [0], 0.1, "divide by 255"),
        (grey(np.nan), [0], 0.1, "NaN"),
        (np.zeros((1, 1)), [0], 0.1, "shape"),
    ],
)
def test_bad_arguments_are_named(x, labels, eps, message):
    with pytest.raises(UserError, match=message):
        two_prototypes().certify(x, labels, eps)


def test_no_examples_give_no_results():
    classifier = two_prototypes()
    assert classifier.logits(grey()).shape == (0, 2)
    assert classifier.certify(grey(), [], "8/255").certified.shape == classifier.radius(grey()).shape == (0,)

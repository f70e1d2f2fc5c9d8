from fractions import Fraction

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tiny_classifier import EPS, SPEC, classifier, examples

from lipnets import Classifier, InputSpec, UserError, estimate_lipschitz, layers
from lipnets.attacks import search_state
from lipnets.attacks.search_state import SearchState

QUICK = {"restarts": 3, "queries": 150}


def exact(array):
    return np.array([Fraction(float(v)) for v in np.ravel(array)])


@pytest.mark.parametrize("eps", [Fraction(8, 255), Fraction(1, 255), Fraction(1, 10), Fraction(1)])
def test_the_box_is_the_widest_inside_the_real_ball_of_every_pixel_level(eps):
    levels = np.arange(256, dtype=np.uint8).reshape(16, 4, 4, 1)
    lower, upper = search_state.inner_box(levels, SPEC, float(eps))
    centres = np.array([Fraction(k, 255) for k in range(256)])
    low, high = np.maximum(centres - eps, 0), np.minimum(centres + eps, 1)
    assert ((low <= exact(lower)) & (exact(lower) < low + Fraction(1, 2**22))).all()
    assert ((high >= exact(upper)) & (exact(upper) > high - Fraction(1, 2**22))).all()
    as_floats = search_state.inner_box(SPEC.to_float(levels), SPEC, float(eps))
    np.testing.assert_array_equal(as_floats, (lower, upper))


@given(st.floats(-(2.0**100), 2.0**100, width=32), st.floats(0, 1e40))
def test_the_box_holds_the_example_and_stays_in_the_ball_at_any_scale(x, eps):
    box = search_state.inner_box(np.float32([[x]]), InputSpec((1,), range=(-np.inf, np.inf)), eps)
    lower, upper = exact(box)
    assert Fraction(x) - Fraction(eps) <= lower <= x <= upper <= Fraction(x) + Fraction(eps)


def test_the_box_respects_float64_centres_and_a_range_that_float32_cannot_hold():
    x = np.linspace(0.15, 0.25, 101)[None]
    lower, upper = search_state.inner_box(x, InputSpec((101,), range=(0.1, 0.3)), 0.07)
    assert (exact(lower) >= np.maximum(exact(x) - Fraction(0.07), Fraction(0.1))).all()
    assert (exact(upper) <= np.minimum(exact(x) + Fraction(0.07), Fraction(0.3))).all()


@pytest.mark.parametrize("method", ["pgd", "square"])
def test_breaks_are_real_and_spare_every_certificate(method):
    model, (images, labels) = classifier(), examples()
    result = model.attack(images, labels, EPS, method, **QUICK)
    certified = model.certify(images, labels, EPS).certified
    left_open = result.correct & ~certified
    assert certified.any()
    assert not (result.broken & ~left_open).any()
    assert result.broken.sum() >= 0.8 * left_open.sum() > 5
    assert (model.predict(result.adversarial) != labels).tolist() == (
        result.broken | ~result.correct
    ).tolist()
    centres = np.array([Fraction(int(k), 255) for k in images.ravel()])
    assert max(abs(exact(result.adversarial) - centres)) <= Fraction(1, 10)
    assert 0 <= result.adversarial.min() <= result.adversarial.max() <= 1
    np.testing.assert_array_equal(result.adversarial[~result.broken], SPEC.to_float(images)[~result.broken])


@pytest.mark.parametrize("method", ["pgd", "square"])
def test_a_huge_eps_leaves_no_accuracy(method):
    assert classifier().attack(*examples(), 1.0, method, **QUICK).attacked_accuracy == 0


@pytest.mark.parametrize("method", ["pgd", "square"])
def test_the_batch_never_changes_a_result_but_the_seed_does(method):
    model, (images, labels) = classifier(), examples()
    whole = model.attack(images, labels, 0.2, method, **QUICK)
    for rows in (np.flatnonzero(whole.broken)[-1:], np.arange(89, 0, -13)):
        part = model.attack(images[rows], labels[rows], 0.2, method, **QUICK)
        np.testing.assert_array_equal(part.adversarial, whole.adversarial[rows])
    other = model.attack(images, labels, 0.2, method, seed=1, **QUICK)
    assert (other.adversarial != whole.adversarial).any()


def test_batches_with_nothing_to_attack():
    model, (images, _) = classifier(), examples()
    wrong = model.attack(images, (model.predict(images) + 1) % 3, EPS, "all")
    assert not wrong.correct.any()
    assert not wrong.broken.any()
    assert model.attack(images[:0], [], EPS, "all").adversarial.shape == (0, 4, 4, 1)
    assert not model.attack(images, None, 0, "all").broken.any()


class Pick(nn.Module):
    """Reads its inputs in an order that is an integer constant."""

    @nn.compact
    def __call__(self, x):
        return x[:, self.variable("constants", "order", jnp.arange, 2).value]


@pytest.mark.parametrize("nested", [False, True])
def test_the_relaxation_finds_what_a_sparse_gradient_hides(nested):
    # Input 0 holds the first neuron's maximum at 1 and is pinned by the range. Only input 1 can pass it.
    model = layers.Sequential([layers.SortDense(2), layers.Bias(), layers.Negate()])
    weight = np.float32([[0, -0.22], [5, 0.5]])
    params = {"layers_0": {"weight": weight}, "layers_1": {"bias": np.float32([0, -2.99])}}
    variables, x = {"params": params | {"scale": 1.0}}, np.float32([[1, 0.6]])
    if nested:
        model, x = layers.Sequential([Pick(), layers.Average([model])]), x[:, ::-1]
        variables = {
            "params": {"scale": 1.0, "layers_1": {"branches_0": params}},
            "constants": {"layers_0": {"order": np.int32([1, 0])}},
        }
    hidden = Classifier(model, variables, InputSpec((2,)))
    assert not hidden.attack(x, [0], 0.2, restarts=0).broken[0]
    assert hidden.attack(x, [0], 0.2, restarts=1).broken_by[0] == "relaxed"
    if nested:
        assert hidden.attack(x, [0], 0.2, "square", queries=20).broken[0]
        assert estimate_lipschitz(hidden, [[0.5, 0.5]]).value == pytest.approx(1, abs=1e-3)


class Linear(nn.Module):
    """Class 0 wins while the entries sum to more than 0, so the true radius is their mean."""

    blind: bool = False

    def __call__(self, x):
        total = (jax.lax.stop_gradient(x) if self.blind else x).sum(axis=1)
        return jnp.stack([total, -total], axis=1)


@pytest.mark.parametrize(("method", "blind"), [("pgd", False), ("square", True)])
def test_any_module_on_unbounded_features_breaks_exactly_past_its_true_radius(method, blind):
    model = Classifier(Linear(blind), {}, InputSpec((12,), range=(-np.inf, np.inf)))
    offsets = np.arange(12) - 5.5
    x = np.float32([offsets + 4.99, offsets + 5.01, offsets - 4.99, offsets - 5.01])
    assert model.attack(x, None, 5, method, **QUICK).broken.tolist() == [True, False, True, False]
    assert model.attack(x, None, 5, "pgd", restarts=1).broken.any() != blind


def test_a_break_counts_only_if_inference_confirms_it_inside_the_box():
    model, (images, labels) = classifier(), examples()
    x = SPEC.to_float(images[:3])
    state = SearchState(model.evaluator, x, search_state.inner_box(x, SPEC, EPS), labels[:3], EPS, 0)
    others = np.roll(x, 1, axis=0)
    state.settle("square", x, model.logits(others))
    state.settle("square", others, model.logits(others))
    assert len(state) == 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"eps": 8}, "Did you mean 8/255"),
        ({"method": "fgsm"}, "pgd, square, all"),
        ({"restarts": -1}, "restarts"),
        ({"queries": 0.5}, "queries"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(UserError, match=message):
        classifier().attack(*examples(), **{"eps": EPS, **options})

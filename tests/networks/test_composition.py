"""Nested layers, ensembles and signals: what they compute, and what is certified and stored."""

import json
import pickle

import flax.linen as nn
import jax
import numpy as np
import oracles
import pytest
from soundness import random_variables

import lipnets
from lipnets import Classifier, InputSpec, UserError, models
from lipnets.layers import (
    Average,
    Bias,
    Concat,
    Dense,
    MeanShift,
    Negate,
    Normalize,
    Residual,
    Sequential,
    SortConv,
    SortDense,
    Tanh,
)

SPEC = InputSpec((3,))
X = np.random.default_rng(0).random((12, 3), np.float32)


def built(model, spec=SPEC, seed=0):
    return Classifier(model, random_variables(model, spec.shape, np.random.default_rng(seed)), spec)


def branching():
    block = Residual([SortDense(5, 0.3), MeanShift()], 0.25)
    ends = Average([SortDense(2), Sequential([Sequential([Dense(2)])])])
    return Sequential([Concat([[], SortDense(2)]), Sequential([block, Bias()]), ends])


def test_a_nested_model_computes_its_definition_and_comes_back_from_its_file(tmp_path):
    classifier = built(branching())
    exact = [oracles.exact_logits(classifier.model, jax.device_get(classifier.variables), x) for x in X]
    np.testing.assert_allclose(classifier.logits(X), np.array(exact, float), atol=1e-5)
    classifier.save(tmp_path / "m.npz")
    loaded = lipnets.load(tmp_path / "m.npz")
    assert loaded.model == classifier.model
    assert classifier.radius(X).min() > 0
    for copy in (loaded, pickle.loads(pickle.dumps(classifier))):
        assert np.array_equal(copy.radius(X), classifier.radius(X))


def test_nesting_changes_neither_the_masks_nor_the_method():
    def parts():
        return [SortDense(6), MeanShift()], [SortDense(4, 0.5), Dense(3)], [Tanh(), Dense(2)]

    plain = built(Sequential([layer for part in parts() for layer in part]))
    model = Sequential([Sequential(part) for part in parts()])
    layout = jax.tree.structure(jax.eval_shape(model.init, jax.random.key(0), X))
    nested = Classifier(model, layout.unflatten(jax.tree.leaves(plain.variables)), SPEC)
    assert nested.certify(X, None, 0.01).method == "crown"
    assert np.array_equal(nested.radius(X), plain.radius(X))
    keys = {"dropout": jax.random.key(0)}
    _, seen = model.apply(
        nested.variables,
        X,
        train=True,
        rngs=keys,
        mutable=True,
        capture_intermediates=lambda _, m: m == "forward",
    )
    first = seen["intermediates"]["layers_0"]["layers_0"]["forward"][0]
    assert (first == 0).all(axis=0).sum() == 3, "the outputs that the next sequence drops are skipped"


class Tripled(Sequential):
    def __call__(self, x):
        return 3 * super().__call__(x)


def triple(x):
    return 3 * x


@pytest.mark.parametrize(
    "wrap",
    [
        lambda child: Sequential([Bias(), child]),
        lambda child: Average([Bias(), child]),
        lambda child: Residual(child),
        lambda child: Concat([[Bias(), Residual([child])]]),
    ],
)
@pytest.mark.parametrize(
    ("child", "message"),
    [(triple, "triple"), (nn.Dense(3), "linear.Dense"), (Tripled([Negate()]), "Tripled overrides __call__")],
)
def test_a_container_never_vouches_for_a_child(wrap, child, message, tmp_path):
    classifier = built(Sequential([wrap(child)]))
    for use in (
        lambda: classifier.certify(X, None, 0.1),
        lambda: classifier.bounds(X, 0.1),
        lambda: classifier.save(tmp_path / "m.npz"),
    ):
        with pytest.raises(UserError, match=rf"layer 0\.\d.*{message}"):
            use()


def test_factors_are_multiplied_through_branches():
    model = Sequential([Normalize(std=1e20), Average([[], Residual(Normalize(std=1e20))])])
    with pytest.raises(UserError, match="Normalize layers"):
        built(model).radius(X)


def test_an_edit_of_a_list_inside_a_branch_takes_full_effect():
    mean = [0.0, 0.0, 0.0]
    classifier = built(Sequential([Average([Normalize(mean)])]))
    assert classifier.certify([[0.9, 0.1, 0.1]], [0], 0.1).certified.all()
    mean[1] = -0.75
    assert not classifier.certify([[0.9, 0.1, 0.1]], [0], 0.1).certified.any()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Average([]), "one branch or more"),
        (lambda: Concat(Bias()), "one branch or more"),
        (lambda: Sequential(Bias()), "list of layers"),
        (lambda: Residual(Bias(), 1.5), "alpha must lie"),
        (lambda: Residual(SortDense(1)), r"one shape, but got \[3\] and \[1\]"),
        (lambda: Average([SortDense(2), SortDense(4)]), "one shape"),
    ],
)
def test_a_misuse_is_named(make, message):
    with pytest.raises(UserError, match=message):
        make().init(jax.random.key(0), X)


def test_a_file_that_nests_too_deeply_is_refused(tmp_path):
    built(Sequential([Bias()])).save(tmp_path / "m.npz")
    arrays = dict(np.load(tmp_path / "m.npz"))
    header = json.loads(arrays["header"].tobytes())
    for _ in range(40):
        header["model"] = {"layers": [{"name": "Sequential", "fields": header["model"]}]}
    np.savez(tmp_path / "m.npz", **arrays | {"header": np.frombuffer(json.dumps(header).encode(), np.uint8)})
    with pytest.raises(UserError, match="nest more than"):
        lipnets.load(tmp_path / "m.npz")


@pytest.fixture(scope="module")
def members():
    shared = models.SortNet(3, width=4, depth=2, inputs=InputSpec((3,), mean=(0.5,), std=0.3))
    head = models.SortNetMLP(3, width=4, depth=1, head_width=5, inputs=SPEC)
    return [built(shared, shared.inputs, 1), built(shared, shared.inputs, 2), built(head)]


def test_an_ensemble_gives_the_mean_logits_and_is_stored(members, tmp_path):
    both = lipnets.ensemble([lipnets.ensemble(members[:2]), members[2]])
    first, second, third = (member.logits(X) for member in members)
    np.testing.assert_allclose(both.logits(X), (first + second) / 4 + third / 2, atol=1e-5)
    both.save(tmp_path / "m.npz")
    assert np.array_equal(lipnets.load(tmp_path / "m.npz").radius(X), both.radius(X))
    radius = float(np.median(both.radius(X)))
    certified = both.certify(X, None, radius).certified
    assert certified.any()
    assert not both.attack(X, None, radius, restarts=0).broken[certified].any()


def test_an_ensemble_of_copies_certifies_as_its_member(members):
    twice, alone = lipnets.ensemble([members[2]] * 2), members[2]
    np.testing.assert_allclose(twice.radius(X), alone.radius(X, "interval"), rtol=0.01)


def test_unlike_members_are_refused(members):
    first = members[2]
    with pytest.raises(UserError, match="agree in class_names"):
        lipnets.ensemble([first, first.replace(class_names=["2", "1", "0"])])
    with pytest.raises(UserError, match=r"agree in inputs\.range"):
        lipnets.ensemble([first, first.replace(inputs=InputSpec((3,), (0, 2)))])
    for wrong in ([], first, [first.model]):
        with pytest.raises(UserError, match="list of classifiers"):
            lipnets.ensemble(wrong)


@pytest.mark.parametrize("make", [branching, lambda: models.SortNet(3, width=4, depth=2, inputs=SPEC)])
def test_bounds_hold_every_logit_and_are_not_loose(make):
    classifier, corners = built(make()), np.array(list(np.ndindex(3, 3, 3))) - 1
    lower, upper = classifier.bounds(X, 0.05)
    points = np.clip(X[:, None] + 0.05 * corners[None], 0, 1)
    logits = classifier.logits(points.reshape(-1, 3)).reshape(*points.shape[:2], -1)
    assert (lower < logits.min(axis=1)).all()
    assert (logits.max(axis=1) < upper).all()
    assert (upper - lower).mean() < 3 * np.ptp(logits, axis=1).mean()
    box = classifier.bounds(X[:1], 0)
    exact = oracles.exact_logits(classifier.model, jax.device_get(classifier.variables), X[0])
    assert (oracles.rational(box.lower[0]) < exact).all()
    assert (exact < oracles.rational(box.upper[0])).all()
    assert (box.upper - box.lower).max() < 1e-3


def test_bounds_are_infinite_after_an_overflow():
    spec = InputSpec((2,), (-np.inf, np.inf))
    lower, upper = built(Sequential([Bias(), Tanh()]), spec).bounds([[1e35, 0], [1, 0]], 0.1)
    assert np.isinf([lower[0], upper[0]]).all()
    assert np.isfinite([lower[1], upper[1]]).all()


def test_a_signal_with_channels_is_certified_with_or_without_a_last_axis(tmp_path):
    model = Sequential([SortConv(2, kernel=[30], stride=5), MeanShift(), SortConv(3, 0.3), SortDense(2)])
    signals = np.random.default_rng(0).random((4, 40, 2), np.float32)
    classifier = built(model, InputSpec((40, 2)))
    classifier.save(tmp_path / "m.npz")
    as_fit_reads_it = lipnets.load(tmp_path / "m.npz").replace(inputs=InputSpec((40, 2, 1)))
    assert classifier.radius(signals).min() > 0
    assert np.array_equal(as_fit_reads_it.radius(signals), classifier.radius(signals))

"""`SortNetLinear`: its exact case, its loss, and that it goes wherever a SortNet does."""

import itertools

import jax
import numpy as np
import pytest
from soundness import random_variables

import lipnets
from lipnets import Classifier, InputSpec, UserError, layers, models
from lipnets.training import head, losses

SPEC = InputSpec((2, 2, 1), mean=(0.4,), std=0.3)
CORNERS = np.reshape(list(itertools.product((-1, 1), repeat=4)), (-1, *SPEC.shape))


def linear(classes, seed=0):
    model, rng = models.SortNetLinear(classes, depth=0, inputs=SPEC), np.random.default_rng(seed)
    return Classifier(model, random_variables(model, SPEC.shape, rng)), rng.random(
        (40, *SPEC.shape), np.float32
    )


def test_the_linear_model_s_radius_is_the_true_one():
    classifier, x = linear(3)
    radii, labels = classifier.radius(x), classifier.predict(x)

    def flipped(factor):
        balls = np.clip(x[:, None] + factor * radii.reshape(-1, 1, 1, 1, 1) * CORNERS, 0, 1)
        return (
            classifier.predict(balls.reshape(-1, *SPEC.shape)).reshape(len(x), -1) != labels[:, None]
        ).any(axis=1)

    assert not flipped(1).any()
    assert flipped(1.01).all()


def test_the_loss_sees_the_leading_rival_at_its_worst():
    classifier, x = linear(2)
    labels, bound = np.arange(40) % 2, classifier.model.bind(classifier.variables)
    _, worst = head.logits_and_worst_case(bound.layers, x, layers.Mode(train=True), labels, 0.2, (0, 1))
    logits = classifier.logits(np.clip(x[:, None] + 0.2 * CORNERS, 0, 1).reshape(-1, *SPEC.shape))
    margins = losses.margin(logits, labels.repeat(16)).reshape(40, 16)
    np.testing.assert_allclose(losses.margin(worst, labels), margins.min(axis=1), atol=1e-5)


def test_the_forgiving_loss_weighs_the_cross_entropy_s_gradient_by_the_probability():
    logits, labels = np.float32([[2, 0, 1], [-3, 1, 0]]), np.array([0, 0])
    plain = jax.grad(lambda z: losses.cross_entropy(z, labels).sum())(logits)
    for q in 0.0, 0.7:
        found = jax.grad(lambda z: losses.forgiving_cross_entropy(z, labels, q).sum())(logits)  # noqa: B023
        np.testing.assert_allclose(found, jax.nn.softmax(logits)[:, :1] ** q * plain, rtol=1e-4)


def test_a_step_holds_nothing_of_the_size_of_batch_by_classes_by_features():
    model, x = (
        models.SortNetLinear(200, width=96, depth=1, inputs=SPEC),
        np.zeros((56, *SPEC.shape), np.float32),
    )
    variables, key = jax.eval_shape(model.init, jax.random.key(0), x), jax.random.key(0)
    objective = lipnets.training.Recipe().objective
    step = jax.jit(jax.grad(lambda v: objective(model, v, x, np.zeros(56, int), key, 0.9)[0]))
    assert step.lower(variables).compile().cost_analysis()["flops"] < 20 * 56 * 200 * 96


def test_a_silent_feature_costs_the_margin_method_nothing():
    model = layers.Sequential([layers.Threshold(), layers.LinearHead(2)])
    params = {"layers_0": {"bias": np.float32([0, -800])}, "scale": 1.0}
    params["layers_1"] = {"weight": np.float32([[8, 800], [0, 0]]), "bias": np.float32([0, 4])}
    classifier = Classifier(model, {"params": params}, InputSpec((2,), (-9, 9)))
    np.testing.assert_allclose(classifier.radius([[2.0, 0.0]], "margin"), 1.5, rtol=0.01)


@pytest.mark.slow
def test_it_trains_resumes_compresses_and_is_stored(tmp_path):
    x = np.random.default_rng(0).uniform(-1, 1, (256, 6)).astype(np.float32)
    x[:, :2] += 0.3 * np.sign(x[:, :2])
    y = x[:, 0] * x[:, 1] > 0  # no linear model learns this

    def fit(name, **more):
        return lipnets.fit(
            x,
            y,
            eps=0.1,
            model="sortnet_linear",
            width=32,
            depth=1,
            epochs=100,
            workdir=tmp_path / name,
            **more,
        )

    whole = fit("whole")
    fit("paused", max_steps=31)
    np.testing.assert_array_equal(fit("paused").logits(x), whole.logits(x))
    certified = whole.certify(x, y, 0.1).certified
    assert certified.mean() > 0.9
    assert not whole.attack(x[certified], y[certified], 0.1).broken.any()
    lipnets.compress(whole, x, fan_in=3, labels=y.astype(int), epochs=2, verbose=False).save(
        tmp_path / "sparse.npz"
    )
    sparse = lipnets.load(tmp_path / "sparse.npz")
    assert (type(sparse.model), sparse.model.fan_in) == (models.SortNetLinear, 3)
    assert sparse.certify(x, y, 0.1).certified_accuracy > 0.8


def test_only_this_model_may_have_no_sort_layer():
    with pytest.raises(UserError, match="depth must be at least 1"):
        lipnets.fit(np.eye(2), [0, 1], eps=0.1, depth=0, model="sortnet")
    with pytest.raises(UserError, match="takes no theta"):
        lipnets.fit(np.eye(2), [0, 1], eps=0.1, theta=1, model="sortnet_linear")

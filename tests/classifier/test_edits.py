"""However a model is edited or copied, its certificates are about the function that predicts."""

import copy
import pickle

import jax
import numpy as np
import pytest
from tiny_classifier import CLASSES, EPS, classifier, examples

import lipnets
from lipnets import Classifier, InputSpec, UserError, layers, models

MODEL = layers.Sequential([layers.Dense(1), layers.Tanh(), layers.Dense(2)])
X = np.float32([[0.5]])


def weights(threshold=0.0):
    """The logits are tanh(x) and the threshold."""
    first = {"weight": np.float32([[1]]), "bias": np.float32([0])}
    last = {"weight": np.float32([[1], [0]]), "bias": np.float32([0, threshold])}
    return {"params": {"scale": 1.0, "layers_0": first, "layers_2": last}}


def assert_threshold(model, threshold):
    """Against the exact radius, on enough examples to reach every device."""
    np.testing.assert_allclose(model.logits(X.repeat(130, axis=0))[:, 1], threshold, atol=1e-6)
    exact = 0.5 - np.arctanh(threshold)
    assert 0.99 * exact < model.radius(X)[0] < exact
    assert model.certify(X, None, 0.99 * exact).certified[0]
    assert not model.certify(X, None, 1.01 * exact).certified[0]


@pytest.fixture
def used():
    """A classifier that has compiled and cached all that it can."""
    model = Classifier(MODEL, weights(), InputSpec((1,), (-1, 1)))
    assert_threshold(model, 0)
    return model


def test_every_edit_of_the_variables_takes_full_effect(used, tmp_path):
    used.variables["params"]["layers_2"]["bias"] += np.float32([0, 0.1])
    assert_threshold(used, 0.1)
    used.variables["params"]["layers_2"]["bias"] = held = np.float32([0, 0.2])
    assert_threshold(used, 0.2)
    held[1] = 0.3
    assert_threshold(used, 0.3)
    used.variables = weights(0.4)
    used.save(tmp_path / "model.npz")
    assert_threshold(used, 0.4)
    assert_threshold(lipnets.load(tmp_path / "model.npz"), 0.4)


def test_the_arrays_that_built_a_classifier_are_not_part_of_it():
    given = weights()
    model = Classifier(MODEL, given, InputSpec((1,), (-1, 1)))
    given["params"]["layers_2"]["bias"][1] = 0.4
    assert_threshold(model, 0)


def test_a_new_range_model_or_names_take_full_effect(used):
    used.inputs = InputSpec((1,), (0.25, 1))
    assert used.certify(X, None, 0.7).certified[0]
    used.inputs = InputSpec((1,), (-1, 1))
    assert not used.certify(X, None, 0.7).certified[0]
    used.class_names = ["high", "low"]
    assert used.certify(X, ["high"], 0.1).certified[0]
    used.model = layers.Sequential([layers.Dense(1), layers.Negate(), layers.Dense(2)])
    assert used.certify(X, ["low"], 0.1).certified[0]


def test_a_bad_edit_is_refused_until_it_is_undone(used):
    used.variables["params"]["layers_2"]["bias"] = np.float32([0, np.nan])
    with pytest.raises(UserError, match="bias is not finite"):
        used.certify(X, None, 0.1)
    used.variables, used.class_names = weights(), "abc"
    with pytest.raises(UserError, match="2 logits but 3 class names"):
        used.predict(X)
    used.class_names = "ab"
    assert_threshold(used, 0)


@pytest.mark.parametrize("holder", ["list", "array", "global"])
def test_an_edit_of_what_a_model_is_built_from_takes_full_effect(holder, tmp_path):
    """The prediction is compiled before the edit, and the proof after it."""
    shift = np.zeros(2) if holder == "array" else [0.0, 0.0]

    class Own(models.base.Model):
        def build(self):
            return [layers.Normalize(tuple(shift))]

    net = Own(2) if holder == "global" else layers.Sequential([layers.Normalize(shift)])
    model, x = Classifier(net, {"params": {"scale": 1.0}}, InputSpec((2,))), [[0.6, 0.4]]
    assert model.predict(x) == 0
    for value, winner, exact in ((0.4, 0, 0.3), (-0.4, 1, 0.1)):
        shift[1] = value
        model.save(tmp_path / "model.npz")
        for edited in (model, model.replace(), lipnets.load(tmp_path / "model.npz")):
            assert edited.predict(x) == winner
            assert 0.99 * exact < edited.radius(x, "margin")[0] < exact


@pytest.mark.parametrize(
    "clone",
    [lambda c: pickle.loads(pickle.dumps(c)), copy.deepcopy, Classifier.replace],
    ids=["pickle", "deepcopy", "replace"],
)
def test_a_copy_is_equal_and_independent(used, clone):
    used.config["notes"] = ["a"]
    other = clone(used)
    assert_threshold(other, 0)
    other.variables["params"]["layers_2"]["bias"] = np.float32([0, 0.2])
    other.config["notes"].append("b")
    assert_threshold(other, 0.2)
    assert_threshold(used, 0)
    assert used.config == {"notes": ["a"]}
    named = clone(classifier())
    assert (named.model, named.class_names, named.config) == (classifier().model, CLASSES, {"eps": EPS})
    jax.tree.map(np.testing.assert_array_equal, named.variables, classifier().variables)
    np.testing.assert_array_equal(named.logits(examples()[0]), classifier().logits(examples()[0]))


def test_replace_changes_only_the_copy(used):
    assert_threshold(used.replace(variables=weights(0.2)), 0.2)
    assert_threshold(used, 0)
    with pytest.raises(UserError, match="no range to replace"):
        used.replace(range=(0, 1))

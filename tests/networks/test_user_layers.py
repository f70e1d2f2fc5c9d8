"""Layers that users write: `register`, `check_layer`, integer constants, and what a certificate then says."""

import importlib
from pathlib import Path

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import lipnets
from lipnets import Classifier, InputSpec, UserError, layers
from lipnets.layers import registry
from lipnets.ops import Interval
from lipnets.testing import WrongClaim, check_layer

SPEC, X = InputSpec((3,)), np.float32([[0.9, 0.1, 0.3], [0.2, 0.5, 0.4]])


@pytest.fixture(autouse=True)
def nothing_registered(monkeypatch):
    monkeypatch.setattr(registry, "USER_LAYERS", [])


class Roll(layers.Layer):
    gain: float = 1.0

    @nn.compact
    def forward(self, x, mode):
        order = self.variable("constants", "order", lambda: jnp.roll(jnp.arange(x.shape[1]), 1))
        return x[:, order.value] * self.gain

    def lipschitz(self):
        return abs(self.gain)

    def rounding(self, size):
        return layers.roundoff(size[:, self.get_variable("constants", "order")] * abs(self.gain), 2)


def built(*parts):
    model = layers.Sequential(parts)
    return Classifier(model, model.init(jax.random.key(0), X), SPEC)


def test_a_registered_layer_is_certified_and_named(caplog):
    with pytest.raises(UserError, match=r"Roll, has no proved bounds.*layers\.register"):
        built(Roll()).certify(X, None, 0.1)
    assert layers.register(Roll) is Roll
    check_layer(Roll(0.3), (3,))
    classifier = built(layers.Average([Roll(0.3)]))
    result = classifier.certify(X, [1, 2], 0.1)
    assert (result.certified.tolist(), result.user_layers) == ([True, False], ("Roll",))
    assert "trusting your Roll" in repr(result)
    assert "your own layers: Roll" in caplog.text
    np.testing.assert_allclose(classifier.radius(X), [0.3, 0.05], rtol=2e-3)
    assert built(layers.Negate()).certify(X, None, 0.1).user_layers == ()


def test_its_file_keeps_integers_and_needs_the_class(tmp_path):
    layers.register(Roll)
    built(Roll(-2.0)).save(tmp_path / "m.npz")
    loaded = lipnets.load(tmp_path / "m.npz")
    order = loaded.variables["constants"]["layers_0"]["order"]
    assert (order.dtype, order.tolist()) == (np.int32, [2, 0, 1])
    assert np.array_equal(loaded.logits(X), -2 * X[:, [2, 0, 1]])
    loaded.variables["constants"]["layers_0"]["order"] = np.array([0, 1, 2])
    assert np.array_equal(loaded.logits(X), -2 * X)
    loaded.variables["constants"]["layers_0"]["order"] = np.array([2**32, 1, 2])
    with pytest.raises(UserError, match="do not fit in 32 bits"):
        loaded.logits(X)
    registry.USER_LAYERS.clear()
    with pytest.raises(UserError, match=r"Roll.*whose code is not in the file"):
        lipnets.load(tmp_path / "m.npz")
    moved = layers.register(type("Roll", (Roll,), {"__module__": "elsewhere"}))
    assert type(lipnets.load(tmp_path / "m.npz").model.layers[0]) is moved


def test_a_users_layer_cannot_pass_for_one_of_ours(tmp_path):
    built(layers.register(type("Negate", (Roll,), {}))()).save(tmp_path / "m.npz")
    loaded = lipnets.load(tmp_path / "m.npz")
    assert loaded.certify(X, None, 0).user_layers == ("Negate",)
    assert loaded.logits(X).min() > 0


def test_registering_a_class_admits_neither_its_subclasses_nor_its_children():
    class Mine(layers.Residual):
        pass

    layers.register(Mine)
    layers.register(Roll)
    for layer in (type("Other", (Roll,), {})(), Mine(nn.Dense(3))):
        with pytest.raises(UserError, match="no proved bounds"):
            built(layer).radius(X)


def test_crown_is_not_used_on_a_users_dense_layer():
    mine = layers.register(type("Mine", (layers.Dense,), {}))
    assert built(mine(3), layers.Tanh(), layers.Dense(2)).certify(X, None, 0).method == "interval"


def layer_of(forward, base=layers.Layer, lipschitz=1.0, steps=8, **methods):
    claims = {
        "forward": lambda self, x, mode: forward(x),
        "lipschitz": lambda self: lipschitz,
        "rounding": lambda self, size: layers.roundoff(
            4 * size.max(axis=1, keepdims=True) + 4 + 0 * size, steps
        ),
    }
    return type("Mine", (base,), claims | methods)


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        (nn.Dense, "subclass of lipnets.layers.Layer"),
        (Roll(), "subclass of lipnets.layers.Layer"),
        (type("Mine", (Roll,), {"forward": lambda self, x, mode: 3 * x}), "not state its Lipschitz"),
        (layer_of(abs, rounding=layers.Layer.rounding, base=layers.Negate), "inherits bounds"),
        (type("Mine", (layers.Layer,), {"forward": Roll.forward, "lipschitz": Roll.lipschitz}), "rounding"),
    ],
)
def test_register_refuses_a_layer_without_its_own_claims(kind, message):
    with pytest.raises(UserError, match=message):
        layers.register(kind)


def test_a_layer_that_hides_an_overflow_gets_no_certificate():
    def bounds(self, box):
        return Interval(*(jnp.nan_to_num(side) + jnp.array([[1.0, 0, 0]]) for side in box))

    hiding = layers.register(layer_of(lambda x: x + jnp.array([[1.0, 0, 0]]), bounds=bounds))
    model = layers.Sequential([layers.Negate(), hiding(), layers.Negate()])
    classifier = Classifier(model, {"params": {"scale": 1.0}}, InputSpec((3,), (-np.inf, np.inf)))
    assert np.isinf(classifier.bounds([[1e35, 0, 0]], 0).upper).all()


WRONG = {
    "three times": (layer_of(lambda x: 3 * x), "lipschitz"),
    "one percent": (layer_of(lambda x: 1.01 * x), "lipschitz"),
    "a sum": (layer_of(lambda x: x * 0 + 0.26 * x.sum(axis=1, keepdims=True)), "lipschitz"),
    "a jump": (layer_of(lambda x: 0.5 * x + 0.01 * (x > 0.7)), "lipschitz"),
    "steep far out": (layer_of(lambda x: x + jnp.maximum(x - 200, 0)), "lipschitz"),
    "not increasing": (layer_of(jnp.abs, layers.Increasing), "bounds"),
    "no slack": (
        layer_of(lambda x: 0.3 * x, bounds=lambda self, box: Interval(*(0.3 * s for s in box))),
        "bounds",
    ),
    "claims to be exact": (layer_of(lambda x: 0.3 * x, rounding=lambda self, size: 0 * size), "rounding"),
    "cancels": (layer_of(lambda x: jnp.maximum(x + 1e5, 0) - 1e5), "rounding"),
    "reads the batch": (layer_of(lambda x: (x - x.mean(axis=0, keepdims=True)) / 2), "forward"),
    "NaN": (layer_of(lambda x: 0 * jnp.sqrt(x)), "rounding"),
    "small spread": (
        layer_of(
            jnp.sin,
            spread=lambda self, x, y, r: r / 2,
            bounds=lambda self, box: Interval(0 * box.lower - 2, 0 * box.lower + 2),
        ),
        "spread",
    ),
    "hopeful gaps": (layer_of(jnp.sin, gaps=lambda self, box, labels: 0 * box.lower), "gaps"),
}


@pytest.mark.parametrize("name", WRONG)
def test_check_layer_finds(name):
    kind, claim = WRONG[name]
    with pytest.raises(WrongClaim, match=rf"Mine\.{claim}\(\) is wrong"):
        check_layer(kind(), (4,))


def test_check_layer_tries_other_variables_than_the_first():
    class Gain(Roll):
        @nn.compact
        def forward(self, x, mode):
            return x * self.param("gain", nn.initializers.ones, ())

        def lipschitz(self):
            return 1.0

        def rounding(self, size):
            return layers.roundoff(1000 * size, 1)

    check_layer(Gain(), (2,), variables={"params": {"gain": np.float32(0.7)}})
    with pytest.raises(WrongClaim, match="lipschitz"):
        check_layer(layers.Sequential([Gain()]), (2,))


@pytest.mark.parametrize("name", layers.LAYERS)
@pytest.mark.slow_except("Sort(Dense)?$|Residual|MeanShift|Tanh")
def test_our_layers_pass_the_same_check(name, monkeypatch, caplog):
    for folder in ("families", "certification"):
        monkeypatch.syspath_prepend(Path(__file__).parents[1] / folder)
    suites = (
        importlib.import_module("test_soundness").ALL_LAYERS,
        importlib.import_module("test_family_layers").LAYERS,
    )
    layer, shape = [case for suite in suites for case in suite.values() if type(case[0]).__name__ == name][-1]
    check_layer(layer, shape)
    assert "cannot be checked" not in caplog.text

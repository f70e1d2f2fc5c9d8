"""Every family is 1-Lipschitz, is certified soundly, and trains from the command line by its name."""

import functools
import itertools
import json

import family_oracles  # noqa: F401
import jax
import numpy as np
import oracles
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from soundness import random_variables

import lipnets
from lipnets import Classifier, InputSpec, UserError, cli, models
from lipnets.layers.sequence import split_head

LIPSCHITZ = {
    "sortnet": models.SortNet(3, width=6, depth=3),
    "distance_net": models.DistanceNet(3, width=6, depth=3),
    "general_abs": models.GeneralSortNet(3, width=5, depth=2),
    "general_spline": models.GeneralSortNet(3, width=4, depth=2, activation="spline"),
    "groupsort": models.GroupSortNet(3, width=6, depth=2, group_size=6),
    "maxmin": models.MaxMinNet(3, width=6, depth=3),
    "standard_relu": models.StandardNet(3, width=6, depth=3),
    "standard_spline": models.StandardNet(3, width=6, depth=2, activation="spline"),
}
SCALES = st.sampled_from([1e-30, 1e-3, 0.3, 1.0, 1e3])
SEEDS = st.integers(0, 2**32 - 1)


def test_every_registered_model_without_a_head_is_checked_here():
    def has_head(name):
        model = models.create(name, 2, InputSpec((60, 60, 1)))
        return bool(split_head(model.bind({"params": {"scale": 1.0}}).layers)[1])

    headless = {cls for name, cls in models.MODELS.items() if not has_head(name)}
    assert headless == {type(model) for model in LIPSCHITZ.values()}


@functools.cache
def compiled(name):
    return jax.jit(LIPSCHITZ[name].apply)


@pytest.mark.parametrize("name", LIPSCHITZ)
@settings(max_examples=20)
@given(seed=SEEDS, scale=SCALES, input_scale=SCALES, positive=st.booleans())
def test_models_are_1_lipschitz_for_arbitrary_parameters(name, seed, scale, input_scale, positive):
    """Positive weights and a uniform shift make the inequality tight, so that any stretch would show."""
    model, rng = LIPSCHITZ[name], np.random.default_rng(seed)
    variables = random_variables(model, (3,), rng, scale)
    variables = jax.tree.map(np.abs, variables) if positive else variables
    signs = np.array(list(itertools.product((-1, 1), repeat=3)) * 8)
    first = np.float32(input_scale * rng.normal(size=signs.shape))
    second = np.float32(first + input_scale * signs * rng.choice([0.01, 1, 10], (len(signs), 1)))
    a, b = (np.asarray(compiled(name)(variables, x), float) for x in (first, second))
    rounding = 1e-5 * (scale + input_scale)
    assert (abs(a - b).max(axis=1) <= abs(first - second).max(axis=1) * (1 + 1e-5) + rounding).all()

    exact = [oracles.exact_logits(model, variables, x[0]) for x in (first, second)]
    assert (
        abs(exact[0] - exact[1]).max() <= abs(oracles.rational(first[0]) - oracles.rational(second[0])).max()
    )
    np.testing.assert_allclose(a[0], exact[0].astype(float), atol=rounding)


@pytest.mark.parametrize("name", ["general_spline", "maxmin", "standard_spline"])
def test_exhaustive_search_finds_no_other_class_within_the_radius(name):
    model, rng = LIPSCHITZ[name].clone(inputs=InputSpec((3,), (-2, 2))), np.random.default_rng(1)
    variables, x = random_variables(model, (3,), rng), rng.uniform(-2, 2, (30, 3))
    last = [p for p in variables["params"].values() if isinstance(p, dict) and "bias" in p][-1]
    last["bias"] += (1 if "general" in name else -1) * Classifier(model, variables).logits(x).mean(axis=0)
    classifier = Classifier(model, variables)
    radii, predicted = classifier.radius(x), classifier.predict(x)
    grid = np.array(list(itertools.product(np.linspace(-1, 1, 7), repeat=3)))

    def flips(factor):
        balls = np.clip(x[:, None] + factor * radii[:, None, None] * grid, -2, 2)
        return np.sum(classifier.predict(balls.reshape(-1, 3)).reshape(len(x), -1) != predicted[:, None])

    assert flips(1) == 0
    assert flips(8) > 0, "the search is too weak to notice an inflated radius"


def test_a_distance_net_ignores_rho_and_an_empty_activation_means_the_default():
    options = {**lipnets.config.defaults().model, "width": 4, "depth": 2}
    made = {
        name: models.create(**options | {"name": name}, num_classes=2, inputs=InputSpec((3,)))
        for name in models.MODELS
    }
    assert (made["standard"].activation, made["general_sortnet"].activation) == ("relu", "abs")
    for name in ("distance_net", "distance_net_mlp"):
        sort_layers = [layer for layer in made[name].build() if hasattr(layer, "rho")]
        assert [layer.rho for layer in sort_layers] == [0, 0]
    with pytest.raises(UserError, match="must divide the width"):
        jax.eval_shape(made["groupsort"].clone(group_size=3).init, jax.random.key(0), np.zeros((1, 3)))


@pytest.mark.parametrize(
    ("name", "flag"),
    [
        ("general_sortnet", "model.activation=abs"),
        ("distance_net", "model.rho=0.5"),
        ("distance_net_mlp", "model.head_width=8"),
        ("groupsort", "model.group_size=6"),
        ("maxmin", "model.group_size=5"),
        ("standard", "model.activation=spline"),
    ],
)
@pytest.mark.slow_except("maxmin")
def test_each_family_trains_and_certifies_from_the_command_line(name, flag, tmp_path):
    rng = np.random.default_rng(0)
    labels = rng.integers(0, 2, 640)
    images = np.uint8(rng.integers(0, 60, (640, 2, 3, 1)) + 190 * labels[:, None, None, None])
    np.savez(tmp_path / "data.npz", images=images, labels=labels)
    fields = (
        f"data.dir={tmp_path}/data.npz data.crop=0 eps=0.1 model.name={name} model.width=12 model.depth=2"
    )
    fields += f" train.epochs=8 train.batch_size=32 {flag}"
    run, out = str(tmp_path / "run"), tmp_path / "out"
    assert not cli.main(
        ["train", "--config", "custom", "--workdir", run, *(f"--config.{f}" for f in fields.split())]
    )
    assert not cli.main(["certify", "--workdir", run, "--attack", "none", "--out", str(out)])
    assert json.loads((out / "report.json").read_text())["certified_accuracy"] > 0.9
    assert type(lipnets.load(run).model) is models.MODELS[name]

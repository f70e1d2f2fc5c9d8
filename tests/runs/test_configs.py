"""The shipped configs: the paper's sizes, and a shrunk run of each."""

import json

import jax
import numpy as np
import pytest
from training_runs import train, write_bars

from lipnets import InputSpec, config, models

# An image's side and channels, the classes, and the published number of parameters.
PUBLISHED = {
    "mnist": (28, 1, 10, 82_708_491),
    "mnist_eps03": (28, 1, 10, 82_708_491),
    "cifar10": (32, 3, 10, 120_637_451),
    "cifar10_eps2": (32, 3, 10, 120_637_451),
    "cifar10_mlp": (32, 3, 10, 123_213_323),
    "cifar10_mlp_eps2": (32, 3, 10, 123_213_323),
    "mnist_distance": (28, 1, 10, 82_708_491),
    "cifar10_distance": (32, 3, 10, 120_637_451),
    "tinyimagenet": (64, 3, 200, 170_496_713),
    "tinyimagenet_2x": (64, 3, 200, 170_742_473),
    "imagenet64": (64, 3, 1000, 180_308_969),
    "imagenet64_2x": (64, 3, 1000, 204_147_689),
}


@pytest.mark.parametrize("name", PUBLISHED)
def test_parameter_counts_are_the_published_ones(name):
    side, channels, classes, count = PUBLISHED[name]
    spec = InputSpec((side, side, channels))
    model = models.create(num_classes=classes, inputs=spec, **config.load(name).model)
    shapes = jax.eval_shape(model.init, jax.random.key(0), np.zeros((1, *spec.shape), np.float32))
    assert sum(leaf.size for leaf in jax.tree.leaves(shapes["params"])) == count


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(
            name,
            marks=()
            if name in ("mnist_distance", "cifar10", "tinyimagenet", "imagenet64_2x")
            else pytest.mark.slow,
        )
        for name in config.bundled()
        if not name.startswith(("ernn", "table"))
    ],
)
@pytest.mark.slow_except("^tinyimagenet$")
def test_each_config_runs_shrunk(name, tmp_path):
    side, channels = PUBLISHED.get(name, (32, 1))[:2]
    data = write_bars(tmp_path / "bars.npz", side, channels, train=12, test=3)
    fields = {
        "data.name": "auto",
        "model.width": 4,
        "model.depth": 2,
        "model.head_width": 4,
        "train.batch_size": 4,
    }
    eps = config.load(name).eps
    assert train(tmp_path / "run", data, {**fields, "train.epochs": 1, "eps": eps}, config=name) == 0
    report = json.loads((tmp_path / "run" / "report.json").read_text())
    assert (report["examples"], report["eps"]) == (3, eps)
    assert 0 <= report["certified_accuracy"] <= report["clean_accuracy"] <= 1


def test_custom_ties_theta_to_eps_unless_it_is_set():
    assert config.load("custom", {"eps": "1/4"}).train.theta == 1.0
    assert config.load("custom", {"train.theta": 0.3, "eps": 0.25}).train.theta == 0.3


def test_a_config_file_may_return_only_what_differs(tmp_path):
    (tmp_path / "mine.py").write_text("def get_config():\n    return {'model': {'rho': 0}, 'eps': '8/255'}\n")
    loaded = config.load(tmp_path / "mine.py")
    assert (loaded.model.rho, loaded.eps, loaded.model.width) == (0.0, 8 / 255, 5120)

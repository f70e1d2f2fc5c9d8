"""Replays 32 steps of the SortNet authors' trainer through our objective and optimiser.

trajectory.npz holds numbers from their program (zbh2047/SortNet at fb0fae4), run on a CPU and shrunk as in
`SHRUNK`, on block means of 128 training images. Their side was given our eps, our masks and these weights.
"""

import dataclasses
import itertools
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import traverse_util

import lipnets
from lipnets import InputSpec, config, models
from lipnets.data.catalog import PUBLISHED
from lipnets.layers import masks
from lipnets.training import Recipe

STEPS, BATCH = 32, 64
SHRUNK = {"model.width": 32, "model.head_width": 16, "model.kernel": 4}
SHRUNK |= {"train.ramp_start": 1 / 8, "train.ramp_end": 7 / 8, "train.eps_warmup": 0.5}
LOSS_WITHIN, MEAN_WEIGHT_WITHIN = 1e-4, 1e-5
with np.load(Path(__file__).with_name("trajectory.npz")) as stored:
    THEIRS = dict(stored)


def tree(prefix):
    found = {key.removeprefix(prefix): np.float32(v) for key, v in THEIRS.items() if key.startswith(prefix)}
    return traverse_util.unflatten_dict(found, sep="/")


def replay(case, monkeypatch, **mistake):
    """Each step's loss, accuracy and schedule, and the trained classifier."""
    settings = config.load(case, SHRUNK)
    data = settings.data.name
    x, y = THEIRS[f"{data}/images"], np.int32(THEIRS[f"{data}/labels"])
    inputs = InputSpec(x.shape[1:], **dict(zip(("mean", "std"), PUBLISHED[data].statistics, strict=True)))
    model = models.create(num_classes=10 if data == "cifar10" else 200, inputs=inputs, **settings.model)
    variables = jax.jit(model.init)(jax.random.key(0), x[:1]) | {"params": tree(f"{case}/initial/")}
    recipe = dataclasses.replace(Recipe.from_config(settings), **mistake)
    optimizer = recipe.optimizer(model, variables, STEPS)

    def step(state, inputs):
        (params, moments), (number, survivors) = state, inputs
        layers = itertools.count()
        monkeypatch.setattr(masks, "sample", lambda *_: survivors[next(layers)])
        images, labels = (jnp.asarray(a).reshape(2, BATCH, *a.shape[1:])[number % 2] for a in (x, y))

        def objective(params):
            given = variables | {"params": params}
            return recipe.objective(model, given, images, labels, jax.random.key(0), number / STEPS)

        (loss, (_, logits)), grads = jax.value_and_grad(objective, has_aux=True)(params)
        updates, moments = optimizer.update(grads, moments, params)
        logged = {"loss": loss, "accuracy": (logits.argmax(axis=1) == labels).mean()}
        return (optax.apply_updates(params, updates), moments), logged | recipe.schedule(number / STEPS)

    start = variables["params"], optimizer.init(variables["params"])
    (params, _), logged = jax.lax.scan(step, start, (np.arange(STEPS), np.int32(THEIRS[f"{case}/masks"])))
    return logged, model, variables | {"params": params}, (x, y, settings.eps)


def errors(case, logged, variables):
    """The largest relative error of a loss, and the mean error of a weight. Adam magnifies single ones."""
    ours, theirs = (jax.tree.leaves(each) for each in (variables["params"], tree(f"{case}/final/")))
    weights = np.concatenate([np.ravel(a - b) for a, b in zip(ours, theirs, strict=True)])
    return np.abs(logged["loss"] / THEIRS[f"{case}/steps"][:, 0] - 1).max(), np.abs(weights).mean()


@pytest.mark.parametrize("case", ["cifar10", "tinyimagenet", "tinyimagenet_2x"])
@pytest.mark.slow_except("cifar10")
def test_the_trajectory_is_the_authors(case, monkeypatch):
    logged, model, variables, (x, y, eps) = replay(case, monkeypatch)
    loss_error, weight_error = errors(case, logged, variables)
    assert loss_error < LOSS_WITHIN
    assert weight_error < MEAN_WEIGHT_WITHIN
    _, accuracy, rate, p, mixing, training_eps = THEIRS[f"{case}/steps"].T
    expected = {"accuracy": accuracy, "lr": rate, "p": p, "lambda": mixing}
    if case != "cifar10":  # only a head has a training eps
        expected["train_eps"] = training_eps * model.inputs.std
    for name, values in expected.items():
        np.testing.assert_allclose(logged[name], values, rtol=1e-4, err_msg=name)
    classifier = lipnets.Classifier(model, variables | {"batch_stats": tree(f"{case}/means/")})
    found = classifier.certify(x, y, eps, "interval")
    assert [found.clean_accuracy, found.certified_accuracy] == THEIRS[f"{case}/evaluation"].tolist()


@pytest.mark.parametrize(
    ("case", "mistake"),
    [
        ("cifar10", {"theta": 47 / 255}),
        ("tinyimagenet", {"weight_decay": 0.0}),
        ("tinyimagenet_2x", {"eps": 1 / 255 / 1.1}),  # no overshoot
        pytest.param("cifar10", {"p_end": 900.0}, marks=pytest.mark.slow),
    ],
)
@pytest.mark.slow_except("cifar10")
def test_a_small_mistake_leaves_the_trajectory(case, mistake, monkeypatch):
    logged, _, variables, _ = replay(case, monkeypatch, **mistake)
    loss_error, weight_error = errors(case, logged, variables)
    assert loss_error > LOSS_WITHIN
    assert weight_error > MEAN_WEIGHT_WITHIN

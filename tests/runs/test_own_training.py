"""A user's loss, optimiser and starting point in `fit` and on the command line."""

import json
import re

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from training_runs import train, weights, write_bars

import lipnets
from lipnets import Classifier, InputSpec, UserError, layers, models, training
from lipnets.images import fine_tuning
from lipnets.training import user_parts

X = np.float32(np.random.default_rng(0).uniform(0, 0.2, (48, 3)) + np.eye(3)[np.arange(48) % 3] * 0.8)
Y = np.array(["a", "b", "c"])[np.arange(48) % 3]
SPEC = InputSpec((3,), mean=(0.3,), std=0.5)


def made(model, names="abc"):
    rng = np.random.default_rng(1)
    shapes = jax.eval_shape(model.init, jax.random.key(0), X)
    variables = jax.tree.map(lambda leaf: np.float32(rng.normal(size=leaf.shape)), shapes)
    return Classifier(model, variables, SPEC, list(names))


def squared(weight=1.0):
    return lambda logits, labels: weight * jnp.square(logits - jax.nn.one_hot(labels, 3)).sum(axis=1)


def test_a_step_with_an_own_loss_and_optimiser_is_the_one_worked_out_in_numpy():
    init = made(layers.Sequential([layers.Bias()]))
    bias = np.float64(init.variables["params"]["layers_0"]["bias"])
    tuned = lipnets.fit(
        X, Y, eps=0, init=init, loss=squared(), optimizer=optax.sgd(0.25), epochs=1, batch_size=48
    )
    gradient = 2 * (X + bias - np.eye(3)[np.arange(48) % 3]).mean(axis=0)
    np.testing.assert_allclose(tuned.variables["params"]["layers_0"]["bias"], bias - 0.25 * gradient, 1e-5)
    np.testing.assert_array_equal(init.variables["params"]["layers_0"]["bias"], bias)


def test_own_parts_resume_bit_for_bit_and_other_ones_are_refused(tmp_path, monkeypatch, caplog):
    init = made(models.SortNet(3, width=4, depth=2, inputs=SPEC))

    def fit(name, rate=0.01, **changes):
        optimizer = optax.chain(optax.add_noise(1e-4, 0.5, key=0), optax.inject_hyperparams(optax.adam)(rate))
        parts = {"loss": squared(), "optimizer": optimizer, "init": init, "lambda0": 0} | changes
        return lipnets.fit(X, Y, eps=0.1, epochs=3, batch_size=16, workdir=tmp_path / name, **parts)

    fit("whole")
    fit("paused", max_steps=4)
    for changes, message in (
        ({"loss": squared(2.0)}, "with another loss"),
        ({"loss": "hinge"}, "train.loss was 'own'"),
        ({"rate": 0.02}, "with another optimizer"),
        ({"optimizer": None}, "with an own optimizer"),
        ({"init": lipnets.load(tmp_path / "whole")}, "with another init"),
    ):
        with pytest.raises(UserError, match=f"holds another run.*{message}"):
            fit("paused", **changes)
    fit("paused")
    assert weights(tmp_path / "paused") == weights(tmp_path / "whole")
    monkeypatch.setattr(jax, "__version__", "99")
    fit("paused", rate=0.02)
    assert "its optimizer cannot be compared" in caplog.text


def test_a_digest_sees_arrays_late_rates_and_gradients_but_no_names():
    def weighted(last):
        table = np.float32([*np.ones(999), last])
        return user_parts.loss_digest(lambda z, y: jnp.asarray(table)[y] * z.sum(axis=1), 1000)

    def late(rate):
        schedule = optax.piecewise_constant_schedule(0.1, {10**6: rate})
        return user_parts.optimizer_digest(optax.sgd(schedule), {"w": jnp.ones(2)})

    def named(z, y):
        return z.sum(axis=1)

    assert weighted(2) == weighted(2) != weighted(3)
    assert late(0.5) == late(0.5) != late(0.1)
    plain, stopped = lambda a, b: a.sum(axis=1), lambda a, b: jax.lax.stop_gradient(a).sum(axis=1)
    assert (
        user_parts.loss_digest(named, 2)
        == user_parts.loss_digest(plain, 2)
        != user_parts.loss_digest(stopped, 2)
    )


@pytest.mark.parametrize(
    "model",
    [
        models.SortNet(3, width=3, depth=2, inputs=SPEC),
        models.SortNetMLP(3, width=3, depth=1, head_width=3, inputs=SPEC),
        layers.Sequential([layers.SortDense(3), layers.MeanShift(), layers.SortDense(3), layers.Bias()]),
    ],
    ids=["sortnet", "head", "layers"],
)
def test_known_classes_keep_their_logits_and_new_ones_keep_the_hidden_layers(model):
    init, key = made(model), jax.random.key(0)
    fewer = Classifier(*fine_tuning.adapted(init, ["c", "a"], key), SPEC)
    np.testing.assert_allclose(fewer.logits(X), init.logits(X)[:, [2, 0]], 1e-6)
    other = Classifier(*fine_tuning.adapted(init, ["a", "b", "d"], key), SPEC)
    same = jax.tree.map(np.array_equal, other.variables["params"], init.variables["params"])
    kept = [all(same[name].values()) for name in sorted(same) if name != "scale"]
    assert (kept[0], kept[-1]) == (True, False)


def test_train_init_fine_tunes_onto_other_classes_and_follows_a_moved_file(tmp_path, capsys):
    init = Classifier(
        model := models.SortNet(2, width=8, depth=2, inputs=InputSpec((6, 6, 1), mean=(0.1,), std=0.7)),
        jax.jit(model.init)(jax.random.key(5), np.zeros((1, 6, 6, 1))),
        class_names=["cat", "dog"],
    )
    for name in ("first.npz", "moved.npz"):
        init.save(tmp_path / name)
    bars, run = write_bars(tmp_path / "bars.npz"), tmp_path / "run"
    fields = {"train.init": tmp_path / "first.npz", "train.lr": 1e-6}
    assert train(run, bars, fields) == 2
    assert "has width=8, so it cannot take 16" in capsys.readouterr().err
    fields["model.width"] = 8
    assert train(run, bars, fields | {"train.max_steps": 2}) == 0
    assert train(run, bars, fields | {"train.init": ""}) == 2
    assert train(run, bars, fields | {"train.init": tmp_path / "moved.npz"}) == 0
    tuned = lipnets.load(run)
    assert (tuned.class_names, tuned.inputs.std, tuned.config["model"]["depth"]) == (("0", "1", "2"), 0.7, 2)
    np.testing.assert_allclose(
        *(c.variables["params"]["layers_1"]["weight"] for c in (tuned, init)), atol=1e-4
    )
    assert "Constant answer: 34.33%" in capsys.readouterr().out
    assert json.loads((run / "report.json").read_text())["constant_accuracy"] == 23 / 67


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"loss": lambda z, y: z.mean()}, r"one float per example, shape \[7\]; got float32\[\]"),
        ({"loss": lambda z, y: z[:, :1]}, "one float per example"),
        ({"loss": lambda z, y: np.asarray(z)[:, 0]}, "written with jax.numpy"),
        ({"loss": 3}, "loss must be"),
        ({"loss": squared(), "theta": 1}, "theta would have no effect"),
        ({"optimizer": optax.adam}, "must be an Optax transformation"),
        ({"optimizer": optax.polyak_sgd()}, "must need nothing else"),
        ({"optimizer": optax.sgd(1), "lr": 1}, "lr would have no effect"),
        ({"init": 3}, "init must be a Classifier"),
        ({"init": True, "width": 9}, "has width=4, so it cannot take 9"),
        ({"init": True, "model": "maxmin"}, "has name='sortnet'"),
        ({"init": True, "model": models.SortNet(3)}, "this one differs"),
        ({"init": True, "x": X[:, :2]}, r"shape \[3\], but these are \[2\]"),
        ({"init": True, "range": (-1, 2)}, "the data's range"),
    ],
)
def test_mistakes_are_refused_before_training(options, message, tmp_path):
    if options.get("init") is True:
        options = options | {"init": made(models.SortNet(3, width=4, depth=2, inputs=SPEC))}
    with pytest.raises(UserError, match=message):
        lipnets.fit(**{"x": X, "y": Y, "eps": 0.1, "workdir": tmp_path / "run"} | options)
    assert not (tmp_path / "run").exists()


def test_calibration_centres_every_layer_though_the_examples_are_sorted_by_class():
    init = made(models.SortNet(3, width=4, depth=3, inputs=SPEC))
    x = X[np.argsort(Y)]
    variables = training.calibrate(init.model, init.variables, x, batch_size=24)
    for layer in init.model.bind(variables).layers[:5]:
        x = layer(x)
    assert abs(x).max() > 0.3
    np.testing.assert_allclose(x.mean(axis=0), 0, atol=0.02)


def test_a_recipe_checks_its_fields():
    with pytest.raises(UserError, match="theta must be above 0"):
        training.Recipe(theta=0)
    assert training.Recipe(eps="1/4").eps == 0.25


@pytest.mark.slow
def test_an_ensemble_is_fine_tuned_onto_other_classes_and_its_folder_knows_its_branches(tmp_path):
    members = [made(models.SortNet(3, width=width, depth=2, inputs=SPEC)) for width in (4, 5)]
    init, kept = lipnets.ensemble(members), Y != "b"
    tuned = lipnets.fit(
        X[kept], Y[kept], eps=0.1, init=init, class_names=["a", "c"], epochs=40, lr=0.2, workdir=tmp_path
    )
    assert tuned.class_names == ("a", "c")
    assert tuned.certify(X[kept], Y[kept], 0.1).certified.all()
    assert not init.certify(X[kept], Y[kept], 0.1).certified.all()
    name = tuned.config["model"]["name"]
    assert re.match(r"Average\(branches=\(\[Normalize.*features=4.*\], \[.*features=5.*\]\)\)$", name)

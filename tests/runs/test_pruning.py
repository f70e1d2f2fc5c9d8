"""`model.fan_in`: the cuts against NumPy, and pruned runs that pause, resume and take a user's parts."""

import shutil
from types import SimpleNamespace

import jax
import numpy as np
import optax
import pytest
from test_devices import free_address, on_loopback
from training_runs import arguments, finish, metrics, spawn, train, weights

import lipnets
from lipnets import InputSpec, UserError, config, data, models
from lipnets.images.task import ImageTask
from lipnets.runs import forecast
from lipnets.training import loop
from lipnets.training.pruning import Pruning, cut_steps

RNG = np.random.default_rng(0)
Y = np.arange(64) % 2
X = np.float32(RNG.uniform(0, 0.1, (64, 16)) + (np.arange(16) == 11) * Y[:, None])  # one column tells
# Of 12 steps, the cuts come before steps 3 and 6.
SPARSE = {"model.fan_in": 4, "train.prune_start": 0.25, "train.prune_end": 0.5}


def small_task(**parts):
    fields = {"model.width": 6, "train.epochs": 12, "train.batch_size": 64, **SPARSE}
    return ImageTask(config.load("custom", fields), data.from_arrays(X, Y), **parts)


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        ((100, 0.1, 0.3, 3), [(0, 0), (10, 32), (20, 16), (30, 8)]),
        ((100, 0.1, 0.3, 1), [(0, 0), (30, 8)]),
        ((100, 1.0, 1.0, 3), [(0, 0), (99, 8)]),
        ((100, 0.0, 0.0, 2), [(0, 0), (1, 8)]),
        ((1, 0.1, 0.3, 2), [(0, 0), (0, 8)]),
    ],
)
def test_the_fan_in_falls_geometrically_and_always_arrives(schedule, expected):
    pruning = Pruning(models.SortNet(2, width=4, inputs=InputSpec((64,))), 8, (64,), cut_steps(*schedule))
    assert [(stage.first_step, stage.model.fan_in) for stage in pruning.stages] == expected


@pytest.mark.parametrize("own", [False, True])
def test_two_cuts_keep_each_neurons_best_inputs_with_their_weights_and_moments(own):
    task = small_task(optimizer=optax.sgd(0.1, momentum=0.9) if own else None)
    dense = jax.tree.map(lambda leaf: RNG.uniform(size=leaf.shape).astype(leaf.dtype), loop.template(task))
    cut = task.pruning.cut(task.pruning.cut(dense, 3), 6)
    assert jax.tree.map(np.shape, cut) == jax.tree.map(np.shape, loop.template(task, 7))
    moments = optax.tree.get(dense.opt_state, "nu")
    for name, count in (("layers_1", 4), ("layers_3", 4)):
        index = cut.others["constants"][name]["index"]
        assert [set(row) for row in index] == [set(row.argsort()[-count:]) for row in moments[name]["weight"]]
        before, after = (
            [leaf for path, leaf in jax.tree.leaves_with_path((s.params, s.opt_state)) if name in str(path)]
            for s in (dense, cut)
        )
        assert len(after) == 3
        for old, new in zip(before, after, strict=True):
            np.testing.assert_array_equal(new, old[np.arange(6)[:, None], index])
    np.testing.assert_array_equal(cut.params["layers_5"]["weight"], dense.params["layers_5"]["weight"])


def test_a_pruned_run_resumes_bit_for_bit_in_every_stage_and_compiles_once_for_each(
    bars, tmp_path, monkeypatch
):
    traces, loss = [], ImageTask.loss
    monkeypatch.setattr(ImageTask, "loss", lambda *args: traces.append(1) or loss(*args))
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    assert train(whole, bars, SPARSE) == 0
    assert len(traces) == 3
    assert lipnets.load(whole).variables["constants"]["layers_3"]["index"].shape == (16, 4)
    for pause, fan_in in ((3, 0), (7, 4)):  # just before a cut, and just after one
        assert train(broken, bars, SPARSE | {"train.max_steps": pause}) == 0
        assert lipnets.load(broken).model.fan_in == fan_in
    shutil.rmtree(broken / "checkpoints" / "7" / "state")  # the one before it belongs to the middle stage
    assert train(broken, bars, SPARSE) == 0
    assert (weights(broken), metrics(broken)) == (weights(whole), metrics(whole))


@pytest.mark.slow
def test_two_processes_resume_between_the_cuts_and_prune_as_two_devices_do(bars, tmp_path):
    whole, broken, address = tmp_path / "whole", tmp_path / "broken", free_address()
    assert train(whole, bars, SPARSE) == 0
    assert train(broken, bars, SPARSE | {"train.max_steps": 4}) == 0
    argv = [*arguments(broken, bars, SPARSE), "--coordinator", address, "--processes", "2", "--process-id"]
    results = [finish(p) for p in [spawn([*argv, i], devices=1, env=on_loopback(address)) for i in "01"]]
    assert [code for code, _ in results] == [0, 0], results
    found, expected = (lipnets.load(folder).variables for folder in (broken, whole))
    jax.tree.map(np.testing.assert_array_equal, found["constants"], expected["constants"])
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-3), found, expected)


@pytest.mark.slow
def test_pruning_finds_the_input_that_matters_and_a_sparse_model_is_fine_tuned_as_it_is():
    sparse = lipnets.fit(
        X, Y, eps=0.1, width=6, depth=2, fan_in=2, prune_cuts=1, epochs=60, optimizer=optax.adam(0.1)
    )
    index = np.asarray(sparse.variables["constants"]["layers_1"]["index"])
    assert (index == 11).any(axis=1).sum() >= 4  # by chance, one neuron in eight
    assert sparse.certify(X, Y, 0.1).certified.all()
    tuned = lipnets.fit(X, Y, eps=0.1, init=sparse, epochs=2)
    np.testing.assert_array_equal(tuned.variables["constants"]["layers_1"]["index"], index)
    further = ImageTask(config.load("custom", {"model.fan_in": 1}), data.from_arrays(X, Y), init=sparse)
    assert [stage.model.fan_in for stage in further.pruning.stages] == [2, 1]
    with pytest.raises(UserError, match="has fan_in=2, so it cannot take 3"):
        lipnets.fit(X, Y, eps=0.1, init=sparse, fan_in=3)


def test_an_optimiser_whose_state_cannot_be_cut_is_refused():
    with pytest.raises(UserError, match="cannot be pruned"):
        small_task(optimizer=optax.adafactor(0.1, min_dim_size_to_factor=2))


def test_the_forecast_prices_each_stage(monkeypatch):
    task, spent = small_task(), []

    def step(state, batch):
        spent.append(task.pruning.fan_in(state.params))
        return state, None

    monkeypatch.setattr(forecast, "time", SimpleNamespace(perf_counter=lambda: sum(spent)))
    dense = jax.tree.map(lambda leaf: np.ones(leaf.shape, leaf.dtype), loop.template(task))
    found = forecast.measure(task, step, loop.start(task, dense), range(1, 12))
    assert found.seconds(1, 12) == pytest.approx(2 * 16 + 3 * 8 + 6 * 4)

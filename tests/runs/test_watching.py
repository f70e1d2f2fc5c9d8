"""What a run tells of itself as it goes: its metrics, and callbacks."""

import json
import math

import jax
import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from training_runs import TINY, metrics, weights

from lipnets import UserError, config
from lipnets.images.task import ImageTask
from lipnets.runs import driver
from lipnets.training import loop


@pytest.fixture
def settings(bars):
    return config.load("custom", TINY | {"data.dir": bars})


def test_the_schedule_and_the_speed_are_logged_as_strict_json_and_for_tensorboard(unbroken, settings):
    lines = (unbroken / "metrics.jsonl").read_text().splitlines()
    rows, train = [json.loads(line, parse_constant=pytest.fail) for line in lines], settings.train
    for row in rows:
        done = (row["step"] - 1) / rows[-1]["step"]
        ramped = (done - train.ramp_start) / (train.ramp_end - train.ramp_start)
        assert row["lr"] == pytest.approx(train.lr * (1 + math.cos(math.pi * done)) / 2, rel=1e-4)
        assert row["lambda"] == pytest.approx(train.lambda0 * 0.01**ramped, rel=1e-4)
        assert row["p"] == pytest.approx(8 * 125**ramped, rel=0.13)  # it is rounded
        assert row["examples_per_second"] * row["seconds"] == pytest.approx(4 * 48, rel=0.2)
    assert rows[-1]["train_eps"] == pytest.approx(1.1 * settings.eps)
    events = EventAccumulator(str(unbroken / "tensorboard")).Reload()
    for name in rows[0].keys() - {"epoch", "step", "time", "format_version"}:
        assert [event.value for event in events.Scalars(name)] == pytest.approx([row[name] for row in rows])


def test_the_gradient_norms_are_those_of_the_whole_batch(settings):
    task = ImageTask(settings)
    state = loop.start(task)
    grads = loop.to_host(
        jax.pmap(lambda *args: loop.gradients(task, *args)[0], loop.AXIS)(state, task.batch(0))
    )
    ((_, readings),) = loop.run(task, state, range(1))
    norms = readings.gradient_norms()
    assert norms["grad_norm/layers_1"] == pytest.approx(np.linalg.norm(grads["layers_1"]["weight"]), rel=1e-4)
    flat = np.concatenate([leaf.ravel() for leaf in jax.tree.leaves(grads)])
    assert norms["grad_norm"] == pytest.approx(np.linalg.norm(flat), rel=1e-4)


def test_a_callback_pauses_a_run_and_a_failing_one_loses_nothing(unbroken, settings, tmp_path):
    seen, settings.log.checkpoint_epochs = [], 0
    outcome = driver.train(
        settings, tmp_path, ImageTask, callbacks=[lambda row: row["epoch"] == 0, seen.append]
    )
    assert (outcome.step, outcome.report, outcome.signal) == (4, None, 0)
    with pytest.raises(KeyError):
        driver.train(settings, tmp_path, ImageTask, callbacks=[seen.append, lambda row: row["misspelt"]])
    assert driver.train(settings, tmp_path, ImageTask, callbacks=[seen.append]).report
    assert [row["loss"] for row in seen] == [row["loss"] for row in metrics(unbroken)]
    assert (weights(tmp_path), metrics(tmp_path)) == (weights(unbroken), metrics(unbroken))
    with pytest.raises(UserError, match="list of functions"):
        driver.train(settings, tmp_path, ImageTask, callbacks=print)

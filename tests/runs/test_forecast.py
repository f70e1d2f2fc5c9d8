"""What a run says before its first step. The forecast is checked on a mock clock."""

import logging
import re
from types import SimpleNamespace

import jax.numpy as jnp
import pytest
from flax import struct
from training_runs import train

from lipnets.images import advice
from lipnets.runs import forecast, preflight


@struct.dataclass
class State:
    step: jnp.ndarray


@pytest.mark.parametrize(("unit", "most_trials"), [(0.01, 28), (10, 4)])
def test_the_forecast_follows_a_cost_that_falls_over_the_schedule(unit, most_trials, monkeypatch):
    spent = []

    def cost(number):
        return unit * (4 - 3 * number / 30_000)

    def step(state, batch):
        spent.append(cost(int(state.step[0])) if spent else 99)  # the first call compiles
        return state, None

    monkeypatch.setattr(forecast, "time", SimpleNamespace(perf_counter=lambda: sum(spent)))
    steps = range(6000, 30_000)
    found = forecast.measure(
        SimpleNamespace(batch=int, pruning=None), step, State(jnp.zeros(1, jnp.int32)), steps
    )
    assert len(spent) == most_trials
    for part in (steps, range(22_000, 30_000)):
        assert found.seconds(part.start, part.stop) == pytest.approx(sum(map(cost, part)), rel=1e-3)


def test_the_forecast_in_words():
    assert forecast.Forecast(range(195_000), (6.0, 2.0)).describe(20, 195) == (
        "Forecast: 9.0 days for the whole schedule of 195,000 steps (13.0 minutes an epoch), "
        "without saving and evaluating. This run pauses at step 20."
    )


def test_a_run_names_its_data_its_device_and_the_whole_schedule(bars, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(advice, "WIDE", 16)
    assert train(tmp_path, bars, {"train.max_steps": 2}) == 0
    expected = (
        r"on 2 x cpu \(\w+ kernels\).*Read custom: 200 training, 67 test images of 6 x 6"
        r".*accuracy stays at chance, 33%.*an even guess, 1\.10"
        r".*Forecast: .* for the whole schedule of 12 steps.*pauses at step 2\."
    )
    assert re.search(expected, capsys.readouterr().err, re.DOTALL)


def test_a_run_from_python_says_it_without_a_log(capsys, caplog):
    with caplog.at_level(logging.WARNING, "lipnets"):
        preflight.say("Training on 100% of it.")
    assert capsys.readouterr().err == "Training on 100% of it.\n"

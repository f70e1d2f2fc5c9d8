"""One seed gives one run on any number of devices and processes."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from test_faults import HOLD
from training_runs import arguments, finish, metrics, spawn, train, wait_for, write_bars

import lipnets


def free_address():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{probe.getsockname()[1]}"


def on_loopback(address):
    """JAX's coordinator would listen on every interface."""
    return {"JAX_COORDINATOR_BIND_ADDRESS": address}


def one_step(bars, out, devices, processes):
    command = [sys.executable, Path(__file__).with_name("one_step.py"), bars, out]
    env = {**os.environ, "JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices)}
    address = free_address()
    peers = [[address, str(processes), str(i)] for i in range(processes)] if processes > 1 else [[]]
    for process in [subprocess.Popen(command + peer, env=env | on_loopback(address)) for peer in peers]:
        assert finish(process)[0] == 0
    return dict(np.load(out))


@pytest.fixture(scope="module")
def on_one_device(bars, tmp_path_factory):
    return one_step(bars, tmp_path_factory.mktemp("step") / "one.npz", 1, 1)


@pytest.mark.parametrize(("devices", "processes"), [(2, 1), (4, 1), (2, 2)])
@pytest.mark.slow_except("2-1")
def test_a_step_agrees_with_one_device(devices, processes, on_one_device, bars, tmp_path):
    results = one_step(bars, tmp_path / "step.npz", devices, processes)
    assert results.keys() == on_one_device.keys()
    for name, expected in on_one_device.items():
        assert expected.any(), name
        tolerance = 0 if name.startswith("exact") else 2e-4 * abs(expected).max()
        np.testing.assert_allclose(results[name], expected, rtol=0, atol=tolerance, err_msg=name)


@pytest.mark.slow
def test_two_processes_resume_stop_together_and_hand_back(bars, unbroken, tmp_path):
    """Two devices, then two processes that one SIGTERM stops, then two processes to the end."""
    workdir, unused = tmp_path / "run", tmp_path / "unused"
    assert train(workdir, bars, {"train.max_steps": 5}) == 0

    def pair(**options):
        joining = ["--coordinator", free_address(), "--processes", "2", "--process-id"]
        options["env"] = on_loopback(joining[1])
        folders = enumerate((workdir, unused))
        return [
            spawn([*arguments(folder, bars), *joining, str(i)], devices=1, **options) for i, folder in folders
        ]

    processes = pair(prelude=HOLD.replace('"held"', "f'held{sys.argv[-1]}'"))
    try:
        wait_for((tmp_path / "held1").exists, processes[1])
        processes[1].send_signal(signal.SIGTERM)
    finally:
        (tmp_path / "go").touch()
        results = [finish(process) for process in processes]
    assert [code for code, _ in results] == [128 + signal.SIGTERM] * 2, results
    assert "Paused at step 8 " in results[0][1]

    results = [finish(process) for process in pair()]
    assert [code for code, _ in results] == [0, 0], results
    assert not unused.exists(), "only process 0 writes"
    assert [row["loss"] for row in metrics(workdir)] == pytest.approx(
        [r["loss"] for r in metrics(unbroken)], rel=0.05
    )
    report, data = json.loads((workdir / "report.json").read_text()), np.load(bars)
    result = lipnets.load(workdir).certify(data["x_test"], data["y_test"], report["eps"])
    assert (report["clean_accuracy"], report["certified_accuracy"]) == (
        result.clean_accuracy,
        result.certified_accuracy,
    )


@pytest.mark.slow
def test_a_run_resumes_on_another_device_count(bars, tmp_path):
    assert train(tmp_path, bars, {"train.max_steps": 5}) == 0
    code, output = finish(spawn(arguments(tmp_path, bars), devices=1))
    assert code == 0, output
    assert "Resuming at step 5 " in output
    assert [row["epoch"] for row in metrics(tmp_path)] == [0, 1, 2]


@pytest.mark.parametrize(
    "difference", ["config", *(pytest.param(name, marks=pytest.mark.slow) for name in ("data", "no data"))]
)
@pytest.mark.slow
def test_processes_that_differ_are_all_refused(difference, bars, tmp_path):
    overrides, message = {
        "config": ({"train.lr": 0.5}, r"train.lr is [\d.]+ on process 0 and 0.5 on process 1.*--independent"),
        "data": ({"data.dir": write_bars(tmp_path / "other.npz", seed=1)}, "the data's fingerprint is"),
        "no data": ({"data.dir": tmp_path / "none"}, "On process 1: .*none"),
    }[difference]
    address = free_address()
    joining = ["--coordinator", address, "--processes", "2", "--process-id"]
    processes = [
        spawn([*arguments(tmp_path / "run", bars, own), *joining, str(i)], 1, env=on_loopback(address))
        for i, own in enumerate(({}, overrides))
    ]
    for code, output in [finish(process) for process in processes]:
        assert code == 2, output
        assert re.search(message, output), output
    assert not (tmp_path / "run").exists()


def test_a_batch_that_the_devices_cannot_share_is_told_the_nearest_size(monkeypatch):
    monkeypatch.setattr("jax.device_count", lambda: 3)
    with pytest.raises(lipnets.UserError, match="Set it to 513"):
        lipnets.training.hosts.check_batch_size(512)

"""Real processes that are signalled, killed or starved of disk, and then resumed."""

import random
import signal
import time

import pytest
from training_runs import arguments, contents, finish, metrics, spawn, train, wait_for, weights

# Holds the run after its sixth step, until the file `go` appears beside the run folder.
HOLD = """
import pathlib, sys, time
from lipnets.training import strides
strides.MOST_STEPS = 2
from lipnets.runs.progress import Progress
beside = pathlib.Path(sys.argv[sys.argv.index("--workdir") + 1]).parent
def hold(self, done, loss):
    if done == 6:
        (beside / "held").touch()
        while not (beside / "go").exists():
            time.sleep(0.01)
Progress.step = hold
"""
# Dies when the second checkpoint's files are written but not yet renamed into place.
KILL_IN_SAVE = """
import os, signal, sys
def watch(event, args):
    if event == "os.rename" and str(args[1]).endswith("checkpoints/8"):
        os.kill(os.getpid(), signal.SIGKILL)
sys.addaudithook(watch)
"""
# From the sixth step on, no file can grow past 1000 bytes: writes fail as they do on a full disk.
FILL_DISK = """
import resource
from lipnets.training import strides
strides.MOST_STEPS = 2
from lipnets.runs.progress import Progress
Progress.step = lambda self, done, loss: done == 6 and resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
"""


def assert_resumes(workdir, bars, unbroken, step, capsys):
    assert train(workdir, bars) == 0
    assert f"Resuming at step {step} " in capsys.readouterr().err
    assert (weights(workdir), metrics(workdir)) == (weights(unbroken), metrics(unbroken))
    assert {path.name for path in (workdir / "checkpoints").iterdir()} == {"8", "12"}


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
@pytest.mark.slow_except("15")
def test_a_signal_saves_and_a_second_process_is_refused(number, bars, unbroken, tmp_path, capsys):
    workdir = tmp_path / "run"
    process = spawn(arguments(workdir, bars), prelude=HOLD)
    try:
        wait_for((tmp_path / "held").exists, process)
        before = contents(workdir)
        assert train(workdir, bars) == 2
        assert "Another process" in capsys.readouterr().err
        assert contents(workdir) == before
        process.send_signal(number)
    finally:
        (tmp_path / "go").touch()
        code, output = finish(process)
    assert code == 128 + number, output
    assert (workdir / "model.npz").exists()
    assert_resumes(workdir, bars, unbroken, 6, capsys)


def test_a_kill_in_mid_save_costs_one_checkpoint_and_frees_the_lock(bars, unbroken, tmp_path, capsys):
    code, output = finish(spawn(arguments(tmp_path, bars), prelude=KILL_IN_SAVE))
    assert code == -signal.SIGKILL, output
    assert len(metrics(tmp_path)) == 2
    assert_resumes(tmp_path, bars, unbroken, 4, capsys)


def test_a_full_disk_is_named_and_loses_no_checkpoint(bars, unbroken, tmp_path, capsys):
    code, output = finish(spawn(arguments(tmp_path, bars), prelude=FILL_DISK))
    assert code == 2, output
    assert "File too large" in output
    assert f"Cannot write {tmp_path}" in output
    assert "Traceback" not in output
    assert_resumes(tmp_path, bars, unbroken, 4, capsys)


@pytest.mark.slow
def test_twenty_kills_at_random_moments_change_nothing(bars, tmp_path):
    fields, rng, run = {"train.epochs": 400}, random.Random(0), tmp_path / "killed"
    assert finish(spawn(arguments(tmp_path / "whole", bars, fields)))[0] == 0
    for _ in range(20):
        process = spawn(arguments(run, bars, fields))
        # Most of a short run is its start, so wait until it trains and saves.
        assert any(line.startswith("epoch") or "Finished" in line for line in process.stdout)
        time.sleep(rng.uniform(0, 0.2))
        process.kill()
        assert finish(process)[0] == -signal.SIGKILL
    assert finish(spawn(arguments(run, bars, fields)))[0] == 0
    assert (weights(run), metrics(run)) == (weights(tmp_path / "whole"), metrics(tmp_path / "whole"))

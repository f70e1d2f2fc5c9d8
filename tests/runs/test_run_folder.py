"""What a run leaves, how it resumes, and what it refuses."""

import json
import os
import shutil
import struct

import jax.numpy as jnp
import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from training_runs import contents, metrics, train, weights, write_bars

import lipnets
from lipnets import cli
from lipnets.cli.train import run_name
from lipnets.images.task import ImageTask
from lipnets.runs import folder


def logged_losses(workdir):
    events = EventAccumulator(str(workdir / "tensorboard"), purge_orphaned_data=False).Reload()
    return [(event.step, event.value) for event in events.Scalars("loss")]


def test_a_run_learns_and_its_report_is_its_models(unbroken, bars):
    report, rows = json.loads((unbroken / "report.json").read_text()), metrics(unbroken)
    assert [row["epoch"] for row in rows] == [0, 1, 2]
    assert rows[-1]["loss"] < rows[0]["loss"]
    data = np.load(bars)
    result = lipnets.load(unbroken).certify(data["x_test"], data["y_test"], 0.02)
    assert report["certified_accuracy"] == result.certified_accuracy > 0.6
    assert report["clean_accuracy"] == result.clean_accuracy
    assert (report["format_version"], report["task"], report["examples"]) == (3, "images", 67)
    assert (unbroken / "curves.png").read_bytes().startswith(b"\x89PNG")


def test_pausing_evaluating_and_moving_the_data_change_nothing(unbroken, bars, tmp_path):
    workdir = tmp_path / "run"
    assert train(workdir, bars, {"train.max_steps": 6}) == 0
    assert not (workdir / "report.json").exists()
    assert lipnets.load(workdir).class_names == ("0", "1", "2")
    assert train(workdir, shutil.copy(bars, tmp_path / "moved.npz"), {"log.eval_epochs": 2}) == 0
    assert weights(workdir) == weights(unbroken)
    rows = metrics(workdir)
    assert 0 <= rows[1].pop("test_certified_accuracy") <= rows[1].pop("test_clean_accuracy")
    assert rows == metrics(unbroken)
    assert logged_losses(workdir) == [(r["epoch"], np.float32(r["loss"])) for r in rows]


def test_the_step_is_traced_once_whether_new_or_resumed(bars, tmp_path, monkeypatch):
    traces, loss = [], ImageTask.loss
    monkeypatch.setattr(ImageTask, "loss", lambda *args: traces.append(1) or loss(*args))
    for count, max_steps in enumerate((6, 0), 1):
        assert train(tmp_path, bars, {"train.max_steps": max_steps, "data.validation": 0.2}) == 0
        assert len(traces) == count
    assert "validation_certified_accuracy" in json.loads((tmp_path / "report.json").read_text())


def test_the_stored_means_are_the_inference_networks(bars, tmp_path):
    assert train(tmp_path, bars, {"data.crop": 0, "train.batch_size": 200, "train.epochs": 2}) == 0
    classifier, x = lipnets.load(tmp_path), np.load(bars)["x_train"] / np.float32(255)
    for layer in classifier.model.bind(classifier.variables).layers[:5]:
        x = layer(x)
    assert abs(x).max() > 0.1
    np.testing.assert_allclose(x.mean(axis=0), 0, atol=1e-4)


def test_another_config_or_other_data_is_refused_and_nothing_changes(unbroken, bars, tmp_path, capsys):
    before = contents(unbroken)
    assert train(unbroken, bars, {"model.rho": 0.2}) == 2
    assert "model.rho was 0.1, now 0.2" in capsys.readouterr().err
    assert train(unbroken, write_bars(tmp_path / "other.npz", seed=1)) == 2
    assert "data differs" in capsys.readouterr().err
    assert train(unbroken, bars) == 0
    assert "certified accuracy" in capsys.readouterr().out
    assert contents(unbroken) == before


def test_a_folder_of_other_results_is_refused(bars, tmp_path, capsys):
    (tmp_path / "report.json").write_text("mine")
    assert train(tmp_path, bars) == 2
    assert "holds report.json but no config.json" in capsys.readouterr().err
    assert (tmp_path / "report.json").read_text() == "mine"


@pytest.mark.parametrize("what", ["loss", "weight"])
def test_nan_stops_the_run_and_keeps_the_last_good_checkpoint(
    what, unbroken, bars, tmp_path, monkeypatch, capsys
):
    loss = ImageTask.loss

    def poisoned(task, variables, batch, key, step):
        value, (stats, means) = loss(task, variables, batch, key, step)
        if what == "loss":
            return value, (stats, {**means, "loss": jnp.where(step == 5, jnp.nan, value)})
        return value * jnp.where(step == 7, jnp.nan, 1), (stats, means)

    with monkeypatch.context() as patch:
        patch.setattr(ImageTask, "loss", poisoned)
        assert train(tmp_path, bars) == 2
    assert "The checkpoint of step 4 is kept" in capsys.readouterr().err
    assert train(tmp_path, bars) == 0
    assert (weights(tmp_path), metrics(tmp_path)) == (weights(unbroken), metrics(unbroken))


def test_checkpoints_by_time_hold_a_partial_epoch(unbroken, bars, tmp_path, monkeypatch):
    batch = ImageTask.batch
    with monkeypatch.context() as patch:
        patch.setattr("lipnets.training.strides.MOST_STEPS", 2)
        patch.setattr(ImageTask, "batch", lambda task, step: batch(task, step) if step < 6 else 1 / 0)
        with pytest.raises(ZeroDivisionError):
            train(tmp_path, bars, {"log.checkpoint_epochs": 0, "log.checkpoint_minutes": 1e-9})
    assert {path.name for path in (tmp_path / "checkpoints").iterdir()} == {"4", "6"}
    assert train(tmp_path, bars) == 0
    assert (weights(tmp_path), metrics(tmp_path)) == (weights(unbroken), metrics(unbroken))


def test_a_run_goes_on_from_the_checkpoint_before_a_damaged_one(unbroken, bars, tmp_path, capsys):
    workdir = shutil.copytree(unbroken, tmp_path / "thesis [2026]" / "run")
    (workdir / "report.json").unlink()
    largest = max((workdir / "checkpoints/12/state").glob("*/0*"), key=lambda path: path.stat().st_size)
    largest.write_bytes(bytes(largest.stat().st_size))
    assert train(workdir, bars) == 0
    output = capsys.readouterr().err
    assert "differ from their digest" in output
    assert "Resuming at step 8 " in output
    assert (weights(workdir), metrics(workdir)) == (weights(unbroken), metrics(unbroken))


def test_a_read_only_run_is_shown_if_it_is_finished(unbroken, bars, tmp_path, monkeypatch, capsys):
    workdir, access = shutil.copytree(unbroken, tmp_path / "run"), os.access
    (workdir / ".lock").unlink()
    # Permissions do not bind root, who runs the tests in a container.
    monkeypatch.setattr(os, "access", lambda path, *rest: path != workdir and access(path, *rest))
    assert train(workdir, bars) == 0
    assert not (workdir / ".lock").exists()
    (workdir / "report.json").unlink()
    assert train(workdir, bars) == 2
    assert "is read-only" in capsys.readouterr().err


def test_a_damaged_checkpoint_or_a_newer_format_is_named(unbroken, bars, tmp_path, capsys):
    workdir = shutil.copytree(unbroken, tmp_path / "run")
    (workdir / "report.json").unlink()
    for path in (workdir / "checkpoints").glob("*/state/step/0"):
        path.write_bytes(b"")
    assert train(workdir, bars) == 2
    assert "is damaged" in capsys.readouterr().err
    (workdir / folder.CONFIG).write_text('{"format_version": 99}')
    assert train(workdir, bars) == 2
    assert "Upgrade lipnets" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("argv", "message"),
    [
        ([], "--config"),
        (["--config", "configs/missing.py"], "no config file configs/missing.py"),
        (["--config", "quikstart"], "Did you mean quickstart?"),
        (["--config.model.widht=3", "--config", "quickstart"], "Did you mean model.width?"),
        (["--config", "quickstart", "--config.model.rho=1"], "model.rho must be in [0, 1)"),
        (["--config", "quickstart", "--config.eps", "-0.1"], "eps must be at least 0"),
        (["--config", "quickstart", "--config.eps=8"], "8/255"),
        (["--config", "quickstart", "--config.eps"], "needs a value"),
        (["--config", "quickstart", "--config.train.epochs=1.5"], "whole number"),
        (["--config", "quickstart", "--config.data.flip=maybe"], "true or false"),
        (["--config", "quickstart", "--config.model.name=resnet"], "one of sortnet"),
        (["--config", "quickstart", "--config.train.batch_size=33"], "2 devices cannot share"),
        (["--config", "quickstart", "--processes=2"], "--coordinator"),
        (["--config", "mnist_cpu", "--config.data.dir=nowhere"], "nowhere"),
        (["--config", "mnist_cpu", "--config.data.dir=cut"], "train-images-idx3-ubyte"),
        (["--config", "typo.py"], "typo.py, line 4"),
    ],
)
def test_mistakes_exit_with_2_and_their_cause(argv, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "typo.py").write_text(
        "import lipnets\ndef get_config():\n  c = lipnets.config.defaults()\n  c.esp = 1"
    )
    (tmp_path / "cut").mkdir()
    for split in ("train", "t10k"):
        (tmp_path / f"cut/{split}-images-idx3-ubyte").write_bytes(
            struct.pack(">4i", 2051, 2, 28, 28) + bytes(900)
        )
        (tmp_path / f"cut/{split}-labels-idx1-ubyte").write_bytes(struct.pack(">2i", 2049, 2) + b"\0\1")
    assert cli.main(["train", *argv]) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "runs").exists()


def test_default_folders_differ_by_the_overrides_that_matter(bars, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    flags = [f"data.dir={bars}", "seed=3", "model.width=4", "model.depth=3", "train.max_steps=1"]
    assert cli.main(["train", "--config", "custom", *(f"--config.{flag}" for flag in flags)]) == 0
    assert [path.name for path in (tmp_path / "runs").iterdir()] == ["custom,model.width=4,seed=3"]
    assert run_name("a", {"data.name": "tfds:x/y"}) != run_name("a", {"data.name": "tfds:x:y"})

"""`configs`, `info`, `--help`, and what is said before a run starts."""

import logging
import os
import re
import subprocess
import sys

import pytest
from training_runs import train, write_bars

from lipnets import cli, config
from lipnets.images import advice


def test_configs_lists_every_preset_with_a_result(capsys):
    assert cli.main(["configs"]) == 0
    entries = dict(re.findall(r"^(\w+): (.*(?:\n    .*)*)", capsys.readouterr().out, re.MULTILINE))
    assert sorted(entries) == sorted(config.bundled())
    order = ["quickstart", "mnist_cpu", "mnist"]
    assert [name for name in entries if name in order] == order
    without = [name for name, text in entries.items() if not re.search(r"\d%|NMI|Unrun", text)]
    assert without == ["custom", "table"]  # these are for your own data


def test_info_names_the_kernels_and_the_reason(capsys, monkeypatch):
    monkeypatch.setenv("LIPNETS_BACKEND", "xla")
    assert cli.main(["info"]) == 0
    text = capsys.readouterr().out
    assert "xla (set by LIPNETS_BACKEND)" in text
    assert "2 x cpu" in text
    assert "need an NVIDIA GPU" in text


@pytest.mark.parametrize("command", cli.COMMANDS)
def test_help_is_short(command, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "100")
    with pytest.raises(SystemExit, match="0"):
        cli.main([command, "--help"])
    assert 3 < len(capsys.readouterr().out.splitlines()) < 45


def test_a_model_that_cannot_fit_is_refused_before_anything_is_written(tmp_path, capsys):
    assert train(tmp_path / "run", write_bars(tmp_path / "bars.npz"), {"model.width": 10**7}) == 2
    assert re.search(r"needs over 1,600,\d{3}.\d GB", capsys.readouterr().err)
    assert not (tmp_path / "run").exists()


def test_a_long_run_on_a_cpu_is_pointed_to_the_small_presets(tmp_path, capsys):
    assert cli.main(["train", "--config=tinyimagenet", f"--config.data.dir={tmp_path / 'none'}"]) == 2
    assert re.search("sized for a GPU.*does not exist", capsys.readouterr().err, re.DOTALL)
    assert train(tmp_path / "run", write_bars(tmp_path / "bars.npz"), {"train.max_steps": 1}) == 0
    assert capsys.readouterr().err.count("884 parameters") == 1


@pytest.mark.parametrize(("steps", "warned"), [(351, False), (100_000, True)])
def test_only_an_early_pause_spares_that_warning(steps, warned, caplog):
    advice.warn_if_long(config.load("mnist", {"train.max_steps": steps}))
    assert ("sized for a GPU" in caplog.text) == warned


def test_only_the_papers_configs_get_that_warning(caplog):
    for name in (name for name in config.bundled() if config.load(name).task == "images"):
        caplog.clear()
        advice.warn_if_long(chosen := config.load(name))
        assert bool(caplog.records) == (chosen.model.width >= 2048), name


def test_a_closed_pipe_ends_a_command_quietly():
    read, write = os.pipe()
    os.close(read)
    code = "import sys; from lipnets.cli import main; sys.exit(main(['configs']))"
    done = subprocess.run([sys.executable, "-c", code], stdout=write, stderr=subprocess.PIPE)
    os.close(write)
    assert (done.returncode, done.stderr) == (141, b"")


def test_the_version(capsys):
    assert cli.main(["--version"]) == 0
    assert re.fullmatch(r"lipnets \d+\.\d+\S*\n", capsys.readouterr().out)


def test_a_command_leaves_the_log_level_as_it_was(caplog):
    caplog.set_level(logging.ERROR, "lipnets")
    assert cli.main(["configs"]) == 0
    assert logging.getLogger("lipnets").level == logging.ERROR

"""Every shell command in the README, the docs and the configs' docstrings, at small size.

A command is run as it is written, in an empty folder, on files that stand in for the ones that it names.
Only the config is shrunk, after the run folder has been named. A command of any other kind fails here until
it is given a way to run, or a reason in `OTHER_PROGRAMS` or `reason_not_to_run`.
"""

import argparse
import csv
import json
import re
import sys
from pathlib import Path

import onnx
import pytest
from documented import (
    COMMANDS,
    OTHER_PROGRAMS,
    ROOT,
    spans,
)
from small_benchmarks import RESULTS, SMALLEST, TOO_LARGE, run_script
from stand_ins import TINY, checkpoint, data_at, option, provided, training_of, write_data
from stand_ins import shell as shell
from stand_ins import trained as trained

import lipnets
from lipnets import cli, config
from lipnets.cli.flags import split_overrides
from lipnets.images import torch_import


def settings(args):
    """The config that these arguments ask for."""
    rest, overrides = split_overrides(args)
    name = option(rest, "--config").replace("NAME", "quickstart")
    return config.load(ROOT / name if name.endswith(".py") else name, overrides)


def reason_not_to_run(found):
    """The flags of our own commands are checked all the same."""
    if not found.ours:
        return OTHER_PROGRAMS.get(found.program)
    if found.slurm or option(found.args, "--coordinator"):
        return "needs SLURM or several hosts"
    if found.args[:1] == ("paper",) and "--help" not in found.args:
        return "tests/commands/test_paper_command.py runs it"
    if found.args[1:2] == ("mnist",) and not found.benchmark:
        return "tests/classifier/test_pretrained.py runs it"
    if found.benchmark:
        return "needs PyTorch" if "torch" in str(found) else TOO_LARGE.get(found.benchmark)
    if found.args[:2] == ("train", "--config") and len(found.args) == 3:
        is_the_papers = settings(found.args).model.width == config.defaults().model.width
        return "tests/runs/test_configs.py runs it" if is_the_papers else None
    return None


def is_quick(found):
    """Each other model or data set costs seconds of compilation."""
    if found.benchmark:
        return False
    if found.args[0] == "train" and "--help" not in found.args:
        return found.args[2:] in (("configs/quickstart.py",), ("configs/ernn_certified.py",))
    return all(re.match(r"runs/(quickstart|ernn_certified|\*)", w) for w in found.args if "runs/" in w)


# What the docs promise


def first_column(page, heading):
    """The names in the first column of the first table under a heading."""
    section = (ROOT / "docs" / page).read_text("utf-8").split(f"{heading}\n", 1)[1]
    table = re.search(r"(^\|.*\n)+", section, re.MULTILINE)[0]
    return {name for row in table.splitlines() for name in spans(row.split("|")[1])}


def names(folder):
    return {path.name + "/" * path.is_dir() for path in folder.iterdir() if not path.name.startswith(".")}


def check_train(found, trained):
    args = tuple(word.replace("NAME", "quickstart") for word in found.args)
    if start := option(args, "--config.train.init"):
        args = (*args, f"--config.train.init={trained(training_of(Path(start).name))[1]}")
    chosen, run = trained(args, found.environment)
    results = {
        "images": set(),
        "embedding": {"embeddings.csv"},
        "matching": {"matches.csv"},
        "graphs": {"predictions.csv", "fold-1.npz"},
    }
    promised = first_column("training.md", "## The run folder") | results.get(
        chosen.task, {"predictions.csv"}
    )
    if chosen.task == "table":
        promised = {"config.json", "model.npz", "report.json"}
    assert names(run) >= promised - ({"report.json"} if chosen.train.max_steps else set())
    assert chosen.task != "images" or names(run) <= promised | {"search.json", "linear.npz"}
    assert run.name.split(",")[0] == Path(option(args, "--workdir") or option(args, "--config")).stem
    assert lipnets.load(run).config["task"] == chosen.task


def check_certify(args, printed):
    out = Path(printed.rsplit(" in ", 1)[1].strip())
    report = json.loads((out / "report.json").read_text())
    assert out.parent == Path(option(args, "--workdir") or next((w for w in args if "runs/" in w), "."))
    if report["task"] not in ("embedding", "matching"):  # which have scores, and no examples
        assert len((out / "examples.csv").read_text().splitlines()) == 1 + report["examples"]
    if report["task"] == "images":
        assert names(out) == {"report.json", "report.html", "examples.csv"}
        assert set(report) <= first_column("certify.md", "### The keys of report.json")
        assert ("attacked_accuracy" in report) == ("--attack" in args or "--audit" in args)


# The tests


def test_every_command_is_run_or_has_a_reason():
    runnable = {"lipnets", *(f"benchmarks/{name}" for name in SMALLEST)}
    assert [str(c) for c in COMMANDS if c.program not in runnable and not reason_not_to_run(c)] == []
    assert {c.args[0] for c in COMMANDS if c.program == "lipnets"} >= set(cli.COMMANDS)


class Parsed(Exception):
    """Ends a command once it has accepted its flags."""


@pytest.mark.parametrize("found", [c for c in COMMANDS if c.ours and "--help" not in c.args], ids=str)
def test_the_flags_parse(found, monkeypatch):
    def stop_after(parse):
        def parse_and_stop(*args):
            parse(*args)
            raise Parsed

        return parse_and_stop

    for name in ("parse_args", "parse_intermixed_args"):
        monkeypatch.setattr(argparse.ArgumentParser, name, stop_after(getattr(argparse.ArgumentParser, name)))
    args = ["nodes" if word == "TASK" else word for word in found.args]
    with pytest.raises(Parsed):
        run_script(found.benchmark, args, monkeypatch) if found.benchmark else cli.main(args)
    if option(args, "--config"):
        settings(args)  # refuses an unknown field, and a value of the wrong type


@pytest.mark.usefixtures("shell")
@pytest.mark.parametrize(
    "found",
    [
        pytest.param(c, id=str(c), marks=() if is_quick(c) else pytest.mark.slow)
        for c in COMMANDS
        if c.program == "lipnets" and not reason_not_to_run(c)
    ],
)
def test_the_command_runs(found, trained, monkeypatch, capsys):
    name = found.args[0]
    if "--help" in found.args:
        with pytest.raises(SystemExit, match=r"^0$"):
            sys.exit(cli.main(found.args))
        assert capsys.readouterr().out.startswith("usage: lipnets")
        return
    if name == "train":
        check_train(found, trained)
        return
    args = [each for word in found.args for each in provided(word, trained)]
    if name == "compress":
        args += ["--fan-in", "4"]
    if name == "import":
        chosen = settings(args)
        monkeypatch.setattr(torch_import, "read_checkpoint", lambda _: checkpoint(chosen))
        args += [f"--config.{k}={v}" for k, v in (TINY | {"data.dir": data_at("", chosen)}).items()]
    capsys.readouterr()
    assert cli.main(args) == 0
    printed, out = capsys.readouterr().out, option(args, "--out") or ""
    if name == "certify":
        check_certify(args, printed)
    elif name == "predict":
        rows = list(csv.DictReader((Path(out).read_text() if out else printed).splitlines()))
        assert rows
        assert all(row["class"] and float(row["radius"]) >= 0 and not row["error"] for row in rows)
    elif out.endswith(".onnx"):
        onnx.checker.check_model(out)
    elif name in ("export", "import", "compress"):
        assert len(lipnets.load(out or f"{Path(args[1]).stem}.npz").class_names) == 10
    elif name == "summarize":
        assert names(Path("runs")) >= {"summary.csv", "summary.png"}
    else:
        expected = {"configs": config.bundled(), "info": ["devices", "kernels in use"]}[name]
        assert [word for word in expected if word not in printed] == []


@pytest.mark.slow
@pytest.mark.usefixtures("shell")
@pytest.mark.parametrize(
    "found", [c for c in COMMANDS if c.benchmark in SMALLEST and not reason_not_to_run(c)], ids=str
)
def test_the_benchmark_runs(found, trained, monkeypatch, capfd):
    args = [each for word in found.args for each in provided("nodes" if word == "TASK" else word, trained)]
    data = Path("data").absolute()
    if found.benchmark in ("graph_sets.py", "graph_votes.py", "tables.py"):  # each has data of its own
        args = [word for word in args if word not in ("--data", "DIR", "FILE", "PATH")]
    elif found.benchmark == "ibp.py":
        args += ["--dir", str(write_data(data, args[0], count=200))]
    elif found.benchmark == "families.py":
        args += ["--data", str(write_data(data, "mnist", count=400))]
    elif found.benchmark == "kernels.py" and option(args, "--model"):
        source = lipnets.load(option(args, "--model")).config["data"]
        args += ["--data", source["name"], "--data-dir", source["dir"]]
    capfd.readouterr()
    run_script(found.benchmark, [*args, *SMALLEST[found.benchmark].split()], monkeypatch)
    printed = " ".join(capfd.readouterr().out.replace("|", " ").split())
    assert re.search(RESULTS[found.benchmark].replace("#", r"\d[\d,]*(\.\d+)?"), printed), printed
    assert " nan" not in printed

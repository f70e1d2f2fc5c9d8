"""Every shell command in the README, the docs and the configs' docstrings, at small size.

A command is run as it is written, in an empty folder, on files that stand in for the ones that it names.
Only the config is shrunk, after the run folder has been named. A command of any other kind fails here until
it is given a way to run, or a reason in `OTHER_PROGRAMS` or `reason_not_to_run`.
"""

import argparse
import csv
import glob
import json
import re
import runpy
import shutil
import sys
from pathlib import Path

import datasets
import graph_files
import jax
import numpy as np
import onnx
import pytest
from documented import (
    COMMANDS,
    OTHER_PROGRAMS,
    ROOT,
    spans,
)

import lipnets
from lipnets import cli, config
from lipnets.classifier import torch_import
from lipnets.cli.flags import split_overrides
from lipnets.estimators import train_command
from lipnets.runs import driver

TINY = {"model.width": 8, "model.depth": 2, "model.head_width": 4, "train.epochs": 2, "train.batch_size": 8}
# These flags are appended, and so replace the documented ones.
SMALLEST = {
    "certify.py": "--repeats 1",
    "certify_memory.py": "--side 8 --counts 2 4",
    "data_memory.py": "--images 200 --scratch .",
    "edge_attacks.py": "--nodes 200",
    "families.py": "--only maxmin --eps 0.1 --set model.width=8 train.epochs=1 train.batch_size=8",
    "graph_scale.py": "--nodes 400",
    "graph_sets.py": "--seeds 1 --episodes 2 --set model.width=8 train.epochs=1 graph.folds=2",
    "graph_votes.py": "--name auto --seeds 1 --only structure --set train.epochs=1 train.batch_size=8",
    "graphs.py": "--seeds 1 --only ERNN GCN --set model.width=8 train.epochs=1 train.batch_size=8",
    "ibp.py": "--epochs 1 --channels 2 --hidden 4",
    "ibp_plot.py": "",
    "kernels.py": "--batch 32 --width 16 --p 8 --seconds 0.001",
    "onnx_export.py": "",
    "predict_memory.py": "--counts 10 20",
    "rounding_cost.py": "",
    "tables.py": "--folds 1 --effort 0.05 --rows 60 --fits 1",
    "train_step.py": "--steps 1 " + " ".join(f"--config.{field}={value}" for field, value in TINY.items()),
}
# What each prints last, or else a row of its table without the bars. `#` stands for a number.
RESULTS = {
    "certify.py": "# s # x inference",
    "certify_memory.py": "4 images: # MB, # times the first",
    "data_memory.py": "takes # times the anonymous memory",
    "edge_attacks.py": "`nea` 200 # # # #",
    "families.py": "maxmin 0.1 # 1 # #",
    "graph_scale.py": "400 # diffused # # #",
    "graph_sets.py": "clean # ± #",
    "graph_votes.py": "structure # ± #",
    "graphs.py": "ERNN # ± #",
    "ibp.py": "#% clean, #% certified",
    "ibp_plot.py": r"IBP.* \[\(#, #\)",
    "kernels.py": "# # #.* peak memory of the process: # GB",
    "onnx_export.py": "ONNX's radius over it: median #, most #",
    "predict_memory.py": "20 files: # MB",
    "rounding_cost.py": "# points lost",
    "tables.py": "mean of the sets with folds # # # #|width_penalty=1 -?# -?# #|60 1 # # #",
    "train_step.py": "# m?s a step, #|mean of all steps: # s, # x",
}
TOO_LARGE = {
    "cuda_counts.py": "takes minutes",
    "cuda_sparse.py": "takes minutes",
    "gpu_check.py": "takes minutes, even with --small",
    "impossibility.py": "has no smaller size",
    "presets.py": "trains whole presets, in processes of their own",
}


def option(args, *flags):
    """The value of the last of these flags, in either spelling."""
    words = [part for word in args for part in (word.split("=", 1) if word.startswith("--") else [word])]
    return next((words[i + 1] for i in reversed(range(len(words) - 1)) if words[i] in flags), None)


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


# What the commands name


def images(shape, count=20):
    return datasets.examples(count, shape, classes=10)


def write_data(folder, name, task="images", count=20):
    """A tiny data set for this `data.name` and task, in the format that a user would have."""
    ring = graph_files.lines((i, (i + step) % 40) for i in range(40) for step in (1, 2))
    if task in ("nodes", "votes", "embedding"):
        return graph_files.write(
            folder, edges=ring, labels=graph_files.lines((i, i // 20) for i in range(40))
        )
    if task == "matching":
        return graph_files.write(
            folder, edges1=ring, edges2=ring, anchors=graph_files.lines((i, i) for i in range(40))
        )
    if task == "graphs":  # twelve graphs of one edge
        return graph_files.write(
            folder,
            **{
                "TOY_A.txt": graph_files.lines((i, i + 1) for i in range(1, 24, 2)),
                "TOY_graph_indicator.txt": graph_files.lines([1 + i // 2] for i in range(24)),
                "TOY_graph_labels.txt": graph_files.lines([i % 2] for i in range(12)),
            },
        )
    if name == "auto":
        return datasets.write_class_folders(folder, images((8, 8, 1), count), names="0123456789")
    write, shape = {
        "mnist": (datasets.write_idx, (8, 8, 1)),
        "mnist_sample": (datasets.write_idx, (8, 8, 1)),
        "cifar10": (datasets.write_cifar, (32, 32, 3)),
        "tinyimagenet": (datasets.write_tiny_imagenet, (64, 64, 3)),
        "imagenet64": (datasets.write_imagenet64, (64, 64, 3)),
    }[name]
    return write(folder, images(shape, count), images(shape, count))


def write_table(path):
    rows = (
        f"{i},{i * 37 % 11 * 500},{'hot' if i > 25 else 'fine'}\n" for i in (7 * n % 53 for n in range(80))
    )
    path.write_text("".join(["celsius,pascal,state\n", *rows]))
    return path


def data_at(written, chosen):
    """Stands in for a documented `data.dir`, as an archive if that is one."""
    folder = write_data(Path("data").absolute(), chosen.data.name, chosen.task)
    for suffix, kind in ((".zip", "zip"), (".tar.gz", "gztar")):
        if written.endswith(suffix):
            return shutil.make_archive(str(folder), kind, folder)
    return str(folder)


def shrink_training(patch):
    """Makes `lipnets train` tiny, and always gives it local data. Returns the list of its runs."""
    train, fit_table, runs = driver.train, train_command.run, []

    def shrunk(chosen, workdir):
        fields = TINY | {"graph.folds": 2, "train.max_steps": min(chosen.train.max_steps, 3)}
        if chosen.data.dir or chosen.task == "images":  # a graph task generates its own
            fields["data.dir"] = data_at(chosen.data.dir, chosen)
        runs.append((chosen, workdir))
        return train(config.override(chosen, fields), workdir)

    def of_a_table(chosen, workdir, overridden):
        fields = {"data.dir": str(write_table(Path("table.csv").absolute())), "table.target": "state"}
        runs.append((chosen, workdir))
        return fit_table(config.override(chosen, fields | {"table.effort": 0.05}), workdir, overridden)

    patch.setattr(driver, "train", shrunk)
    patch.setattr(train_command, "run", of_a_table)
    return runs


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """Runs a training command, once however often it is asked for. Returns its config and its folder."""
    done = {}

    def run(args, environment=()):
        if (args, environment) not in done:
            home = tmp_path_factory.mktemp("trained")
            (home / "configs").symlink_to(ROOT / "configs")
            with pytest.MonkeyPatch.context() as patch:
                patch.chdir(home)
                runs = shrink_training(patch)
                assert cli.main(args) == 0
            [(chosen, workdir)] = runs
            done[args, environment] = chosen, home / workdir
        return done[args, environment]

    return run


def training_of(name):
    """The documented command that fills `runs/NAME`."""
    trainings = (c.args for c in COMMANDS if c.program == "lipnets" and c.args[0] == "train")
    named = (args for args in trainings if option(args, "--workdir") == f"runs/{name}")
    return next(named, ("train", "--config", f"configs/{name}.py"))


def provided(word, trained):
    """Makes the file or run that a word names, and returns what a shell would make of the word."""
    word = {"RUN": "runs/quickstart"}.get(word, word)
    if word.startswith("runs/"):
        name = re.match(r"runs/(\w*)", word)[1] or "quickstart"
        run = trained(training_of(name))[1]
        # A pattern for a sweep matches the folders that overrides are given.
        shutil.copytree(run, f"runs/{name},seed=1" if "," in word else f"runs/{name}", dirs_exist_ok=True)
    elif word.removesuffix(".npz") in config.bundled() and word.endswith(".npz"):
        run = trained(("train", "--config", f"configs/{word.removesuffix('.npz')}.py"))[1]
        assert cli.main(["export", str(run)]) == 0
    elif word == "plant.csv":
        write_table(Path(word))
    elif word.endswith("/"):
        write_data(Path(word), "auto")
    return sorted(glob.glob(word)) or [word]


def checkpoint(chosen):
    """The authors' layout of a tiny SortNet. No file is read."""
    inputs, width = {"mnist": 784, "cifar10": 3072}[chosen.data.name], TINY["model.width"]
    shapes = {
        "scalar": (1,),
        "fc_dist.0.weight": (width, inputs),
        "fc_dist.0.mean_shift.running_mean": (width,),
        "fc_dist.1.weight": (10, width),
        "fc_dist.1.bias": (10,),
    }
    return {name: np.ones(shape, np.float32) for name, shape in shapes.items()}


@pytest.fixture
def shell(found, tmp_path, monkeypatch):
    """An empty folder, and the command's environment."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "configs").symlink_to(ROOT / "configs")
    for assignment in found.environment:
        monkeypatch.setenv(*assignment.split("=", 1))
    if found.environment:  # the variables are read while a function is traced
        jax.clear_caches()
    yield
    if found.environment:
        jax.clear_caches()


def run_script(name, args, patch):
    path = str(ROOT / "benchmarks" / name)
    patch.syspath_prepend(ROOT / "benchmarks")
    patch.setattr(sys, "argv", [path, *args])
    with jax.numpy_rank_promotion("allow"):  # JAX's default, which a script would have
        runpy.run_path(path, run_name="__main__")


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
    assert chosen.task != "images" or names(run) <= promised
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
    elif found.benchmark == "graphs.py":
        args[1] = str(write_data(data, "auto", task=args[0]))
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

"""Tiny files and runs that stand in for those that the documented commands name."""

import glob
import re
import shutil
from pathlib import Path

import datasets
import graph_files
import jax
import numpy as np
import pytest
from documented import (
    COMMANDS,
    ROOT,
)

from lipnets import cli, config
from lipnets.estimators import kind as tables
from lipnets.images import kind as image_kind
from lipnets.runs import driver

TINY = {"model.width": 8, "model.depth": 2, "model.head_width": 4, "train.epochs": 2, "train.batch_size": 8}


def option(args, *flags):
    """The value of the last of these flags, in either spelling."""
    words = [part for word in args for part in (word.split("=", 1) if word.startswith("--") else [word])]
    return next((words[i + 1] for i in reversed(range(len(words) - 1)) if words[i] in flags), None)


def images(shape, count=20):
    return datasets.examples(count, shape, classes=10)


def write_data(folder, name, task="images", count=20):
    """A tiny data set for this `data.name` and task, in the format that a user would have."""
    ring = graph_files.lines(((i + step) % 40, i) for i in range(40) for step in (1, 2))
    if task in ("nodes", "votes", "embedding"):
        return graph_files.write(
            folder, edges=ring, labels=graph_files.lines((i, i // 20) for i in range(40))
        )
    if task == "matching":
        return graph_files.write(
            folder, edges1=ring, edges2=ring, anchors=graph_files.lines((i, i) for i in range(40))
        )
    if task == "graphs":  # twelve graphs of one edge, of two kinds
        return graph_files.write(
            folder,
            **{
                "TOY_A.txt": graph_files.lines((i, i + 1) for i in range(1, 24, 2)),
                "TOY_graph_indicator.txt": graph_files.lines([1 + i // 2] for i in range(24)),
                "TOY_node_labels.txt": graph_files.lines([i // 2 % 2] for i in range(24)),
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
    train, load_data, fit_table, runs = driver.train, image_kind.load_data, tables.train, []

    def for_a_search(chosen):
        fields = {"data.dir": data_at(chosen.data.dir, chosen), "train.effort": 0.01}
        return load_data(config.override(chosen, fields))

    def shrunk(chosen, workdir, create):
        runs.append((chosen, workdir))
        if chosen.train.effort:  # the search has its data and its size already
            return train(chosen, workdir, create)
        fields = TINY | {"graph.folds": 2, "train.max_steps": min(chosen.train.max_steps, 3)}
        if chosen.data.dir or chosen.task == "images":  # a graph task generates its own
            fields["data.dir"] = data_at(chosen.data.dir, chosen)
        return train(config.override(chosen, fields), workdir, create)

    def of_a_table(chosen, workdir, overridden):
        fields = {"data.dir": str(write_table(Path("table.csv").absolute())), "table.target": "state"}
        runs.append((chosen, workdir))
        return fit_table(config.override(chosen, fields | {"table.effort": 0.05}), workdir, overridden)

    patch.setattr(driver, "train", shrunk)
    patch.setattr(image_kind, "load_data", for_a_search)
    patch.setattr(tables, "train", of_a_table)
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

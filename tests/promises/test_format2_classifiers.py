"""Sparse and nested classifiers of format version 2 must open in every release. Never write them again."""

import dataclasses
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from training_runs import metrics, train

import lipnets

HERE = Path(__file__).parent


def version(path):
    with np.load(path) as stored:
        return json.loads(stored["header"].tobytes())["format_version"]


@pytest.mark.parametrize("name", ["sparse.npz", "ensemble.npz"])
def test_a_stored_classifier_gives_the_same_answers(name, tmp_path):
    model = lipnets.load(HERE / "format2" / name)
    x = dict(np.load(HERE / "format1" / "bars.npz"))["x_test"]
    with np.load(HERE / "format2" / "classifier_outputs.npz") as outputs:
        for method in ("logits", "probabilities", "radius"):
            np.testing.assert_allclose(getattr(model, method)(x), outputs[f"{name} {method}"], 1e-3, 1e-5)
    model.save(tmp_path / name)
    assert version(tmp_path / name) == version(HERE / "format2" / name) == 2


@pytest.mark.parametrize(("resize", "expected"), [(False, 1), (True, 2)])
def test_a_file_takes_the_lowest_version_that_describes_it(resize, expected, tmp_path):
    model = lipnets.load(HERE / "format1" / "mlp.npz")
    model.replace(inputs=dataclasses.replace(model.inputs, resize=resize)).save(tmp_path / "model.npz")
    assert version(tmp_path / "model.npz") == expected


def test_a_run_that_was_paused_between_its_cuts_resumes(tmp_path, capsys):
    run = shutil.copytree(HERE / "format2" / "pruned_run", tmp_path / "run")
    cuts = {"model.fan_in": 4, "train.prune_start": 0.25, "train.prune_end": 0.6}
    assert lipnets.load(run).model.fan_in == 12
    assert train(run, HERE / "format1" / "bars.npz", cuts) == 0
    assert "Resuming at step 5 of 12" in capsys.readouterr().err
    assert lipnets.load(run).model.fan_in == 4
    assert metrics(run)[-1]["loss"] < metrics(run)[0]["loss"]

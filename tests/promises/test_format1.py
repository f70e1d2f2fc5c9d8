"""What users stored in format version 1 must open in every release. Never write `format1/` again."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from training_runs import metrics, train

import lipnets
from lipnets import cli

STORED = Path(__file__).parent / "format1"


@pytest.mark.parametrize("name", ["run", "mlp.npz"])
def test_a_stored_classifier_gives_the_same_logits(name):
    model = lipnets.load(STORED / name)
    with np.load(STORED / "bars.npz") as bars, np.load(STORED / "outputs.npz") as outputs:
        np.testing.assert_allclose(model.logits(bars["x_test"]), outputs[name], atol=1e-5)
    assert model.class_names == ("0", "1", "2")


def test_a_stored_graph_model_gives_the_same_outputs():
    model = lipnets.load(STORED / "graph.npz")
    with np.load(STORED / "outputs.npz") as outputs:
        np.testing.assert_allclose(model.outputs(np.eye(6)), outputs["graph.npz"], atol=1e-9)
    assert model.node_ids == tuple("012345")


def test_a_paused_run_resumes(tmp_path, capsys):
    run = shutil.copytree(STORED / "run", tmp_path / "run")
    assert train(run, STORED / "bars.npz") == 0
    assert "Resuming at step 6 of 12" in capsys.readouterr().err
    first, *later = metrics(run)
    assert (first, len(later)) == (metrics(STORED / "run")[0], 2)
    assert later[-1]["loss"] < first["loss"]


def test_a_paused_graph_run_resumes(tmp_path, capsys):
    run = shutil.copytree(STORED / "graph_run", tmp_path / "run")
    small = ("model.width=4", "train.epochs=2", "train.batch_size=8", f"data.dir={STORED / 'ring'}")
    assert (
        cli.main(["train", "--config=ernn_nodes", f"--workdir={run}", *(f"--config.{s}" for s in small)]) == 0
    )
    assert "Resuming at step 50 of 100" in capsys.readouterr().err
    first, second = metrics(run)
    assert second["loss"] < first["loss"]


# Where the search of crown ends depends on the last bits of the arithmetic, in that release too.
@pytest.mark.parametrize(("method", "within"), [("margin", 1e-3), ("interval", 1e-3), ("crown", 2e-2)])
@pytest.mark.parametrize("name", ["run", "mlp.npz"])
def test_a_stored_model_proves_the_same_radii(name, method, within):
    model = lipnets.load(STORED / name)
    with (
        np.load(STORED / "bars.npz") as bars,
        np.load(STORED / "radii.npz") as radii,
    ):
        np.testing.assert_allclose(
            model.radius(bars["x_test"], method), radii[f"{name} {method}"], rtol=within
        )

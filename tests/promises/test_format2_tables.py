"""Models of tables of format version 2 must open in every release. Never write them again."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import lipnets
from lipnets import cli

HERE = Path(__file__).parent / "format2"
ROWS = pd.DataFrame(
    {
        "celsius": [5.0, 31.5, 44.0, 59.0],
        "pump": ["new", "old", "spare", "other"],
        "pascal": [9.1e4, 1e5, np.nan, 1.1e5],
        "night": [True, False, False, True],
    }
)


@pytest.mark.parametrize(
    ("name", "methods"),
    [("table_boxes", ("predict_proba", "radius")), ("table_regression", ("predict", "predict_interval"))],
)
def test_a_stored_estimator_gives_the_same_answers(name, methods):
    model = lipnets.load(HERE / f"{name}.npz")
    with np.load(HERE / "table_outputs.npz") as outputs:
        for method in methods:
            np.testing.assert_allclose(getattr(model, method)(ROWS), outputs[f"{name} {method}"], 1e-9)


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Its table has a counter, a sorted column and copies of rows, which are all read differently today."""
    monkeypatch.chdir(tmp_path)
    return Path(shutil.copytree(HERE / "table_run", "run"))


def certified(*words):
    assert cli.main(["certify", *words, "--out", "out"]) == 0
    return json.loads(Path("out/report.json").read_text())


@pytest.mark.parametrize("finished", [True, False])
def test_a_stored_run_keeps_its_reading(run, finished):
    fields = ["target=state", "eps=celsius=1", "family=linear", "monotonic=celsius=+1"]
    flags = ["--config.data.dir=run/plant.csv", *(f"--config.table.{field}" for field in fields)]
    if not finished:
        (run / "report.json").unlink()
    assert cli.main(["train", "--config", "table", "--workdir", "run", *flags]) == 0
    assert list(json.loads((run / "report.json").read_text())["eps"]) == ["celsius"]
    assert (run / "model.npz").read_bytes() == (HERE / "table_run" / "model.npz").read_bytes()
    assert clone(lipnets.load(run)).positive_class == "hot"


def test_only_a_run_on_its_unchanged_table_is_called_tested(run):
    moved, table = "--config.data.dir=run/plant.csv", pd.read_csv(run / "plant.csv")
    assert certified("run", moved)["split"] == "test"
    tested = table.index.isin(
        [int(place.split(":")[1]) - 2 for place in pd.read_csv("out/examples.csv").file]
    )
    assert not table.celsius[tested].isin(table.celsius[~tested]).any()
    assert certified("run/model.npz", moved)["split"] == "unverified"
    assert certified("run", "--data", "run/plant.csv")["split"] == "unverified"
    table[1:].to_csv(run / "plant.csv", index=False)
    assert certified("run", moved)["split"] == "unverified"

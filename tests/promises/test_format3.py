"""Files of format version 3 must open in every release. Never write them again."""

import shutil
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest

import lipnets

STORED = Path(__file__).parent / "format3"
BARS = dict(np.load(STORED.parent / "format1" / "bars.npz"))
ROWS = pd.DataFrame({"fare": [0.02, 3.0, 900.0, 5e4], "pump": ["new", "old", "old", "new"]})
CLUB, GRAPHS = nx.karate_club_graph(), [nx.path_graph(7), nx.complete_graph(9)]
ANSWERS = {
    "linear_head": lambda m: [m.probabilities(BARS["x_test"]), m.radius(BARS["x_test"])],
    "table_rules": lambda m: [m.probabilities(ROWS), m.radius(ROWS), m.predict(ROWS)],
    "votes": lambda m: [pd.DataFrame(m.probabilities(CLUB)), m.flips(CLUB)],
    "graph_set": lambda m: [m.logits(GRAPHS), m.certify(GRAPHS).flips],
}


def searched(workdir, **settings):
    return lipnets.fit(
        BARS["x_train"], BARS["y_train"], eps=0.02, effort=0.02, batch_size=48, workdir=workdir, **settings
    )


@pytest.mark.parametrize("name", ANSWERS)
def test_a_stored_model_gives_the_same_answers(name):
    with np.load(STORED / "outputs.npz") as outputs:
        for number, found in enumerate(ANSWERS[name](lipnets.load(STORED / f"{name}.npz"))):
            np.testing.assert_allclose(np.asarray(found, float), outputs[f"{name} {number}"], 1e-3, 1e-5)


def test_a_paused_run_goes_on_with_the_model_that_its_search_chose(tmp_path):
    run = Path(shutil.copytree(STORED / "searched_run", tmp_path / "run"))
    paused, finished = lipnets.load(run), searched(run)
    assert (run / "report.json").exists()
    assert len(paused.selection) > 3
    assert (finished.selection, finished.model) == (paused.selection, paused.model)
    assert finished.was_trained_on(BARS["x_train"]).all()

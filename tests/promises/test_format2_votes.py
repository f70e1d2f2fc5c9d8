"""Vote models of format version 2 must open in every release. Never write them again."""

import json
from pathlib import Path

import numpy as np
import pytest
from graph_files import lines, write

import lipnets
from lipnets import config
from lipnets.graphs.kinds import shared

STORED = Path(__file__).parent / "format2"


@pytest.mark.parametrize("name", ["votes_attributes", "votes_structure"])
def test_a_stored_vote_model_gives_the_same_answers(name):
    model, stored = lipnets.load(STORED / f"{name}.npz"), dict(np.load(STORED / "vote_outputs.npz"))
    edges, given = stored["edges"], {"attributes": stored["x"]} if model.reads_attributes else {}
    np.testing.assert_allclose(model.outputs(edges, **given), stored[f"{name} outputs"], atol=1e-9)
    assert model.flips(edges, **given).tolist() == stored[f"{name} flips"].tolist()
    assert model.predict(edges, **given) == dict(enumerate(["red"] * 3 + [7] * 3))


def test_a_stored_run_keeps_the_reading_that_it_began_with(tmp_path):
    """Its files start with 0,1, have the label -1, repeat the label, and lack a node's attributes."""
    write(
        tmp_path,
        edges=lines((i, (i + step) % 40) for i in range(40) for step in (1, 2)),
        labels="node,label\n" + lines((i, i // 14 - 1) for i in range(40)),
        features="node,age,label\n" + lines((i, i % 7, i // 14 - 1) for i in range(39)),
    )
    fields = {"data.dir": tmp_path, "graph.attributes": True} | config.graphs.EARLIER
    task = shared.create(config.load("ernn_votes", fields))
    assert task.fingerprint == (
        "385b06145f187e292818c832adbdbfbc6e44896240337c63f20d9fe02b81bee6/"
        "dc8c676fcd09424bbeefc3cc498c5c9965e089db5b96dcc44aebcebe7e557c36"
    )
    assert task.leak == "'label'"


def test_a_call_that_read_minus_one_as_no_label_finds_its_run_again(tmp_path):
    def fit(**settings):
        labels = [0, -1, 1, 2]
        return lipnets.fit_graph(np.eye(4, k=1), labels, workdir=tmp_path, epochs=1, batch_size=8, **settings)

    fit(missing_labels=-1)
    record = json.loads((tmp_path / "config.json").read_text())
    del record["config"]["graph"]["earlier_rules"]
    (tmp_path / "config.json").write_text(json.dumps(record))
    assert fit().classes == fit().classes == (0, 1, 2)

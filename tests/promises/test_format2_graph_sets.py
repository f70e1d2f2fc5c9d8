"""Classifiers of whole graphs of format version 2 must open in every release. Never write them again."""

from pathlib import Path

import numpy as np

import lipnets
from lipnets import config
from lipnets.graphs.kinds import shared

STORED = Path(__file__).parent / "format2"


def test_a_stored_graph_classifier_gives_the_same_answers():
    model, stored = lipnets.load(STORED / "graph_set.npz"), np.load(STORED / "graph_set_outputs.npz")
    graphs, marks = list(stored["graphs"]), list(stored["node_labels"])
    np.testing.assert_allclose(model.logits(graphs, node_labels=marks), stored["logits"], atol=1e-9)
    found = model.certify(graphs, ["path", 7, 7], node_labels=marks)
    assert found.predicted == ["path", 7, 7]
    assert (found.flips >= stored["flips"]).all()  # a later release may prove more
    assert found.report["unseen_examples"] == 1


def test_a_stored_run_keeps_the_folds_that_it_began_with():
    task = shared.create(config.load("ernn_graphs_certified", {"graph.folds": 2} | config.graphs.EARLIER))
    assert task.fingerprint.endswith("/4d44ae3d39bb072cc6429383809d477b11e24ac2682538fc8349b5ec74cecb17")

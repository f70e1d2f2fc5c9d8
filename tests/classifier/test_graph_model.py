"""What a `GraphModel` takes for rows, and its edits and copies."""

import copy
import dataclasses
import pickle

import numpy as np
import pytest
from scipy import sparse

from lipnets import UserError, config
from lipnets.graphs import Graph, GraphModel
from lipnets.graphs.features import node_rows
from lipnets.models.ernn import FrozenERNN

IDS = tuple("abcdef")
ARROWS = np.roll(np.eye(6), 1, axis=1) + np.roll(np.eye(6), 2, axis=1)
ADJACENCY = ARROWS + ARROWS.T
GRAPH = Graph(sparse.csr_array(ADJACENCY), IDS)


def model(preset="ernn_certified"):
    rng = np.random.default_rng(0)
    weights = tuple(np.float32(rng.normal(size=shape)) for shape in ((6, 2), (2, 2)))
    network = FrozenERNN(weights, (np.zeros(2, np.float32), np.float32([9, 0])), "maxmin", (1.0,), ())
    return GraphModel(network, config.load(preset).to_dict(), IDS)


@pytest.mark.parametrize("preset", ["ernn_certified", "ernn_nodes"])
def test_a_bare_adjacency_is_not_taken_for_prepared_rows(preset):
    trained = model(preset)
    for bare in (ADJACENCY, sparse.coo_array(ADJACENCY), ARROWS, 3 * ADJACENCY, (ADJACENCY + np.eye(6)) / 5):
        with pytest.raises(UserError, match=r"bare adjacency matrix.*Pass a Graph"):
            trained.outputs(bare)
    np.testing.assert_allclose(trained.outputs(ADJACENCY, prepared=True), trained.network(ADJACENCY))
    rows = node_rows(GRAPH, trained.config["graph"])
    np.testing.assert_allclose(trained.outputs(rows), trained.outputs(GRAPH))
    assert trained.outputs(rows[:0]).shape == (0, 2)


def test_other_things_than_rows_are_named():
    with pytest.raises(UserError, match="bare adjacency"):
        model().flips(ADJACENCY)
    with pytest.raises(UserError, match="trained on diffused rows"):
        model("ernn_nodes").outputs(ADJACENCY[:2])
    with pytest.raises(UserError, match=r"networkx\.write_edgelist"):
        model().outputs(type("Graph", (), {"__module__": "networkx.classes.graph"})())
    with pytest.raises(UserError, match="load_graph returns; got str"):
        model().outputs("edges.csv")


@pytest.mark.parametrize(
    "clone", [lambda m: pickle.loads(pickle.dumps(m)), copy.deepcopy, GraphModel.replace]
)
def test_an_edit_of_a_copy_reaches_its_certificates_and_not_the_original(clone):
    original = model()
    before, edited = original.flips(GRAPH), clone(original)
    assert before.min() > 0
    np.testing.assert_array_equal(edited.flips(GRAPH), before)
    edited.network.biases[1][0] -= np.subtract(*edited.outputs(GRAPH)[0]) - 1e-3
    assert edited.flips(GRAPH)[0] == 0
    np.testing.assert_array_equal(original.flips(GRAPH), before)


def test_an_edit_that_the_proof_does_not_cover_is_refused():
    trained = model()
    with pytest.raises(UserError, match="not its activations' slopes"):
        trained.replace(network=dataclasses.replace(trained.network, slopes=(0.1,))).flips(GRAPH)
    trained.network.weights[0][0] = np.nan
    with pytest.raises(UserError, match="NaN"):
        trained.flips(GRAPH)

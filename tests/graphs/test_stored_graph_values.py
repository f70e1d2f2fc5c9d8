"""From stored values to the certified class, for each way in: what is certified holds when they change."""

import itertools
import tempfile
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.io
from graph_files import lines, write
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse, special

from lipnets import config
from lipnets.graphs import Graph, GraphClassifier, GraphModel, VoteModel, load_graph, teacher

NODES = 5
PAIRS = list(itertools.combinations(range(NODES), 2))
SEEDS = st.integers(0, 2**32 - 1)


def random_edges(rng):
    """A ring's worth at least, so that no flip here leaves a file without an edge."""
    edges = np.zeros((NODES, NODES), int)
    edges[tuple(np.transpose(rng.permutation(PAIRS)[: rng.integers(5, 9)]))] = 1
    return edges + edges.T


def flipped(edges, pairs):
    edges = edges.copy()
    for a, b in pairs:
        edges[a, b] = edges[b, a] = 1 - edges[a, b]
    return edges


def text(edges, x, folder):
    table = "id,u,v\n" + lines((node, *row) for node, row in reversed(list(enumerate(x.tolist()))))
    return write(folder, edges="source,target\n" + lines(np.argwhere(np.triu(edges))), features=table), None


def npz(edges, x, folder):
    np.savez(folder / "graph.npz", adj=2.5 * np.tril(edges), attr=x)
    return folder / "graph.npz", None


def mat(edges, x, folder):
    scipy.io.savemat(folder / "graph.mat", {"network": sparse.csc_array(edges), "attributes": x})
    return folder / "graph.mat", None


def networkx(edges, x, _):
    graph = nx.from_numpy_array(np.triu(edges), create_using=nx.MultiDiGraph)
    nx.set_node_attributes(graph, {node: {"v": v, "u": u} for node, (u, v) in enumerate(x)})
    return graph, ["v", "u"]


WAYS = {
    "text": text,
    "npz": npz,
    "mat": mat,
    "networkx": networkx,
    "dense": lambda edges, x, _: (edges > 0, x.tolist()),
    "sparse": lambda edges, x, _: (sparse.coo_matrix(edges), sparse.csr_array(x)),
    "edge_index": lambda edges, x, _: (np.array(edges.nonzero()), dict(enumerate(x))),
    "pandas": lambda edges, x, _: (
        pd.DataFrame(np.argwhere(edges)),
        pd.DataFrame(x, columns=["u", "v"])[::-1],
    ),
    "arrow": lambda edges, x, _: (
        pa.table(edges.nonzero(), ["a", "b"]),
        pa.table({"v": x[:, 1], "u": x[:, 0]}),
    ),
}


@pytest.mark.parametrize("way", [pytest.param(w, marks=[pytest.mark.slow] * (w == "mat")) for w in WAYS])
@settings(max_examples=6)
@given(seed=SEEDS, centre=st.sampled_from([0.0, 2.0**20]), eps=st.sampled_from([0, 0.03, 0.3]))
def test_a_nodes_class_holds_for_the_stored_edges_and_attributes(way, seed, centre, eps):
    rng = np.random.default_rng(seed)
    slope = rng.integers(1, 4, 2) * rng.choice([-1, 1], 2)
    network = teacher.linear(np.c_[-slope, slope], centre * slope.sum() * np.array([1, -1]))
    model = VoteModel(network, {}, (0, 1), own_vote=1.5, attribute_names=("u", "v"))
    edges, x = random_edges(rng), centre + rng.normal(size=(NODES, 2))

    def certified(edges, x, eps):
        with tempfile.TemporaryDirectory() as folder:
            graph, attributes = WAYS[way](edges, x, Path(folder))
            found = model.certify(graph, attributes=attributes, eps=eps)
        return list(found.predicted.values()), list(found.flips.values())

    predicted, survived = certified(edges, x, eps)
    scores = network(np.float32(x).astype(float))
    tally = 1.5 * special.softmax(20 * scores, axis=1) + edges @ np.eye(2)[scores.argmax(axis=1)]
    assert predicted == tally.argmax(axis=1).tolist()
    for node in np.flatnonzero(np.array(survived) >= 0)[:2]:
        # The worst case: all attributes move towards the other class, and each flip costs a vote.
        moved = x + eps * np.sign(slope) * (1 - 2 * predicted[node])
        agrees = network(np.float32(moved).astype(float)).argmax(axis=1) == predicted[node]
        harmful = [(node, other) for other in np.flatnonzero(agrees == edges[node]) if other != node]
        assert certified(flipped(edges, harmful[: survived[node]]), moved, 0)[0][node] == predicted[node]


@pytest.mark.parametrize("way", ["text", "npz", "hand-made"])
@settings(max_examples=6)
@given(seed=SEEDS)
def test_the_class_of_a_row_holds_for_the_stored_edges(way, seed):
    rng = np.random.default_rng(seed)
    network = teacher.linear(rng.normal(size=(NODES, 2)), 2 * rng.normal(size=2))
    model = GraphModel(network, config.load("ernn_certified").to_dict(), tuple("01234"))

    def read(edges):
        if way == "hand-made":
            return Graph(sparse.coo_array(3 * np.triu(edges)), tuple(range(NODES)))
        with tempfile.TemporaryDirectory() as folder:
            return load_graph(WAYS[way](edges, np.ones((NODES, 2)), Path(folder))[0])

    edges = random_edges(rng)
    predicted, survived = model.outputs(read(edges)).argmax(axis=1), model.flips(read(edges))
    assert predicted.tolist() == network(edges + np.eye(NODES)).argmax(axis=1).tolist()
    for pairs in itertools.combinations(PAIRS[: NODES - 1], np.clip(survived[0], 0, NODES - 1)):
        assert model.outputs(read(flipped(edges, pairs)))[0].argmax() == predicted[0]


def tu_set(graphs, marks, folder):
    edges = np.concatenate([np.argwhere(edges) + NODES * i + 1 for i, edges in enumerate(graphs)])
    owners = np.arange(NODES * len(graphs)) // NODES + 1
    parts = {"A": edges, "graph_indicator": zip(owners), "node_labels": zip(np.tile(marks, len(graphs)))}
    return write(folder, **{f"SET_{name}.txt": lines(part) for name, part in parts.items()}), {}


def folders(graphs, marks, folder):
    for number, edges in enumerate(graphs):
        files = {
            "edges": "source,target\n" + lines(np.argwhere(edges)),
            "labels": lines(enumerate(marks > 0)),
        }
        write(folder / str(number), **files)
    return folder, {}


def networks(graphs, marks, _):
    return [*map(nx.from_numpy_array, graphs)], {"node_labels": [dict(enumerate(1.0 * marks))] * len(graphs)}


def arrays(graphs, marks, _):
    return [np.array(edges.nonzero()) for edges in graphs], {"node_labels": [marks > 0] * len(graphs)}


@pytest.mark.parametrize("way", [tu_set, folders, networks, arrays])
@settings(max_examples=4)
@given(seed=SEEDS)
def test_a_graphs_class_holds_for_the_stored_edges_alone_and_among_others(way, seed):
    rng = np.random.default_rng(seed)
    network = teacher.linear(rng.normal(size=(4, 2)), rng.normal(size=2))
    model = GraphClassifier(network, {"graph": {"rows": "adjacency"}}, (), ("a", "b"), node_labels=("0", "1"))
    edges, marks = random_edges(rng), rng.integers(2, size=NODES)

    def certified(graphs):
        with tempfile.TemporaryDirectory() as folder:
            stored, parts = way(graphs, marks, Path(folder))
            return model.certify(stored, **parts)

    alone, own = certified([edges]), np.eye(2)[marks]
    assert alone.predicted == ["ab"[network(np.c_[own, edges @ own]).sum(axis=0).argmax()]]
    near = [flipped(edges, pairs) for pairs in itertools.combinations(PAIRS, np.clip(alone.flips[0], 0, 2))]
    together = certified([*near, edges])
    assert (set(together.predicted), together.flips[-1]) == (set(alone.predicted), alone.flips[0])

"""New graphs for a classifier of whole graphs, as files and as objects."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from graph_files import lines, write
from scipy import sparse

import lipnets
from lipnets import UserError
from lipnets.graphs import GraphClassifier
from lipnets.graphs.sets import reading, rows
from lipnets.models.ernn import FrozenERNN
from lipnets.seen import Seen

EDGES, MARKS = [[(0, 1), (1, 2), (0, 2)], [(0, 1), (1, 2), (2, 3)]], [[6, 6, 8], [8, 8, 8, 8]]
# Its logits are the sums of the rows: the nodes with each label, and the edges' ends at each label.
SUMS = FrozenERNN((np.eye(4, dtype=np.float32),), (np.zeros(4, np.float32),), "relu", (), ())
MODEL = GraphClassifier(SUMS, {"graph": {"rows": "adjacency"}}, (), tuple("abcd"), node_labels=("6", "8"))
EXPECTED = [[2, 1, 4, 2], [0, 4, 0, 6]]


def networks():
    graphs = [nx.Graph(edges) for edges in EDGES]
    for graph, marks in zip(graphs, MARKS, strict=True):
        nx.set_node_attributes(graph, dict(enumerate(marks)), "label")
    return graphs


def tu_set(folder):
    edges = [(a + start, b + start) for start, own in zip((1, 4), EDGES, strict=True) for a, b in own]
    parts = {"A": edges, "graph_indicator": zip([1] * 3 + [2] * 4), "node_labels": zip(MARKS[0] + MARKS[1])}
    return write(folder, **{f"NEW_{name}.txt": lines(part) for name, part in parts.items()})


def folders(folder):
    for name, edges, marks in zip(("2", "10"), EDGES, MARKS, strict=True):
        write(write(folder) / name, edges=lines(edges[::-1]), labels=lines(enumerate(marks)))
    return folder


@pytest.mark.parametrize("files", [tu_set, folders])
def test_files_give_the_rows_of_training(files, tmp_path):
    assert MODEL.logits(files(tmp_path / "new")).tolist() == EXPECTED


@pytest.mark.parametrize(
    "form",
    [
        np.transpose,
        lambda edges: pd.DataFrame(edges),
        lambda edges: nx.to_scipy_sparse_array(nx.Graph(edges)),
    ],
)
def test_objects_give_the_rows_of_training(form):
    assert MODEL.logits([form(edges) for edges in EDGES], node_labels=MARKS).tolist() == EXPECTED


def test_a_graph_alone_keeps_the_models_columns(tmp_path):
    assert MODEL.logits(networks()[1:]).tolist() == EXPECTED[1:]
    assert MODEL.logits(folders(tmp_path) / "10").tolist() == EXPECTED[1:]


def test_a_folder_of_edge_lists_is_a_graph_for_each_file(tmp_path):
    found = reading.read_files(write(tmp_path, path=lines(EDGES[1][::-1]), ring=lines(EDGES[0][::-1])))
    assert (found.names, np.bincount(found.owner).tolist()) == (("path.csv", "ring.csv"), [4, 3])


def test_edge_labels_and_attributes_are_matched_by_name():
    network = FrozenERNN((np.eye(5, dtype=np.float32),), (np.zeros(5, np.float32),), "relu", (), ())
    config = {"graph": {"rows": "adjacency", "attributes": True}}
    names = {"attribute_names": ("x", "y"), "edge_labels": ("single", "double")}
    model, graph = GraphClassifier(network, config, (), tuple("abcde"), **names), nx.Graph()
    graph.add_nodes_from("uv", x=0, y=5)
    graph.add_edge("u", "v", bond="double")
    assert model.logits([graph], edge_labels="bond", attributes=["y", "x"]).tolist() == [[2, 0, 2, 0, 2]]
    with pytest.raises(UserError, match="reads edge labels"):
        model.predict([graph], attributes=["x", "y"])


@pytest.mark.parametrize(
    ("graphs", "parts", "cause"),
    [
        (networks()[0], {}, r"Write \[graph\]"),
        ([], {}, "holds no graph"),
        ([nx.path_graph(3)], {}, "reads node labels"),
        ([networks()[0], nx.path_graph(3)], {}, "node '0' of graph 1 has none"),
        ([nx.path_graph(2)], {"node_labels": [[6, 7]]}, "label '7', which the model never saw"),
        (networks(), {"node_labels": MARKS[:1]}, "an entry for each graph"),
        (networks()[:1], {"edge_labels": [{(0, 1): "a"}]}, "has no label"),
        (networks()[1:], {"edge_labels": [{(0, 3): "a"}]}, "no edge"),
        ([networks()[0], sparse.eye_array(2, 3)], {}, "In graph 1 of the list"),
        (networks(), {"labels": ["a"]}, "each of the 2 graphs"),
        (networks(), {"labels": ["a", "z"]}, "'z'"),
        (networks(), {"flips": -1}, "whole number"),
    ],
)
def test_bad_input_is_named(graphs, parts, cause):
    with pytest.raises(UserError, match=cause):
        MODEL.certify(graphs, **parts)


def test_a_digest_tells_graphs_apart_but_not_orders_of_nodes():
    trees = list(nx.nonisomorphic_trees(8))
    order = np.random.default_rng(0).permutation(8)
    shuffled = [nx.to_numpy_array(tree, order) for tree in trees]
    digests = rows.digests(reading.read(trees)[0])
    assert (digests == rows.digests(reading.read(shuffled)[0])).all()
    assert len(set(digests)) == len(trees) == 23


def test_the_controls_memorise_only_what_training_saw(tmp_path):
    always_b = ((0, 0, 0, 0), (0, 0, 0, 0), (0, 1, 0, 0))
    seen = Seen.of(rows.digests(reading.read(networks())[0])[:1])
    MODEL.replace(control=always_b, trained_on={"train": seen}).save(tmp_path / "model.npz")
    model, graphs = lipnets.load(tmp_path / "model.npz"), [*networks(), networks()[1]]  # c, d and d
    names = ("split", "clean_accuracy", "graph_free_accuracy", "memorised_accuracy", "unseen_examples")
    for labels, expected in (
        (["c", "b", "b"], ["test", 0, 1, 1, 2]),
        (["c", None, None], ["train", 1, 1, 1, 2]),
    ):
        report = model.certify(graphs, labels).report
        assert [report[name] for name in names] == expected


@pytest.mark.parametrize(
    "fields", [{"offset": (1.0,)}, {"node_labels": ("6", "6")}, {"temperature": 0}, {"control": ((1.0,),)}]
)
def test_fields_that_do_not_fit_are_refused(fields):
    with pytest.raises(UserError, match="A graph classifier"):
        MODEL.replace(**fields)

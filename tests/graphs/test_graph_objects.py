"""Graphs from Python objects, in each form that `fit_graph` takes."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from lipnets import UserError
from lipnets.graphs import objects

EDGES = np.array([[0, 1, 1, 2, 2], [1, 0, 2, 2, 3]])  # with a repeat and a loop; node 4 has no edge
DENSE = np.diag([1.0, 1, 1, 0], 1) + np.diag([1, 1, 1, 0], -1)
LABELS, X = [3, None, 7, None, 3], np.arange(10.0).reshape(5, 2)
BACKWARDS = [4, 3, 2, 1, 0]


def same(given):
    graph = given.graph
    assert (given.nodes, given.classes) == ([0, 1, 2, 3, 4], [3, 7])
    assert {type(value) for value in given.nodes + given.classes} == {int}
    assert graph.adjacency.toarray().tolist() == DENSE.tolist()
    assert graph.classes.tolist() == [0, -1, 1, -1, 0]
    assert graph.attributes.toarray().tolist() == X.tolist()


@pytest.mark.parametrize(
    "graph",
    [
        EDGES,
        EDGES.tolist(),
        DENSE,
        sparse.csr_matrix(np.triu(DENSE) * 2.5),
        sparse.coo_array(DENSE > 0),
        nx.from_numpy_array(DENSE),
        nx.from_numpy_array(np.triu(DENSE), create_using=nx.MultiDiGraph),
        pd.DataFrame(EDGES.T),
        pd.DataFrame({"weight": 2, "Target": EDGES[1], "Source": EDGES[0] * 1.0}),
        pd.DataFrame(DENSE),
    ],
)
@pytest.mark.parametrize(
    ("labels", "attributes"),
    [
        (LABELS, X),
        (np.ma.masked_equal([3, -1, 7, -1, 3], -1), sparse.csr_matrix(X)),
        ({4: 3, 2: 7, 0: 3}, {node: X[node] for node in BACKWARDS}),
        (pd.Series(LABELS)[BACKWARDS], pd.DataFrame(X).loc[BACKWARDS]),
        (pd.Series(LABELS, dtype="Int64"), X.tolist()),
    ],
)
def test_every_form_gives_the_same_graph(graph, labels, attributes):
    same(objects.read(graph, labels, attributes))


def test_networkx_node_data_is_found_by_name():
    graph = nx.from_numpy_array(DENSE)
    for node, data in graph.nodes(data=True):
        data.update(
            {"u": X[node, 0], "v": X[node, 1], "x": X[node]}, **({"y": LABELS[node]} if LABELS[node] else {})
        )
    same(objects.read(graph, "y", "x"))
    same(named := objects.read(graph, "y", ["u", "v"]))
    assert named.graph.attribute_names == ("u", "v")
    with pytest.raises(UserError, match=r"No node has the attribute 'z'.*u, v, x, y"):
        objects.read(graph, "z")
    del graph.nodes[2]["v"]
    with pytest.raises(UserError, match="'v' is missing"):
        objects.read(graph, "y", ["u", "v"])


def test_ids_and_labels_keep_their_types():
    given = objects.read(nx.grid_2d_graph(2, 2), {(0, 1): True, (np.int64(1), 1): False})
    assert (given.nodes, given.classes) == ([(0, 0), (0, 1), (1, 0), (1, 1)], [False, True])
    given = objects.read(pd.DataFrame([("bob", "ann")]), pd.Series({"cy": "NA", "ann": "EU", "bob": None}))
    assert (given.nodes, given.classes) == (["ann", "bob", "cy"], ["EU", "NA"])
    assert objects.read(np.array([[0], [1]]), [-1, 1]).classes == [-1, 1]


@pytest.mark.parametrize(
    ("graph", "labels", "attributes", "cause"),
    [
        (EDGES.T, None, None, "transpose"),
        (-EDGES, None, None, "count from 0"),
        (EDGES * 10**9, None, None, "nodes"),
        (DENSE * np.nan, None, None, "NaN"),
        ({"a": ["b"]}, None, None, "must be a NetworkX graph"),
        (nx.Graph(), None, None, "no node"),
        (nx.Graph([(1, "1")]), None, None, "2 nodes that are written '1'"),
        (pd.DataFrame({"a": [0], "b": [1], "c": [2]}), None, None, "Select the two ends"),
        (pd.DataFrame({"a": [0, 1], "b": [1, None]}), None, None, "empty cell"),
        (pd.DataFrame([("ann", "bob")]), [0, 1], None, "no order"),
        (DENSE, [0, 1], None, "2 labels for 5 nodes"),
        (DENSE, {9: 1}, None, "'9', which the graph lacks"),
        (DENSE, pd.Series([0, 1], [2, 2]), None, "more than once"),
        (DENSE, {0: 0.5}, None, "one whole number or one name"),
        (DENSE, {0: [1, 2]}, None, "several labels"),
        (EDGES, iter(LABELS), None, "an iterator"),
        (DENSE, "y", None, "only a NetworkX graph"),
        (DENSE, None, X[:4], "for 5 nodes"),
        (DENSE, None, pd.DataFrame(X[:4]), "'4' has no attributes"),
        (DENSE, None, pd.DataFrame({"name": list("abcde")}), "must be numbers"),
    ],
)
def test_what_is_unclear_is_refused(graph, labels, attributes, cause):
    with pytest.raises(UserError, match=cause):
        objects.read(graph, labels, attributes)

"""No guess changes a graph, and how a value is stored does not change its meaning."""

import networkx as nx
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from graph_files import lines, tu, write
from scipy import sparse

from lipnets import UserError, config
from lipnets.graphs import Graph, GraphClassifier, GraphModel, VoteModel, load_graph, objects, teacher
from lipnets.graphs.kinds import shared
from lipnets.graphs.readers import loading
from lipnets.graphs.readers.columns import Choices
from lipnets.graphs.sets import reading

PAIRS = [(0, 2), (1, 3), (2, 4), (3, 5)]
EDGES = "source,target\n" + lines(PAIRS)
PATH = nx.path_graph([10, 11, 12, 13])


def edges_of(graph):
    ends = sparse.triu(graph.adjacency).nonzero()
    return [(graph.ids[a], graph.ids[b]) for a, b in zip(*ends, strict=True)]


def named(pairs):
    return [(str(a), str(b)) for a, b in pairs]


@pytest.mark.parametrize("separator", [",", "\t", ";", " "])
@pytest.mark.parametrize("weights", [{}, {2: 0.5}])
def test_the_header_of_pandas_is_no_edge_unless_the_user_says_so(separator, weights, tmp_path):
    frame = pd.DataFrame(PAIRS * 2)
    for column, weight in weights.items():
        frame[column] = weight
    frame.to_csv(tmp_path / "edges.csv", sep=separator, index=False)
    with pytest.raises(UserError, match=r"graph\.header"):
        load_graph(tmp_path)
    assert edges_of(load_graph(tmp_path, header=True)) == named(PAIRS)
    assert edges_of(load_graph(tmp_path, header=False)) == named([(0, 1), *PAIRS])


@pytest.mark.parametrize("text", ["0,1\n0,2\n1,0\n", "# by SNAP\n0\t1\n0\t2\n", "0 1 {}\n0 2 {}\n"])
def test_the_edge_from_0_to_1_needs_no_setting_where_it_is_certain(text, tmp_path):
    assert edges_of(load_graph(write(tmp_path, edges=text))) == named([(0, 1), (0, 2)])


def test_a_header_of_words_is_no_edge(tmp_path):
    assert edges_of(load_graph(write(tmp_path, edges=EDGES + EDGES))) == named(PAIRS)
    with pytest.raises(UserError, match=r"graph\.header"):
        load_graph(write(tmp_path, edges="source,target\naim,target\n"))
    assert edges_of(load_graph(tmp_path, header=True)) == [("aim", "target")]
    for title in ("Friends\nwho,whom\n", "Friends,2024\nsource,target\n"):
        with pytest.raises(UserError, match="a title"):
            load_graph(write(tmp_path, edges=title + "ann,bob\n"), header=True)


def test_numbered_headers_above_labels_and_attributes(tmp_path):
    whole = lines((node, 1 - node % 2) for node in range(6))
    assert load_graph(write(tmp_path, edges=EDGES, labels=whole)).classes.tolist() == [1, 0] * 3
    with pytest.raises(UserError, match=r"labels.csv starts with '0', '1'"):
        load_graph(write(tmp_path, labels="0,1\n2,0\n3,1\n"))
    assert load_graph(tmp_path, header=True).classes.tolist() == [-1, -1, 0, 1, -1, -1]
    rows = lines((node, node / 2, 7) for node in range(6))
    graph = load_graph(write(tmp_path, labels="2,a\n", features="0,1,2\n" + rows))
    assert graph.attributes.toarray()[0].tolist() == [0, 7]
    with pytest.raises(UserError, match=r"graph\.header"):
        load_graph(write(tmp_path, features="gene,2019,2020\n" + rows))
    graph = load_graph(tmp_path, header=True)
    assert (len(graph), graph.attribute_names) == (6, ("2019", "2020"))


@pytest.mark.parametrize("values", [[-1, 0, 1], [-1, 0, 0], [-1.0, 2.0, 3.0], [-9, 0, 1], ["NA", "EU", "AS"]])
def test_a_label_that_may_mean_none_is_left_to_the_user(values, tmp_path):
    np.savez(tmp_path / "graph.npz", adj=np.eye(6, k=1), labels=values * 2)
    text = write(tmp_path / "text", edges=EDGES, labels=lines(enumerate(values * 2)))
    for place in (tmp_path / "graph.npz", text):
        with pytest.raises(UserError, match=r"graph\.missing_labels"):
            load_graph(place)
        assert load_graph(place, missing_labels="").label_counts.all()


def test_minus_one_in_python():
    with pytest.raises(UserError, match="missing_labels"):
        objects.read(PATH, [-1, 0, 1, 1])
    for labels, missing, classes in (
        ([-1, 0, 1, 1], "", [-1, 0, 1]),
        ([-1, 0, 1, 1], -1, [0, 1]),
        ([-2, -1, 0, 1], "auto", [-2, -1, 0, 1]),
        (["a", -1, "b", -1], "auto", ["a", "b"]),
    ):
        assert objects.read(PATH, labels, choices=Choices.of({"missing_labels": missing})).classes == classes


def votes(classes, **fields):
    """A node votes for the class whose number is nearest to its one attribute."""
    count = np.arange(len(classes))
    return VoteModel(teacher.linear(2 * count[None], -(count**2)), {}, classes, **fields)


@pytest.mark.parametrize(("classes", "labelled"), [((-1, 0, 1), 4), ((-1, 1), 4), ((0, 1), 0)])
def test_a_models_classes_say_what_minus_one_is(classes, labelled, tmp_path):
    files = {"labels": lines((node, -1) for node in PATH), "features": lines((node, 0) for node in PATH)}
    write(tmp_path, edges=lines(PATH.edges), **files)
    for found in (
        votes(classes).certify(PATH, [-1] * 4, attributes=[0] * 4),
        votes(classes).certify(tmp_path),
    ):
        assert found.report["labelled_examples"] == labelled


def test_no_attribute_is_made_up(tmp_path):
    write(tmp_path, edges=EDGES, labels="node,label\n0,a\n1,b\n2,a\n3,b\n", features="0,290\n1,300\n")
    with pytest.raises(UserError, match="lacks 4 node"):
        shared.create(config.load("ernn_embedding", {"data.dir": tmp_path, "graph.attributes": True}))
    assert shared.create(config.load("ernn_embedding", {"data.dir": tmp_path})).data.attributes is None


def test_row_numbers_are_not_taken_for_the_ids_from_one(tmp_path):
    write(tmp_path, edges="1,2\n2,3\n3,4\n", labels=lines(enumerate("aabb")))
    with pytest.raises(UserError, match=r"number its rows.*graph\.label_columns=1,2"):
        load_graph(tmp_path)
    assert load_graph(tmp_path, label_columns="1,2").classes.tolist() == [0, 0, 1, 1, -1]


def test_other_doubtful_files_are_refused(tmp_path):
    write(tmp_path / "text", **{"a.cites": "5,6\n", "a.content": "5\t1\t0\t\n6\t0\t1\t\n"})
    with pytest.raises(UserError, match="ends in an empty cell"):
        load_graph(tmp_path / "text")
    assert load_graph(tmp_path / "text", feature_columns="1,...").classes.tolist() == [0, 1]
    np.savez(tmp_path / "soft.npz", adj=np.eye(3, k=1), labels=[[0.9, 0.1]] * 3)
    with pytest.raises(UserError, match="a column of 0 and 1"):
        load_graph(tmp_path / "soft.npz")
    with pytest.raises(UserError, match="under two labels"):
        loading.load_set(tu(tmp_path / "set", edge_labels="0\n5\n5\n5\n0\n0\n5\n5\n"))


def aged():
    graph = PATH.copy()
    for node, data in graph.nodes(data=True):
        data.update(age=node / 2, words=[node % 2, 7], kind="ab"[node % 2])
    return graph


def test_views_of_networkx_go_by_node():
    graph = aged()
    backwards = dict(reversed(list(graph.nodes(data="age")))).items()
    for view in (graph.nodes(data="age"), backwards):
        given = objects.read(graph, graph.nodes(data="kind"), view)
        assert given.graph.attributes.toarray().tolist() == [[5], [5.5], [6], [6.5]]
        assert given.classes == ["a", "b"]
    assert objects.read(graph, attributes=graph.degree).graph.attributes.toarray().sum() == 6


def test_an_attribute_may_be_a_vector():
    frame = pd.DataFrame.from_dict(dict(aged().nodes(data=True)), orient="index")[["words", "age"]]
    for attributes in (["words", "age"], frame, pa.Table.from_pandas(frame, preserve_index=False)):
        graph = objects.read(aged(), attributes=attributes).graph
        assert graph.attribute_names == ("words[0]", "words[1]", "age")
        assert graph.attributes.toarray()[1].tolist() == [1, 7, 5.5]


MASKED = np.ma.masked_equal([[1.0], [2], [-999], [4]], -999)


@pytest.mark.parametrize(
    ("attributes", "cause"),
    [
        (MASKED, "masked"),
        (list(MASKED), "masked"),
        (dict(zip(PATH, MASKED[:, 0], strict=True)), "masked"),
        ([[value] for value in MASKED[:, 0]], "masked"),
        (pa.table({"age": [1, 2, None, 4]}), "'age' is missing"),
        (pd.DataFrame({"age": pd.array([1, 2, None, 4])}, list(PATH)), "'age'"),
        (pd.DataFrame({"day": pd.date_range("2024", periods=4)}, list(PATH)), "'day' must be numbers"),
        (np.arange(4).astype("datetime64[s]"), "must be numbers"),
        (["age", "kind"], "'kind' must be numbers"),
        (list(aged().nodes(data="age")), r"dict\(pairs\)"),
        (pa.table({"id": [13, 12, 11, 10], "age": [1, 2, 3, 4]}), "holds the nodes' ids"),
    ],
)
def test_attributes_that_are_no_values_are_refused(attributes, cause):
    with pytest.raises(UserError, match=cause):
        objects.read(aged(), attributes=attributes)


@pytest.mark.parametrize(
    "labels",
    [
        np.ma.masked_equal([7, 0, 3, 7], 0),
        list(np.ma.masked_equal([7, 0, 3, 7], 0)),
        pa.array([7, None, 3, 7]).dictionary_encode(),
        pa.table({"y": pa.array([7, None, 3, 7]).dictionary_encode()}),
        pd.Series([7, None, 3, 7], list(PATH), "category"),
        pd.Series([7, None, 3, 7], list(PATH), "int64[pyarrow]"),
        np.float32([7, np.nan, 3, 7]),
        [7, " ", 3, " 7 "],
    ],
)
def test_labels_mean_the_same_however_they_are_held(labels):
    given = objects.read(PATH, labels)
    assert (given.classes, given.graph.classes.tolist()) == ([3, 7], [1, -1, 0, 1])


@pytest.mark.parametrize("classes", [(False, True), (0, 1), (" 0", "1 ")])
def test_booleans_and_padding_name_the_same_classes_and_columns(classes, tmp_path):
    model, x = votes(classes, attribute_names=("on",)), pd.DataFrame({" on": [False, True] * 2}, list(PATH))
    for labels in ([0, 1] * 2, [False, True] * 2, [0, True, False, 1]):
        assert model.certify(PATH, labels, attributes=x).report["clean_accuracy"] == 1
    column = lines(zip(PATH, ["FALSE", "TRUE"] * 2, strict=True))
    write(tmp_path, edges=lines(PATH.edges), labels=column, features=column)
    assert model.certify(tmp_path).report["clean_accuracy"] == 1


def test_a_frame_of_edges_in_any_form():
    padded = pd.DataFrame({"source": ["ann", "bob"], " target": [" bob", " cy"], "weight": 1})
    for frame in (padded, pa.Table.from_pandas(padded), padded.astype("category")):
        given = objects.read(frame, {"cy": "a"})
        assert (given.nodes, edges_of(given.graph)) == (["ann", "bob", "cy"], [("ann", "bob"), ("bob", "cy")])


def test_two_nodes_or_two_edges():
    for graph, nodes, edges in (
        (np.zeros((2, 2), int), [0, 1], 0),
        (pd.DataFrame(np.zeros((2, 2), int)), [0, 1], 0),
        (nx.to_pandas_adjacency(nx.Graph(["ab"]), dtype=int), ["a", "b"], 1),
        ([[0, 1], [1, 0]], [0, 1], 1),
        ([[0, 1], [1, 2]], [0, 1, 2], 2),
        (pd.DataFrame([[0, 1], [2, 3]]), [0, 1, 2, 3], 2),
    ):
        given = objects.read(graph)
        assert (given.nodes, len(edges_of(given.graph))) == (nodes, edges)
    for graph in (np.ones((2, 2), int), np.eye(2, dtype=int), [[0, 2], [2, 0]], [(0, 1), (2, 3)]):
        with pytest.raises(UserError, match="two edges"):
            objects.read(graph)


def test_a_hand_made_graph_is_read_as_a_file_would_be():
    network = teacher.linear(np.arange(8.0).reshape(4, 2) ** 2, np.zeros(2))
    model = GraphModel(network, config.load("ernn_certified").to_dict(), ("10", "11", "12", "13"))
    expected = model.outputs(objects.read(PATH).graph)
    turned = Graph(sparse.coo_array(3 * np.eye(4, k=1)), (13, 12, 11, 10))
    np.testing.assert_array_equal(model.outputs(turned), expected[::-1])
    with pytest.raises(UserError, match="masked"):
        model.outputs(np.ma.masked_equal([[1, 1, 0, 9]], 9))


def test_the_labels_in_one_graph_do_not_depend_on_the_others(tmp_path):
    network = teacher.linear(np.eye(6)[:, :3], np.zeros(3))
    names = {"class_names": ("-1", "0", "1"), "node_labels": ("-1", "0", "1"), "classes": (-1, 0, 1)}
    model = GraphClassifier(network, {"graph": {"rows": "adjacency"}}, **names)
    marks = [[-1, -1, 0, 1], [-1, -1, -1, -1], [True, True, False, True]]
    expected = [[2, 1, 1], [4, 0, 0], [0, 1, 3]]
    assert model.logits([PATH] * 3, node_labels=marks).tolist() == expected
    assert model.certify([PATH] * 3, [-1, 0, 1], node_labels=marks).report["clean_accuracy"] == 2 / 3
    for number, own in enumerate(marks):
        assert model.logits([PATH], node_labels=[own]).tolist() == [expected[number]]
        write(tmp_path / str(number), edges="0,1\n1,2\n2,3\n", labels=lines(enumerate(own)))
    assert model.logits(tmp_path, header=False).tolist() == expected
    with pytest.raises(UserError, match="names of attributes"):
        reading.read([PATH] * 2, attributes=[np.ones((4, 2)), pd.DataFrame(1, list(PATH), ["b", "a"])])


NUMBERED = "source,target\n{}0,1\n1,2\n"


def test_a_published_folder_loads_under_its_own_names(tmp_path):
    write(tmp_path, fm_edges=NUMBERED.format(""), fm_target="id,target\n0,8\n1,17\n2,8\n")
    graph = load_graph(tmp_path)
    assert (graph.class_names, graph.classes.tolist()) == (("8", "17"), [0, 1, 0])
    assert loading.load_chosen(tmp_path, "auto", Choices(earlier_rules=True)).labels is None


def test_each_file_can_be_named(tmp_path):
    tables = {
        "cities": "id,city\n0,a\n1,b\n2,a\n",
        "labels": "id,label\n0,x\n",
        "ages": "id,age\n0,5\n1,6\n2,7\n",
    }
    write(tmp_path, friends=NUMBERED.format(""), foes="source,target\n0,2\n", **tables)
    with pytest.raises(UserError, match=r"several files of edges.*graph.edge_file="):
        load_graph(tmp_path)
    with pytest.raises(UserError, match=r"no one file of that name. It holds ages.csv"):
        load_graph(tmp_path, edge_file="pals.csv")
    graph = load_graph(
        tmp_path, edge_file=tmp_path / "friends.csv", label_file="cities.csv", feature_file="ages.csv"
    )
    assert (graph.adjacency.nnz, graph.class_names, graph.attribute_names) == (4, ("a", "b"), ("age",))
    assert load_graph(tmp_path, edge_file="foes.csv").class_names == ("x",)
    write(tmp_path, same="source,target\n0,0\n2,2\n")
    pair = loading.load_pair(
        tmp_path, choices=Choices(edge_file="friends.csv,foes.csv", anchor_file="same.csv")
    )
    assert (len(pair.first), pair.links.tolist()) == (3, [[0, 0], [2, 1]])


@pytest.mark.parametrize(
    "files",
    [
        {"edges": NUMBERED.format("person,person\n")},
        {"edges": "source,target,length\n-,-,km\nann,bob,2.5\n"},
        {"edges": "source,target\n[id],[id]\nann,bob\n"},
        {"edges": NUMBERED.format(""), "labels": "node,label\nnr,kind\n0,a\n1,b\n"},
        {"edges": "source,target\nann,bob\n", "labels": "node,label\n(name),(text)\nann,a\nbob,b\n"},
    ],
)
def test_a_row_of_units_is_no_node(files, tmp_path):
    with pytest.raises(UserError, match="line 2, seems to give units"):
        load_graph(write(tmp_path, **files))


def test_a_first_edge_of_words_is_kept(tmp_path):
    for line, nodes in ("root,0\n", 4), ("id,name\nid,0\n", 5):
        assert len(load_graph(write(tmp_path, edges=NUMBERED.format(line)))) == nodes


def test_an_edge_list_is_read_no_further_than_the_limit_of_nodes(tmp_path, monkeypatch):
    monkeypatch.setattr("lipnets.io.limits.NODES", 4)
    assert len(load_graph(write(tmp_path, edges=NUMBERED.format("3,0\n")))) == 4
    with pytest.raises(UserError, match="6 nodes or more, past the limit of 4"):
        load_graph(write(tmp_path, edges=NUMBERED.format(lines((i, 0) for i in range(1, 99)))))

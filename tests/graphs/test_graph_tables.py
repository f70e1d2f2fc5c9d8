"""No part of a graph's files is dropped or misread in silence."""

import graph_files
import numpy as np
import pytest
import scipy.io
from graph_files import lines, write

import lipnets
from lipnets import UserError, config
from lipnets.graphs import GraphModel, load_graph
from lipnets.graphs.graph import fingerprint
from lipnets.graphs.kinds import shared
from lipnets.graphs.readers import loading
from lipnets.graphs.readers.columns import Choices
from lipnets.models.ernn import FrozenERNN

PAIRS = [(10, 11), (10, 12), (11, 12), (12, 13), (13, 10), (13, 14), (14, 11), (12, 14)]
CLEAN = lines(PAIRS)
NUMBERED = lines((i, *pair) for i, pair in enumerate(PAIRS))
NODES = range(10, 15)
RING = lines(((i + 1) % 6, i) for i in range(6))
MATRIX = graph_files.ADJACENCY.astype(int)


def edges_of(graph):
    return {(int(graph.ids[a]), int(graph.ids[b])) for a, b in zip(*graph.adjacency.nonzero(), strict=True)}


EXPECTED = {*PAIRS, *(pair[::-1] for pair in PAIRS)}
UNCLEAR_EDGES = {
    "pandas": (",follower,followee\n" + NUMBERED, "follower,followee"),
    "pandas without names": (",0,1\n" + NUMBERED, "2,3"),
    "pandas without a header": (NUMBERED, "2,3"),
    "shuffled": (lines((7 * i % 8, *pair) for i, pair in enumerate(PAIRS)), "2,3"),
    "joined": (NUMBERED + NUMBERED, "2,3"),
    "write.csv": ('"","V1","V2"\n' + NUMBERED, "V1, V2"),
    "write.table": ('"source" "target"\n' + NUMBERED.replace(",", " "), "2,3"),
    "edge ids": ("id,sender,receiver\n" + NUMBERED, "sender,receiver"),
    "edge names": ("key,a,b\n" + lines((f"e{i}", *pair) for i, pair in enumerate(PAIRS)), "a,b"),
    "times first": (lines((500 + i // 3, *pair) for i, pair in enumerate(PAIRS)), "2,3"),
    "weights first": (lines((0.5, *pair) for pair in PAIRS), "2,3"),
    "two sources": ("source_name,source_id,target\n" + lines(("x", *pair) for pair in PAIRS), "2,target"),
    "commented header": ("#,source,target\n" + NUMBERED, "2,..."),
}


@pytest.mark.parametrize("how", UNCLEAR_EDGES)
def test_unclear_columns_are_shown_and_then_chosen(how, tmp_path):
    text, setting = UNCLEAR_EDGES[how]
    with pytest.raises(UserError, match=r"(?s)line \d: .*'10', '11'.*graph\.edge_columns"):
        load_graph(write(tmp_path, edges=text))
    assert edges_of(load_graph(tmp_path, edge_columns=setting)) == EXPECTED


@pytest.mark.parametrize(
    "text",
    [
        lines(MATRIX),
        lines(MATRIX / 2, " "),
        lines([range(6), *MATRIX]),
        lines([["", *"abcdef"], *([name, *row] for name, row in zip("abcdef", MATRIX, strict=True))]),
        lines(["abcdef", *MATRIX]),
        lines(np.transpose(PAIRS)),
        lines([range(8), *np.transpose(PAIRS)]),
        lines([*np.transpose(PAIRS), [0.5] * 8]),
        "0 2 1\n1 2\n2 3\n3 4\n4 0\n",
    ],
)
def test_matrices_and_adjacency_lists_are_not_taken_for_pairs(text, tmp_path):
    with pytest.raises(UserError, match="unclear which two columns"):
        load_graph(write(tmp_path, edges=text))


@pytest.mark.parametrize(
    ("text", "unused"),
    [
        (lines((*pair, 1) for pair in PAIRS), "'column 3'"),
        (lines((*pair, i % 3, 900 + i) for i, pair in enumerate(PAIRS)), "'column 3', 'column 4'"),
        ("a,b,weight\n" + lines((*pair, i / 7) for i, pair in enumerate(PAIRS)), "'weight'"),
        ("start,end,source,target\n" + lines((1, 2, *pair) for pair in PAIRS), "'start', 'end'"),
        (",source,target\n" + NUMBERED, "'column 1'"),
    ],
)
def test_columns_that_are_not_needed_are_named(text, unused, tmp_path, caplog):
    assert edges_of(load_graph(write(tmp_path, edges=text))) == EXPECTED
    assert f"are not: {unused}." in caplog.text


def test_clean_files_get_no_warning(tmp_path, caplog):
    for write_format in (graph_files.edge_list, graph_files.planetoid):
        load_graph(write(write_format(tmp_path / write_format.__name__), **{"README.txt": "About"}))
    market = "%%MatrixMarket matrix coordinate pattern general\n% about\n14 14 8\n" + lines(PAIRS, " ")
    assert edges_of(load_graph(write(tmp_path / "market", edges=market))) == EXPECTED
    assert not caplog.text


FEATURES = [(node, node / 4, 7) for node in NODES]
NUMBERED_FEATURES = lines((i, *row) for i, row in enumerate(FEATURES))
NUMBERED_LABELS = lines((i, node, "ab"[node % 2]) for i, node in enumerate(NODES))


@pytest.mark.parametrize(
    ("file", "text", "setting"),
    [
        ("features", ",id,x,y\n" + NUMBERED_FEATURES, "id,..."),
        ("features", "Unnamed: 0,id,x,y\n" + NUMBERED_FEATURES, "id,x,y"),
        ("features", "row,id,x,y\n" + NUMBERED_FEATURES, "2,..."),
        ("features", ",0,1,2\n" + NUMBERED_FEATURES, "2,..."),
        ("features", "id,x,y\n" + NUMBERED_FEATURES, "2,..."),
        ("features", NUMBERED_FEATURES, "2,3,4"),
        ("labels", ",paper,topic\n" + NUMBERED_LABELS, "paper,topic"),
        ("labels", "node,label\n" + NUMBERED_LABELS, "2,3"),
        ("labels", NUMBERED_LABELS, "2,3"),
        ("labels", "Id,Label,Class\n" + lines((n, f"n{n}", "ab"[n % 2]) for n in NODES), "Id,Class"),
    ],
)
def test_labels_and_attributes_with_unclear_columns(file, text, setting, tmp_path):
    files = {"edges": CLEAN, "features": lines(FEATURES), "labels": lines((n, "ab"[n % 2]) for n in NODES)}
    clean, field = load_graph(write(tmp_path, **files)), f"{file[:-1]}_columns"
    with pytest.raises(UserError, match=f"graph.{field}"):
        load_graph(write(tmp_path, **{file: text}))
    assert fingerprint(load_graph(tmp_path, **{field: setting})) == fingerprint(clean)


def test_row_names_that_are_the_nodes_are_read(tmp_path):
    for header in (",x,y\n", ",0,1\n", "x,y\n"):
        labels = ",0\n" + lines((node, node % 2) for node in NODES)
        graph = load_graph(write(tmp_path, edges=CLEAN, features=header + lines(FEATURES), labels=labels))
        assert graph.attributes.toarray().tolist() == [[node / 4, 7] for node in NODES]
        assert graph.classes.tolist() == [0, 1, 0, 1, 0]


def test_of_two_columns_for_the_node_the_one_in_the_edges_counts(tmp_path):
    graph = load_graph(write(tmp_path, edges=CLEAN, labels="id,node,label\n" + NUMBERED_LABELS))
    assert (len(graph), graph.classes.tolist()) == (5, [0, 1, 0, 1, 0])


@pytest.mark.parametrize("setting", ["1", "1,1", "1,2,3", "0,1", "1,9", "a,c", "...", 5])
def test_a_wrong_choice_is_refused(setting, tmp_path):
    with pytest.raises(UserError, match="edge_columns"):
        load_graph(write(tmp_path, edges="id,a,b\n" + NUMBERED), edge_columns=setting)


def test_a_config_chooses_the_columns_of_the_graph_and_of_its_attacked_copy(tmp_path):
    data = write(tmp_path / "data", edges=",a,b\n" + NUMBERED, labels=NUMBERED_LABELS)
    fields = {"data.dir": data, "graph.edge_columns": "a,b", "graph.label_columns": "2,3"}
    fields |= {"data.holdout": 0.2, "data.validation": 0.2}
    for text in (",a,b\n" + NUMBERED, CLEAN):
        fields["graph.attacked_file"] = write(tmp_path / "attacked", edges=text)
        task = shared.create(config.load("ernn_nodes", fields))
        assert edges_of(task.data) == edges_of(task.attacked) == EXPECTED
    assert task.data.describe() == (
        "Read a graph of 5 nodes and 8 edges. 2 classes, with their nodes: 'a' 3, 'b' 2."
    )


def test_anchor_links_with_row_numbers(tmp_path):
    write(tmp_path, edges1=CLEAN, edges2=CLEAN, anchors=",a,b\n0,10,14\n1,11,10\n")
    with pytest.raises(UserError, match=r"graph\.anchor_columns"):
        loading.load_pair(tmp_path)
    pair = loading.load_pair(tmp_path, choices=Choices(anchor_columns="a,b"))
    assert pair.links.tolist() == [[0, 4], [1, 0]]
    assert pair.describe().endswith("and one of 5 nodes and 8 edges. They have 2 links.")


@pytest.mark.parametrize(
    ("text", "cause"), [("from,to\n", "only a header"), ("10,\n", "nothing in column 2")]
)
def test_anchor_files_without_links_are_refused(text, cause, tmp_path):
    with pytest.raises(UserError, match=cause):
        loading.load_pair(write(tmp_path, edges1=CLEAN, edges2=CLEAN, anchors=text))


def test_ids_with_points_stay_as_they_are(tmp_path):
    assert load_graph(write(tmp_path, edges="704.001,704.002\n")).ids == ("704.001", "704.002")


def test_a_split_file_may_spell_accents_either_way(tmp_path):
    graph = load_graph(write(tmp_path / "graph", edges="from,to\nann,Zo\u00eb\n"))
    write(tmp_path, **{"nfd.json": '{"train": ["Zoe\u0308"]}', "comma.json": '{"train": ["ann",]}'})
    assert loading.load_split(tmp_path / "nfd.json", graph)["train"].tolist() == [0]
    with pytest.raises(UserError, match=r"not plain JSON .*line 1"):
        loading.load_split(tmp_path / "comma.json", graph)


def test_values_with_a_hash_are_kept(tmp_path):
    edges, labels = (
        'from,to\n"#ai",bob\nann,#ml\n',
        'id,label\nann,Group # 1\nbob,"Group # 2" # why\n"#ml",#3\n',
    )
    graph = load_graph(write(tmp_path, edges=edges, labels=labels))
    assert (graph.ids, graph.class_names) == (("#ai", "#ml", "ann", "bob"), ("#3", "Group # 1", "Group # 2"))


@pytest.mark.parametrize(
    ("files", "warning"),
    [
        ({"edges": "#source,target\n#see above\nfrom,to\nann,bob\n"}, "2 line(s) of"),
        ({"edges": "%1,2\n" + CLEAN}, "skipped as comments"),
        ({"edges": CLEAN + "1,2 # 3\n"}, "end in a comment"),
        ({"edges": CLEAN + "1,2,{'weight': 3}\n"}, "end in {...}"),
        ({"edges": CLEAN + "15,\n"}, "name one node"),
        ({"edges": "from,to\nann,NA\nbob,ann\n"}, "'NA', which counts as a name"),
        ({"edges": CLEAN, "labels": "node,label\n10,\n11,\n"}, "nothing in column 2"),
        ({"edges": CLEAN, "nodes": "id,kind\n10,a\n"}, "Skipping 1 file(s)"),
    ],
)
def test_what_is_left_out_is_announced(files, warning, tmp_path, caplog):
    load_graph(write(tmp_path, **files))
    assert warning in caplog.text


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"edges": CLEAN + "#N/A,3\n"}, "spreadsheet's error"),
        ({"edges": "#REF!,3\n" + CLEAN}, "spreadsheet's error"),
        ({"edges": CLEAN, "labels": "10\n11\n10\n"}, "has one column"),
        ({"edges": CLEAN, "features": "10;1.200\n11;0,5\n"}, "'1.200'. Its mark"),
        ({"edges": 'source,target\n3,"1,033"\n3,17\n'}, "1,033, which may count thousands"),
        ({"edges": "source;target\n3;1.033\n3;2.040.500\n"}, "1.033, which may count thousands"),
        ({"edges": "source;target\n3;1 033\n"}, "1 033, which may count thousands"),
        ({"edges": "10,\n11,\n"}, "without any edge"),
        ({"edges": CLEAN, "labels": "node,label\n"}, "only a header"),
    ],
)
def test_what_cannot_be_read_whole_is_refused(files, cause, tmp_path):
    with pytest.raises(UserError, match=cause):
        load_graph(write(tmp_path, **files))


@pytest.mark.parametrize(
    ("values", "missing", "names", "classes"),
    [
        ([0, 1, -1, 2, -1, 0], -1, "0 1 2", [0, 1, -1, 2, -1, 0]),
        ([0, 1, -1, 1, -1, 0], "", "-1 0 1", [1, 2, 0, 2, 0, 1]),
        ([0, 1, 9, 1, 9, 0], "9", "0 1", [0, 1, -1, 1, -1, 0]),
        ([1, -1, 1, -1, 1, 1], "auto", "-1 1", [1, 0, 1, 0, 1, 1]),
        ([-2, -1, 0, 1, 2, 2], "auto", "-2 -1 0 1 2", [0, 1, 2, 3, 4, 4]),
        ([1.0, 2.0, np.nan, 2.0, 1.0, 1.0], "auto", "1 2", [0, 1, -1, 1, 0, 0]),
        (["None", "Mild"] * 3, "auto", "Mild None", [1, 0] * 3),
        (["NA", "EU", "ASIA"] * 2, "NA", "ASIA EU", [-1, 1, 0] * 2),
        (["NA", "EU", ""] * 2, "", "EU NA", [1, 0, -1] * 2),
        (["TRUE", "0", "1", "False", "NA", "1"], "NA", "0 1", [1, 0, 1, 0, -1, 1]),
    ],
)
def test_labels_mean_the_same_in_every_format(values, missing, names, classes, tmp_path, caplog):
    np.savez(tmp_path / "graph.npz", adj=MATRIX, labels=values)
    text = write(tmp_path / "text", edges=RING, labels=lines(enumerate(values)))
    for place in (tmp_path / "graph.npz", text):
        graph = load_graph(place, missing_labels=missing)
        assert (graph.class_names, graph.classes.tolist()) == (tuple(names.split()), classes)
    assert not caplog.text


def test_keys_that_are_not_read_are_named(tmp_path, caplog):
    scipy.io.savemat(tmp_path / "a.mat", {"A": MATRIX, "label": np.array(["a"] * 6, object), "W": MATRIX})
    assert "No node has a label" in load_graph(tmp_path / "a.mat").describe()
    assert "a.mat: 'W', 'label'." in caplog.text
    load_graph(graph_files.npz(tmp_path / "npz"))
    assert "toy.npz: 'idx_to_node'." in caplog.text
    np.savez(tmp_path / "pairs.npz", adj=MATRIX, labels=list(enumerate(graph_files.CLASSES)))
    with pytest.raises(UserError, match="2 columns of labels"):
        load_graph(tmp_path / "pairs.npz")


def test_every_column_of_tu_labels_counts(tmp_path):
    nodes, edges = "7,0\n7,1\n3,0\n3,0\n7,1\n", "0,1\n0,1\n0,2\n0,2\n0,1\n0,1\n0,1\n0,1\n"
    graphs = loading.load_set(graph_files.tu(tmp_path, node_labels=nodes, edge_labels=edges))
    assert graphs.union.class_names == ("1:3", "1:7", "2:0", "2:1")
    assert graphs.union.labels.toarray()[:3].tolist() == [[0, 1, 1, 0], [0, 1, 0, 1], [1, 0, 1, 0]]
    assert graphs.kinds.toarray()[1].tolist() == [1, 0, 2, 0, 0]
    assert graphs.describe().startswith("Read 2 graphs with 5 nodes and 4 edges. 2 classes")


@pytest.mark.parametrize(
    "change",
    [
        {"A": "1,1,2\n2,2,3\n"},
        {"graph_labels": "0,1\n1,-1\n"},
        {"node_labels": lines(enumerate([7, 7, 3, 3, 7]))},
        {"node_attributes": ",x\n" + lines(enumerate([0.5] * 5))},
    ],
)
def test_tu_files_with_row_numbers_are_refused(change, tmp_path):
    with pytest.raises(UserError, match="without row numbers"):
        loading.load_set(graph_files.tu(tmp_path, **change))


def attribute_table(header, row):
    return header + "\n" + lines(row(node) for node in range(10, 15))


AGE_FIRST = attribute_table("id,age,score", lambda node: (node, node + 20, 0.5))
SCORE_FIRST = attribute_table("score,id,age", lambda node: (0.5, node, node + 20))


def test_a_model_matches_a_graphs_attributes_by_name(tmp_path):
    def graph(features):
        return loading.load_graph(write(tmp_path / "later", edges=CLEAN, features=features))

    data = write(tmp_path / "data", edges=CLEAN, features=AGE_FIRST)
    fields = {"data.dir": data, "graph.attributes": True, "graph.largest_component": True}
    task = shared.create(config.load("ernn_embedding", fields))
    network = FrozenERNN((np.eye(7, dtype=np.float32),), (np.zeros(7, np.float32),), "maxmin", (), ())
    GraphModel(network, task.config.to_dict(), **task.names()).save(tmp_path / "model.npz")
    model, expected = lipnets.load(tmp_path / "model.npz"), np.c_[30:35, [0.5] * 5]
    as_r_writes = attribute_table("score,age", lambda node: (node, 0.5, node + 20))
    for features in (AGE_FIRST, SCORE_FIRST, as_r_writes, AGE_FIRST.partition("\n")[2]):
        np.testing.assert_allclose(
            model.outputs(graph(features))[:, 5:], expected / np.hypot(*expected.T)[:, None], rtol=1e-6
        )
    with pytest.raises(UserError, match="lacks 'age' and adds 'height'"):
        model.outputs(graph(AGE_FIRST.replace("age", "height")))


def test_a_pair_has_its_attributes_in_one_order(tmp_path):
    write(tmp_path, edges1=CLEAN, edges2=CLEAN, anchors="10,14\n11,10\n", features1=AGE_FIRST)
    pairs = [loading.load_pair(write(tmp_path, features2=SCORE_FIRST))]
    with pytest.raises(UserError, match=r"Name them alike.*graph\.feature_columns"):
        loading.load_pair(write(tmp_path, features2=AGE_FIRST.replace("age", "years")))
    pairs.append(loading.load_pair(tmp_path, choices=Choices(feature_columns="1,...")))
    for pair in pairs:
        for graph in (pair.first, pair.second):
            np.testing.assert_array_equal(graph.attributes.toarray(), np.c_[30:35, [0.5] * 5])

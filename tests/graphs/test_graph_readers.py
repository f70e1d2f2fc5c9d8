"""Each graph format as people save it, and each fault by name."""

import gzip
import json
import os
import pickle
import shutil

import graph_files
import numpy as np
import pytest
import scipy.io
from graph_files import ADJACENCY, ATTRIBUTES, CLASSES, EDGES, lines, write
from scipy import sparse

from lipnets import UserError
from lipnets.graphs import load_graph
from lipnets.graphs.graph import fingerprint
from lipnets.graphs.readers import loading
from lipnets.graphs.readers.columns import Choices
from lipnets.io import limits

CLEAN = lines(EDGES)
LABELS = lines(enumerate(CLASSES))
SAVED = {
    "tabs": lines(EDGES, "\t"),
    "blanks": lines(EDGES, "   "),
    "semicolons": "sep=;\n" + lines(EDGES, ";"),
    "windows": ("\ufeff" + CLEAN.replace("\n", "\r\n") + "\x1a").encode(),
    "old mac": CLEAN.replace("\n", "\r"),
    "utf-16": lines(EDGES, "\t").encode("utf-16"),
    "utf-16 without its mark": CLEAN.encode("utf-16-le"),
    "title": "Friends of 2024\n\n" + CLEAN,
    "full-width digits": CLEAN.replace("2", "\uff12", 1),
    "gzip": gzip.compress(CLEAN.encode()),
    "header": "Source,Target\n" + CLEAN,
    "unknown header": "alpha beta\n" + lines(EDGES, " "),
    "pandas": ",weight,target,source\n" + lines((9, 0.5, *edge) for edge in EDGES),
    "comments": "# a, b\n% c\n" + CLEAN.replace("\n", " # why\n", 1) + "\n\n#7,8\n",
    "quoted": lines((f'"{a}"', f'"{b}"') for a, b in EDGES),
    "one cell a line": lines([f'"{a}, {b}"'] for a, b in EDGES),
    "empty cells": CLEAN.replace("\n", ",,\n") + ",,,\n",
    "padding": lines(EDGES, " ,\t").replace("\n", "\u00a0\n"),
    "weights": lines((*edge, 0.5) for edge in EDGES),
    "networkx": lines(((*edge, "{'weight': 1.0, 'a': 2}") for edge in EDGES), " "),
    "floats": lines((f"{a:.1f}", f"{b:.18e}") for a, b in EDGES),
    "mixed separators": CLEAN.replace(",", " ", 1),
    "repeats and loops": CLEAN + lines((b, a) for a, b in EDGES[::-1]) + "4,4\n5\n",
}


@pytest.mark.parametrize(
    "write_format", [graph_files.edge_list, graph_files.planetoid, graph_files.npz, graph_files.mat]
)
def test_each_format_gives_the_same_graph(write_format, tmp_path):
    folder = write_format(tmp_path / "toy")
    for place in (folder, shutil.make_archive(tmp_path / "packed", "zip", tmp_path, "toy")):
        graph = load_graph(place)
        assert (graph.adjacency.toarray() == ADJACENCY).all()
        assert (graph.classes == CLASSES).all()
        assert (graph.attributes.toarray() == ATTRIBUTES).all()
        assert graph.ids[0] == ("1" if write_format is graph_files.mat else "0")


@pytest.mark.parametrize("how", SAVED)
def test_an_edge_list_reads_the_same_however_it_was_saved(how, tmp_path):
    clean = load_graph(write(tmp_path / "clean", edges=CLEAN, labels=LABELS))
    saved = load_graph(write(tmp_path / "saved", edges=SAVED[how], labels="node,label\r\n" + LABELS))
    assert fingerprint(saved) == fingerprint(clean)


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_names_keep_their_spelling_and_nodes_may_have_several_labels_or_none(encoding, tmp_path):
    edges = 'from,to\nZoë,"Smith, J"\n007,Zoë\n7,New York\n'.encode(encoding)
    labels = "age;id;class\n3;Zoë;a b\n3;Zoë;c\n4;7;N/A\n5;alone;c\n".encode(encoding)
    graph = load_graph(write(tmp_path, edges=edges, labels=labels))
    assert graph.ids == ("007", "7", "New York", "Smith, J", "Zoë", "alone")
    assert (graph.class_names, graph.label_counts.tolist()) == (("a b", "c"), [0, 0, 0, 0, 2, 1])
    assert graph.adjacency.sum(axis=1).tolist() == [1, 1, 1, 1, 2, 0]


def test_slips_in_names_are_mended_or_pointed_out(tmp_path, caplog):
    edges, features = "from,to\nAnn Lee,Bob\nAnn\u00a0Lee,BOB\nTotal,2\n", "x;id\n\u22121,5;Bob\n"
    features += "0;2\n0;Ann Lee\n0;BOB\n0;Total\n"
    graph = load_graph(write(tmp_path, edges=edges, features=features))
    assert (graph.ids, graph.attributes[3, 0]) == (("2", "Ann Lee", "BOB", "Bob", "Total"), -1.5)
    assert "both 'BOB' and 'Bob'" in caplog.text
    assert "'Total', which counts" in caplog.text


def test_a_label_in_another_letter_case_is_no_class_of_its_own(tmp_path):
    write(tmp_path, edges=CLEAN, labels=lines(enumerate(["red", "RED", "red", "Ca", "CA"])))
    assert load_graph(tmp_path).class_names == ("CA", "Ca", "red")
    assert loading.load_chosen(tmp_path, "auto", Choices(classes=("Red",))).class_names == ("CA", "Ca", "Red")


def test_a_stored_run_keeps_its_reading_of_doubtful_text(tmp_path):
    edges, labels = "from,to\n#ai,b\na,b\n", "node,label\na,1\nb,\uff11\n"
    write(tmp_path, edges=edges, labels=labels, features="n;25%\na;1.200\nb;3\n")
    graph = loading.load_chosen(tmp_path, "auto", Choices(earlier_rules=True))
    assert (graph.ids, graph.class_names) == (("a", "b"), ("1", "\uff11"))
    assert graph.attributes.toarray().tolist() == [[np.float32(1.2)], [3]]


def test_a_content_file_gives_attributes_and_labels(tmp_path):
    graph = load_graph(
        write(tmp_path, **{"a.cites": "35\t1033\n", "a.content": "1033\t0\t1\tx\n35\t1\t1\ty\n"})
    )
    assert (graph.ids, graph.classes.tolist()) == (("35", "1033"), [1, 0])
    assert graph.attributes.toarray().tolist() == [[1, 1], [0, 1]]


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"edges": ""}, "holds no data"),
        ({"edges": "1,1\n"}, "without any edge"),
        ({"edges": "ann,bob\ncy,dee\n"}, "header or data"),
        ({"edges": "1 2 3\n2 3\n3 1 2 4\n4 1 2\n"}, "line 3, has 4 columns"),
        ({"edges": '1,2\n"3,4\n'}, "line 2, opens a quote"),
        ({"edges": "1,2\n,4\n"}, "line 2, lacks"),
        ({"edges": "1,2\n1.23E+11,4\n"}, "digits a spreadsheet cut"),
        ({"edges": '1,2\n"1,000",4\n'}, "may count thousands"),
        ({"edges": CLEAN + "4,NaN\n"}, "NaN among its numbered ids"),
        ({"edges": CLEAN, "features": '0,"1,200"\n1,7\n'}, "decimals or thousands"),
        ({"edges": CLEAN, "features": "0,1\n1,n/a\n"}, "line 2, has 'n/a'"),
        ({"edges": "from,to\na,b\nb,#c\n#c,a\n"}, "start a comment"),
        ({"edges": "from,to\n#ai,bob\nann,bob\n"}, "line 2, starts with '#ai'"),
        ({"edges": "from,to\na,b\nb c\n"}, "not separated like the others"),
        ({"edges": gzip.compress(CLEAN.encode())[:-9]}, "cut short"),
        ({"edges": CLEAN, "more_edges": CLEAN}, "several files of edges"),
        ({"edges": CLEAN, "labels": "0 Neural Networks\n1 Rule Learning\n"}, "unclear which two"),
        ({"edges": CLEAN, "labels": "70,a\n71,b\n"}, "names none of the nodes"),
        ({"edges": CLEAN, "features": "0,2\n1,nan\n2,0\n3,0\n4,0\n"}, "line 2, has 'nan'"),
        ({"edges": CLEAN, "features": "0,1\n1,2,3\n"}, "line 2, has 2 attributes"),
        ({"edges": "1,2\n", "features": "1,3\n2,4\nTotal,7\n"}, "seems to sum up"),
        ({"edges": CLEAN, "features": "0,3\n0,2\n"}, "exactly one line"),
        ({"a.mat": b"MATLAB 7.3 MAT-file"}, "-v7"),
        ({"a.mat": b"MATLAB 5.0" + bytes(300)}, "damaged"),
        ({"a.npz": b"PK"}, "damaged"),
        ({"a.npz": b"", "b.npz": b""}, "data.name"),
        ({"README.md": "x", "LICENSE.txt": "x"}, "holds no graph"),
        ({"ind.toy.graph": b""}, "ind.toy.allx is missing"),
    ],
)
def test_each_fault_is_named(files, cause, tmp_path):
    with pytest.raises(UserError, match=cause):
        load_graph(write(tmp_path, **files))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"adj_indices": [0, 1, 2, 3, 99]}, "damaged"),
        ({"adj_indptr": [0, 5, 1, 2, 3, 4, 5]}, "damaged"),
        ({"adj_indptr": [0, 10**8, 0, 0, 0, 0, 0]}, "damaged"),  # SciPy's check_format passes this
        ({"adj_shape": [6, 7]}, "not square"),
        ({"adj_shape": [10**12, 10**12]}, "past the limit"),
        ({"labels": [0, 1]}, "labels of shape"),
        ({"labels": CLASSES / 2}, "not whole numbers"),
    ],
)
def test_a_wrong_matrix_is_named(change, cause, tmp_path):
    path = graph_files.npz(tmp_path) / "toy.npz"
    with np.load(path) as stored:
        arrays = {key: stored[key] for key in stored if key != "idx_to_node"}
    np.savez(path, **arrays | change)
    with pytest.raises(UserError, match=cause):
        load_graph(path)


def test_attributes_without_a_node_are_named(tmp_path):
    with pytest.raises(UserError, match="line 2, names no node"):
        load_graph(write(tmp_path, edges="1,2\n", features="1,0.5,1\n,0.5,2\n"))


def test_a_graph_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "EDGES", 4)
    with pytest.raises(UserError, match="past the limit of 4"):
        load_graph(graph_files.edge_list(tmp_path))


def test_a_pickle_that_calls_anything_else_is_not_run(tmp_path):
    class Maker:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    write(graph_files.planetoid(tmp_path), **{"ind.toy.graph": pickle.dumps(Maker())})
    with pytest.raises(UserError, match="was not run"):
        load_graph(tmp_path)
    assert not (tmp_path / "made").exists()


def test_a_mat_file_that_crashes_scipy_is_named(tmp_path):
    scipy.io.savemat(path := tmp_path / "toy.mat", {"network": np.ones((3, 3))})
    content = bytearray(path.read_bytes())
    content[145] = 0xFB  # the flag "complex", with no imaginary part to read
    path.write_bytes(content + content[128:])
    with pytest.raises(UserError, match=r"toy\.mat is damaged"):
        load_graph(path)


def test_the_tu_format(tmp_path):
    graph_files.tu(tmp_path / "TOY", graph_labels="\ufefflabel\r\n1.0\r\n-1\r\n\r\n")
    write(tmp_path / "TOY_MD", **{"TOY_MD_A.txt": ""})
    graphs = loading.load_set(tmp_path, "toy")
    assert (graphs.class_names, graphs.classes.tolist(), graphs.owner.tolist()) == (
        ("-1", "1"),
        [1, 0],
        [0, 0, 0, 1, 1],
    )
    assert graphs.union.classes.tolist() == [1, 1, 0, 0, 1]
    assert graphs.kinds.toarray()[1].tolist() == [1, 0, 2, 0, 0]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"A": "0, 1\n"}, "from 1 to 5"),
        ({"A": "1, 4\n"}, "different graphs"),
        ({"A": "1, 2\n2\n"}, "line 2"),
        ({"graph_labels": "1\n"}, "has 1 lines"),
        ({"graph_labels": "0.5\n1\n"}, "whole number"),
        ({"graph_indicator": "1\n2\n1\n2\n2\n"}, "in order"),
    ],
)
def test_each_tu_fault_is_named(change, cause, tmp_path):
    with pytest.raises(UserError, match=cause):
        loading.load_set(graph_files.tu(tmp_path, **change))


def test_pairs_from_text_and_from_matlab(tmp_path):
    text = write(tmp_path / "text", edges1=CLEAN, edges2="a,b\nb,c\n", anchors="first,second\n4,a\n0,c\n")
    assert loading.load_pair(text).links.tolist() == [[0, 2], [4, 0]]
    numbered = write(tmp_path / "numbered", edges1=CLEAN, edges2=CLEAN, anchors="2,1\n0,4\n")
    assert loading.load_pair(numbered).links.tolist() == [[0, 4], [2, 1]]
    for anchors, cause in (
        ("0,a\n1,z\n", "'z', which edges2.csv lacks"),
        ("0,a\n1,a\n", "node a to several"),
    ):
        with pytest.raises(UserError, match=cause):
            loading.load_pair(write(text, anchors=anchors))
    prior = np.zeros((3, 6))
    prior[2, 0] = 1
    scipy.io.savemat(
        tmp_path / "pair.mat", {"small": 1 - np.eye(3), "big": ADJACENCY, "gnd": [[5, 1]], "H": prior, "n": 6}
    )
    pair = loading.load_pair(tmp_path / "pair.mat")
    assert (len(pair.first), pair.links.tolist(), pair.anchors.tolist()) == (
        6,
        [[0, 2], [4, 0]],
        [True, False],
    )


def test_a_supplied_attack_and_split_go_by_id_or_position(tmp_path):
    graph = load_graph(write(tmp_path / "graph", edges="10,20\n20,30\n"))
    sparse.save_npz(tmp_path / "other.npz", sparse.csc_array(([1], ([0], [2])), (3, 3)))
    for place in (write(tmp_path / "other", edges="30,10\n"), tmp_path / "other.npz"):
        assert np.transpose(loading.load_rewiring(place, graph).nonzero()).tolist() == [[0, 2], [2, 0]]
    with pytest.raises(UserError, match="'40', which the graph lacks"):
        loading.load_rewiring(write(tmp_path / "other", edges="30,40\n"), graph)
    split = tmp_path / "split.json"
    split.write_text(json.dumps({"train": [30], "idx_test": [0, 1]}), "utf-8-sig")
    assert [nodes.tolist() for nodes in loading.load_split(split, graph).values()] == [[2], [], [0, 1]]
    split.write_text(json.dumps({"train": [30], "idx_test": [2]}))
    with pytest.raises(UserError, match="two splits"):
        loading.load_split(split, graph)

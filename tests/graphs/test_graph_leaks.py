"""No node, link or graph that taught a model is scored as test data."""

import csv
import dataclasses
import json

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from graph_files import lines, write

import lipnets
from lipnets import UserError, cli, config
from lipnets.graphs import load_graph, objects
from lipnets.graphs.kinds import shared
from lipnets.graphs.sets import reading
from lipnets.training import loop

RING = nx.circulant_graph(60, [2, 4])
X = np.random.default_rng(0).normal(size=(60, 2))


def stored(preset, place, data=None, **fields):
    """An untrained model's file and its task: what is scored does not depend on the weights."""
    small = {"model.depth": 1, "ernn.outputs": 4, "graph.rows": "adjacency"}
    settings = config.load(preset, small | {name.replace("_", ".", 1): x for name, x in fields.items()})
    task = shared.TASKS[settings.task](settings, data)
    task.save(task.snapshot(loop.start(task), True), write(place) / "model.npz")
    return place / "model.npz", task


def certify(source, out, *flags):
    assert cli.main(["certify", str(source), f"--out={out}", *flags]) == 0
    table = out / "examples.csv"
    rows = list(csv.DictReader(table.read_text().splitlines())) if table.exists() else []
    return json.loads((out / "report.json").read_text()), rows


def labelled(folder, count):
    return write(folder, edges=lines(RING.edges), labels=lines((i, i % 2) for i in range(count)))


@pytest.mark.parametrize("preset", ["ernn_votes", "ernn_certified"])
def test_a_graph_with_more_labels_keeps_its_training_nodes_out(preset, tmp_path):
    model, task = stored(preset, tmp_path / "run", data_dir=labelled(tmp_path / "data", 50))
    before = {role: set(map(str, nodes)) for role, nodes in task.split.items()}
    labelled(tmp_path / "data", 51)
    for role, nodes in (before | {"test": before["test"] | {"50"}}).items():
        report, rows = certify(model, tmp_path / role, f"--split={role}")
        assert (report["split"], {row["node"] for row in rows}) == (role, nodes)
    report, rows = certify(model, tmp_path / "all", f"--data={tmp_path / 'data'}", "--flips=12")
    tested = [row for row in rows if row["split"] == "test"]
    assert {row["node"] for row in tested} == before["test"] | {"50"}
    assert (len(rows), report["left_out"]) == (60, 51 - len(tested))
    assert report["certified_by_flips"] == {
        str(k): np.mean([row["label"] == row["prediction"] and int(row["flips"]) >= k for row in tested])
        for k in range(1, 13)
    }
    sample = [int(row["node"]) for row in certify(model, tmp_path / "few", "--limit=12")[1]]
    assert (len(sample), min(sample) < 17, max(sample) > 34) == (12, True, True)


def test_an_old_file_gives_no_test_result(tmp_path, capsys):
    model, _ = stored("ernn_votes", tmp_path / "run", data_dir=labelled(tmp_path / "data", 50))
    assert {type(label) for label in lipnets.load(model).predict(RING).values()} == {int}
    dataclasses.replace(lipnets.load(model), trained_on={}).save(model)
    report, _ = certify(model, tmp_path / "out")
    assert (report["split"], "test" in report["data"]) == ("unverified", False)
    assert "not a test result" in capsys.readouterr().out
    assert "not a test result" in (tmp_path / "out" / "report.html").read_text()


def test_training_nodes_are_known_by_their_attributes_and_new_ones_despite_their_ids(tmp_path):
    labels = np.arange(60) % 2
    graph = objects.read(RING, labels, X).graph
    path, task = stored("ernn_votes", tmp_path, graph, graph_attributes=True)
    model, tests = lipnets.load(path), len(task.split["test"])
    other, renamed = nx.circulant_graph(60, [6]), nx.relabel_nodes(RING, lambda node: f"n{node}")
    for edges, x, count in (
        (RING, X, tests),
        (RING, 2 * X, tests),
        (other, X, tests),
        (renamed, X, tests),
        (other, 2 * X, 60),
    ):
        report = model.certify(edges, labels, attributes=x).report
        assert (report["split"], report["examples"]) == ("test", count)
    taught = {node: labels[node] for node in task.split["train"]}
    assert model.certify(RING, taught, attributes=X).report["split"] == "train"


def test_every_class_is_trained_on():
    graph = objects.read(RING, [*[0, 1] * 28, 2, 3, 4, 5]).graph
    split = shared.TASKS["votes"](config.load("ernn_votes"), graph).split
    assert set(graph.classes[split["train"]]) == set(range(6))
    assert sorted(np.concatenate([*split.values()])) == list(range(60))


@pytest.mark.parametrize("name", ["label", "Class", "topic"])
def test_a_column_of_a_file_that_repeats_the_label_is_no_attribute(name, tmp_path):
    features = f"node,{name},age\n" + lines((i, 5 + i % 2, i / 7) for i in range(60))
    labels = "node,topic\n" + lines((i, "ab"[i % 2]) for i in range(60))
    data = write(tmp_path / "data", edges=lines(RING.edges), labels=labels, features=features)
    assert load_graph(data).attribute_names == ("age",)
    model = lipnets.load(stored("ernn_votes", tmp_path / "run", data_dir=data, graph_attributes=True)[0])
    assert len(model.predict(data)) == 60


@pytest.mark.parametrize(
    ("labels", "attributes"),
    [
        (np.arange(60) % 3, np.c_[X, np.arange(60) % 3 * 10]),
        (np.arange(60) % 3, np.c_[np.eye(3)[np.arange(60) % 3], X]),
        (pd.Series({0: 0, 1: 1}, name="paid"), pd.DataFrame({"paid": np.arange(60) % 2})),
    ],
)
def test_the_label_among_the_attributes_is_refused(labels, attributes):
    with pytest.raises(UserError, match=r"label is among the attributes.*label_check"):
        lipnets.fit_graph(RING, labels, attributes=attributes)
    fields = {"graph.attributes": True, "graph.label_check": False}
    task = shared.TASKS["votes"](
        config.load("ernn_votes", fields), objects.read(RING, labels, attributes).graph
    )
    assert task.rows.shape == attributes.shape


def test_an_attribute_that_only_hints_at_the_label_is_kept():
    labels = np.arange(60) % 3
    graph = objects.read(RING, labels, pd.DataFrame({"group": labels > 0, "x": labels + X[:, 0]})).graph
    assert (
        shared.TASKS["votes"](config.load("ernn_votes", {"graph.attributes": True}), graph).rows.shape[1] == 2
    )


def test_a_matching_keeps_its_anchors_when_links_are_added(tmp_path, capsys):
    def link(nodes):
        edges = lines(RING.edges)
        return write(tmp_path / "data", edges1=edges, edges2=edges, anchors=lines((i, i) for i in nodes))

    model, task = stored("ernn_matching", tmp_path / "run", data_dir=link(range(2, 52)))
    link(range(60))
    report, _ = certify(model, tmp_path / "out", "--attack=rnd")
    assert (report["split"], report["anchors"], report["examples"]) == ("test", 10, 50)
    link(set(range(60)) - {task.anchors[0, 0]})
    assert cli.main(["certify", str(model), "--attack=rnd"]) == 2
    assert "lacks anchor links" in capsys.readouterr().err


TREES = list(nx.nonisomorphic_trees(7))


def test_copies_of_a_graph_share_their_fold_unless_their_attributes_differ():
    order = np.random.default_rng(0).permutation(7)
    graphs = [*TREES, *(nx.to_numpy_array(tree, order) for tree in TREES)]
    attributes = list(np.random.default_rng(0).normal(size=(22, 7, 2)))
    data = reading.read(graphs, attributes=attributes)[0]
    data = dataclasses.replace(data, classes=np.arange(22) % 2, class_names=("a", "b"))
    for used in (False, True):
        fields = {"graph.folds": 3, "graph.attributes": used}
        fold = shared.TASKS["graphs"](config.load("ernn_graphs", fields), data).fold
        assert (fold[:11] == fold[11:]).all() != used
        assert np.ptp(np.bincount(fold)) <= 2
    with pytest.raises(UserError, match="label is among the attributes"):
        lipnets.fit_graph_set(graphs, [0, 1] * 11, attributes=[np.full(7, i % 2) for i in range(22)])
    with pytest.raises(UserError, match="copies of one"):
        lipnets.fit_graph_set(TREES[:1] * 10, [0, 1] * 5)


def test_a_set_with_one_more_graph_gives_each_to_a_network_that_never_saw_it(tmp_path):
    def save(trees):
        edges = [(7 * i + a + 1, 7 * i + b + 1) for i, tree in enumerate(trees) for a, b in tree.edges]
        owners, classes = np.arange(7 * len(trees)) // 7 + 1, np.arange(len(trees)) % 2
        parts = {"A": edges, "graph_indicator": zip(owners), "graph_labels": zip(classes)}
        return write(tmp_path / "data", **{f"T_{name}.txt": lines(part) for name, part in parts.items()})

    model, _ = stored("ernn_graphs", tmp_path / "run", data_dir=save(TREES[1:]), graph_folds=2)
    assert lipnets.load(model).classes == (0, 1)
    save(TREES)
    report, _ = certify(model.parent, tmp_path / "own")
    assert (report["split"], report["labelled_examples"], report["unseen_examples"]) == ("test", 11, 11)
    report, rows = certify(model, tmp_path / "all", f"--data={tmp_path / 'data'}")
    assert [row["split"] for row in rows] == ["test", *["left out"] * 10]
    assert (report["labelled_examples"], report["left_out"]) == (1, 10)
    _, few = certify(model, tmp_path / "few", f"--data={tmp_path / 'data'}", "--limit=4")
    assert [row["graph"] for row in few] != list("1234")
    assert [row["flips"] for row in few] == [rows[int(row["graph"]) - 1]["flips"] for row in few]


def test_certify_is_told_how_to_read_new_files(tmp_path):
    model, _ = stored("ernn_votes", tmp_path / "run", data_dir=labelled(tmp_path / "data", 50))
    new = write(tmp_path / "new", edges="0,1\n2,4\n")
    assert cli.main(["certify", str(model), f"--data={new}"]) == 2
    for header, nodes in (("true", "24"), ("false", "0124")):
        _, rows = certify(model, tmp_path / header, f"--data={new}", f"--config.graph.header={header}")
        assert [row["node"] for row in rows] == list(nodes)

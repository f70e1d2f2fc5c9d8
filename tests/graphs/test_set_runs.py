"""Whole graphs from training to certificates and attacks, and GMA against matching."""

import csv
import json
import shutil

import networkx as nx
import numpy as np
import pytest
from graph_files import lines, write

import lipnets
from lipnets import cli, config
from lipnets.graphs import GraphClassifier, GraphModel, gma
from lipnets.graphs.kinds import shared
from lipnets.graphs.sets import certificate, rows
from lipnets.models.ernn import FrozenERNN
from lipnets.training import loop

SMALL = {"model.width": 8, "ernn.terms": 2, "train.epochs": 3, "train.lr": 0.03, "graph.folds": 2}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs") / "trees"
    fields = (f"--config.{k}={v}" for k, v in (SMALL | {"graph.attack": "rl_s2v"}).items())
    assert cli.main(["train", "--config=ernn_graphs_certified", f"--workdir={folder}", *fields]) == 0
    return folder


def report(folder):
    return json.loads((folder / "report.json").read_text())


def certify(source, out, *flags):
    assert cli.main(["certify", str(source), f"--out={out}", *flags]) == 0
    return report(out), list(csv.DictReader((out / "examples.csv").read_text().splitlines()))


@pytest.mark.slow
def test_rl_s2v_hurts_more_than_rnd_with_no_more_flips(run):
    task = shared.create(config.load("ernn_graphs_certified", SMALL))
    models = [lipnets.load(run / name) for name in ("fold-0.npz", "fold-1.npz", "model.npz")]
    random = task.attack("rnd")
    spent = abs(random.union.adjacency - task.data.union.adjacency).sum() / 2
    assert rows.shares_of_budget(task.data, 0.1).sum() == spent == 180
    assert report(run)["attacked_accuracy"] < task.scores(models, random, "test")["accuracy"] - 0.1


def test_each_graph_is_certified_and_attacked_under_the_network_that_held_it_out(run, tmp_path, capsys):
    found, examples = certify(run, tmp_path, "--attack=all", "--flips=2")
    assert found["clean_accuracy"] == report(run)["clean_accuracy"] > found["attacked_accuracy"]
    assert found["attacked_accuracy"] >= found["certified_accuracy"]
    assert (found["broken_certificates"], found["graph_free_accuracy"]) == ([], 0.5)
    assert found["certified_by_flips"]["1"] > 0
    assert "graph-free control" in capsys.readouterr().out
    assert "Robustness against" in (tmp_path / "report.html").read_text()

    task = shared.create(config.load("ernn_graphs_certified", SMALL))
    union, models = task.data.union, [lipnets.load(run / f"fold-{fold}.npz") for fold in (0, 1)]
    whole = nx.relabel_nodes(nx.Graph(union.adjacency), dict(enumerate(union.ids)))
    changed = [row for row in examples if row["attack_flips"]]
    assert changed
    for row in changed[:10]:
        number = int(row["graph"]) - 1
        graph = whole.subgraph(union.ids[i] for i in np.flatnonzero(task.data.owner == number)).copy()
        graph.add_edges_from(pair.split() for pair in row["added"].split("|") if pair)
        graph.remove_edges_from(pair.split() for pair in row["removed"].split("|") if pair)
        assert models[task.fold[number]].predict([graph]) == [row["attack_prediction"]] != [row["label"]]


def test_the_audit_notices_a_wrong_certificate(run, tmp_path, monkeypatch):
    monkeypatch.setattr(certificate, "survived", lambda network, rows, sizes, *_: np.full(len(sizes), 99))
    assert cli.main(["certify", str(run), f"--out={tmp_path}", "--attack=rnd"]) == 3
    assert report(tmp_path)["broken_certificates"]


def test_the_training_graphs_can_be_memorised(run, tmp_path):
    found, _ = certify(run / "model.npz", tmp_path, "--split=train", "--limit=9")
    assert (found["examples"], found["unseen_examples"]) == (9, 0)
    assert found["memorised_accuracy"] == found["clean_accuracy"]


def test_a_stored_model_takes_new_files(run, tmp_path):
    graphs = {"path": nx.path_graph(16), "star": nx.star_graph(15)}
    new = write(
        tmp_path / "new", **{name: "source,target\n" + lines(graph.edges) for name, graph in graphs.items()}
    )
    found, examples = certify(run / "model.npz", tmp_path / "out", f"--data={new}")
    assert [(row["graph"], row["prediction"]) for row in examples] == [
        ("path.csv", "long"),
        ("star.csv", "bushy"),
    ]
    assert [int(row["flips"]) for row in examples] == lipnets.load(run).flips([*graphs.values()]).tolist()
    assert found["clean_accuracy"] is None


def test_a_model_without_a_certificate_can_still_be_attacked(tmp_path, capsys):
    network = FrozenERNN((np.float32([[0, 1], [0.5, 0], [0, 0]]),), (np.float32([0, 0]),), "relu", (), ())
    settings = config.load("ernn_graphs", {"graph.rows": "diffused"}).to_dict()
    GraphClassifier(network, settings, (), ("bushy", "long")).save(path := tmp_path / "model.npz")
    assert cli.main(["certify", str(path), "--split=train", f"--out={tmp_path / 'none'}"]) == 2
    assert "cannot be certified" in capsys.readouterr().err
    found, examples = certify(path, tmp_path / "out", "--split=train", "--attack=rnd")
    assert (found["method"], examples[0]["flips"], "certified_accuracy" in found) == ("none", "", False)
    assert f"attacked accuracy {found['attacked_accuracy']:.2%}" in " ".join(capsys.readouterr().out.split())


@pytest.mark.parametrize(
    ("name", "flags", "cause"),
    [
        ("", ["--eps=0.1"], "--eps does not apply"),
        ("", ["--attack=nea"], "rl_s2v, rnd or all"),
        ("", ["--split=validation"], "cross-validated"),
        ("model.npz", [], "Name the run folder"),
        ("earlier.npz", [], "Train it again"),
    ],
)
def test_a_request_that_cannot_be_met_is_named(run, name, flags, cause, tmp_path, capsys):
    model, copy = lipnets.load(run), shutil.copytree(run, tmp_path / "run")
    GraphModel(model.network, model.config, (), model.class_names).save(copy / "earlier.npz")
    assert cli.main(["certify", str(copy / name), f"--out={tmp_path / 'out'}", *flags]) == 2
    assert cause in capsys.readouterr().err


def test_a_set_is_fitted_from_python_under_its_own_labels():
    graphs = [nx.path_graph("abcde"[:size]) for size in (3, 4, 5) for _ in range(2)]
    for number, graph in enumerate(graphs):
        nx.set_edge_attributes(graph, ("single", "double")[number % 2], "label")
    model = lipnets.fit_graph_set(graphs, [-1, 1] * 3, folds=2, depth=1, epochs=2, batch_size=6, lr=0.1)
    found = model.certify(graphs, [-1, 1] * 3)
    assert (found.predicted, found.report["unseen_examples"]) == ([-1, 1] * 3, 0)
    with pytest.raises(lipnets.UserError, match="position 0 has no class"):
        lipnets.fit_graph_set(graphs)


@pytest.mark.slow
def test_gma_hurts_more_than_rnd_at_the_same_budget():
    fields = {
        "model.width": 32,
        "ernn.outputs": 32,
        "ernn.terms": 2,
        "train.batch_size": 64,
        "train.lr": 0.02,
    }
    task = shared.create(config.load("ernn_matching", fields))
    *_, (state, _) = loop.run(task, loop.start(task), range(100))
    model = task.snapshot(state, final=True)
    random, aimed = task.attack("rnd"), task.attack_model(model)
    for side in ("first", "second"):
        clean, *attacked = (getattr(pair, side).adjacency for pair in (task.data, random, aimed))
        assert [abs(edges - clean).sum() / 2 for edges in attacked] == [round(0.1 * clean.nnz / 2)] * 2
    hits = [task.scores(model, pair, "test")["hits_at_1"] for pair in (random, aimed)]
    assert hits[1] < hits[0] - 0.05


def test_gma_projects_onto_its_budget():
    amounts = np.float32([-1, 0.2, 0.9, 3])
    np.testing.assert_allclose(gma.within_budget(amounts, 1.5), [0, 0, 0.5, 1], atol=1e-6)
    np.testing.assert_allclose(gma.within_budget(amounts, 9), [0, 0.2, 0.9, 1], atol=1e-6)

"""Every classifier of nodes or graphs has the same verbs, in Python and on the command line."""

import copy
import csv
import json

import networkx as nx
import numpy as np
import pytest
from graph_files import lines, write
from scipy import special

import lipnets
from lipnets import UserError, cli, config
from lipnets.graphs import GraphClassifier, GraphModel, VoteModel, teacher
from lipnets.runs import compare

CLUB = nx.karate_club_graph()
SIDES = {node: int(side == "Officer") for node, side in CLUB.nodes(data="club")}
IDS = tuple(map(str, CLUB))
VOTES = teacher.linear(np.eye(2)[[y ^ (node == 12) for node, y in SIDES.items()]], np.zeros(2))
SETS = [nx.complete_graph(6), nx.path_graph(4), nx.complete_graph(4), nx.path_graph(9)]


def rows_model(preset="ernn_certified", **fields):
    return GraphModel(VOTES, config.load(preset).to_dict(), IDS, ("0", "1"), **fields)


def set_model():
    network = teacher.linear(np.float32([[0, 1], [0.5, 0]]), np.zeros(2))
    return GraphClassifier(network, {"task": "graphs", "graph": {"rows": "adjacency"}}, (), ("dense", "thin"))


def shuffled():
    graph = nx.Graph()
    graph.add_nodes_from(np.random.default_rng(0).permutation(34).tolist())
    graph.add_edges_from(CLUB.edges)
    return graph


CASES = {
    "votes": (VoteModel(VOTES, {}, (0, 1), IDS, 1.5, reads_attributes=False), shuffled(), SIDES | {1: 1}),
    "rows": (rows_model(), shuffled(), SIDES | {1: 1}),
    "graphs": (set_model(), SETS, ["dense", "thin", "thin", "thin"]),
}


@pytest.mark.parametrize("name", CASES)
def test_results_reports_and_plots_agree(name, tmp_path):
    model, x, y = CASES[name]
    proved, attacked = model.certify(x, y, flips=2), model.attack(x, labels=y, flips=2)
    report = lipnets.report(model, x, y, flips=2, attack="all")
    frame, keys = proved.to_frame(), list(x) if name != "graphs" else range(len(x))
    right = [model.predict(x)[key] == y[key] for key in keys]
    assert frame["correct"].tolist() == attacked.to_frame()["correct"].tolist() == right
    assert 0 < frame["certified"].mean() == proved.scores["certified_accuracy"] < np.mean(right) < 1
    assert proved.scores["clean_accuracy"] == attacked.scores["clean_accuracy"] == np.mean(right)
    unbroken = [good and key not in attacked for key, good in zip(keys, right, strict=True)]
    assert np.mean(right) > attacked.scores["attacked_accuracy"] == np.mean(unbroken)
    assert not (frame["certified"] & attacked.to_frame()["broken"]).any()
    for key in "clean_accuracy", "certified_accuracy":
        assert report.scores[key] == proved.scores[key]
        assert report.scores["intervals_95"][key] == proved.scores["intervals_95"][key]
    assert "95% interval" in str(attacked)
    assert "not a test result" in str(proved)  # these models have no record of their training
    assert copy.deepcopy(attacked).scores == attacked.scores
    report.save(tmp_path / "report.html")
    assert "Graph-free control" in (tmp_path / "report.html").read_text()
    curve = dict(lipnets.plot(model, x, y).axes[0].lines[0].get_xydata())
    assert curve[2] == proved.scores["certified_accuracy"]
    assert lipnets.plot(model, x).axes[0].get_ylabel() == "certified"


def test_an_attack_on_rows_names_the_nodes_of_a_graph_in_any_order():
    model, graph = rows_model(), shuffled()
    before, breaks = model.predict(graph), model.attack(graph, flips=3)
    assert breaks.keys() == model.attack(CLUB, flips=3).keys() != set()
    for node, change in breaks.items():
        attacked = graph.copy()
        attacked.add_edges_from((node, other) for other in change.added)
        attacked.remove_edges_from((node, other) for other in change.removed)
        assert model.predict(attacked)[node] == change.prediction != before[node]


def test_probabilities_survive_a_file_and_several_labels_are_a_list(tmp_path):
    rows_model(temperature=2.0).save(tmp_path / "model.npz")
    model = lipnets.load(tmp_path / "model.npz")
    assert model.probabilities(CLUB)[11] == pytest.approx({0: special.expit(1), 1: special.expit(-1)})
    several = rows_model(multilabel=True, temperature=1.0)
    assert (several.predict(CLUB)[11], several.predict(CLUB)[0]) == ([0], [0, 1])
    assert several.probabilities(CLUB)[11] == pytest.approx({0: special.expit(2), 1: 0.5})


def test_a_verb_that_makes_no_sense_says_so():
    diffused, embedding = rows_model("ernn_nodes"), GraphModel(VOTES, {"task": "embedding"}, IDS)
    assert set(lipnets.report(diffused, CLUB, SIDES, attack="rnd").scores["intervals_95"]) == {
        "clean_accuracy",
        "attacked_accuracy",
    }
    for call, message in (
        (lambda: diffused.certify(CLUB), "cannot be certified"),
        (lambda: diffused.attack(CLUB), "lipnets.report"),
        (lambda: lipnets.plot(diffused, CLUB), "cannot be certified"),
        (lambda: embedding.predict(CLUB), "does not classify nodes"),
        (lambda: lipnets.report(embedding, CLUB), "does not classify nodes"),
        (lambda: rows_model().certify(CLUB, eps=0.1), "eps needs"),
        (lambda: lipnets.report(rows_model(), CLUB, attack="pgd"), "attack takes greedy"),
        (lambda: lipnets.report(set_model(), SETS, eps=0.1), "no argument eps"),
    ):
        with pytest.raises(UserError, match=message):
            call()


def predicted(model, folder, *words):
    model.save(folder / "model.npz")
    code = cli.main(
        ["predict", str(folder / "model.npz"), *map(str, words), f"--out={folder}/p.csv", "--force"]
    )
    return code, list(csv.DictReader((folder / "p.csv").read_text().splitlines()))


def test_the_command_predicts_nodes_and_graphs(tmp_path):
    edges = "source,target\n" + lines(CLUB.edges)
    data = write(tmp_path / "club", edges=edges, labels="node,label\n0,new class\n")
    for model in CASES["votes"][0], rows_model():
        code, rows = predicted(model, tmp_path, data, tmp_path / "gone", "--flips=2")
        proved, chances = model.certify(CLUB, flips=2), model.probabilities(CLUB)
        assert (code, len(rows), "gone" in rows.pop()["error"]) == (1, 35, True)
        for row in rows:
            node = int(row["node"])
            assert (int(row["class"]), int(row["flips"])) == (proved.predicted[node], proved.flips[node])
            assert row["certified"] == str(proved.certified[node]).lower()
            assert float(row["probability"]) == pytest.approx(max(chances[node].values()), abs=1e-6)
    code, rows = predicted(rows_model("ernn_nodes"), tmp_path, data)
    assert (code, list(rows[0])) == (0, ["file", "node", "class", "probability", "error"])
    assert predicted(rows_model("ernn_nodes"), tmp_path, data, "--flips=1")[0] == 2
    sets = write(tmp_path / "sets", a="u,v\n" + lines(SETS[0].edges), b="u,v\n" + lines(SETS[1].edges))
    answers = [
        (row["graph"], row["class"], row["flips"]) for row in predicted(set_model(), tmp_path, sets)[1]
    ]
    assert answers == [("a.csv", "dense", "8"), ("b.csv", "thin", "0")]


def test_an_old_report_is_summarized_with_new_ones(tmp_path):
    for seed, key in enumerate(("accuracy", "clean_accuracy")):
        record = {"config": config.load("ernn_nodes", {"seed": seed}).to_dict(), "fingerprint": "same"}
        (tmp_path / key).mkdir()
        (tmp_path / key / "config.json").write_text(json.dumps(record | {"format_version": 2}))
        (tmp_path / key / "report.json").write_text(json.dumps({key: seed / 2, "format_version": 2}))
    (group,) = compare.collect([tmp_path])
    assert {name: sorted(runs.values()) for name, runs in group.scores.items()} == {
        "clean_accuracy": [0, 0.5]
    }

"""Training vote models from Python and from the command line, and certifying and attacking stored ones."""

import csv
import dataclasses
import json

import networkx as nx
import numpy as np
import pytest
from graph_files import lines, write
from scipy import sparse

import lipnets
from lipnets import UserError, cli, config
from lipnets.graphs import VoteModel, generated, teacher
from lipnets.graphs.attacks import edge_list, rnd
from lipnets.graphs.graph import indicator
from lipnets.graphs.kinds import shared

QUICK = {"epochs": 2, "batch_size": 32, "lr": 0.03}
GRAPH = generated.with_words(generated.communities(120, classes=3, degree=6, mixing=0.1), words=4, noise=0.6)
INDUCTIVE = {"graph.attributes": True, "graph.inductive": True, "data.holdout": 0.4, "ernn.own_vote": 2.5}


def train(workdir, fields):
    fields = {f"train.{name}": value for name, value in QUICK.items()} | fields
    overrides = (f"--config.{k}={v}" for k, v in fields.items())
    return cli.main(["train", "--config=ernn_votes", f"--workdir={workdir}", *overrides])


def certify(run, out, *flags):
    code = cli.main(["certify", str(run), f"--out={out}", *flags])
    rows = list(csv.DictReader((out / "examples.csv").read_text().splitlines()))
    return code, json.loads((out / "report.json").read_text()), rows


def files_of(folder, prefix):
    return write(
        folder,
        edges=lines((f"{prefix}{a}", f"{prefix}{b}") for a, b in edge_list(GRAPH.adjacency)),
        labels=lines((f"{prefix}{i}", f"<b>{y}") for i, y in enumerate(GRAPH.classes)),
        features=lines((f"{prefix}{i}", *row) for i, row in enumerate(GRAPH.attributes.toarray())),
    )


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    data, run = files_of(tmp_path_factory.mktemp("data"), "=n"), tmp_path_factory.mktemp("runs") / "votes"
    assert train(run, INDUCTIVE | {"data.dir": data}) == 0
    return run


def test_a_run_reports_certificates_beside_both_controls(run):
    report, page = json.loads((run / "report.json").read_text()), (run / "report.html").read_text()
    assert report["clean_accuracy"] > report["graph_free_accuracy"] == report["memorised_accuracy"] > 0.5
    assert report["clean_accuracy"] >= report["certified_accuracy"] > 0.5
    assert report["unseen_examples"] == report["examples"] == 48
    assert "Memorised control" in page
    assert "(poisoning) are covered" in page
    assert "<b>" not in page


def test_attacks_on_a_stored_model_break_no_certificate(run, tmp_path, capsys):
    code, report, rows = certify(run, tmp_path / "out", "--attack=all", "--eps=0.01", "--flips=4")
    assert (code, report["broken_certificates"]) == (0, [])
    assert list(report["graph_attacks"]) == ["rnd", "gc_rwcs", "nea"]
    assert report["certified_accuracy"] <= report["attacked_accuracy"] < report["clean_accuracy"]
    assert all(int(row["attack_flips"]) > int(row["flips"]) for row in rows if row["attack_flips"])
    assert "graph-free control" in capsys.readouterr().out


def test_a_broken_certificate_fails_the_audit(run, tmp_path, monkeypatch):
    true = VoteModel.flips
    monkeypatch.setattr(VoteModel, "flips", lambda *a, **k: true(*a, **k) + 1)
    code, report, _ = certify(run, tmp_path / "out", "--attack=greedy")
    assert (code, bool(report["broken_certificates"])) == (3, True)
    assert "Trust no certificate" in (tmp_path / "out" / "report.html").read_text()


def test_new_nodes_are_certified_from_files(run, tmp_path):
    _, _, old = certify(run, tmp_path / "old")
    _, report, new = certify(run, tmp_path / "out", f"--data={files_of(tmp_path / 'new', 'other')}")
    assert report["unseen_examples"] == report["examples"] == 120
    found = {row["node"].removeprefix("other"): (row["prediction"], row["flips"]) for row in new}
    assert all(found[row["node"].removeprefix("'=n")] == (row["prediction"], row["flips"]) for row in old)


@pytest.mark.parametrize("flag", ["--attack=pgd", "--method=crown", "--eps=-1"])
def test_flags_that_do_not_apply_are_refused(run, flag):
    assert cli.main(["certify", str(run), flag]) == 2


def what_training_sees(fields, graph):
    task = shared.TASKS["votes"](config.load("ernn_votes", fields), graph)
    examples, targets = task.inputs(task.draw(0))
    arrays = task.taught, task.rows[task.taught].toarray(), examples, targets, task.scaling.factor
    return task, [array.tolist() for array in (*arrays, task.control.weights[0])]


def test_inductive_training_sees_nothing_of_the_held_out_nodes():
    partly = dataclasses.replace(GRAPH, labels=(GRAPH.labels * (np.arange(120) < 90)[:, None]).tocsr())
    partly.labels.eliminate_zeros()
    task, seen = what_training_sees(INDUCTIVE, partly)
    hidden = np.r_[task.split["test"], task.split["validation"]]
    edges, x = partly.adjacency.toarray(), partly.attributes.toarray()
    edges[hidden], edges[:, hidden], x[hidden] = 1, 1, 50
    changed = lipnets.graphs.objects.read(edges, np.ma.masked_less(partly.classes, 0), x).graph
    assert what_training_sees(INDUCTIVE, changed)[1] == seen
    assert task.edges_trained
    assert len(task.taught) == 120 - len(hidden)


@pytest.mark.parametrize(
    "fields", [INDUCTIVE, {"graph.attributes": True, "graph.teacher": False}, {"graph.attributes": True}]
)
def test_poisoning_is_claimed_just_where_no_edge_reaches_training(fields):
    poisoned = GRAPH.rewired(rnd(GRAPH.adjacency, 1.0, np.random.default_rng(0)))
    task, seen = what_training_sees(fields, GRAPH)
    assert task.edges_trained == (what_training_sees(fields, poisoned)[1] != seen)


def test_validation_labels_reject_a_teacher_that_poisoned_edges_misled(monkeypatch):
    task = shared.TASKS["votes"](config.load("ernn_votes", {"graph.attributes": True}), GRAPH)
    good, bad = np.eye(3)[GRAPH.classes], np.eye(3)[(GRAPH.classes + 1) % 3]
    for guesses in ((good, bad), (bad, good)):
        monkeypatch.setattr(teacher, "guesses", lambda *_, guesses=guesses: guesses)
        task.prepare()
        assert (task.targets == GRAPH.classes).mean() > 0.9


def test_test_labels_never_reach_training():
    task, seen = what_training_sees({"graph.attributes": True}, GRAPH)
    classes = GRAPH.classes
    classes[task.split["test"]] = 0
    relabelled = lipnets.graphs.objects.read(GRAPH, classes).graph
    assert what_training_sees({"graph.attributes": True}, relabelled)[1] == seen


def test_fit_graph_answers_under_the_users_ids(tmp_path):
    graph = nx.relabel_nodes(nx.from_scipy_sparse_array(GRAPH.adjacency), lambda node: ("n", node))
    truth = {("n", node): 10 * int(y) for node, y in enumerate(GRAPH.classes)}
    known, rest = dict(list(truth.items())[:30]), dict(list(truth.items())[30:])
    model = lipnets.fit_graph(graph, known, workdir=tmp_path / "run", own_vote=1.5, **QUICK)
    found, chances = model.certify(graph, rest), model.probabilities(graph)
    assert found.predicted == model.predict(graph) == {n: max(p, key=p.get) for n, p in chances.items()}
    assert found.report["clean_accuracy"] == np.mean([found.predicted[n] == y for n, y in rest.items()]) > 0.8
    assert found.report["memorised_accuracy"] == found.report["clean_accuracy"]
    node, change = next(iter(model.attack(graph, rest, flips=3).items()))
    graph.add_edges_from((node, end) for end in change.added)
    graph.remove_edges_from((node, end) for end in change.removed)
    assert model.predict(graph)[node] == change.prediction != found.predicted[node]
    with pytest.raises(UserError, match="trained without any"):
        model.certify(graph, eps=0.1)
    graph.add_edge(node, "new")
    with pytest.raises(UserError, match=r"'new'.*with attributes takes new nodes"):
        model.predict(graph)
    assert cli.main(["certify", str(tmp_path / "run")]) == 2


@pytest.mark.parametrize(
    ("labels", "arguments", "cause"),
    [
        ({0: "a"}, {}, "two classes"),
        (None, {"epoch": 3}, "Did you mean epochs"),
        (None, {"attributes": False, "inductive": True}, "needs graph.attributes"),
        (None, {"own_vote": 1e9}, "at most 10,000"),
    ],
)
def test_fit_graph_names_a_mistake(labels, arguments, cause):
    with pytest.raises(UserError, match=cause):
        lipnets.fit_graph(GRAPH, labels, **arguments)


def test_only_votes_are_inductive():
    with pytest.raises(UserError, match=r"graph\.inductive is for"):
        shared.create(config.load("ernn_nodes", INDUCTIVE))


def test_few_nodes_with_many_attributes_are_evened_out_unless_the_run_is_old():
    words = (np.random.default_rng(0).random((120, 200)) < np.linspace(0.05, 0.4, 200)).astype(np.float32)
    labels = indicator(range(120), np.arange(120) % 6 == 0, (120, 2))
    graph = dataclasses.replace(
        GRAPH, attributes=sparse.csr_array(words), labels=labels, class_names=("a", "b")
    )
    found = []
    for old in (True, False):
        task = shared.TASKS["votes"](
            config.load("ernn_votes", INDUCTIVE | {"graph.earlier_rules": old}), graph
        )
        rare = task.targets[task.draw(0)].mean() / task.targets[task.taught].mean()
        found.append(
            [task.sharpness, rare, task.scaling.factor[20:40].mean() / task.scaling.factor[120:140].mean()]
        )
    assert found[0] == pytest.approx([20, 1, 1], rel=0.1)
    assert found[1][0] == pytest.approx(20 * (54 / 200) ** 0.5)
    assert min(found[1][1:]) > 1.1

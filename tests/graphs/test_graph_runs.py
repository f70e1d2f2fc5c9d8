"""The four graph tasks from the command line."""

import csv
import itertools
import json

import jax
import numpy as np
import pytest
from graph_files import lines, write
from training_runs import weights

import lipnets
from lipnets import cli, config
from lipnets.graphs import generated, load_graph
from lipnets.graphs.attacks import edge_list
from lipnets.graphs.kinds import shared
from lipnets.reports import text
from lipnets.runs import compare, folder
from lipnets.training import loop

SMALL = {
    "model.width": 16,
    "ernn.outputs": 16,
    "ernn.terms": 2,
    "train.epochs": 3,
    "train.batch_size": 64,
    "train.lr": 0.02,
    "graph.keep": 32,
}


def train(name, workdir, fields=None):
    overrides = (f"--config.{k}={v}" for k, v in (SMALL | (fields or {})).items())
    return cli.main(["train", f"--config=ernn_{name}", f"--workdir={workdir}", *overrides])


def report(run):
    return json.loads((run / "report.json").read_text())


def table(path):
    return list(csv.DictReader(path.read_text().splitlines()))


@pytest.fixture(scope="module")
def named(tmp_path_factory):
    """Two dense communities whose nodes have names."""
    graph = generated.communities(40, classes=2, degree=24, mixing=0.05)
    return write(
        tmp_path_factory.mktemp("named"),
        edges=lines((f"=n{a}", f"=n{b}") for a, b in edge_list(graph.adjacency)),
        labels=lines((f"=n{i}", ("red", "blue")[y]) for i, y in enumerate(graph.classes)),
    )


@pytest.fixture(scope="module")
def certified(named, tmp_path_factory):
    run = tmp_path_factory.mktemp("runs") / "certified"
    assert train("certified", run, {"data.dir": named, "data.holdout": 0.3}) == 0
    return run


def test_nodes_learn_and_resume_bit_for_bit(tmp_path, capsys):
    fields = {"graph.attack": "rnd", "graph.attack_rate": 0.8}
    assert train("nodes", tmp_path / "whole", fields) == 0
    assert "generated graph" in capsys.readouterr().err
    result = report(tmp_path / "whole")
    assert result["clean_accuracy"] > 0.8 > 0.25 < result["attacked_accuracy"] < result["clean_accuracy"]
    tested = [row for row in table(tmp_path / "whole" / "predictions.csv") if row["split"] == "test"]
    assert (len(tested), np.mean([row["prediction"] == row["label"] for row in tested])) == (
        420,
        result["clean_accuracy"],
    )
    assert train("nodes", tmp_path / "paused", fields | {"train.max_steps": 70}) == 0
    assert train("nodes", tmp_path / "paused", fields) == 0
    assert weights(tmp_path / "paused") == weights(tmp_path / "whole")
    assert cli.main(["certify", f"--workdir={tmp_path / 'whole'}"]) == 2
    assert "graph.rows is diffused" in capsys.readouterr().err


@pytest.mark.slow
def test_several_labels_with_attributes_and_slopes_from_a_budget(named, tmp_path):
    labels = [(f"=n{i}", name) for i in range(40) for name in (("red", "warm"), ("blue",))[i % 2]]
    features = lines((f"=n{i}", i % 2, 1) for i in range(40))
    data = write(
        tmp_path / "data",
        edges=(named / "edges.csv").read_text(),
        labels=lines(labels),
        features="id,a,b\n" + features,
    )
    fields = {"data.dir": data, "graph.attributes": True, "ernn.error_budget": 1e6, "data.holdout": 0.3}
    assert train("nodes", tmp_path / "run", fields) == 0
    assert (report(tmp_path / "run")["micro_f1"], report(tmp_path / "run")["slopes"]) == (1, [2.5])
    assert {row["prediction"] for row in table(tmp_path / "run" / "predictions.csv")} == {"red|warm", "blue"}


def test_certificates_hold_against_every_small_set_of_flips(named, certified, tmp_path):
    assert cli.main(["export", str(certified), f"--out={tmp_path / 'model.npz'}"]) == 0
    assert cli.main(["certify", f"--model={tmp_path / 'model.npz'}", f"--out={tmp_path / 'out'}"]) == 0
    model, graph = lipnets.load(certified), load_graph(named)
    found = table(tmp_path / "out" / "examples.csv")
    assert report(tmp_path / "out")["certified_accuracy"] > 0.5
    for row in found:
        node = graph.ids.index(row["node"].removeprefix("'"))
        sets = [s for k in range(min(3, int(row["flips"])) + 1) for s in itertools.combinations(range(40), k)]
        rows = np.tile(graph.adjacency[[node]].toarray() + np.eye(40)[node], (len(sets), 1))
        for flipped, chosen in zip(rows, sets, strict=True):
            flipped[list(chosen)] = 1 - flipped[list(chosen)]
        assert {model.class_names[y] for y in model.outputs(rows).argmax(axis=1)} == {row["prediction"]}


@pytest.mark.slow
def test_seeds_draw_other_splits_and_still_form_one_group(named, certified, tmp_path):
    assert train("certified", tmp_path, {"data.dir": named, "data.holdout": 0.3, "seed": 1}) == 0
    assert len({folder.read_config(run)["fingerprint"] for run in (certified, tmp_path)}) == 2
    [group] = compare.collect([certified, tmp_path])
    assert len(group.scores["clean_accuracy"]) == 2


def test_a_given_graph_is_certified_as_it_is_from_any_folder(named, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ring = lines((f"=n{i}", f"=n{(i + 1) % 40}") for i in range(40))
    write(tmp_path / "ring", edges=ring)
    fields = {"data.dir": named, "graph.attacked_file": "ring", "graph.poison": True, "data.holdout": 0.3}
    assert train("certified", "run", fields) == 0
    monkeypatch.chdir(named)
    model, unlabelled = lipnets.load(tmp_path / "run"), named / "edges.csv"
    assert (
        cli.main(["certify", str(tmp_path / "run"), f"--data={unlabelled}", f"--out={tmp_path / 'a'}"]) == 0
    )
    found = [int(row["flips"]) for row in table(tmp_path / "a" / "examples.csv")]
    assert (
        found
        == model.flips(load_graph(named)).tolist()
        != model.flips(load_graph(tmp_path / "ring")).tolist()
    )
    assert report(tmp_path / "a")["clean_accuracy"] is None
    assert cli.main(["certify", str(tmp_path / "run" / "model.npz"), f"--out={tmp_path / 'b'}"]) == 0
    assert "poisoned" in report(tmp_path / "b")["data"]
    assert "data_changed" not in report(tmp_path / "b")


def test_certify_refuses_image_flags_another_graph_and_a_damaged_file(certified, tmp_path, capsys):
    assert cli.main(["certify", f"--workdir={certified}", "--eps=0.1"]) == 2
    other = write(
        tmp_path / "other",
        edges=lines(zip(range(1, 41), range(40), strict=True)),
        labels=lines((i, i % 2) for i in range(40)),
    )
    assert cli.main(["certify", f"--workdir={certified}", f"--data={other}"]) == 2
    assert "not those that the model was trained on" in capsys.readouterr().err
    with np.load(certified / "model.npz") as stored:
        np.savez(tmp_path / "cut.npz", **{name: stored[name] for name in stored if name != "bias/1"})
    with pytest.raises(lipnets.UserError, match="bias/1 is missing"):
        lipnets.load(tmp_path / "cut.npz")


def test_embeddings_separate_the_communities_under_their_own_ids(named, tmp_path):
    assert train("embedding", tmp_path, {"data.dir": named, "graph.attack": "nea", "graph.poison": True}) == 0
    assert (report(tmp_path)["nmi"], report(tmp_path)["attack"]) == (pytest.approx(1), "nea, before training")
    found = table(tmp_path / "embeddings.csv")
    assert {row["node"] for row in found} == {f"'=n{i}" for i in range(40)}
    assert len({(row["cluster"], int(row["node"][3:]) % 2) for row in found}) == 2
    assert cli.main(["certify", str(tmp_path), "--attack=all", f"--out={tmp_path / 'out'}"]) == 0
    scores = report(tmp_path / "out")["scores_by_attack"]
    assert list(scores) == ["none", "rnd", "gc_rwcs", "nea"]
    assert scores["none"]["dunn"] == report(tmp_path)["dunn"] != scores["rnd"]["dunn"]
    for flags in ([], ["--attack=gma"], ["--attack=rnd", "--limit=3"]):
        assert cli.main(["certify", str(tmp_path), *flags]) == 2


def test_matching_finds_the_shuffled_copy(tmp_path):
    assert train("matching", tmp_path, {"model.width": 32, "ernn.outputs": 32, "graph.attack": "rnd"}) == 0
    result, truth = report(tmp_path), {(str(a), str(b)) for a, b in generated.noisy_copies().links}
    assert 0.5 < result["hits_at_1"] < result["hits_at_10"]
    assert result["attacked_hits_at_1"] < result["hits_at_1"]
    best = [
        (row["node"], row["match"]) in truth for row in table(tmp_path / "matches.csv") if row["rank"] == "1"
    ]
    assert (len(best), np.mean(best)) == (480, pytest.approx(result["hits_at_1"], abs=0.02))
    for seed in (0, 1):
        out = tmp_path / f"seed{seed}"
        assert cli.main(["certify", str(tmp_path), "--attack=rnd", f"--seed={seed}", f"--out={out}"]) == 0
        scores = report(out)["scores_by_attack"]
        assert scores["none"]["hits_at_1"] == result["hits_at_1"]
        assert (scores["rnd"]["hits_at_1"] == result["attacked_hits_at_1"]) == (seed == 0)


def test_graphs_are_classified_by_networks_that_never_saw_them(tmp_path):
    assert train("graphs", tmp_path, {"graph.folds": 3, "train.batch_size": 16, "graph.attack": "rnd"}) == 0
    found = table(tmp_path / "predictions.csv")
    assert (
        np.mean([row["prediction"] == row["label"] for row in found])
        == report(tmp_path)["clean_accuracy"]
        > 0.75
    )
    task = shared.create(config.load("ernn_graphs", SMALL | {"graph.folds": 3}))
    task.draw = lambda step: np.resize(np.flatnonzero(task.fold == 1), 64)
    batch = jax.tree.map(lambda leaf: leaf[0], task.batch(0))
    slopes = jax.jit(
        lambda key: jax.grad(lambda p: task.objective(p, *batch)["loss"])(task.init(key)["params"])
    )
    assert np.any(slopes(jax.random.key(0))["affines_1"]["bias"], axis=1).tolist() == [
        True,
        False,
        True,
        True,
    ]


@pytest.mark.parametrize("name", ["embedding", "matching"])
@pytest.mark.slow
def test_shared_negatives_do_not_depend_on_the_device_count(name, monkeypatch):
    results = []
    for devices in (2, 1):
        monkeypatch.setattr(jax, "device_count", lambda devices=devices: devices)
        monkeypatch.setattr(jax, "local_device_count", lambda devices=devices: devices)
        task = shared.create(config.load(f"ernn_{name}", SMALL))
        step = jax.pmap(lambda batch, task=task: loop.gradients(task, loop.new_state(task), batch), loop.AXIS)
        results.append(
            np.concatenate([np.asarray(leaf)[0].ravel() for leaf in jax.tree.leaves(step(task.batch(0)))])
        )
    np.testing.assert_allclose(*results, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize(
    ("name", "fields", "cause"),
    [
        ("nodes", {"graph.rows": "ppr"}, "graph.rows must be"),
        ("nodes", {"graph.attack": "meta"}, "graph.attack must be"),
        ("nodes", {"graph.poison": True}, "Set graph.attack"),
        ("nodes", {"graph.attributes": True}, "no node attributes"),
        ("nodes", {"data.holdout": 0.9}, "leave none"),
        ("nodes", {"data.dir": "nowhere"}, "does not exist"),
        ("nodes", {"train.loss": "hinge"}, "cross_entropy or margin"),
        ("nodes", {"ernn.slopes": "1,2"}, "slopes"),
        ("nodes", {"model.name": "sortnet"}, "model.name=ernn"),
        ("embedding", {"graph.split_file": "split.json"}, "for the task nodes"),
        ("embedding", {"graph.clusters": 1}, "at least 2"),
        ("graphs", {"graph.attack": "nea"}, "graph.attack=rnd"),
        ("graphs", {"graph.folds": 500}, "500 folds"),
    ],
)
def test_a_bad_setting_is_named_before_anything_is_written(name, fields, cause, tmp_path, capsys):
    assert train(name, tmp_path / "run", fields) == 2
    assert cause in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


def test_a_model_is_not_stored_without_its_predictions(tmp_path, monkeypatch):
    def full(*_):
        raise OSError("full")

    task = shared.create(config.load("ernn_graphs", SMALL | {"graph.folds": 2}))
    models = task.snapshot(loop.start(task), True)
    monkeypatch.setattr(text, "write_csv", full)
    with pytest.raises(OSError, match="full"):
        task.save(models, tmp_path / "model.npz")
    assert not list(tmp_path.iterdir())

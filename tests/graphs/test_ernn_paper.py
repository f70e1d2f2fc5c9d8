"""ERNN's tables and sweeps from `lipnets paper`."""

import csv
import json
import shlex

import numpy as np
import pytest
from graph_files import lines, write

import lipnets
from lipnets import cli
from lipnets.graphs import generated
from lipnets.graphs.attacks import edge_list
from lipnets.paper import ernn
from lipnets.paper.plan import Campaign, Experiment


def paper(out, *words):
    return cli.main(["paper", *map(str, words), "--out", str(out)])


def rows(path, **wanted):
    return [row for row in csv.DictReader(path.read_text().splitlines()) if wanted.items() <= row.items()]


def test_only_runs_with_data_are_listed(tmp_path, capsys):
    assert paper(tmp_path, "ernn", "--list", "--seeds", 3, "--data=cora=a", "--data=phone-email=b") == 0
    printed = capsys.readouterr()
    runs = [shlex.split(line) for line in printed.out.splitlines()]
    assert len(runs) == 6 + 5 + 35
    assert sum("--rivals" in run for run in runs) == 2
    assert all("--seed=3" in run and "--config.data.dir=" in " ".join(run) for run in runs)
    assert "blogcatalog, citeseer, acm-dblp, foursquare-twitter are left out" in printed.err


def test_tables_hold_the_means_of_their_own_runs_beside_the_quoted_figures(tmp_path):
    plan, plain = Campaign(tmp_path, (0, 1), True), Experiment("ernn_nodes", (("data.name", "blogcatalog"),))
    for run in plan.runs([plain]):
        (run.workdir / "paper").mkdir(parents=True)
        report = {"clean_accuracy": 0.5 + run.seed / 10, "graph_attacks": {"rnd": 0.4, "gc_rwcs": 0.3}}
        scores = {name: {"accuracy": 0.2} for name in ("none", "rnd", "gc_rwcs")}
        rivals = dict.fromkeys(("GCN", "GCN-Jaccard", "GCN-SVD", "Label propagation"), scores)
        for name, content in ("report", {}), ("paper/report", report), ("rivals", {"scores": rivals}):
            (run.workdir / f"{name}.json").write_text(json.dumps(content | {"format_version": 2}))
    table = {tuple(row[:2]): row[2:] for row in ernn.RESULTS["ernn-table7"].table(plan).rows}
    assert table["BlogCatalog", "ERNN"] == pytest.approx([2, 55, 40, 30, 50**0.5, 66.9, 61.5, 64.0])
    assert table["BlogCatalog", "GCN-SVD"] == pytest.approx([2, 20, 20, 20, 0, 30.6, 12.5, 28.3])
    assert table["Cora", "ERNN"] == [0, None, None, None, None, 59.2, 57.6, 58.5]
    assert table["BlogCatalog", "GroupSort"][:2] == [0, None]


@pytest.mark.slow
def test_the_command_trains_attacks_and_resumes(tmp_path, monkeypatch, capsys):
    graph = generated.communities(80, classes=2, degree=6, mixing=0.1)
    edges, labels = (
        lines([("u", "v"), *edge_list(graph.adjacency)]),
        lines([("id", "label"), *enumerate(graph.classes)]),
    )
    data = write(tmp_path / "cora", edges=edges, labels=labels)
    pair = write(
        tmp_path / "phone-email",
        edges1=edges,
        edges2=edges,
        anchors=lines([("u", "v"), *enumerate(range(80))]),
    )
    monkeypatch.setattr(ernn, "VARIANTS", {"ERNN": {}})
    for name, table in ernn.COMPARISONS.items():
        for model in table.quoted.keys() & {
            "GroupSort",
            "ERNN, adjacency rows",
            "ERNN-1",
            "ERNN-R",
            "ERNN-N",
        }:
            monkeypatch.delitem(ernn.COMPARISONS[name].quoted, model)
    for panel in ernn.SWEEPS:
        monkeypatch.setitem(ernn.SWEEPS, panel, ("ernn.alpha", (0.25,), ""))
    words = [
        "ernn",
        "--shrink",
        f"--data=cora={data}",
        f"--data=phone-email={pair}",
        "--config.ernn.shift=0.03125",
    ]
    out, words = tmp_path / "out", [*words, "--config.train.batch_size=16"]
    assert paper(out, *words) == 0
    for model in "ERNN", "GCN", "Label propagation":
        (row,) = rows(out / "ernn-table7.csv", Data="Cora", Model=model)
        assert float(row["Accuracy, clean"]) > 70
        assert "SHRUNK" in row["Caveat"]
    assert float(rows(out / "ernn-table9.csv", Data="Cora", Model="GCN-SVD")[0]["Dunn, NEA"]) > 0
    assert float(rows(out / "ernn-figure7.csv", Data="phone-email")[0]["Hits@1, clean"]) > 10
    (terms,) = lipnets.load(next(out.glob("ernn_matching*"))).network.terms
    assert np.array_equal(terms[[0, 2]], [[0.25] * 5, [1 / 32] * 5])  # held, while the scales are learned
    assert (terms[1] != 2).any()
    capsys.readouterr()
    assert paper(out, *words, "--list") == 0
    assert capsys.readouterr().out == ""

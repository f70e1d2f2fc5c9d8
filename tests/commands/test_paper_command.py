"""`lipnets paper`, on twenty tiny images for each data set."""

import csv
import json
import re
import shlex
import shutil
import statistics

import pytest
from stand_ins import TINY, write_data

from lipnets import cli, config
from lipnets.paper import quoted
from lipnets.paper.plan import Campaign, Experiment
from lipnets.paper.sortnet import RESULTS
from lipnets.reports.typeset import Table

FLAGS = [f"--config.{field}={value}" for field, value in TINY.items()]


def paper(out, *words):
    return cli.main(["paper", *map(str, words), "--out", str(out)])


def rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def test_table_6_counts_what_the_paper_prints(tmp_path):
    assert paper(tmp_path, "table6") == 0
    for row in rows(tmp_path / "table6.csv"):
        for name in "Operations", "Parameters", "Neurons":
            theirs = row[f"{name} (quoted)"]
            assert int(row[name]) == pytest.approx(
                float(theirs[:-1]) * {"K": 1e3, "M": 1e6}[theirs[-1]], rel=5e-3
            )


def test_the_quoted_figures_agree_with_each_other():
    for name, (*runs, median) in (*quoted.CLEAN.items(), *quoted.CERTIFIED.items()):
        assert runs == sorted(runs, reverse=True)
        assert statistics.median(runs) == pytest.approx(median, abs=0.0051)
        row = quoted.ROWS[name][-1]
        assert (row.certified, row.clean in quoted.CLEAN[name]) == (quoted.CERTIFIED[name][0], True)
    for name, (_, eps, row) in quoted.ROWS.items():
        assert config.load(name).eps == config.load(name, {"eps": eps}).eps
        assert f"{row.certified:.2f}% certified" in " ".join(config.bundled()[name].read_text().split())


def test_the_list_has_each_run_once_and_writes_nothing(tmp_path, capsys):
    assert paper(tmp_path / "out", "--list") == 0
    lines = capsys.readouterr().out.splitlines()
    assert len(set(lines)) == len(lines) == 8 * (14 + 4 * 6 - 2)  # two rhos of the sweep are a table's
    assert not (tmp_path / "out").exists()


@pytest.fixture(scope="module")
def listed(tmp_path_factory):
    """Two seeds of one config, run as a cluster would run them."""
    folder = tmp_path_factory.mktemp("paper")
    data = write_data(folder / "data", "mnist")
    for run in Campaign(folder / "out", (0, 1), True, TINY, {"mnist": data}).runs([Experiment("mnist")]):
        assert [cli.main(command) for command in run.commands()] == [0, 0]
    return folder / "out", ["--shrink", "--seeds", 0, 1, *FLAGS, "--data", f"mnist={data}"]


def test_finished_runs_fill_the_tables_and_every_file_says_that_it_is_shrunk(listed, capsys):
    out, options = listed
    assert paper(out, *options, "--no-runs") == 0
    assert "70 of 72 runs are left" in capsys.readouterr().out
    reports = [json.loads(path.read_text()) for path in sorted(out.glob("*/paper/report.json"))]
    assert [(r["attack_settings"]["restarts"], r["method"]) for r in reports] == [(0, "interval")] * 2
    certified = sorted((100 * r["paper_protocol"]["certified_accuracy"] for r in reports), reverse=True)
    ours = next(row for row in rows(out / "table1.csv") if row["Method"] == "SortNet")
    expected = {"Runs": 2, "Certified": certified[0], "Median certified": sum(certified) / 2}
    expected["Certified (quoted)"] = 98.14
    assert {name: float(ours[name]) for name in expected} == pytest.approx(expected)
    ours, theirs = rows(out / "table9.csv")[:2]
    clean = sorted((100 * report["clean_accuracy"] for report in reports), reverse=True)
    assert ([float(ours["1"]), float(ours["2"])], ours["3"], theirs["1"]) == (
        pytest.approx(clean),
        "",
        "99.08",
    )
    for name in RESULTS:
        assert all("SHRUNK" in (out / f"{name}{suffix}").read_text() for suffix in (".md", ".csv", ".tex"))
    assert (out / "figure1.png").exists()


def test_only_what_is_missing_is_done_and_missing_data_costs_only_its_own_runs(
    listed, tmp_path, monkeypatch, capsys
):
    out, options = shutil.copytree(listed[0], tmp_path / "out"), listed[1]
    monkeypatch.setitem(
        RESULTS,
        "table1",
        RESULTS["table1"]._replace(experiments=lambda: [Experiment("mnist"), Experiment("cifar10")]),
    )
    monkeypatch.setattr("lipnets.paper.cost._trial", lambda _: (1e-9, 1.0))
    shutil.rmtree(out / "mnist,seed=1" / "paper")
    assert paper(out, "table1", *options, "--list") == 0
    lines = [shlex.split(line) for line in capsys.readouterr().out.splitlines()]
    assert [line[1] for line in lines] == ["train", "certify", "train"]
    assert paper(out, "table1", *options) == 2
    assert "--data cifar10=PATH" in capsys.readouterr().err
    assert next(row["Runs"] for row in rows(out / "table1.csv") if row["Method"] == "SortNet") == "2"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["table1", "--seeds", 0], "holds another run: .*width was 8"),
        (["table4"], "no result table4"),
        (["--data", "minst=x"], "NAME is one of"),
        (["--config.seed=1"], "--seeds"),
    ],
)
def test_mistakes_are_named(words, message, listed, capsys):
    assert paper(listed[0], *words) == 2
    assert re.search(message, capsys.readouterr().err)


def test_text_stays_text_in_each_format():
    table = Table("A", ["50% & up"], [["a|b_[1]"]], "", "x_1")
    assert r"| a\|b\_[1] |" in table.markdown()
    assert {r"50\% \& up \\", r"a|b\_{[}1{]} \\", r"\caption{A. x\_1}"} <= set(table.latex().splitlines())

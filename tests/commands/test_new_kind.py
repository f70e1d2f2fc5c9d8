"""A kind is one module and one entry in `kinds.KINDS`. The commands need no change."""

import csv
import json
import re
from types import SimpleNamespace

import numpy as np
import pytest

import lipnets
from lipnets import cli, kinds
from lipnets.io import files, model_file
from lipnets.reports.findings import Findings
from lipnets.reports.verdicts import Reach, Verdicts
from lipnets.runs import folder
from lipnets.runs.kind import Answers, Outcome


class Threshold:
    """Calls a number large if it is above the mean of those that it was trained on."""

    NOUN, FLAGS, ATTACKS = "a threshold", ("--eps", "--data"), ()
    TRAINING_FIELDS, READING_FIELDS = ("data.dir",), ()

    def train(self, config, workdir, given):
        with folder.claimed(workdir, config, fingerprint=""):
            arrays = {"cut": np.float32(np.loadtxt(config.data.dir).mean())}
            model_file.write(workdir / folder.MODEL, "threshold", {"config": {}}, arrays)
            files.write_json(workdir / folder.REPORT, report := {"cut": float(arrays["cut"])})
        return Outcome(1, 1, report)

    def read(self, path):
        with model_file.opened(path) as stored:
            return SimpleNamespace(cut=float(stored.arrays({"cut": ()})["cut"]), config={})

    def examine(self, stored, request):
        x, reach = np.loadtxt(request.data), Reach.of_eps(float(request.eps))
        large, radius = np.int32(x > stored.model.cut), abs(x - stored.model.cut)
        proved = {"distance": radius > reach.value}
        verdicts = Verdicts(
            reach, "distance", ("small", "large"), None, np.int32(x > 4), large, proved, radius
        )
        return Findings(reach, {"data": str(request.data)}, verdicts)

    def predict(self, stored, paths, request, out):
        lines = [(x, "large" if x > stored.model.cut else "small", "") for x in np.loadtxt(paths[0])]
        return Answers(("number", "class", "error"), iter([lines]), "")


@pytest.fixture(autouse=True)
def trained(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(kinds.KINDS, "threshold", Threshold)
    np.savetxt("numbers.txt", [1, 2, 4, 5])
    (tmp_path / "mine.py").write_text("def get_config():\n    return {'task': 'threshold'}\n")
    assert run("train --config mine.py --config.data.dir=numbers.txt --workdir run") == 0


def run(line):
    return cli.main(line.split())


def test_it_loads_certifies_reports_and_predicts(tmp_path, capsys):
    assert lipnets.load("run").cut == 3
    assert run("certify run --data numbers.txt --eps 1.5 --out out") == 0
    assert "4 examples at eps 1.5: 2 certified, 1 undecided, 1 wrong." in capsys.readouterr().out
    assert json.loads((tmp_path / "out/report.json").read_text())["certified_accuracy"] == 0.5
    assert "50.00%" in (tmp_path / "out/report.html").read_text()
    rows = csv.DictReader((tmp_path / "out/examples.csv").read_text().splitlines())
    assert [row["radius"] for row in rows] == ["2.0", "1.0", "1.0", "2.0"]
    assert run("predict run numbers.txt") == 0
    assert capsys.readouterr().out.splitlines()[2:4] == ["2.0,small,", "4.0,large,"]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("certify run --flips 2", "--flips does not apply to a threshold"),
        ("train --config mine.py --config.model.rho=0", "model.rho has no effect on a threshold"),
        ("train --config mine.py --coordinator 127.0.0.1:1 --processes 2", "--coordinator does not apply"),
        ("train --config mine.py --config.task=tabel", "images, table, .*threshold; got 'tabel'"),
    ],
)
def test_the_options_of_other_kinds_are_refused(command, message, capsys):
    assert run(command) == 2
    assert re.search(message, capsys.readouterr().err)

"""Every output replaces an earlier one of ours, and never a file of the user's."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from stand_ins import TINY, write_data

import lipnets
from lipnets import cli
from lipnets.io import ownership

STORED = Path(__file__).parents[1] / "promises"
MINE = "\npatient,dose\n1,20\n"


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lipnets.testing.smallest_entry(2).save("model.npz")
    np.savez("x.npz", x=np.float32([[0.1, 0.9]]))
    shutil.copytree(STORED / "format2" / "table_run", "runs/table")
    os.mkdir("out")


def run(line):
    return cli.main(line.split())


CERTIFY = "certify model.npz --data x.npz --eps 0.1 --out out"
OUTPUTS = {
    CERTIFY: ["report.json", "report.html", "examples.csv"],
    "predict model.npz x.npz --out out/answers.csv": ["answers.csv"],
    "summarize runs/table --out out": ["summary.csv", "summary.png"],
    "paper table6 --out out": ["table6.md", "table6.csv", "table6.tex"],
}


@pytest.mark.parametrize("command", OUTPUTS)
def test_a_command_replaces_its_own_files_and_no_others(command, capsys):
    assert [run(command), run(command)] == [0, 0]
    assert sorted(os.listdir("out")) == sorted(OUTPUTS[command])
    for path in (Path("out", name) for name in OUTPUTS[command]):
        path.write_text(MINE)
        assert run(command) == 2
        assert (path.read_text(), f"{path} exists" in capsys.readouterr().err) == (MINE, True)
        path.unlink()
    assert not list(Path("out").glob(".*"))


@pytest.mark.parametrize("method", ["save", "export_onnx"])
def test_a_model_replaces_only_a_model_in_the_same_format(method):
    write = getattr(lipnets.load("model.npz"), method)
    np.savez("data.npz", header=np.zeros(3))
    for source in "data.npz", "x.npz", "runs/table/report.json":
        taken, before = Path(shutil.copy(source, "taken.onnx")), Path(source).read_bytes()
        with pytest.raises(lipnets.UserError, match="exists"):
            write(taken)
        assert taken.read_bytes() == before
    Path("empty.onnx").touch()
    for _ in range(2):
        write("empty.onnx")
    assert ownership.kind(Path("empty.onnx")) == {"save": "model", "export_onnx": "ONNX"}[method]
    os.mkfifo("pipe.onnx")
    with pytest.raises(lipnets.UserError, match="a pipe"):
        write("pipe.onnx")


def test_force_replaces_a_users_file_but_an_answer_never_replaces_a_model_unasked():
    shutil.copy("model.npz", "other.npz")
    assert run("predict model.npz x.npz --out other.npz") == 2
    for command in (
        "predict model.npz x.npz --out mine.npz --force",
        "export model.npz --out mine.npz --force",
    ):
        Path("mine.npz").write_text(MINE)
        assert run(command) == 0
        assert Path("mine.npz").read_bytes() != MINE.encode()


@pytest.mark.slow
def test_each_kind_of_report_replaces_each_other_kind_whole():
    flags = " ".join(f"--config.{field}={value}" for field, value in (TINY | {"graph.folds": 2}).items())
    for config, task in (
        ("ernn_graphs_certified", "graphs"),
        ("ernn_matching", "matching"),
        ("ernn_certified", "nodes"),
    ):
        data = write_data(Path(f"{task}-data"), "auto", task)
        assert run(f"train --config {config} --workdir {task} --config.data.dir={data} {flags}") == 0
    for command in (
        "certify graphs --out out",
        "certify graphs --out out",
        "certify nodes --out out",
        CERTIFY,
        "certify matching --out out --attack rnd",
    ):
        assert run(command) == 0
    assert sorted(os.listdir("out")) == ["report.html", "report.json"]

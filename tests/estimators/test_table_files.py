"""A table gives the clean file's result however it was saved, in train, certify and predict."""

import io
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import saved_tables
from table_samples import labels, plant, report, train

import lipnets
from lipnets import cli, config
from lipnets.estimators import table_task


def table(rows, seed):
    frame, stress = plant(rows, seed)
    days = np.random.default_rng(seed).choice(["2024-01-20", "2024-02-16", "2024-03-01"], rows)
    return frame.assign(pump=frame.pump.replace("old", "müde"), day=days, state=labels(stress))


def written(column, pattern):
    return column.map(pattern.format, na_action="ignore")


TABLE, NEW = table(80, 0), table(30, 1)
FORMS = saved_tables.FORMS | {
    "units.csv": lambda frame: saved_tables.csv(
        frame.assign(celsius=written(frame.celsius, "{}%"), pascal=written(frame.pascal, "${:,.0f}"))
    ),
    "thousands.csv": lambda frame: saved_tables.csv(
        frame.assign(pascal=written(frame.pascal, "{:,.0f}").str.replace(",", ".")), sep=";", decimal=","
    ),
    "dotted.csv": lambda frame: saved_tables.csv(
        frame.assign(day=pd.to_datetime(frame.day).dt.strftime("%d.%m.%Y"))
    ),
    "capitals.csv": lambda frame: saved_tables.csv(frame).replace("state", "State").replace("hot", "HOT", 2),
}


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(saved_tables, "FORMS", FORMS)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clean")
    TABLE.to_csv(folder / "plant.csv", index=False)
    assert train(folder / "plant.csv", folder / "run") == 0
    return folder / "run"


def predicted(run, path, capsys, *flags, code=0):
    capsys.readouterr()
    assert cli.main(["predict", str(run), str(path), *flags]) == code
    return pd.read_csv(io.StringIO(capsys.readouterr().out), float_precision="round_trip")


@pytest.mark.parametrize("form", FORMS)
def test_every_form_needs_no_flag(form, run, tmp_path, capsys):
    clean = lipnets.load(run)
    assert train(saved_tables.save(TABLE, tmp_path / form), "run") == 0
    assert np.array_equal(lipnets.load("run").radius(NEW.iloc[:, :-1]), clean.radius(NEW.iloc[:, :-1]))
    path = saved_tables.save(NEW, tmp_path / form)
    assert predicted(run, path, capsys).radius.tolist() == clean.radius(NEW.iloc[:, :-1]).tolist()
    assert cli.main(["certify", str(run), "--data", str(path), "--out", "out", "--no-radii"]) == 0
    assert report(tmp_path / "out")["certified_accuracy"] == clean.certified_score(
        NEW.iloc[:, :-1], NEW.state
    )


def test_a_file_without_a_header_goes_by_position(run, capsys):
    TABLE[["state", *TABLE.columns[:-1]]].to_csv("bare.csv", index=False, header=False)
    assert train("bare.csv", "run") == 2
    assert "no header, so its columns are named 1 to 6" in capsys.readouterr().err
    assert train("bare.csv", "run", target=1, eps="2=1.5,4=400") == 0
    wanted = lipnets.load(run).radius(NEW.iloc[:, :-1]).tolist()
    for columns in (["state", *NEW.columns[:-1]], NEW.columns[:-1]):
        NEW[columns].to_csv("new.csv", index=False, header=False)
        assert predicted("run", "new.csv", capsys).radius.tolist() == wanted
    assert "no header" in predicted(run, "new.csv", capsys, code=1).error[0]
    assert predicted(run, "new.csv", capsys, "--config.table.header=false").radius.tolist() == wanted
    NEW.iloc[:, :4].to_csv("new.csv", index=False, header=False)
    assert "takes 6 or 5" in predicted("run", "new.csv", capsys, code=1).error[0]


@pytest.mark.parametrize(("separator", "cell", "decimal"), [(",", '"1,234"', "."), (";", "1.234", ",")])
def test_a_number_with_two_readings_is_left_to_the_user(separator, cell, decimal, capsys):
    rows = [f"{cell if i % 2 else 7}{separator}{'ab'[i % 2]}\n" for i in range(8)]
    Path("t.csv").write_text(f"x{separator}state\n" + "".join(rows))
    assert train("t.csv", "run", eps=1) == 2
    assert "Line 3 of t.csv has '1" in (said := capsys.readouterr().err)
    assert "table.decimal" in said
    assert train("t.csv", "run", eps=1, decimal=decimal) == 0
    assert lipnets.load("run").columns_.largest.tolist() == [1234]


def test_the_decimal_mark_of_training_makes_no_thousands_in_a_new_file(tmp_path, capsys):
    Path("one.csv").write_text("celsius,pump,pascal,night,day\n1.234,new,100000,True,2024-01-20\n")
    for name, flags in (("found", {}), ("given", {"decimal": ","})):
        assert train(saved_tables.save(TABLE, tmp_path / "quoted_commas.csv"), name, **flags) == 0
        assert "decimals or thousands" in predicted(name, "one.csv", capsys, code=1).error[0]


def test_flags_override_what_would_be_found(run, capsys):
    text = "x:y:state\n" + saved_tables.csv(TABLE, sep=":").replace("müde", "müde ł")
    Path("odd.csv").write_bytes(text.encode("cp1250"))
    assert train("odd.csv", "run", separator=":", encoding="cp1250", skip_rows=1) == 0
    assert "müde ł" in lipnets.load("run").columns_.categories[1]
    assert len(predicted("run", "odd.csv", capsys)) == len(TABLE)


def test_a_model_of_format_2_reads_new_files_in_every_form(tmp_path, capsys):
    old = shutil.copytree(Path(__file__).parents[1] / "promises/format2/table_run", tmp_path / "old")
    frame = pd.read_csv(old / "plant.csv")
    wanted = predicted(old, old / "plant.csv", capsys).radius.tolist()
    for form in ("title.csv", "unicode.txt"):
        assert predicted(old, saved_tables.save(frame, tmp_path / form), capsys).radius.tolist() == wanted


def test_a_stored_run_finds_nothing_out():
    """Today this first line would be a row. The fingerprint of an earlier run rests on it."""
    Path("t.csv").write_text("2019,1\n2019,1\n5,0\n")
    stored = config.completed({"table": {"target": "1"}})
    assert table_task.read(Path("t.csv"), stored)[1].to_numpy().tolist() == [["2019", "1"], ["5", "0"]]
    assert (
        len(
            table_task.read(
                Path("t.csv"), stored | config.flatten(config.tables.DEFAULTS) | {"table.target": "1"}
            )[1]
        )
        == 3
    )

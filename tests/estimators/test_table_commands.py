"""train, certify, predict and export on a file, and the ways in which people save one."""

import io

import numpy as np
import pandas as pd
import pytest
from table_samples import EPS, labels, plant, report, train

import lipnets
from lipnets import cli
from lipnets.estimators import CertifiedClassifier
from lipnets.io import delimited

FRAME, STRESS = plant(200)
TABLE = FRAME.assign(state=labels(STRESS))
CSV = TABLE.to_csv(index=False)


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("table")
    (folder / "plant.csv").write_text(CSV)
    assert train(folder / "plant.csv", folder / "run") == 0
    return folder / "run"


def test_certify_agrees_with_training_and_its_attacks_are_real(run, tmp_path, capsys):
    assert cli.main(["certify", str(run), "--out", "test"]) == 0
    found = report(tmp_path / "test")
    assert found["certified_accuracy"] == report(run)["certified_accuracy"] > found["constant_accuracy"]
    assert (found["examples"], found["data_changed"], found["split"]) == (40, False, "test")
    assert found["eps"] == {"pump": 0, "night": 0} | EPS
    flags = [
        "--split",
        "train",
        "--eps",
        "celsius=5,pump=1,pascal=0",
        "--audit",
        "--queries",
        "30",
        "--out",
        "wide",
    ]
    assert cli.main(["certify", str(run), *flags]) == 0
    assert "Worst class" in capsys.readouterr().out
    assert "celsius: " in (tmp_path / "wide" / "report.html").read_text("utf-8")
    rows, model = pd.read_csv("wide/examples.csv"), lipnets.load(run)
    assert (rows.status == "undecided").mean() < 0.05
    broken = rows[rows.status == "broken"]
    assert len(broken) > 20
    for row in broken[:20].itertuples():
        x = FRAME.iloc[[int(row.file.split(":")[1]) - 2]].copy()
        for name, change in (part.split(": ") for part in row.attack.split(", ")):
            after = change.split(" -> ")[1]
            assert name == "pump" or abs(float(after) - x.celsius.item()) < 5 + 1e-9
            x[name] = after if name == "pump" else float(after)
        assert model.predict(x) != row.label


@pytest.mark.parametrize("attack", ["pgd", "square"])
def test_an_audit_catches_false_certificates(run, attack, monkeypatch):
    monkeypatch.setattr(
        CertifiedClassifier, "_possible", lambda self, values, labels, *_: np.eye(2)[labels] > 0
    )
    assert cli.main(["certify", str(run), "--eps", "5", "--audit", "--attack", attack, "--out", "out"]) == 3


def test_predict_goes_by_name_and_past_bad_rows(run, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(delimited, "BATCH_ROWS", 7)
    lines = FRAME.iloc[:20, ::-1].to_csv(index=False, sep=";").splitlines()
    lines[3], lines[9] = "False;1e5;new;warm", "False;1e5"
    (tmp_path / "new.csv").write_text("\n".join(lines))
    assert cli.main(["predict", str(run), "new.csv", "absent.csv"]) == 1
    rows, model = (
        pd.read_csv(io.StringIO(capsys.readouterr().out), engine="pyarrow"),
        lipnets.load(run),
    )
    assert rows.error.dropna().index.tolist() == [2, 8, 20]
    assert "Line 4 of new.csv has 'warm' in the column 'celsius'" in rows.error[2]
    good = rows[rows.error.isna()]
    assert good["class"].tolist() == model.predict(FRAME.iloc[good.index]).tolist()
    assert good.radius.tolist() == model.radius(FRAME.iloc[good.index]).tolist()


def test_regression_from_file_to_onnx(tmp_path, capsys):
    FRAME.assign(state=STRESS).to_parquet("plant.parquet")
    assert train("plant.parquet", "run", family="linear", monotonic="celsius=+1", range="celsius=0:") == 0
    assert cli.main(["certify", "run", "--attack", "pgd", "--out", "out"]) == 0
    found = report(tmp_path / "out")
    assert found["attacked_r2"] == pytest.approx(found["certified_r2"])  # a linear model's bounds are exact
    assert found["constant_r2"] <= 0 < found["certified_r2"] < found["r2"]
    assert cli.main(["predict", "run", "plant.parquet", "--out", "answers.csv"]) == 0
    answers = pd.read_csv("answers.csv", engine="pyarrow")
    assert np.array_equal([answers.lower, answers.upper], lipnets.load("run").predict_interval(FRAME))
    assert cli.main(["export", "run", "--out", "model.onnx"]) == 0
    assert "prediction, lower and upper" in capsys.readouterr().out


def test_a_model_that_is_no_better_than_a_constant_says_so(run, capsys):
    assert train(run.parent / "plant.csv", "run", family="constant") == 0
    assert "does not beat the constant answer" in capsys.readouterr().err
    assert train(run.parent / "plant.csv", "run") == 2
    assert "holds another run" in capsys.readouterr().err


# A file, what is said about it without settings, and the settings that read it.
SAVED = {
    "index": (TABLE.to_csv().encode(), "'Unnamed: 0' is left out", {}),
    "row number": (TABLE.assign(n=range(1, 201)).to_csv(index=False).encode(), "table.keep", {"drop": "n"}),
    "target twice": (TABLE.assign(c=(TABLE.state == "hot") * 7).to_csv().encode(), "a copy", {"drop": "c"}),
    "id": (TABLE.assign(unit_id=np.arange(200) * 77 % 1009).to_csv(index=False).encode(), "an id", {}),
    "word": (
        CSV.replace(",,", ",broken,").encode(),
        "'broken' in the column 'pascal'",
        {"missing_values": "broken"},
    ),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_file_is_read_rightly_or_the_setting_is_named(name, run, tmp_path, capsys):
    content, message, settings = SAVED[name]
    (tmp_path / "saved.csv").write_bytes(content)
    assert train("saved.csv", "run") == (2 if settings else 0)
    assert message in capsys.readouterr().err
    assert train("saved.csv", "run", **settings) == 0
    assert np.array_equal(lipnets.load("run").radius(FRAME), lipnets.load(run).radius(FRAME))


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ("1,new,1e5,True,\n", "Line 202 of saved.csv has no value in the target"),
        ("1,new,1e5,True,hot,9\n", "has 6 cells"),
        ("1,new\n", "has 2 cells"),
        ('1,"new,1e5,True,hot\n', "Check its quotes"),
        ("Total,new,1e5,True,hot\n", "Line 202 of saved.csv seems to sum up"),
        ("1e999,new,1e5,True,hot\n", "'1e999' in the column 'celsius'"),
    ],
)
def test_no_row_is_dropped_or_bent(extra, message, tmp_path, capsys):
    (tmp_path / "saved.csv").write_text(CSV + extra)
    assert train("saved.csv", "run") == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


def test_balance_lifts_a_rare_class_and_keeps_its_probability_true():
    load = np.random.default_rng(0).normal(size=2000)
    fails = np.random.default_rng(1).random(2000) < 1 / (1 + np.exp(4 - 1.8 * load))
    pd.DataFrame({"load": load, "state": np.where(fails, "fail", "fine")}).to_csv("rare.csv", index=False)
    flagged = []
    for balance in (False, True):
        assert train("rare.csv", balance, f"--config.train.balance={balance}", eps="load=0.02") == 0
        assert cli.main(["predict", str(balance), "rare.csv", "--out", "answers.csv"]) == 0
        answers = pd.read_csv("answers.csv")
        flagged.append(answers["class"] == "fail")
    assert flagged[1].sum() > 2 * flagged[0].sum()
    assert answers.probability[flagged[1]].mean() == pytest.approx(fails[flagged[1]].mean(), abs=0.05)


def test_eps_changes_only_the_columns_that_it_names(run, tmp_path):
    assert cli.main(["certify", str(run), "--eps", "celsius=3", "--out", "out"]) == 0
    assert report(tmp_path / "out")["eps"] == {"celsius": 3, "pump": 0, "pascal": 400, "night": 0}


def test_a_run_answers_in_booleans_and_takes_half_precision_categories():
    rows = FRAME.assign(dose=np.float16([0.1, 0.2] * 100))
    rows.assign(state=STRESS > 1.5).to_parquet("flags.parquet")
    assert train("flags.parquet", "run", categorical="dose") == 0
    model = lipnets.load("run")
    assert np.mean(model.predict(rows) == (STRESS > 1.5)) > 0.8
    assert model.columns_.categories[-1] == ("0.1", "0.2")


def test_limit_samples_a_sorted_file_fairly(run, tmp_path):
    frame, stress = plant(200, seed=1)
    frame.assign(state=labels(stress)).sort_values("state").to_csv("sorted.csv", index=False)
    assert cli.main(["certify", str(run), "--data", "sorted.csv", "--limit", "40", "--out", "out"]) == 0
    counts = [entry["examples"] for entry in report(tmp_path / "out")["classes"]]
    assert sum(counts) == 40
    assert 10 < counts[0] < 30


def test_columns_that_may_teach_something_are_kept():
    extra = {
        "mileage": np.cumsum(np.arange(200) % 7 + 1),
        "remark": [f"note {i}" if i % 3 else "none" for i in range(200)],
        "": np.sin(np.arange(200)),
    }
    TABLE.assign(**extra, name=[f"unit {i}" for i in range(200)]).to_csv("more.csv", index=False)
    assert train("more.csv", "run") == 0
    assert list(lipnets.load("run").feature_names_in_) == [*FRAME, "mileage", "remark", "Unnamed: 7"]


@pytest.mark.parametrize(
    "column",
    [
        {"heat index": np.arange(200) * 77 % 1009},
        {"day": np.arange(200) * 77 % 200},
        {"psi": 14.5 * STRESS + 1},
    ],
    ids=lambda column: next(iter(column)),
)
def test_the_user_decides_about_a_doubtful_column(column, capsys):
    [name] = column
    FRAME.assign(state=STRESS, **column).to_csv("more.csv", index=False)
    assert train("more.csv", "run", family="constant") == 2
    assert f"The column {name!r}" in capsys.readouterr().err
    assert train("more.csv", "run", family="constant", keep=name) == 0
    assert name in lipnets.load("run").feature_names_in_


@pytest.mark.parametrize("cells", [[["a"], ["b", "c"]], [{"a": 1}, {"a": 2}], [[1.5], None]], ids=str)
def test_a_nested_column_is_named_and_can_be_dropped(cells, capsys):
    TABLE.assign(tags=cells * 100, raw=b"\xff").to_parquet("nested.parquet")
    assert train("nested.parquet", "run") == 2
    assert "'tags' holds lists or records" in capsys.readouterr().err
    assert train("nested.parquet", "run", drop="tags") == 0
    TABLE.assign(pump=cells * 100, raw=b"\xff").to_parquet("pump.parquet")
    TABLE.assign(celsius=cells * 100, raw=b"\xff").to_parquet("celsius.parquet")
    assert cli.main(["predict", "run", "pump.parquet", "celsius.parquet"]) == 1
    assert "'pump' holds lists" in capsys.readouterr().err


def test_monotonic_is_about_the_class_that_the_user_names(run, tmp_path, capsys):
    path = run.parent / "plant.csv"
    assert train(path, "run", monotonic="celsius=-1") == 2
    assert "table.positive_class" in capsys.readouterr().err
    assert train(path, "run", monotonic="celsius=-1", positive_class="fine") == 0
    found, model = report(tmp_path / "run"), lipnets.load("run")
    assert (found["positive_class"], found["columns"][0]["monotonic"]) == ("fine", -1)
    fine = [model.predict_proba(FRAME.assign(celsius=celsius))[:, 0] for celsius in range(0, 60, 5)]
    assert np.diff(fine, axis=0).max() <= 0
    assert found["certified_accuracy"] > 0.7

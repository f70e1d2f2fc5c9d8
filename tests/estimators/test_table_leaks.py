"""No row that a model was trained on counts in its test figures."""

import itertools

import numpy as np
import pandas as pd
import pytest
from table_samples import labels, plant, report, train, trained

import lipnets
from lipnets import cli
from lipnets.estimators import CertifiedClassifier


def table(rows, seed):
    frame, stress = plant(rows, seed)
    return frame.assign(state=labels(stress))


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def certify(tmp_path):
    def run(model, frame, *flags):
        """The report, and the rows of `frame` that it is about."""
        assert cli.main(["certify", model, "--no-radii", "--out", "out", *flags]) == 0
        lines = [int(place.split(":")[1]) - 2 for place in pd.read_csv("out/examples.csv").file]
        return report(tmp_path / "out"), frame.iloc[lines]

    return run


def test_copies_stay_on_one_side_whatever_their_ids_and_labels(certify):
    copies = pd.concat([table(60, 0)] * 4, ignore_index=True).assign(unit_id=range(240))
    copies.loc[:9, "state"] = "hot"
    copies.to_csv("copies.csv", index=False)
    assert train("copies.csv", "run") == 0
    (found, tested), (_, taught) = certify("run", copies), certify("run", copies, "--split", "train")
    assert (found["split"], len(tested), len(taught)) == ("test", 48, 192)
    assert not tested.celsius.isin(taught.celsius).any()


@pytest.mark.parametrize("copies", [np.full(40, 5), np.arange(40) % 5 + 3])
def test_copies_do_not_validate_each_other(copies):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(40, 6)).repeat(copies, axis=0), rng.integers(0, 2, 40).repeat(copies)
    model = CertifiedClassifier(0.01, family="boxes", random_state=0).fit(x, y)
    assert model.validation_["boxes"] < 0.7
    assert model.predict_proba(rng.normal(size=(100, 6))).max() < 0.8


def test_an_exported_model_knows_its_rows_in_a_changed_table(certify, capsys):
    (frame := table(100, 0)).to_csv("plant.csv", index=False)
    assert train("plant.csv", "run") == 0
    assert cli.main(["export", "run", "--out", "model.npz"]) == 0
    _, before = certify("model.npz", frame)
    changed = pd.concat([table(30, 1), frame.iloc[::-1]], ignore_index=True)
    changed.loc[changed.night, "celsius"] += 0.001
    changed.to_csv("plant.csv", index=False)
    for model in ("run", "model.npz"):
        found, after = certify(model, changed)
        assert (found["split"], found["data_changed"]) == ("test", True)
        assert sorted(after.celsius) == sorted(before.celsius[~before.night])
    frame.assign(celsius=frame.celsius + 0.001).to_csv("plant.csv", index=False)
    assert cli.main(["certify", "run"]) == 2
    assert "none of its test rows is left" in capsys.readouterr().err


def test_training_rows_in_other_data_are_left_out_or_named(certify):
    trained("boxes").save("model.npz")
    old, new, flags = table(300, 0), table(20, 1), ("--data", "rows.csv", "--config.table.target=state")
    mixed = pd.concat([old[:30].astype({"celsius": "float32", "night": int}), new]).iloc[:, ::-1]
    mixed.to_csv("rows.csv", index=False)
    found, rows = certify("model.npz", mixed, *flags)
    assert (found["split"], found["left_out"]) == ("test", 30)
    assert rows.celsius.tolist() == new.celsius.tolist()
    old.to_csv("rows.csv", index=False)
    assert certify("model.npz", old, *flags)[0]["split"] == "train"


def test_a_table_of_few_possible_rows_is_learned_whole_and_not_called_tested(certify):
    frame = pd.DataFrame([*itertools.product("abcdef", "xyz")] * 15, columns=["site", "shift"])
    frame["state"] = np.tile(np.random.default_rng(0).choice(["fine", "hot"], 18), 15)
    frame.to_csv("cases.csv", index=False)
    assert train("cases.csv", "run", eps="", family="relu") == 0
    assert lipnets.load("run").score(frame[["site", "shift"]], frame.state) == 1
    assert certify("run", frame)[0]["split"] == "unverified"

"""A model knows its training examples, wherever it goes, and no report scores them as test data."""

import csv
import json
import pickle
import shutil

import datasets
import numpy as np
import pytest
from PIL import Image
from training_runs import train

import lipnets
from lipnets import UserError, cli, data
from lipnets.data import copies
from lipnets.reports import page

X, Y = datasets.examples(60, (5, 7, 3))
SMALL = {"model.width": 4, "train.epochs": 1, "train.batch_size": 16, "data.resize": 4}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """Holds `photos`, and the `run` on them."""
    home = tmp_path_factory.mktemp("trained")
    assert train(home / "run", datasets.write_class_folders(home / "photos", (X, Y)), SMALL) == 0
    return home


@pytest.fixture
def certify(trained, tmp_path, monkeypatch):
    """Works on a copy of the photos, and returns the report and the files that were scored."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(page, "write", lambda *_: None)
    shutil.copytree(trained / "photos", "photos")
    lipnets.load(trained / "run").save("model.npz")

    def run(model, *words):
        words = words if "--data" in words else (*words, "--config.data.dir=photos")
        assert cli.main(["certify", str(model), "--no-radii", "--out", "out", *words]) == 0
        rows = csv.DictReader((tmp_path / "out/examples.csv").read_text().splitlines())
        return json.loads((tmp_path / "out/report.json").read_text()), {row["file"] for row in rows}

    return run


def held_out(trained):
    return set(data.load("auto", trained / "photos", resize=4).test.names)


def test_after_the_folder_changes_the_same_examples_are_scored_and_the_new_ones(certify, trained, tmp_path):
    report, files = certify("model.npz")
    assert (report["split"], report["left_out"], files) == ("test", 0, held_out(trained))
    datasets.write_image(tmp_path / "photos/cat/00.png", 255 - X[0])
    known = min({f"dog/{i}.png" for i in range(1, 60, 3)} - files)
    Image.open(f"photos/{known}").convert("RGBA").save("photos/dog/a copy.tiff")
    for model in ("model.npz", trained / "run"):
        report, after = certify(model)
        assert (report["split"], report["left_out"], after) == ("test", 49, files | {"cat/00.png"})


def test_given_examples_are_split_into_those_seen_and_the_rest(certify, trained, tmp_path, capsys):
    report, files = certify("model.npz", "--data", "photos")
    assert (report["split"], report["left_out"], files) == ("test", 48, held_out(trained))
    assert "trained on them: 48" in capsys.readouterr().out
    for name in files:
        (tmp_path / "photos" / name).unlink()
    for words in (("--data", "photos"), ("--split", "train")):
        assert certify("model.npz", *words)[0]["split"] == "train"
        assert "not a test result" in capsys.readouterr().out
    assert cli.main(["certify", "model.npz", "--config.data.dir=photos"]) == 2
    assert "was trained on every example" in capsys.readouterr().err


def test_a_limit_samples_every_class(certify):
    lipnets.load("model.npz").replace(seen=copies.UNKNOWN).save("old.npz")
    report, files = certify("old.npz", "--data", "photos", "--limit", "15")
    assert (len(files), len(report["classes"]), report["split"]) == (15, 3, "unverified")


def test_the_record_follows_the_model_but_not_into_onnx(trained, tmp_path):
    model = lipnets.load(trained / "run")
    seen, new = model.was_trained_on(X), (255 - X[:6], Y[:6])
    assert seen.sum() == 48
    tuned = lipnets.fit(*new, eps=0.02, init=model, epochs=1, batch_size=16)
    sparse = lipnets.compress(model, new[0], 3, labels=new[1], epochs=1, verbose=False)
    for other, learned in [
        (model.replace(class_names="abc"), False),
        (pickle.loads(pickle.dumps(model)), False),
        (lipnets.compress(model, new[0], 3, verbose=False), False),
        (tuned, True),
        (sparse, True),
        (lipnets.ensemble([model, tuned]), True),
    ]:
        assert copies.is_complete(other.seen)
        assert other.was_trained_on(np.r_[X / 255, new[0] / 255]).tolist() == [*seen, *[learned] * 6]
    partly = lipnets.ensemble([model, model.replace(seen=copies.UNKNOWN)])
    assert (copies.is_complete(partly.seen), partly.was_trained_on(X).sum()) == (False, 48)
    model.export_onnx(tmp_path / "model.onnx")
    assert model.seen.to_text()[:16].encode() not in (tmp_path / "model.onnx").read_bytes()


def test_a_run_scores_neither_copies_nor_what_its_start_was_trained_on(trained, tmp_path):
    new, names = 255 - X, np.array(["cat", "dog", "fox"])[Y]
    rows = np.r_[:5, 30:40]
    test = {"x_test": np.r_[new[rows], X], "y_test": np.r_[names[rows], names]}
    np.savez(tmp_path / "d.npz", x_train=new[:30], y_train=names[:30], **test)
    assert train(tmp_path / "run", tmp_path / "d.npz", SMALL | {"train.init": trained / "run"}) == 0
    report = json.loads((tmp_path / "run/report.json").read_text())
    assert (report["split"], report["examples"], report["left_out"]) == ("test", 10 + 12, 5 + 48)
    assert (report["calibrated"], report["temperature_split"]) == (False, None)


def test_a_temperature_is_fitted_only_on_unseen_examples(trained):
    model = lipnets.load(trained / "run")
    seen, fitted = model.was_trained_on(X), model.fit_temperature(X, Y)
    assert (model.temperature, model.calibrated, fitted.calibrated) == (None, False, True)
    assert fitted.temperature == model.fit_temperature(X[~seen], Y[~seen]).temperature
    assert fitted.replace(class_names="abc").calibrated
    assert not fitted.replace(variables=fitted.variables).calibrated
    with pytest.raises(UserError, match="was trained on these"):
        model.fit_temperature(X[seen], Y[seen])


@pytest.mark.parametrize("validation", [0.3, 0])
def test_probabilities_have_the_true_shares_after_balanced_training(validation, tmp_path):
    rng = np.random.default_rng(0)
    x = np.float32(rng.normal(size=(8000, 1)))
    fails = rng.random(8000) < 1 / (1 + np.exp(4.5 - 1.8 * x[:, 0]))
    np.savez(tmp_path / "d.npz", x=x[:4000], y=fails[:4000])
    np.save(tmp_path / "new.npy", x[4000:])
    settings = {"model.width": 4, "model.depth": 1, "train.epochs": 10, "train.batch_size": 128}
    settings |= {"train.balance": True, "data.validation": validation, "data.holdout": 0}
    assert train(tmp_path / "run", tmp_path / "d.npz", settings) == 0
    assert (
        cli.main(
            ["predict", *(str(tmp_path / name) for name in ("run", "new.npy")), f"--out={tmp_path}/p.csv"]
        )
        == 0
    )
    rows = list(csv.DictReader((tmp_path / "p.csv").read_text().splitlines()))
    flagged = np.array([row["class"] == "1" for row in rows])
    claimed, true = np.array([float(row["probability"]) for row in rows])[flagged], fails[4000:][flagged]
    model = lipnets.load(tmp_path / "run")
    assert (flagged.mean() > 0.1, model.calibrated) == (True, bool(validation))
    assert claimed.mean() == pytest.approx(true.mean(), abs=0.04 if validation else 0.1)
    np.testing.assert_allclose(model.probabilities(x[4000:])[flagged, 1], claimed, atol=1e-6)
    assert model.replace(offsets=()).probabilities(x[4000:])[flagged, 1].mean() > 0.5

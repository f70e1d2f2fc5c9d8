import csv
import json

import numpy as np
import pytest
from PIL import Image
from tiny_classifier import CLASSES, EPS, SPEC, classifier, examples

import lipnets
from lipnets import Classifier, cli, layers
from lipnets.batched import fair_sample
from lipnets.certification import Prover
from lipnets.images import examination
from lipnets.images.task import load_data
from lipnets.io import files
from lipnets.reports import page

IMAGES, LABELS = examples()
QUICK = ("--restarts", 1, "--queries", 30)
write_page = page.write


@pytest.fixture(autouse=True)
def no_page(monkeypatch):
    """Drawing is the slowest part, so only the tests that read the page ask for it."""
    monkeypatch.setattr(page, "write", lambda *_: None)


def write_data(path, images=IMAGES):
    names = np.array(CLASSES)[LABELS]
    np.savez(path, x_train=255 - IMAGES[:9], y_train=names[:9], x_test=images, y_test=names)


@pytest.fixture
def run(tmp_path):
    """A finished run's folder, made without training."""
    write_data(tmp_path / "data.npz")
    config = lipnets.config.defaults()
    config.eps, config.data.name, config.data.dir = EPS, "auto", str(tmp_path / "data.npz")
    run, record = tmp_path / "run", config.to_dict()
    Classifier(classifier().model, classifier().variables, SPEC, CLASSES, record).save(run / "model.npz")
    files.write_json(run / "config.json", {"config": record, "fingerprint": load_data(config).fingerprint})
    files.write_json(run / "report.json", {"mine": True})
    return run


def main(*words):
    return cli.main(list(map(str, words)))


def results(out):
    rows = csv.DictReader((out / "examples.csv").read_text(encoding="utf-8").splitlines())
    return json.loads((out / "report.json").read_text()), list(rows)


def certify(run, *words):
    assert main("certify", "--workdir", run, "--out", run.parent / "out", *words) == 0
    return results(run.parent / "out")


def test_the_defaults_cover_every_test_image_in_a_new_folder(run, capsys, monkeypatch):
    monkeypatch.setattr(page, "write", write_page)
    assert main("certify", "--workdir", run) == 0
    report, rows = results(run / "certify-eps0.1")
    expected = classifier().certify(IMAGES, LABELS, EPS)
    assert 0 < expected.certified_accuracy < expected.clean_accuracy < 1
    assert report.items() >= {"format_version": 3, "task": "images", "examples": 90, "eps": EPS}.items()
    assert (report["method"], report["data_changed"]) == ("interval", False)
    assert report["clean_accuracy"] == expected.clean_accuracy
    assert report["certified_accuracy"] == expected.certified_accuracy
    assert "attacked_accuracy" not in report
    assert report["curve"]["certified"][report["curve"]["eps"].index(EPS)] == expected.certified_accuracy
    assert [row["status"] == "certified" for row in rows] == expected.certified.tolist()
    assert [row["prediction"] for row in rows] == [CLASSES[i] for i in expected.predicted]
    np.testing.assert_allclose([float(row["radius"]) for row in rows], classifier().radius(IMAGES), rtol=2e-3)
    assert f"{expected.certified_accuracy:.2%}" in capsys.readouterr().out
    html = (run / "certify-eps0.1" / "report.html").read_text(encoding="utf-8")
    assert "The weakest examples" in html
    assert ". The radius is that of the wrong answer" in html

    assert main("certify", "--workdir", run, "--no-radii", "--method", "margin") == 0
    cheaper, rows = results(run / "certify-eps0.1-2")
    assert (
        cheaper["certified_accuracy"]
        == classifier().certify(IMAGES, LABELS, EPS, "margin").certified_accuracy
    )
    assert ("curve" in cheaper, rows[0]["radius"]) == (False, "")
    assert files.read_json(run / "report.json")["mine"]


def test_attacks_skip_certified_examples_unless_audited(run, monkeypatch):
    attacked, attack = [], Classifier.attack
    monkeypatch.setattr(
        Classifier, "attack", lambda self, x, *a, **k: attacked.append(len(x)) or attack(self, x, *a, **k)
    )
    report, rows = certify(run, "--attack", "all", *QUICK)
    audit, audited_rows = certify(run, "--audit", *QUICK)
    counts = report["counts"]
    assert attacked == [counts["broken"] + counts["undecided"], 90 - counts["wrong"]]
    assert (audited_rows, audit["attack"], audit["broken_certificates"]) == (rows, "all", [])
    paper = report["paper_protocol"]["attacked_accuracy"]
    assert report["certified_accuracy"] <= report["attacked_accuracy"] <= paper < report["clean_accuracy"]
    assert paper == classifier().attack(IMAGES, LABELS, EPS, restarts=0).attacked_accuracy


def test_chunks_and_the_limit_never_change_a_result(run, monkeypatch, capsys):
    _, rows = certify(run, "--attack", "all", *QUICK)
    for name, value in {"CHUNK": 17, "ATTACK_CHUNK": 5, "QUIET_SECONDS": -1}.items():
        monkeypatch.setattr(examination, name, value)
    some = certify(run, "--attack", "all", "--limit", 40, *QUICK)[1]
    assert some == [rows[index] for index in fair_sample(90, 40)] != rows[:40]
    assert "certifying 17/40" in capsys.readouterr().err


def test_an_inflated_certificate_fails_the_audit(run, monkeypatch, capsys):
    monkeypatch.setattr(page, "write", write_page)
    honest, out = Prover.verdicts, run / "out"
    monkeypatch.setattr(
        Prover, "verdicts", lambda self, x, y, eps, *a, **k: honest(self, x, y, eps / 1.2, *a, **k)
    )
    assert main("certify", "--workdir", run, "--audit", "--no-radii", "--out", out, *QUICK) == 3
    assert "AUDIT FAILED" in capsys.readouterr().err
    assert "Trust no certificate" in (out / "report.html").read_text(encoding="utf-8")
    report, rows = results(out)
    index = report["broken_certificates"][0]
    assert rows[index]["status"] == "broken"
    with np.load(out / "broken_certificates" / f"{index}.npz") as saved:
        np.testing.assert_array_equal(saved["original"], IMAGES[index])
        assert np.abs(saved["adversarial"] - IMAGES[index] / 255).max() <= saved["eps"] == EPS
        assert classifier().predict(saved["adversarial"][None])[0] != saved["label"] == LABELS[index]
    assert main("certify", "--workdir", run, "--out", out) == 2


def test_new_images_with_and_without_labels(run, tmp_path, capsys):
    for name, index in {"cow/=a.png": 2, "bee/b.png": 0}.items():
        (tmp_path / "new" / name).parent.mkdir(parents=True)
        Image.fromarray(IMAGES[index, ..., 0]).save(tmp_path / "new" / name)
    report, rows = certify(run, "--data", tmp_path / "new")
    seen = {row["file"]: (row["label"], row["prediction"], row["status"]) for row in rows}
    assert seen == {"cow/=a.png": ("cow", "cow", "certified"), "bee/b.png": ("bee", "ant", "wrong")}
    assert report["certified_accuracy"] == 0.5
    assert "bee/b.png bee ant wrong" in " ".join(capsys.readouterr().out.split())
    np.savez(tmp_path / "bare.npz", images=IMAGES[:3])
    report, rows = certify(run, "--data", tmp_path / "bare.npz", "--attack", "pgd")
    assert (report["certified_accuracy"], report["counts"]["certified"]) == (None, 3)
    assert [(row["label"], row["prediction"]) for row in rows] == [("", name) for name in CLASSES]


def test_moved_or_changed_data_is_named(run, tmp_path, capsys):
    (tmp_path / "data.npz").rename(tmp_path / "moved.npz")
    assert main("certify", "--workdir", run) == 2
    assert "--config.data.dir" in capsys.readouterr().err
    assert not certify(run, f"--config.data.dir={tmp_path / 'moved.npz'}")[0]["data_changed"]
    write_data(tmp_path / "data.npz", IMAGES[::-1])
    report, _ = certify(run)
    assert (report["data_changed"], report["split"], "test" in report["data"]) == (True, "unverified", False)
    assert "not a test result" in capsys.readouterr().out


def test_an_exported_file_certifies_like_its_run(run, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main("export", run) == 0
    assert main("certify", "--model", "run.npz") == 0
    (exported, rows), (own, own_rows) = results(tmp_path / "run-certify-eps0.1"), certify(run)
    assert rows == own_rows
    # This model has no record of its training, and only the run's fingerprint makes up for that.
    assert (exported["split"], own["split"]) == ("unverified", "test")
    assert main("export", "--workdir", run, "--out", "data.npz") == 2
    assert "--force" in capsys.readouterr().err
    assert main("export", run, "--force") == 0


def test_labels_follow_class_names_not_positions(run):
    model = lipnets.load(run)
    Classifier(model.model, model.variables, SPEC, CLASSES[::-1], model.config).save(run / "model.npz")
    _, rows = certify(run, "--no-radii")
    assert [(row["label"], row["prediction"]) for row in rows[:3]] == list(
        zip(CLASSES, CLASSES[::-1], strict=True)
    )


def test_a_head_reports_each_method_on_flat_features(tmp_path):
    rng, spec = np.random.default_rng(0), lipnets.InputSpec((4,), range=(-np.inf, np.inf))
    model = layers.Sequential([layers.Dense(16), layers.Tanh(), layers.Dense(2)])
    params = {"scale": 1.0}
    for name, shape in {"layers_0": (16, 4), "layers_2": (2, 16)}.items():
        params[name] = {"weight": rng.normal(size=shape), "bias": np.zeros(shape[0])}
    head, x = Classifier(model, {"params": params}, spec), rng.normal(size=(40, 4)).astype(np.float32)
    head.save(tmp_path / "head.npz")
    np.savez(tmp_path / "x.npz", x=x, y=head.predict(x))
    flags = ("--data", tmp_path / "x.npz", "--eps", 0.2, "--no-radii", "--audit", "--out", tmp_path / "out")
    assert main("certify", "--model", tmp_path / "head.npz", *flags, *QUICK) == 0
    report, _ = results(tmp_path / "out")
    expected = {name: head.certify(x, None, 0.2, name).certified_accuracy for name in examination.LADDER}
    assert report["certified_by_method"] == expected
    assert (
        report["paper_protocol"]["certified_accuracy"] == expected["interval"] < report["certified_accuracy"]
    )


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--eps 8", "Did you mean 8/255"),
        ("--eps=-1", "negative"),
        ("--limit 0", "--limit"),
        ("--audit --attack none", "needs an attack"),
        ("--restarts 2", "Add --attack"),
        ("--attack square --queries 0", "queries"),
        ("--split validation", "no validation split"),
        ("--config.model.rho=0", "These can: data.dir"),
        ("--data nowhere", "nowhere"),
        ("--out run", "is a run folder"),
        ("--out data.npz", "is a file"),
        ("--out data.npz/inside", "Cannot write"),
    ],
)
def test_mistakes_end_with_code_2_and_leave_nothing(run, monkeypatch, capsys, words, message):
    monkeypatch.chdir(run.parent)
    before = sorted(run.parent.rglob("*"))
    assert main("certify", "--workdir", "run", *words.split()) == 2
    assert message in capsys.readouterr().err
    assert sorted(run.parent.rglob("*")) == before


def test_somebody_elses_files_are_not_replaced(run, tmp_path, capsys):
    (tmp_path / "examples.csv").write_text("mine")
    assert main("certify", "--workdir", run, "--out", tmp_path) == 2
    assert "did not write" in capsys.readouterr().err


def test_a_model_without_a_config_asks_for_eps_and_data(tmp_path, capsys):
    Classifier(classifier().model, classifier().variables).save(tmp_path / "bare.npz")
    assert main("certify", "--model", tmp_path / "bare.npz") == 2
    assert "Give --eps" in capsys.readouterr().err
    assert main("certify", "--model", tmp_path / "bare.npz", "--eps", "8/255") == 2
    assert "Give --data" in capsys.readouterr().err
    fitted = {"eps": EPS, "data": {"name": lipnets.data.from_arrays(IMAGES, LABELS).name}}
    Classifier(classifier().model, classifier().variables, config=fitted).save(tmp_path / "fitted.npz")
    assert main("certify", "--model", tmp_path / "fitted.npz") == 2
    assert "does not record where its data is" in capsys.readouterr().err

"""The estimators as scikit-learn's users meet them."""

import io
import itertools

import joblib
import numpy as np
import onnxruntime
import pandas as pd
import pytest
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.estimator_checks import check_estimator
from table_samples import EPS, labels, neighbours, plant, trained

import lipnets
from lipnets.estimators import CertifiedClassifier, CertifiedRegressor, certified_score, to_onnx

FRAME, STRESS = plant()
LABELS, NEW = labels(STRESS), plant(200, seed=1)[0]
KINDS = [*itertools.product(["linear", "boxes", "relu"], [2, 3]), ("constant", 2), ("relu", 0)]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "model",
    [
        CertifiedClassifier(0.01, family="boxes", effort=0.3),
        CertifiedRegressor(0.01, family="linear"),
        pytest.param(CertifiedClassifier(), marks=pytest.mark.slow),
        pytest.param(CertifiedClassifier(0.05), marks=pytest.mark.slow),
        pytest.param(CertifiedRegressor(), marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_scikit_learns_checks(model):
    check_estimator(model)


@pytest.mark.parametrize("jobs", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_pipelines_searches_and_joblib(jobs):
    pipeline = make_pipeline(FunctionTransformer(), CertifiedClassifier(EPS, random_state=0))
    grid = {"certifiedclassifier__family": ["constant", "boxes"]}
    search = GridSearchCV(pipeline, grid, scoring=CertifiedClassifier.certified_score, cv=2, n_jobs=jobs)
    search.fit(FRAME, LABELS)
    assert search.best_params_ == {"certifiedclassifier__family": "boxes"}
    for scorer in (certified_score, CertifiedClassifier().certified_score):
        scores = cross_val_score(search.best_estimator_, FRAME, LABELS, cv=2, scoring=scorer)
        assert scores.mean() == search.best_score_
    joblib.dump(search, file := io.BytesIO())
    assert (joblib.load(io.BytesIO(file.getvalue())).predict(NEW) == search.predict(NEW)).all()


def test_auto_finds_a_pattern_or_admits_that_there_is_none():
    patterns = pd.DataFrame(list(itertools.product([False, True], "ab")) * 20, columns=["on", "kind"])
    y = patterns.on ^ (patterns.kind == "a")
    assert CertifiedClassifier(random_state=0).fit(patterns, y).certified_score(patterns, y) == 1
    with pytest.warns(UserWarning, match="always answers 'hot'"):
        model = CertifiedClassifier(1e6, random_state=0).fit(FRAME[["celsius"]], LABELS)
    assert model.certified_score(FRAME[["celsius"]], LABELS) == np.mean(LABELS == "hot")


def test_weights_move_the_answer():
    weights = np.where(LABELS == "fine", 30.5, 1)
    model = CertifiedClassifier(EPS, family="boxes", random_state=0).fit(FRAME, LABELS, weights)
    assert np.mean(model.predict(NEW) == "fine") > np.mean(trained("boxes").predict(NEW) == "fine")


def test_the_forms_of_eps_agree():
    model = trained("relu")
    for eps in ([1.5, 0, 400, 0], pd.Series(EPS), {0: "3/2", 2: 400}):
        assert np.array_equal(model.radius(NEW, eps), model.radius(NEW))
    assert model.certify(NEW, eps=2).eps == {"celsius": 2, "pump": 0, "pascal": 2, "night": 0}


@pytest.mark.parametrize(
    ("settings", "change", "message"),
    [
        ({"eps": {"celcius": 1}}, {}, "Did you mean 'celsius'"),
        ({"eps": [1, 2]}, {}, "each of the 4 columns"),
        ({"eps": -1}, {}, "at least 0"),
        ({"eps": {"pascal": np.nan}}, {}, "finite"),
        ({"eps": {"pump": 0.5}}, {}, "categorical"),
        ({"range": {"celsius": (10, 20)}}, {}, "outside its range"),
        ({"range": (1, 0)}, {}, "pair"),
        ({"monotonic": {"pump": 1}}, {}, "no order"),
        ({"monotonic": {"celsius": 2}}, {}, "-1 or 0"),
        ({"family": "trees"}, {}, "family must be"),
        ({}, {"celsius": np.inf}, "infinity"),
        ({}, {"celsius": ["?", *["1.5"] * 299]}, r"text such as '\?'"),
        ({}, {"celsius": pd.Timestamp("2020")}, "Convert it"),
    ],
)
def test_mistakes_are_named(settings, change, message):
    with pytest.raises(lipnets.UserError, match=message):
        CertifiedClassifier(**settings).fit(FRAME.assign(**change), LABELS)


def test_questions_that_have_no_answer_are_refused():
    with pytest.raises(lipnets.UserError, match=r"61\.0 in the column 'celsius'"):
        trained("boxes").certify(NEW.assign(celsius=61))
    with pytest.raises(lipnets.UserError, match="not like the classes"):
        trained("boxes").certify(NEW, [0] * len(NEW))
    with pytest.raises(lipnets.UserError, match="needs two classes"):
        CertifiedClassifier(monotonic={"celsius": 1}).fit(FRAME, labels(STRESS, 3))


@pytest.mark.parametrize(("family", "classes"), KINDS)
def test_a_saved_model_answers_bit_for_bit(family, classes, tmp_path):
    model = trained(family, classes)
    model.save(tmp_path / "model.npz")
    loaded = lipnets.load(tmp_path / "model.npz")
    assert loaded.eps == EPS
    for method in ("predict", "radius", "predict_proba") if classes else ("predict", "predict_interval"):
        assert np.array_equal(getattr(loaded, method)(NEW), getattr(model, method)(NEW))


@pytest.mark.parametrize("name", ["scale", "eps", "monotonic", "walls"])
def test_a_file_whose_claims_would_be_false_is_refused(name, tmp_path):
    trained("boxes").save(path := tmp_path / "model.npz")
    with np.load(path) as file:
        arrays = dict(file)
    np.savez(path, **arrays | {name: -np.ones_like(arrays[name])})
    with pytest.raises(lipnets.UserError, match="damaged"):
        lipnets.load(path)


def coded(frame):
    pumps = frame.pump.map({"new": 0, "old": 1, "spare": 2})
    return {"x": frame.assign(pump=pumps).to_numpy(np.float32)}


@pytest.mark.parametrize(
    ("family", "classes", "missing"), [*((*k, "exact") for k in KINDS), ("relu", 2, "any")]
)
def test_onnx_proves_what_it_computes(family, classes, missing, tmp_path):
    model = trained(family, classes, missing) if missing == "any" else trained(family, classes)
    model.export_onnx(tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    first, *proofs = session.run(None, coded(NEW))
    assert len(session.run(None, coded(NEW[:0]))[0]) == 0
    outside = session.run(None, coded(NEW.assign(celsius=61)))[1]
    assert not (outside > 0).any()
    if classes:
        assert (model.classes_[first.argmax(axis=1)] == model.predict(NEW)).all()
        np.testing.assert_allclose(proofs[0], model.radius(NEW), rtol=1e-3, atol=1e-3)
        for near in neighbours(NEW, proofs[0].astype(float)):
            assert (session.run(["logits"], coded(near))[0].argmax(axis=1) == first.argmax(axis=1)).all()
    else:
        np.testing.assert_allclose(proofs, model.predict_interval(NEW), atol=1e-4)
        for near in neighbours(NEW):
            answer = session.run(["prediction"], coded(near))[0]
            assert ((proofs[0] <= answer) & (answer <= proofs[1])).all()


def test_an_export_that_claims_too_much_is_not_written(tmp_path, monkeypatch):
    monkeypatch.setattr(to_onnx, "TINY", -0.1)
    with pytest.raises(lipnets.UserError, match="failed its check"):
        trained("linear").export_onnx(tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())

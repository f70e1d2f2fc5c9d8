"""The estimators as scikit-learn's users meet them."""

import io
import itertools

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.estimator_checks import check_estimator
from table_samples import EPS, labels, plant, trained

import lipnets
from lipnets.estimators import CertifiedClassifier, CertifiedRegressor, certified_score

FRAME, STRESS = plant()
LABELS, NEW = labels(STRESS), plant(200, seed=1)[0]
KINDS = [*itertools.product(["linear", "boxes", "relu"], [2, 3]), ("rules", 2), ("constant", 2), ("relu", 0)]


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
    assert model.certify(NEW, eps={"pump": 1}).eps == EPS | {"pump": 1, "night": 0}


@pytest.mark.parametrize(
    ("settings", "change", "message"),
    [
        ({"eps": {"celcius": 1}}, {}, "Did you mean 'celsius'"),
        ({"eps": [1, 2]}, {}, "each of the 4 columns"),
        ({"eps": -1}, {}, "at least 0"),
        ({"eps": {"pascal": np.nan}}, {}, "finite"),
        ({"eps": {"pump": 0.5}}, {}, "categorical"),
        ({"eps": {"pump": "100%"}}, {}, "categorical"),
        ({"eps": "-5%"}, {}, "must be 0%, or from"),
        ({"eps": "five%"}, {}, "percentage"),
        ({"threshold": 0.2}, {}, "threshold must know whether"),
        ({"recall": 90}, {}, "between 0 and 1"),
        ({"recall": 0.9, "balance": True}, {}, "only one"),
        ({"range": {"celsius": (10, 20)}}, {}, "outside its range"),
        ({"range": (1, 0)}, {}, "pair"),
        ({"monotonic": {"pump": 1}}, {}, "no order"),
        ({"monotonic": {"celsius": 2}}, {}, "-1 or 0"),
        ({"monotonic": {"celsius": 1}}, {}, "about 'fine' or 'hot'"),
        ({"positive_class": "warm"}, {}, "has only 'fine', 'hot'"),
        ({"eps": {"celsius": 1, 0: 2}}, {}, "'celsius' twice"),
        ({"categorical": "pump"}, {"pump": [[1]] * 300}, "lists or records"),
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


def test_a_regressor_admits_that_there_is_no_pattern():
    noise = np.random.default_rng(0).normal(50, 1, len(FRAME))
    with pytest.warns(UserWarning, match=r"always answers (49\.9|50\.0)"):
        CertifiedRegressor(EPS, effort=0.3, random_state=0).fit(FRAME, noise)


@pytest.mark.parametrize(("rows", "column", "cell"), [(200, 0, 9999), (25, 0, -1e12), (100, 2, 9999)])
def test_one_wild_cell_does_not_spoil_a_regression(rows, column, cell):
    x = np.random.default_rng(0).uniform(20, 95, (400, 2))
    table = np.c_[x, x.sum(axis=1)]
    table[0, column] = cell
    model = CertifiedRegressor(0.1, family="linear", random_state=0).fit(table[:rows, :2], table[:rows, 2])
    assert model.score(table[200:, :2], table[200:, 2]) > 0.98


def test_a_far_row_that_fits_is_kept():
    x = np.r_[np.linspace(0, 1, 50), 4][:, None]
    model = CertifiedRegressor(family="linear", random_state=0).fit(x, 2 * x[:, 0])
    assert model.target_[0] == pytest.approx(2 * x.mean())


@pytest.mark.parametrize("balance", [False, True])
def test_probabilities_are_true_for_the_rare_answer_too(balance):
    rng = np.random.default_rng(0)
    x = rng.random((12_000, 1))
    y = rng.random(12_000) < np.where(x[:, 0] > 0.9, 0.65, 0.01)
    model = CertifiedClassifier(family="boxes", balance=balance, random_state=0).fit(x[:2000], y[:2000])
    chance, answers = model.predict_proba(x[2000:])[:, 1], model.predict(x[2000:])
    assert model.calibrated_
    assert chance[answers].mean() == pytest.approx(y[2000:][answers].mean(), abs=0.06)
    assert chance[~answers].mean() == pytest.approx(y[2000:][~answers].mean(), abs=0.01)


def test_too_few_rows_validate_and_calibrate_nothing():
    model = CertifiedClassifier(family="boxes").fit([[0], [1], [8], [9]], [0, 0, 1, 1])
    assert (model.calibrated_, model.validation_) == (False, {})


def test_the_target_is_refused_as_a_column():
    with pytest.raises(lipnets.UserError, match="'copy' is the target"):
        CertifiedClassifier().fit(FRAME.assign(copy=LABELS), LABELS)
    with pytest.raises(lipnets.UserError, match="'celsius' is the target"):
        CertifiedRegressor().fit(FRAME, FRAME.celsius)

"""Certificates, intervals and monotonicity, against grids of the raw columns and exact arithmetic."""

import copy
import dataclasses
import itertools

import numpy as np
import pandas as pd
import pytest
from table_samples import EPS, exact_affine, labels, neighbours, plant, trained

from lipnets.estimators import CertifiedClassifier, CertifiedRegressor, networks

KINDS = [*itertools.product(["linear", "boxes", "relu"], [2, 3]), ("rules", 2)]
NEW, STRESS = plant(400, seed=1)


@pytest.mark.parametrize(("family", "classes"), KINDS)
def test_no_neighbour_changes_a_certified_row(family, classes):
    model = trained(family, classes)
    result, radius = model.certify(NEW), model.radius(NEW)
    changed = np.any([model.predict(near) != result.predicted for near in neighbours(NEW)], axis=0)
    assert changed.any()
    assert not (changed & result.certified).any()
    assert (changed | result.certified).mean() >= (1 if family == "linear" else 0.95)
    assert ((radius >= 1) == result.certified).all()
    for near in neighbours(NEW, radius):
        assert (model.predict(near) == result.predicted).all()
    assert model.certified_score(NEW, labels(STRESS, classes)) > 0.6


def test_a_linear_models_radius_is_exact():
    model = trained("linear")
    radius, predicted = model.radius(NEW), model.predict(NEW)
    changed = np.any([model.predict(near) != predicted for near in neighbours(NEW, radius * 1.001)], axis=0)
    assert changed[radius < 100].all()


@pytest.mark.parametrize("family", ["linear", "relu"])
def test_intervals_hold_every_neighbour_and_little_more(family):
    model = trained(family, 0)
    lower, upper = model.predict_interval(NEW)
    seen = np.array([model.predict(near) for near in neighbours(NEW)])
    assert (lower <= seen).all()
    assert (seen <= upper).all()
    assert np.mean(upper - lower) < 1.5 * np.ptp(seen, axis=0).mean()
    assert np.array_equal(model.predict_interval(NEW, eps=0), [model.predict(NEW)] * 2)
    assert 0.6 < model.certified_score(NEW, STRESS) < model.score(NEW, STRESS)


def test_the_width_penalty_trades_accuracy_for_narrow_intervals():
    loose, tight = (
        CertifiedRegressor(EPS, width_penalty=penalty, family="relu", effort=0.5, random_state=0).fit(
            *plant()
        )
        for penalty in (0, 4)
    )
    widths = [np.ptp(model.predict_interval(NEW), axis=0).mean() for model in (loose, tight)]
    assert widths[1] < 0.8 * widths[0]
    assert tight.score(NEW, STRESS) < loose.score(NEW, STRESS)


@pytest.mark.parametrize("family", ["linear", "boxes", "relu"])
def test_categories_and_gaps_are_exact_unless_freed(family):
    model = trained(family)
    exact, free = model.certify(NEW), model.certify(NEW, eps=EPS | {"pump": 1})
    assert free.certified.sum() < exact.certified.sum()
    for pump in ("new", "old", "spare", "unheard of", None):
        assert (model.predict(NEW.assign(pump=pump)) == free.predicted)[free.certified].all()
    wary, gaps = copy.copy(model), NEW.assign(pascal=np.nan)
    low, high = model.columns_.low.copy(), model.columns_.high.copy()
    low[2], high[2] = 9e4, 1.1e5
    wary.columns_ = dataclasses.replace(model.columns_, missing_is_any=True, low=low, high=high)
    result = wary.certify(gaps)
    assert 0 < result.certified.sum() < model.certify(gaps).certified.sum()
    for pascal in np.linspace(9e4, 1.1e5, 5):
        assert (wary.predict(gaps.assign(pascal=pascal)) == result.predicted)[result.certified].all()


@pytest.mark.parametrize("family", ["linear", "boxes", "relu"])
def test_what_training_never_saw_is_proved_for_every_value(family):
    model, rows = trained(family), NEW[:100]
    fills = {"celsius": np.linspace(0, 60, 13), "pump": ["new", "old", "spare"]}
    for name, cell in (("celsius", np.nan), ("pump", None), ("pump", "unheard of")):
        result = model.certify(rows.assign(**{name: cell}))
        answers = np.array([model.predict(rows.assign(**{name: fill})) for fill in fills[name]])
        stable = (answers == result.predicted).all(axis=0)
        assert not stable.all()
        assert stable[result.certified].all()
    assert result.certified.any()


def test_an_interval_holds_whatever_an_unlearned_gap_hides():
    model = trained("relu", 0)
    lower, upper = model.predict_interval(NEW.assign(celsius=np.nan))
    answers = np.array([model.predict(NEW.assign(celsius=celsius)) for celsius in range(0, 61, 5)])
    assert ((lower <= answers) & (answers <= upper)).all()


@pytest.mark.parametrize("family", ["boxes", "relu"])
def test_units_do_not_matter(family):
    def moved(frame):
        return frame.assign(celsius=frame.celsius + 1e6, pascal=frame.pascal * 1e4)

    frame, stress = plant()
    plain = trained(family)
    other = CertifiedClassifier(**plain.get_params())
    other.set_params(eps=EPS | {"pascal": 4e6}, range={"celsius": (1e6, 1e6 + 60)}).fit(
        moved(frame), labels(stress)
    )
    assert (other.certify(moved(NEW)).certified == plain.certify(NEW).certified).mean() > 0.99


def test_numbers_that_float32_or_float64_cannot_hold():
    x = 2**60 + 1024 * np.r_[0:10, 20:30][:, None]
    model = CertifiedClassifier(1024, family="boxes", random_state=0).fit(x, [0] * 10 + [1] * 10)
    assert model.certified_score(x, [0] * 10 + [1] * 10) == 1
    line = 2**60 + np.arange(8 * 1024, 22 * 1024)[:, None]
    predicted, certified = model.predict(line), model.certify(line, eps=100).certified
    flip = np.flatnonzero(np.diff(predicted)).item()
    assert not certified[flip - 99 : flip + 101].any()
    assert certified[[0, -1]].all()


@pytest.mark.parametrize(
    ("family", "classes"), [("linear", 2), ("boxes", 2), ("rules", 2), ("relu", 2), ("relu", 0)]
)
@pytest.mark.parametrize("sign", [1, -1])
def test_monotone_even_against_the_data(family, classes, sign):
    rng = np.random.default_rng(0)
    x = pd.DataFrame(rng.uniform(-3, 3, (300, 2)), columns=["a", "b"])
    y = np.sin(2 * x.a) + sign * x.a / 2 + x.b / 2
    kind = CertifiedClassifier if classes else CertifiedRegressor
    model = kind(0.05, monotonic={"a": sign}, family=family, effort=0.5, random_state=0)
    model.fit(x, y > 0 if classes else y)
    score = model.decision_function if classes else model.predict
    steps = sign * np.diff([score(x[:30].assign(a=a)) for a in np.linspace(-6, 6, 60)], axis=0)
    assert steps.min() >= 0
    assert steps.max() > 0
    with pytest.raises(ValueError, match="not monotone"):
        networks.check_monotone(model.network_, np.array([-sign, 0]))


@pytest.mark.parametrize("default", [0, 1])
def test_boxes_are_monotone_whichever_class_lies_outside(default):
    above_zero = networks.BoxNetwork(np.zeros((1, 1, 1, 1), int), np.zeros((1, 1, 1, 1)), 1.0, default, 1)
    slope = np.sign(np.diff(np.diff(above_zero(np.array([[-1.0], [1.0]])), axis=1)[:, 0]))
    networks.check_monotone(above_zero, slope)
    with pytest.raises(ValueError, match="not monotone"):
        networks.check_monotone(above_zero, -slope)


def test_the_arithmetic_does_not_round():
    rng = np.random.default_rng(0)
    layer = networks.ExactLayer(
        rng.normal(size=(200, 3)) * 10.0 ** rng.integers(-4, 5, (200, 1)), rng.normal(size=3)
    )
    x = networks.snap(np.r_[rng.normal(0, 200, (5, 200)), 255.999999 * np.sign(layer.weight.T)])
    assert layer(x).tolist() == [exact_affine(layer, row) for row in x]

"""Balanced batches, the warnings before training, and the temperature after it."""

import itertools
import json

import numpy as np
import pytest
from scipy import special
from training_runs import train

import lipnets
from lipnets import config, data
from lipnets.images import scores, separation
from lipnets.images.task import ImageTask
from lipnets.runs import preflight
from lipnets.training import batches


def task_of(x, y, **fields):
    chosen = config.load("custom", {"model.width": 4, "train.batch_size": 10, **fields})
    return ImageTask(chosen, data.from_arrays(np.float32(x), y))


def warnings_of(task, caplog):
    caplog.clear()
    preflight.introduce(task, "cpu", "run", 0, 1)
    return " ".join(record.getMessage() for record in caplog.records if record.levelname == "WARNING")


def test_balanced_batches_draw_classes_evenly_and_go_through_each_class_before_repeating():
    labels = np.random.default_rng(0).permutation(np.repeat([0, 1, 3], [40, 10, 3]))
    drawn = batches.Balanced(labels, seed=1, batch_size=8)
    rows = np.concatenate([drawn.indices(step) for step in range(30)])
    assert np.bincount(labels[rows]).tolist() == [80, 80, 0, 80]
    uses = np.bincount(rows)
    assert [set(uses[labels == label]) for label in (0, 1, 3)] == [{2}, {8}, {26, 27}]
    np.testing.assert_array_equal(batches.Balanced(labels, 1, 8).indices(17), rows[136:144])
    assert batches.Balanced(labels, 2, 8).indices(17).tolist() != rows[136:144].tolist()


def test_skewed_classes_get_the_suggestion_until_it_is_followed(caplog):
    y = np.repeat([0, 1], [90, 10])
    assert "'0' has 90 training examples and '1' has 10" in warnings_of(task_of(y[:, None], y), caplog)
    balanced = task_of(y[:, None], y, **{"train.balance": True})
    assert warnings_of(balanced, caplog) == ""
    assert np.mean([balanced.batch(step)[1] for step in range(10)]) == 0.5


def test_an_eps_that_joins_the_classes_is_warned_of(caplog):
    y = np.arange(60) % 3
    assert warnings_of(task_of(y[:, None], y, eps=0.49), caplog) == ""
    assert "more than 33.3% of 60 sampled" in warnings_of(task_of(y[:, None], y, eps=1), caplog)
    pixels = data.Split(np.uint8(51 * (y % 2)).reshape(-1, 1, 1, 1), y % 2)
    assert [separation.measure(pixels, eps).ceiling for eps in (0.099, 0.101)] == [1, 2 / 3]


@pytest.mark.parametrize("seed", range(5))
def test_the_ceiling_is_never_below_the_best_choice_of_examples(seed):
    rng = np.random.default_rng(seed)
    x, y = rng.uniform(size=(10, 2)), rng.integers(0, 3, 10)
    clash = (abs(x[:, None] - x[None]).max(axis=2) <= 0.5) & (y[:, None] != y[None])
    subsets = map(np.array, itertools.product((False, True), repeat=10))
    best = max(kept.mean() for kept in subsets if not clash[kept][:, kept].any())
    assert best <= separation.measure(data.Split(x, y), 0.25).ceiling <= best + 0.2


def test_the_calibration_error_by_hand():
    model = lipnets.testing.smallest_entry(2).replace(temperature=0.1)
    x = np.float32([[0.4, 0.6]] * 4 + [[0.1, 0.9]])
    sure, surer = special.expit([2, 8])
    expected = (abs(4 * sure - 2) + abs(surer - 1)) / 5
    assert scores.calibration_error(model, data.Split(x, np.int32([0, 0, 1, 1, 0]))) == pytest.approx(
        expected, 1e-5
    )


def test_the_temperature_is_fitted_on_the_validation_split_or_not_at_all(unbroken, bars, tmp_path):
    assert train(tmp_path, bars, {"data.validation": 0.2}) == 0
    report, model = json.loads((tmp_path / "report.json").read_text()), lipnets.load(tmp_path)
    split = data.load("auto", bars, validation=0.2).validation
    refitted = model.fit_temperature(split.images[:], split.labels)
    assert report["temperature"] == model.temperature == pytest.approx(refitted.temperature)
    assert (report["temperature_split"], report["calibrated"]) == ("validation", True)
    assert 0 <= report["calibration_error"] <= 1
    assert not json.loads((unbroken / "report.json").read_text())["calibrated"]
    assert lipnets.load(unbroken).temperature is None


@pytest.mark.slow
def test_balance_certifies_a_rare_digit_that_is_otherwise_given_up():
    digits, counts = data.load("mnist_sample"), {3: 300, 5: 100, 8: 30}
    x, y = digits.train.images[:], digits.train.labels
    rows = np.concatenate([np.flatnonzero(y == digit)[:count] for digit, count in counts.items()])
    unseen = digits.test.images[np.flatnonzero(digits.test.labels == 8)]

    def certified(balance):
        classifier = lipnets.fit(x[rows], y[rows].astype(str), eps=0.1, balance=balance, epochs=50, crop=1)
        return classifier.certify(unseen, ["8"] * len(unseen), 0.1).certified_accuracy

    assert certified(False) < 0.4
    assert certified(True) >= 0.55

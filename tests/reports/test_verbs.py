"""What all kinds share: results, `plot` and `report`. The graphs' own are in tests/graphs."""

import html

import numpy as np
import pytest

import lipnets
from lipnets import UserError
from lipnets.data import copies
from lipnets.reports.findings import Findings, examined
from lipnets.reports.verdicts import Reach
from lipnets.seen import Seen

X, Y = np.float32([[0.1, 0.9], [0.4, 0.5], [0.9, 0.1], [0.2, 0.8]]), [0, 0, 0, -1]


@pytest.fixture(scope="module")
def model():
    return lipnets.testing.smallest_entry(2)


def test_results_and_the_report_have_the_same_scores(model):
    proved, attacked = model.certify(X, Y, 0.2), model.attack(X, Y, 0.2, restarts=0)
    report = lipnets.report(model, X, Y, eps=0.2).scores
    assert (proved.scores["clean_accuracy"], proved.scores["certified_accuracy"]) == (2 / 3, 1 / 3)
    assert proved.scores.items() <= report.items()
    assert proved.scores["intervals_95"]["certified_accuracy"] == pytest.approx([0.0615, 0.7923], abs=1e-4)
    assert (attacked.scores["attacked_accuracy"], attacked.scores["labelled_examples"]) == (1 / 3, 3)
    assert proved.to_frame()["certified"].tolist() == [True, False, False, True]
    assert attacked.to_frame()["broken"].tolist() == [False, True, False, False]
    assert "<td>33.33%</td>" in attacked._repr_html_()
    unlabelled = model.certify(X, None, 0.2)
    assert (unlabelled.scores["clean_accuracy"], str(unlabelled)) == (None, repr(unlabelled))


def test_a_report_leaves_out_training_examples_and_replaces_only_a_report(model, tmp_path):
    trained = model.replace(seen=Seen.of(copies.digests(X[:1])), class_names=["<b>", "c"])
    found = lipnets.report(trained, X, Y, eps=0.2)
    assert (found.scores["left_out"], found.scores["certified_accuracy"]) == (1, 0)
    assert "not a test result" in str(lipnets.report(trained, X[:1], Y[:1], eps=0.2))
    found.save(tmp_path / "report.html")
    found.save(tmp_path / "report.html")
    assert "&lt;b&gt;" in (tmp_path / "report.html").read_text()
    assert "&lt;b&gt;" in html.unescape(found._repr_html_())
    (tmp_path / "mine.html").write_text("mine")
    with pytest.raises(UserError, match="did not write"):
        found.save(tmp_path / "mine.html")


class Regressor:
    pass


@examined.register
def _(model: Regressor, x, y, *, curve=None):
    scores = {"data": "rows", "labelled_examples": 9, "r2": 0.9, "intervals_95": {"r2": [0.8, 0.95]}}
    curves = {"certified": curve} if curve else {}
    return Findings(Reach(1, "times", "within", ""), scores, figures=["r2"], curves=curves, measure="R²")


def test_any_kind_can_bring_a_curve_of_any_score():
    axes = lipnets.plot(Regressor(), X, curve={0: 0.9, 0.5: 0.2, 1: -3.0}).axes[0]
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("times", "certified R²")
    assert axes.lines[0].get_xydata().tolist() == [[0, 0.9], [0.5, 0.2], [1, -3]]
    assert axes.get_ylim()[0] < -3
    assert "0.8 to 0.95" in str(lipnets.report(Regressor(), X))


def test_what_makes_no_sense_is_refused(model):
    for call, message in (
        (lambda: lipnets.plot(Regressor(), X), "no certified curve"),
        (lambda: lipnets.plot(Regressor(), X, kind="regions"), "is for a Classifier"),
        (lambda: lipnets.plot({"a": model, "b": Regressor()}, X), "different units"),
        (lambda: lipnets.plot(model, X[:0]), "no examples"),
        (lambda: lipnets.report(model, X, flips=2), "flips does not apply"),
        (lambda: lipnets.report(model, X), "records no eps"),
        (lambda: lipnets.report("runs/mnist", X), "got a str"),
    ):
        with pytest.raises(UserError, match=message):
            call()

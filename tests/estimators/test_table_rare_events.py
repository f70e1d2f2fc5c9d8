"""Thresholds, target recalls, and the scores of rare classes."""

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from sklearn import metrics
from table_samples import labels, neighbours, plant, report, train, trained

import lipnets
from lipnets.estimators import CertifiedClassifier

RNG = np.random.default_rng(0)
LOAD = RNG.normal(size=(11_500, 1))
FAILS = RNG.random(11_500) < 1 / (1 + np.exp(3.5 - 1.8 * LOAD[:, 0]))
STATE = np.where(FAILS, "fail", "fine")
OLD, NEW = slice(1500), slice(1500, None)


@pytest.mark.parametrize("family", ["linear", "boxes", "rules"])
@pytest.mark.parametrize("decision", [{"threshold": 0.1}, {"recall": 0.9}, {"recall": 0.4}], ids=str)
def test_the_certificate_is_about_the_decision(family, decision, tmp_path):
    model = CertifiedClassifier(0.05, positive_class="fail", family=family, random_state=0, **decision)
    model.fit(LOAD[OLD], STATE[OLD]).save(tmp_path / "model.npz")
    model, x, fails = lipnets.load(tmp_path / "model.npz"), LOAD[NEW], FAILS[NEW]
    result, chance = model.certify(x), model.probabilities(x)[:, 0]
    alarm = result.predicted == "fail"
    assert np.array_equal(alarm, chance >= model.threshold_)
    assert chance[alarm].mean() == pytest.approx(fails[alarm].mean(), abs=0.15)  # of some 130 rows
    if "recall" in decision:
        assert alarm[fails].mean() > decision["recall"] - 0.06
        assert np.mean(model.predict(LOAD[OLD][FAILS[OLD]]) == "fail") < decision["recall"] + 0.09
    else:
        assert model.threshold_ == pytest.approx(0.1)
        assert np.mean(alarm == (x[:, 0] > (3.5 - np.log(9)) / 1.8)) > 0.93
    changed = np.any([model.predict(x + step) != result.predicted for step in (-0.05, 0.02, 0.05)], axis=0)
    assert changed.any()
    assert not (changed & result.certified).any()
    assert not (model.attack(x[:500], restarts=0).broken & result.certified[:500]).any()


def test_a_recall_goes_from_the_command_to_the_graph(tmp_path):
    pd.DataFrame({"load": LOAD[OLD, 0], "state": FAILS[OLD]}).to_csv(tmp_path / "rare.csv", index=False)
    assert train(tmp_path / "rare.csv", tmp_path / "run", eps="load=0.02", recall=0.9) == 0
    found, model = report(tmp_path / "run"), lipnets.load(tmp_path / "run")
    assert found["threshold"] == model.threshold_ < 0.2
    assert found["classes"][1]["recall"] > 0.75
    model.export_onnx(tmp_path / "model.onnx")
    logits, _ = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"x": np.float32(LOAD[NEW])})
    assert logits.argmax(axis=1)[FAILS[NEW]].mean() == pytest.approx(0.9, abs=0.08)


@pytest.mark.parametrize("classes", [2, 3])
def test_no_attack_lowers_a_certified_recall_or_precision(classes):
    (frame, stress), model = plant(400, seed=1), trained("linear", classes)
    y, chances = labels(stress, classes), model.predict_proba(frame)
    scores, answers = model.certify(frame, y).scores, np.array([*map(model.predict, neighbours(frame))])
    for k, entry in enumerate(scores["classes"]):
        own, answered = y == entry["name"], answers == entry["name"]
        kept, joined = answered.all(axis=0)[own].sum(), answered.any(axis=0)[~own].sum()
        assert entry["certified_recall"] == kept / own.sum() < entry["recall"]
        assert kept / (kept + joined) - 0.02 < entry["certified_precision"] <= kept / (kept + joined)
        assert entry["precision"] == metrics.precision_score(own, model.predict(frame) == entry["name"])
        assert entry["average_precision"] == metrics.average_precision_score(own, chances[:, k])
    wanted = metrics.roc_auc_score(y, chances if classes > 2 else chances[:, 1], multi_class="ovr")
    low, high = scores["intervals_95"]["auc"]
    assert low < scores["auc"] == pytest.approx(wanted)
    assert wanted <= high <= 1


def test_blank_cells_mean_in_a_frame_what_they_mean_in_a_file(tmp_path):
    frame, stress = plant()
    frame.assign(state=labels(stress)).to_csv(tmp_path / "plant.csv", index=False, na_rep=" ")
    text = pd.read_csv(tmp_path / "plant.csv")
    assert text.pascal.dtype != float
    model = CertifiedClassifier(**trained("boxes").get_params()).fit(text.drop(columns="state"), text.state)
    assert np.array_equal(model.radius(tmp_path / "plant.csv"), trained("boxes").radius(frame))
    with pytest.raises(lipnets.UserError, match="a blank or another missing value, first in row 1"):
        CertifiedClassifier().fit(frame[:3], ["a", " ", "b"])
    with pytest.raises(lipnets.UserError, match="text such as '007'"):
        CertifiedClassifier().fit(pd.DataFrame({"code": ["12", "007", " "]}), [0, 1, 1])

"""The verbs that every model has."""

import io

import numpy as np
import pandas as pd
import pytest
from table_samples import labels, plant, train, trained

import lipnets
from lipnets import cli

NEW, STRESS = plant(60, seed=1)
NEW.index += 100


@pytest.mark.parametrize("classes", [2, 0])
def test_a_file_gets_the_answers_and_scores_of_its_frame(classes, tmp_path):
    model, y, path = trained("linear", classes), labels(STRESS) if classes else STRESS, tmp_path / "new.csv"
    NEW.assign(truth=y, note="x").to_csv(path, index=False, sep=";", decimal=",")
    assert np.array_equal(model.predict(str(path)), model.predict(NEW))
    result, keys = model.certify(NEW, y), ("clean_accuracy", "certified_accuracy")
    clean, certified = keys if classes else ("r2", "certified_r2")
    assert model.certify(path, "truth").scores == result.scores
    assert model.certify(path).scores[clean] is None
    assert result.scores[clean] == pytest.approx(model.score(NEW, y))
    assert result.scores[certified] == pytest.approx(model.certified_score(NEW, y))
    low, high = result.scores["intervals_95"][certified]
    assert 0.5 < low < result.scores[certified] < high <= 1
    assert "95% interval" in str(result)
    assert result.to_frame().prediction.to_dict() == dict(zip(NEW.index, model.predict(NEW), strict=True))
    attacked = model.attack(NEW, y).scores[certified.replace("certified", "attacked")]
    assert attacked == pytest.approx(result.scores[certified], abs=1e-4)  # a linear model's bounds are exact
    with pytest.raises(lipnets.UserError, match="lacks the target column 'thruth'"):
        model.certify(path, "thruth")


def test_an_attacked_frame_keeps_its_categories_and_gaps():
    model = trained("boxes")
    found = model.attack(NEW, eps={"pump": 1})
    assert (found.adversarial.pump != NEW.pump).any()
    assert found.adversarial.pascal.isna().equals(NEW.pascal.isna())
    assert np.array_equal(model.predict(found.adversarial) != found.predicted, found.broken)


@pytest.mark.parametrize("classes", [2, 0])
def test_the_report_explains_and_leaves_out_training_rows(classes, tmp_path):
    model, (old, stress) = trained("linear", classes), plant()
    frame, y = pd.concat([old[:7], NEW]), np.r_[stress[:7], STRESS]
    found = lipnets.report(model, frame, labels(y) if classes else y, attack="pgd")
    assert (found.scores["split"], found.scores["left_out"], found.scores["examples"]) == ("test", 7, 60)
    assert found.to_frame().blame.str.contains("celsius").any()
    found.save(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text("utf-8")
    for words in ("pump is old", "Importance", *("To blame: ", "Certified precision", "AUC") * bool(classes)):
        assert words in page
    [line, *_] = lipnets.plot(model, NEW, labels(STRESS) if classes else STRESS).axes[0].lines
    assert line.get_ydata()[0] > 0.8 > line.get_ydata()[-1] - 0.1


def test_a_regression_says_that_it_has_no_probabilities():
    with pytest.raises(lipnets.UserError, match="no probabilities"):
        trained("linear", 0).probabilities(NEW)


def test_predict_keeps_the_id_as_it_was_written(tmp_path, capsys):
    ids, path, run = [f"{i * 7:04}" for i in range(60)], tmp_path / "plant.csv", str(tmp_path / "run")
    NEW.assign(state=labels(STRESS), unitID=ids, row=ids[::-1]).to_csv(path, index=False)
    assert train(path, run, drop="row") == 0
    assert lipnets.load(run).certify(path).labelled.all()

    def answers(*words, code=0):
        capsys.readouterr()
        assert cli.main(["predict", run, *words, str(path)]) == code
        return pd.read_csv(io.StringIO(capsys.readouterr().out), dtype=str)

    assert answers().unitID.tolist() == ids
    assert answers("absent.csv", code=1).unitID[1:].tolist() == ids
    assert answers("--config.table.id=row")["row in the file"].tolist() == ids[::-1]
    assert cli.main(["predict", run, str(path), "--config.table.id=unit"]) == 2

"""What `explain` says is what the model does: its words are evaluated here, apart from the network."""

import re

import numpy as np
import pytest
from table_samples import plant, trained
from test_table_relative import NEW as FARES
from test_table_relative import trained as of_fares

import lipnets

NEW = plant(400, seed=1)[0].dropna()


def value(term, frame):
    """Of a term or a rule, for each row."""
    if " and " in term:
        return np.all([value(part, frame) for part in term.split(" and ")], axis=0)
    if match := re.fullmatch(r"(\w+) is (not )?(\w+)", term):
        cells = frame[match[1]].astype(str).str.lower()
        return ((cells == match[3]) != bool(match[2])).to_numpy()
    if match := re.fullmatch(r"sign\((\w+)\) \* ln\(1 \+ \|\w+\| / (.+)\)", term):
        return np.sign(frame[match[1]]) * np.log1p(frame[match[1]].abs() / float(match[2]))
    return np.ones(len(frame), bool) if term == "always" else frame.eval(term).to_numpy()


def sums(terms, frame):
    return np.array([value(term, frame) for term in terms.iloc[:, 0]], float).T @ terms.iloc[:, 1:].to_numpy()


@pytest.mark.parametrize("family", ["linear", "boxes", "rules"])
@pytest.mark.parametrize("table", ["plant", "fares"])
def test_the_terms_give_the_answers(family, table):
    model, frame = (trained(family), NEW) if table == "plant" else (of_fares(family), FARES)
    terms = model.explain().terms
    if family == "boxes":
        votes = [
            np.any([value(rule, frame) for rule in part.rule], axis=0) for _, part in terms.groupby("voter")
        ]
        said, meant = np.sum(votes, axis=0) >= 3, model.predict(frame) == terms["class"][0]
    else:
        said, meant = sums(terms, frame)[:, 0] > 0, model.predict(frame) == model.classes_[1]
    assert 0.2 < meant.mean() < 0.8
    assert np.mean(said == meant) > 0.99


def test_weights_are_in_the_users_units():
    model = trained("linear", 0)
    np.testing.assert_allclose(sums(model.explain().terms, NEW)[:, 0], model.predict(NEW), atol=1e-4)
    model = trained("linear", 3)
    assert np.array_equal(model.classes_[sums(model.explain().terms, NEW).argmax(axis=1)], model.predict(NEW))


@pytest.mark.parametrize("kind", [("relu", 2), ("boxes", 3), ("rules", 2), ("relu", 0)], ids=str)
def test_the_columns_that_matter_come_first(kind, tmp_path):
    trained(*kind).save(tmp_path / "model.npz")
    found = lipnets.load(tmp_path / "model.npz").explain()
    assert found.importance.index[[0, -1]].tolist() == ["celsius", "night"]
    assert found.importance.sum() == pytest.approx(1)
    assert re.search(r"celsius +\d\d\.\d%", str(found))


@pytest.mark.parametrize("kind", [("linear", 3), ("boxes", 2), ("relu", 2)], ids=str)
def test_the_blamed_tolerances_are_needed_and_enough(kind):
    model = trained(*kind)
    rows = model.explain(NEW)
    assert ((rows.blame == "") == rows.certified).all()
    for names, part in rows[~rows.certified].groupby("blame"):
        exact = dict.fromkeys(names.split(", "), 0)
        assert model.certify(NEW.loc[part.index], eps=exact).certified.all()
        for spared in exact:
            fewer = {name: 0 for name in exact if name != spared}
            assert not model.certify(NEW.loc[part.index], eps=fewer).certified.any()
    broken = rows[rows.change != ""]
    assert len(broken) > 0.7 * (~rows.certified).sum() > 0
    for row in broken[:5].itertuples():
        changes = {name: float(new) for name, new in re.findall(r"(\w+): \S+ -> ([^,]+)", row.change)}
        assert model.predict(NEW.loc[[row.Index]].assign(**changes)) == row.becomes != row.prediction


def test_a_gap_that_training_never_saw_is_blamed():
    rows = trained("linear").explain(NEW[:20].assign(celsius=np.nan))
    assert set(rows.blame[~rows.certified]) == {"celsius"}


def test_a_regression_blames_the_tolerance_that_widens_most():
    model = trained("linear", 0)
    assert set(model.explain(NEW[:9]).blame) == {"celsius"}
    rows = model.explain(NEW[:9], eps={"pascal": 9000})
    assert set(rows.blame) == {"pascal"}
    assert np.minimum(abs(rows.becomes - rows.lower), abs(rows.becomes - rows.upper)).max() < 1e-4

"""How a value is stored does not change its meaning, from the stored cell to the certified class."""

import decimal
import functools
from fractions import Fraction

import numpy as np
import onnxruntime
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet
from sklearn.base import clone

import lipnets
from lipnets import cli
from lipnets.estimators import CertifiedClassifier

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "heat": np.where(RNG.random(200) < 0.1, np.nan, RNG.integers(0, 40, 200) / 4),
        "smoker": RNG.random(200) < 0.5,
        "alarm": RNG.integers(0, 2, 200),
        "dose": RNG.choice([0.1, 1 / 3, 2], 200),
        "region": RNG.choice(np.array(["NA", "Süd", None]), 200),
    }
)
Y = (FRAME.heat.fillna(9) / 4 + FRAME.smoker + FRAME.alarm + (FRAME.dose < 0.2) + (FRAME.region == "NA")) > 3
SETTINGS = {
    "eps": {"heat": 0.3},
    "categorical": ["dose"],
    "family": "linear",
    "effort": 0.3,
    "random_state": 0,
}


def arrow(frame):
    return pa.table(frame).to_pandas(types_mapper=pd.ArrowDtype)


def masked(frame):
    return np.ma.array(frame.fillna({"heat": -999, "region": "Süd"}).to_numpy(object), mask=frame.isna())


# Forms that a model can be fitted on, and then forms whose types only a fitted model knows.
FORMS = {
    "float32": lambda f: f.astype({"heat": "float32", "dose": "float32"}),
    "widened": lambda f: f.astype({"dose": "float32"}).astype({"dose": float}),
    "nullable": lambda f: f.convert_dtypes(),
    "objects": lambda f: f.astype(object),
    "categorical": lambda f: f.astype({"dose": "float32"}).astype({"dose": "category", "region": "category"}),
    "arrow": arrow,
    "dictionary": lambda f: arrow(f.astype({"dose": "category", "region": "category"})),
    "arrow table": lambda f: pa.table(f.astype({"region": "category"})),
    "padded": lambda f: f.assign(region=[" " * (i % 3) + cell for i, cell in enumerate(f.region.fillna(""))]),
    "bytes": lambda f: f.assign(region=f.region.map(str.encode, na_action="ignore")),
    "decomposed": lambda f: f.assign(region=f.region.str.normalize("NFD")),
    "mixed flags": lambda f: f.assign(smoker=[(bool, str, int)[i % 3](x) for i, x in enumerate(f.smoker)]),
    "sparse": lambda f: f.astype({"heat": pd.SparseDtype(), "dose": pd.SparseDtype()}),
}
LATER = {
    "0 and 1": lambda f: f.astype({"smoker": float, "alarm": bool}),
    "text": lambda f: f.astype(object).map(lambda cell: "" if pd.isna(cell) else f" {cell}"),
    "words": lambda f: f.assign(alarm=np.where(f.alarm, "TRUE", "false")),
    "decimals": lambda f: f.assign(dose=f.dose.map(lambda x: decimal.Decimal(f"{x:.12f}"))),
    "reordered": lambda f: f.iloc[:, ::-1].add_prefix(" "),
    "masked": masked,
    "masked rows": lambda f: list(masked(f)),
}


@functools.cache
def model():
    return CertifiedClassifier(**SETTINGS).fit(FRAME, Y)


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def from_file(path, *flags):
    assert cli.main(["predict", "model.npz", path, "--out", "answers.csv", *flags]) == 0
    return pd.read_csv("answers.csv", engine="pyarrow")


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
@pytest.mark.parametrize("name", FORMS | LATER)
def test_every_form_gets_the_same_certificates(name):
    stored, wanted = (FORMS | LATER)[name](FRAME), model().radius(FRAME)
    assert np.array_equal(model().radius(stored), wanted)
    if name in FORMS:
        assert np.array_equal(CertifiedClassifier(**SETTINGS).fit(stored, Y).radius(FRAME), wanted)


@pytest.mark.parametrize("name", ["float32", "dictionary", "padded", "0 and 1", "text", "words", "decimals"])
def test_files_get_the_same_certificates(name):
    stored = (FORMS | LATER)[name](FRAME)
    model().save("model.npz")
    stored.to_csv("rows.csv", index=False)
    parquet.write_table(pa.table(stored), "rows.parquet")
    for path in ("rows.csv", "rows.parquet"):
        assert np.array_equal(from_file(path).radius, model().radius(FRAME))


def test_labels_are_known_in_any_form():
    for y in (Y.astype(int), Y.astype("Int64"), Y.astype(object), np.where(Y, " TRUE", "False")):
        assert model().score(FRAME, y) == np.mean(model().predict(FRAME) == Y) > 0.8
    days = np.array(["2020-01-01", "2021-01-01"], "M8[D]")[Y.astype(int)]
    assert CertifiedClassifier(**SETTINGS).fit(FRAME, days).score(FRAME, days) == model().score(FRAME, Y)
    with pytest.raises(lipnets.UserError, match="missing value, first in row 3"):
        model().certify(FRAME, np.ma.array(Y, mask=np.arange(200) == 3))
    with pytest.raises(lipnets.UserError, match="' a', 'a'"):
        CertifiedClassifier().fit(FRAME[:3], [" a", "a", "b"])


def test_a_gap_does_not_change_another_rows_category():
    codes = pd.DataFrame({"code": 2**60 + np.arange(40) % 2})
    fitted = CertifiedClassifier(categorical=[0], family="boxes").fit(codes, np.arange(40) % 2)
    fitted.save("model.npz")
    parquet.write_table(rows := pa.table({"code": [2**60, 2**60 + 1, None]}), "rows.parquet")
    assert fitted.predict(rows)[:2].tolist() == from_file("rows.parquet")["class"][:2].tolist() == [0, 1]


@pytest.mark.parametrize("names", [[2023, 2024], [0, 1], [1, 0], [1, 2]])
def test_columns_that_numbers_name_go_by_name(names):
    signal = np.arange(40.0)
    frame = pd.DataFrame(np.c_[signal, -signal], columns=names)
    CertifiedClassifier({names[0]: 1}, family="boxes").fit(frame, signal > 20).save("model.npz")
    fitted = lipnets.load("model.npz")
    assert fitted.eps_.tolist() == [1, 0]
    assert fitted.score(frame[names[::-1]], signal > 20) == 1
    with pytest.raises(lipnets.UserError, match="but the model takes"):
        fitted.predict(frame.set_axis([names[1], 7], axis=1))


@pytest.mark.parametrize(
    "settings",
    [
        {"categorical": pd.Series(FRAME.columns == "dose", FRAME.columns)},
        {"categorical": pd.Series(FRAME.columns == "dose", FRAME.columns)[::-1]},
        {"categorical": pd.Series(["dose"])},
        {"categorical": FRAME.columns[3:4]},
        {"categorical": {"dose": 0}.keys()},
        {"categorical": range(3, 4), "eps": {np.int64(0): Fraction(3, 10)}},
        {"eps": pd.Series({"heat": 0.3}), "range": {"heat": np.array([-np.inf, np.inf])}},
    ],
    ids=range(7),
)
def test_settings_survive_saving(settings):
    CertifiedClassifier(**SETTINGS | settings).fit(FRAME, Y).save("model.npz")
    assert np.array_equal(clone(lipnets.load("model.npz")).fit(FRAME, Y).radius(FRAME), model().radius(FRAME))


@pytest.mark.parametrize("seed", range(3))
def test_a_certificate_holds_from_the_stored_values_for_each_way_in(seed):
    """Stored rows move within the radius, in exact arithmetic, and unlearned gaps get filled."""
    rng = np.random.default_rng(seed)
    start, step, eps = np.array([1.7e9, 0, -3]), np.array([1, 1e-7, 0.01]), np.array([3, 0, 0.02])
    x = start + step * (levels := rng.integers(0, 100, (200, 3)))
    fitted = CertifiedClassifier(eps, family=["boxes", "relu", "linear"][seed], effort=0.3, random_state=0)
    fitted.fit(x, levels @ [3, 2, 1] > 300).save("model.npz")
    fitted.export_onnx("model.onnx")
    session = onnxruntime.InferenceSession("model.onnx")

    def stored_in(path, rows):
        frame = pd.DataFrame(rows).rename(columns=str)
        (frame.to_csv if path.endswith("csv") else frame.to_parquet)(path, index=False)
        return from_file(path)[["class", "radius"]].to_numpy(float).T

    ways = {
        "array": lambda rows: (fitted.predict(rows), fitted.radius(rows)),
        "frame": lambda rows: (fitted.predict(f := pd.DataFrame(rows).convert_dtypes()), fitted.radius(f)),
        "csv": functools.partial(stored_in, "rows.csv"),
        "parquet": functools.partial(stored_in, "rows.parquet"),
        "onnx": lambda rows: ((found := session.run(None, {"x": rows}))[0].argmax(axis=1), found[1]),
    }
    rows = x[:40].copy()
    rows[:10, 2] = np.nan
    exact = np.vectorize(Fraction, [object])
    for name, way in ways.items():
        classes, radius = way(rows)
        assert np.array_equal([classes, radius], ways["array"](rows)), name
        assert np.array_equal(way(rows[-1:]), [classes[-1:], radius[-1:]]), name
        assert 0.5 < np.mean(radius >= 1) < 1
        for sign in (-1, 1):
            moved = (exact(x[:40]) + sign * exact(radius)[:, None] * exact(eps)).astype(float)
            moved[:10, 2] = start[2] + step[2] * (50 + 50 * sign)
            assert (way(moved)[0] == classes)[radius > 0].all(), name

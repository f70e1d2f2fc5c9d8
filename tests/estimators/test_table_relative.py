"""Tolerances that are a share of the value, and columns that span orders of size."""

import dataclasses
import functools
import itertools
from fractions import Fraction

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from table_samples import report, train

import lipnets
from lipnets import cli
from lipnets.estimators import CertifiedClassifier, logarithm, to_onnx
from lipnets.estimators.tolerances import Tolerances

EPS = {"fare": "5%", "debt": "10%"}


def fares(rows, seed):
    """A fare spans six orders, and is dear beside the miles. A debt has either sign, or is 0."""
    rng = np.random.default_rng(seed)
    fare, miles = 10 ** rng.uniform(-2, 4, (2, rows))
    frame = pd.DataFrame({"fare": fare, "miles": miles, "debt": rng.normal(size=rows).round(1)})
    return frame, np.log10(fare / miles) + frame.debt.to_numpy() > 0


NEW, DEAR = fares(500, 1)


@functools.cache
def trained(family):
    return CertifiedClassifier(EPS, family=family, random_state=0).fit(*fares(400, 0))


@pytest.mark.parametrize("percent", ["5", "0.1", "33.3", "100", "250", "1e-14", "1e-30"])
def test_the_box_holds_the_exact_share_of_the_value_as_it_was_written(percent):
    rng = np.random.default_rng(0)
    written = ["0", "0.1", "-0.3", "5e-324", "-3e-320", "1e-400", "1e300", str(2**60 + 127)]
    written += [f"{rng.integers(-(10**18), 10**18)}e{rng.integers(-40, 20)}" for _ in range(150)]
    values, table = np.array([[float(text)] * 3 for text in written]), trained("boxes").columns_
    eps = Tolerances.none(3).changed(f"{percent}%", table.names, table.numeric)
    for multiple in (1, 2.0**-16, 0.7312, 2.0**16):
        with np.errstate(over="ignore"):
            low, high, _ = table.reach(values, multiple * eps.outer(values))
        for text, below, above in zip(written, low[:, 0].tolist(), high[:, 0].tolist(), strict=True):
            value = Fraction(text)
            far = abs(value) * Fraction(percent) / 100 * Fraction(multiple)
            assert below <= float(value - far) <= float(value + far) <= above
            assert above - below <= 2 * far * (1 + 1e-12) + abs(value) * 2e-15 + 1e-200
    for value, far in zip(values[8:, 0], eps.inner(values)[8:, 0], strict=True):
        assert Fraction(far) <= abs(Fraction(value)) * Fraction(percent) / 100


def test_the_logarithm_never_falls():
    centres = np.r_[0, 10.0 ** np.arange(-320, 308, 7), np.random.default_rng(0).random(100)]
    x = np.ravel(centres[:, None] + np.spacing(centres)[:, None] * np.arange(-50, 50) * 2**14)
    assert (np.diff(logarithm.signed(np.sort(np.r_[x, -x]), 3.0)) >= 0).all()
    assert logarithm.signed(np.array([-3e6, 0, 3]), 3.0) == pytest.approx([-np.log(1e6), 0, np.log(2)], 1e-3)


@pytest.mark.parametrize("family", ["linear", "boxes", "rules"])
def test_six_orders_are_learned_and_proved(family):
    model = trained(family)
    result, radius = model.certify(NEW, DEAR), model.radius(NEW)
    assert result.eps == EPS | {"miles": 0}
    x, y = fares(400, 0)
    plain = CertifiedClassifier(family=family, random_state=0).fit(
        x.assign(**np.log(x[["fare", "miles"]])), y
    )
    assert result.clean_accuracy > plain.score(NEW.assign(**np.log(NEW[["fare", "miles"]])), DEAR) - 0.03
    changed = np.zeros(len(NEW), bool)
    for a, b in itertools.product([-1, 0.3, 1], repeat=2):
        moves = NEW.abs() * [0.05 * a, 0, 0.1 * b]
        changed |= model.predict(NEW + moves) != result.predicted
        assert (model.predict(NEW + moves.mul(radius, axis=0)) == result.predicted).all()
    assert changed.any()
    assert not (changed & (radius >= 1)).any()
    assert (changed | (radius >= 1)).mean() > 0.97
    found = model.attack(NEW)
    assert found.broken[changed].mean() > 0.9
    assert (model.predict(found.adversarial) != result.predicted).tolist() == found.broken.tolist()
    for before, after in zip(
        NEW[found.broken].to_numpy(), found.adversarial[found.broken].to_numpy(), strict=True
    ):
        for old, new, share in zip(map(Fraction, before), map(Fraction, after), (5, 0, 10), strict=True):
            assert abs(new - old) <= abs(old) * share / 100


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_file_and_the_graph_keep_the_shares(dtype, tmp_path, monkeypatch):
    trained("linear").save(tmp_path / "model.npz")
    model, rows = lipnets.load(tmp_path / "model.npz"), pd.concat([NEW, -NEW[:9], NEW[:9] * [0, np.nan, 1]])
    assert to_onnx.input_type(model) is np.float32
    monkeypatch.setattr(to_onnx, "input_type", lambda model: dtype)
    model.export_onnx(tmp_path / "model.onnx")
    _, radius = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"x": rows.to_numpy(dtype)})
    wanted, cost = trained("linear").radius(rows), 1e-3 * (dtype is np.float32)
    assert (radius <= wanted * (1 + cost / 1000)).all()
    np.testing.assert_allclose(radius, wanted, cost, cost)
    model.columns_ = dataclasses.replace(model.columns_, logs=model.columns_.logs * [1e-50, 1, 1])
    monkeypatch.undo()
    assert to_onnx.input_type(model) is np.float64


def test_shares_on_the_command_line(tmp_path):
    NEW.assign(state=DEAR).to_csv(tmp_path / "fares.csv", index=False)
    assert train(tmp_path / "fares.csv", tmp_path / "run", eps="fare=5%,debt=0.1") == 0
    flags = ["--eps", "debt=7%,miles=2", "--audit", "--queries", "20", "--out", str(tmp_path / "out")]
    assert cli.main(["certify", str(tmp_path / "run"), *flags]) == 0
    assert report(tmp_path / "out")["eps"] == {"fare": "5%", "miles": 2, "debt": "7%"}

"""The exported graph is the estimator, at any size of number and under any runtime's arithmetic."""

import json
import warnings
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from onnx import helper, numpy_helper
from table_samples import plant, trained

import lipnets
from lipnets.estimators import CertifiedClassifier, CertifiedRegressor, to_onnx

NEW = plant(200, seed=1)[0]
KINDS = [("linear", 2), ("linear", 3), ("boxes", 2), ("boxes", 3), ("relu", 3), ("constant", 2), ("relu", 0)]


@pytest.fixture(params=[np.float32, np.float64])
def coded(request, monkeypatch):
    """Exports in this type, though float32 holds the samples. It makes the input from a frame."""
    if request.param is np.float64:
        monkeypatch.setattr(to_onnx, "input_type", lambda model: np.float64)
    codes = {"new": 0, "old": 1, "spare": 2, "odd": -1}
    return lambda frame: {"x": frame.assign(pump=frame.pump.map(codes)).to_numpy(request.param)}


def served(model, folder):
    model.export_onnx(folder / "model.onnx")
    return onnxruntime.InferenceSession(folder / "model.onnx")


@pytest.mark.parametrize("kind", [*KINDS, ("rules", 2), ("relu", 2, "any")], ids=str)
def test_the_graph_gives_the_estimators_answers_and_proofs(kind, coded, tmp_path):
    model = trained(*kind)
    rows = pd.concat(
        [NEW, NEW[:20].assign(celsius=np.nan), NEW[:20].assign(pump="odd"), NEW[:20].assign(pump=None)]
    )
    session = served(model, tmp_path)
    first, *proofs = session.run(None, coded(rows))
    assert len(session.run(None, coded(NEW[:0]))[0]) == 0
    for change in ({"celsius": 61}, {"pascal": np.inf}):
        assert not (session.run(None, coded(NEW.assign(**change)))[1] > 0).any()
    about = {name: json.loads(text) for name, text in session.get_modelmeta().custom_metadata_map.items()}
    assert {y.dtype.name for y in (first, *proofs, coded(rows)["x"])} == {about["input_type"]}
    cost = 1e-3 * (first.dtype == np.float32)
    if kind[1]:
        odds = np.exp(first.astype(float) / about["temperature"] + about["offsets"])
        np.testing.assert_allclose(
            odds / odds.sum(axis=1, keepdims=True), model.predict_proba(rows), 1e-7 + cost
        )
        assert np.array_equal(model.classes_[first.argmax(axis=1)], model.predict(rows))
        assert (proofs[0] <= model.radius(rows) * (1 + 1e-6)).all()
        np.testing.assert_allclose(proofs[0], model.radius(rows), cost, cost)
    else:
        lower, upper = model.predict_interval(rows)
        np.testing.assert_allclose([first, *proofs], [model.predict(rows), lower, upper], cost, cost)
        assert ((proofs[0] <= lower) & (upper <= proofs[1])).all()
    assert model.seen_.to_text()[:16].encode() not in (tmp_path / "model.onnx").read_bytes()


@pytest.mark.parametrize(
    ("start", "step", "eps"), [(1.7e9, 1, 0), (1.7e9, 1, 2), (0, 1e60, 2), (0, 1e-60, 2)]
)
def test_numbers_that_float32_cannot_hold(start, step, eps, tmp_path):
    x, late = start + step * np.arange(200.0)[:, None], np.arange(200) >= 100
    model = CertifiedClassifier(eps * step, family="boxes", random_state=0).fit(x, late)
    logits, radius = served(model, tmp_path).run(None, {"x": x})
    assert np.mean(logits.argmax(axis=1) == late) > 0.97
    assert np.array_equal(radius, model.radius(x))
    model = CertifiedRegressor(eps * step, family="linear", effort=0.2, random_state=0).fit(x, x[:, 0])
    assert np.array_equal(served(model, tmp_path).run(None, {"x": x})[1:], model.predict_interval(x))


STEPS = np.arange(40.0)


@pytest.mark.parametrize(
    ("x", "y", "settings", "wanted"),
    [
        (STEPS / 10, STEPS, {}, np.float32),
        (1e5 + 400 * STEPS, STEPS, {"eps": 1}, np.float32),
        (1e5 + 400 * STEPS, STEPS, {"eps": 0.01}, np.float64),
        (1 + 1e-9 * STEPS, STEPS, {}, np.float64),
        (1.7e9 + 1e7 * STEPS, STEPS, {"eps": 86400}, np.float64),
        (np.r_[STEPS[1:], 2**24 + 1], STEPS, {}, np.float64),
        (STEPS, STEPS, {"range": (0, 2e9)}, np.float64),
        (STEPS, 1.7e9 + STEPS, {}, np.float64),
    ],
)
def test_float32_is_chosen_where_it_holds_the_values(x, y, settings, wanted, tmp_path):
    with warnings.catch_warnings(action="ignore"):
        CertifiedRegressor(family="constant", **settings).fit(x[:, None], y).save(tmp_path / "model.npz")
    assert to_onnx.input_type(lipnets.load(tmp_path / "model.npz")) is wanted


def test_a_model_of_format_2_takes_float32(tmp_path):
    model = lipnets.load(Path(__file__).parents[1] / "promises/format2/table_boxes.npz")
    assert served(model, tmp_path).get_inputs()[0].type == "tensor(float)"


@pytest.mark.parametrize("eps", [0, 0.5])
def test_the_radius_pays_for_the_cast(eps, tmp_path):
    x = 1e4 + np.arange(40.0)[:, None] * 0.37
    model = CertifiedClassifier(eps, family="boxes", random_state=0).fit(x, STEPS >= 20)
    grid = np.linspace(x[0], x[-1], 200_001)  # 13 to each step of float32
    wall = grid[model.predict(grid)].min()
    rows = np.concatenate([wall + side + np.linspace(-0.02, 0.02, 2001) for side in (-0.5, 0, 0.5)])[:, None]
    session = served(model, tmp_path)
    logits, radius = session.run(None, {"x": rows.astype(np.float32)})
    proved, answers = radius > 0, logits.argmax(axis=1)
    assert 0.8 < proved.mean() < 1
    for side in (-1, 1):
        moved = rows + side * eps * radius[:, None].astype(float)
        assert np.array_equal(model.predict(moved)[proved], answers[proved])
    assert (session.run(None, {"x": np.float32([[2e4], [1.7e9]])})[1] > 0).tolist() == [True, False]


def test_the_runtimes_optimiser_keeps_a_scale_that_is_nearly_one(tmp_path, monkeypatch):
    monkeypatch.setattr(to_onnx, "input_type", lambda model: np.float64)
    x = np.tile([[-1 - 1e-8], [1 + 1e-8]], (20, 1))
    model = CertifiedRegressor(1 + 1e-8, family="linear", effort=0.2, random_state=0).fit(x, x[:, 0])
    rows = np.linspace(-3, 3, 5000)[:, None]
    assert np.array_equal(served(model, tmp_path).run(None, {"x": rows})[1:], model.predict_interval(rows))


def coarsen_products(graph, bits):
    """Rounds both operands of every MatMul to this many bits, by Veltkamp's splitting."""
    nodes = []
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                coarsen_products(attribute.g, bits)
        for i, x in enumerate(node.input if node.op_type == "MatMul" else ()):
            factor, big, rest, node.input[i] = (f"{node.output[0]} {i} {part}" for part in range(4))
            constant = numpy_helper.from_array(np.array(2.0 ** (53 - bits) + 1))
            nodes += [
                helper.make_node("Constant", [], [factor], value=constant),
                helper.make_node("Mul", [x, factor], [big]),
                helper.make_node("Sub", [big, x], [rest]),
                helper.make_node("Sub", [big, rest], [node.input[i]]),
            ]
        nodes.append(onnx.NodeProto.FromString(node.SerializeToString()))
    del graph.node[:]
    graph.node.extend(nodes)


@pytest.mark.parametrize("kind", [("relu", 2), ("boxes", 2), ("relu", 0)], ids=str)
def test_a_runtime_that_uses_tf32_or_float32_proves_nothing(kind, coded, tmp_path):
    trained(*kind).export_onnx(tmp_path / "model.onnx")
    for bits in (11, 24, 52):  # TF32, float32, and a control that is wide enough
        graph = onnx.load(tmp_path / "model.onnx")
        coarsen_products(graph.graph, bits)
        answer, proof, *_ = onnxruntime.InferenceSession(graph.SerializeToString()).run(None, coded(NEW))
        assert np.isfinite(answer).all()
        assert (np.nan_to_num(proof) != 0).any() == (bits == 52)


def test_an_export_that_claims_too_much_is_not_written(coded, tmp_path, monkeypatch):
    box = to_onnx._box
    monkeypatch.setattr(to_onnx, "_box", lambda table, x, eps: box(table, x, eps * 0.99))
    with pytest.raises(lipnets.UserError, match="failed its check"):
        trained("linear").export_onnx(tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())

"""The exported graph is the estimator, at any size of number and under any runtime's arithmetic."""

import json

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


def coded(frame):
    return {
        "x": frame.assign(pump=frame.pump.map({"new": 0, "old": 1, "spare": 2, "odd": -1})).to_numpy(float)
    }


def served(model, folder):
    model.export_onnx(folder / "model.onnx")
    return onnxruntime.InferenceSession(folder / "model.onnx")


@pytest.mark.parametrize("kind", [*KINDS, ("relu", 2, "any")], ids=str)
def test_the_graph_gives_the_estimators_answers_and_proofs(kind, tmp_path):
    model = trained(*kind)
    rows = pd.concat(
        [NEW, NEW[:20].assign(celsius=np.nan), NEW[:20].assign(pump="odd"), NEW[:20].assign(pump=None)]
    )
    session = served(model, tmp_path)
    first, *proofs = session.run(None, coded(rows))
    assert len(session.run(None, coded(NEW[:0]))[0]) == 0
    for change in ({"celsius": 61}, {"pascal": np.inf}):
        assert not (session.run(None, coded(NEW.assign(**change)))[1] > 0).any()
    if kind[1]:
        about = {name: json.loads(text) for name, text in session.get_modelmeta().custom_metadata_map.items()}
        odds = np.exp(first / about["temperature"] + about["offsets"])
        np.testing.assert_allclose(odds / odds.sum(axis=1, keepdims=True), model.predict_proba(rows))
        assert np.array_equal(model.classes_[first.argmax(axis=1)], model.predict(rows))
        assert np.array_equal(proofs[0], model.radius(rows))
    else:
        assert np.array_equal([first, *proofs], [model.predict(rows), *model.predict_interval(rows)])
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


def test_the_runtimes_optimiser_keeps_a_scale_that_is_nearly_one(tmp_path):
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
def test_a_runtime_that_uses_tf32_or_float32_proves_nothing(kind, tmp_path):
    trained(*kind).export_onnx(tmp_path / "model.onnx")
    for bits in (11, 24, 52):  # TF32, float32, and a control that is wide enough
        graph = onnx.load(tmp_path / "model.onnx")
        coarsen_products(graph.graph, bits)
        answer, proof, *_ = onnxruntime.InferenceSession(graph.SerializeToString()).run(None, coded(NEW))
        assert np.isfinite(answer).all()
        assert (np.nan_to_num(proof) != 0).any() == (bits == 52)


def test_an_export_that_claims_too_much_is_not_written(tmp_path, monkeypatch):
    box = to_onnx._box
    monkeypatch.setattr(to_onnx, "_box", lambda table, x, eps: box(table, x, eps * 0.99))
    with pytest.raises(lipnets.UserError, match="failed its check"):
        trained("linear").export_onnx(tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())

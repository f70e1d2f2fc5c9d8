"""The graph reads pixels as lipnets does, and its radius holds for them on any float32 hardware."""

import re
import runpy
import sys
from pathlib import Path

import numpy as np
import onnx
import onnx.reference
import onnxruntime
import pytest
from onnx.reference.op_run import OpRun
from onnx_networks import network, runner, toward
from PIL import Image
from stored_images import deep_png, drawn, first_pixel, neighbours, palette, pil, saved

from lipnets import InputSpec, layers
from lipnets.images.onnx_export import for_services, forms

MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}


@pytest.mark.parametrize("resize", [False, True])
@pytest.mark.parametrize(("takes", "given"), [(1, 1), (1, 2), (3, 1), (3, 2), (3, 3), (3, 4)])
def test_the_radius_is_about_the_stored_values(takes, given, resize):
    model, values = first_pixel(takes, resize=resize), drawn(255, given, resize)
    run, images = runner(model), [*map(pil(MODES[given]), values)]
    logits, radius = run(values / 255)
    np.testing.assert_allclose(logits, model.logits(images), atol=1e-6)
    np.testing.assert_allclose(radius, model.radius(images, "margin"), rtol=2e-3, atol=1e-4)
    for changed in neighbours(values * 2**16, 255 * 2**16, radius):
        np.testing.assert_array_equal(run(changed / (255 * 2**16))[0].argmax(axis=1), logits.argmax(axis=1))


@pytest.mark.parametrize(
    "spec", [InputSpec((5, 5, 3), resize=True), InputSpec((5, 5, 2), (-4, 4), resize=True)]
)
def test_any_size_is_stretched_as_pillow_does(spec):
    model, rng = network([layers.Bias(), layers.Dense(7)], spec), np.random.default_rng(0)
    for optimised in (True, False):
        run = runner(model, optimised)
        for size in [(1, 1), (2, 3), (5, 5), (6, 4), (10, 15), (301, 77)]:
            x = rng.uniform(*spec.range, (2, *size, spec.shape[2]))
            np.testing.assert_allclose(run(x)[0], model.logits(x), atol=1e-5)
        assert [part.shape for part in run(x[:0])] == [(0, 7), (0,)]


def test_what_lipnets_refuses_has_no_logits_and_no_radius():
    run, grey = runner(first_pixel(1)), np.full((2, 2, 2, 3), 0.25)
    grey[1, 1, 1, 2] = 0.26
    for x, usable in ((grey, [True, False]), (np.zeros((1, 2, 2, 5)), [False])):
        logits, radius = run(x)
        assert np.isfinite(logits).all(axis=1).tolist() == (radius > 0).tolist() == usable


@pytest.mark.parametrize(
    ("white", "channels", "write", "serves"),
    [
        (255, 1, saved(pil("L")), True),
        (65535, 1, saved(pil("I;16")), True),
        (255, 2, saved(pil("LA")), True),
        (255, 4, saved(pil("RGBA")), True),
        (255, 3, saved(pil("RGB"), "JPEG"), True),
        (255, 3, saved(palette), True),
        (255, 4, saved(palette), True),
        (255, 4, saved(pil("CMYK"), "JPEG"), False),
        (255, 1, saved(pil("L"), transparency=7), False),
        (65535, 3, deep_png, False),
    ],
)
def test_the_manual_s_service_agrees_with_lipnets_or_refuses(white, channels, write, serves, service, capsys):
    model, names = first_pixel(3, resize=True), [f"{i}.png" for i in range(8)]
    for name, values in zip(names, drawn(white, channels, resized=True), strict=False):
        write(values, Path(name))
    if not serves:
        with pytest.raises(SystemExit, match="cannot certify"):
            service(names)
        return
    service(names)
    _, classes, radii = zip(*map(str.split, capsys.readouterr().out.splitlines()), strict=True)
    assert list(classes) == [model.class_names[i] for i in model.predict(names)]
    ours = model.radius([*map(Image.open, names)], "margin")
    np.testing.assert_allclose([*map(float, radii)], ours, rtol=2e-3, atol=1e-4)


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder, page = tmp_path_factory.mktemp("service"), Path(__file__).parents[2] / "docs" / "deploy.md"
    listings = re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL)
    (folder / "service.py").write_text(next(code for code in listings if "sys.argv" in code))
    first_pixel(3, resize=True).export_onnx(folder / "quickstart.onnx")
    return folder


@pytest.fixture
def service(served, monkeypatch):
    def run(names):
        monkeypatch.setattr(sys, "argv", ["service.py", *names])
        runpy.run_path("service.py")

    monkeypatch.chdir(served)
    return run


class MatMul(OpRun):
    """As on a GPU with TF32: each factor keeps 10 bits after the point."""

    def _run(self, a, b):
        a, b = (
            ((np.ascontiguousarray(x).view(np.uint32) + 0x1000) & 0xFFFFE000).view(np.float32) for x in (a, b)
        )
        return (a @ b,)


def broken_under_tf32(classifier, x):
    evaluator = onnx.reference.ReferenceEvaluator(for_services.build(classifier)[0], new_ops=[MatMul])
    logits, radius = evaluator.run(None, {"x": x})
    assert (radius > 0).mean() > 0.8
    corners = (toward(x, radius[:, None].astype(float) * signs) for signs in ([1, -1], [-1, 1]))
    return sum(
        (evaluator.run(None, {"x": c})[0].argmax(axis=1) != logits.argmax(axis=1)).sum() for c in corners
    )


def test_tf32_breaks_no_radius_though_it_would_with_a_matrix_product(monkeypatch):
    params = {
        "scale": 1.0,
        "layers_0": {"weight": np.float32([[0.7, -0.7], [-0.7, 0.7]]), "bias": np.zeros(2)},
    }
    classifier = network([layers.Dense(2)], (2,)).replace(variables={"params": params})
    x = np.random.default_rng(0).uniform(0.45, 0.55, (100, 2)).astype(np.float32)
    assert broken_under_tf32(classifier, x) == 0
    monkeypatch.setattr(
        forms.Matrix, "_times", lambda m, x, absolute: x.op("MatMul", (abs(m.w) if absolute else m.w).T)
    )
    assert broken_under_tf32(classifier, x) > 0


def operators(graph):
    return {node.op_type for node in graph.node}.union(
        *(operators(attribute.g) for node in graph.node for attribute in node.attribute)
    )


def test_not_even_the_optimiser_makes_an_operator_that_tf32_applies_to(tmp_path):
    tail = [
        layers.SortConv(2, 0.3, kernel=2),
        layers.LipschitzDense(70),
        layers.Dense(5),
        layers.Tanh(),
        layers.Dense(2),
    ]
    content = for_services.build(network(tail, InputSpec((3, 3, 3), resize=True)))[0].SerializeToString()
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "optimised.onnx")
    onnxruntime.InferenceSession(content, options)
    found = operators(onnx.load(tmp_path / "optimised.onnx").graph)
    assert "ReduceSum" in found
    assert not [name for name in found if re.search("MatMul|Gemm|Conv|Einsum", name)]

"""`lipnets export` to ONNX, its check of itself, and the manual's service."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx_networks import network
from PIL import Image
from tiny_classifier import CLASSES, EPS, classifier, examples

import lipnets
from lipnets import InputSpec, UserError, cli, layers
from lipnets.images.onnx_export import for_services, forms, radius, self_check

IMAGES, LABELS = examples()


@pytest.fixture(autouse=True)
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    classifier().save("tiny.npz")


def operators(graph):
    for node in graph.node:
        yield node.domain, node.op_type
        for attribute in node.attribute:
            yield from operators(attribute.g)


def test_the_file_has_standard_operators_a_free_batch_and_metadata():
    assert cli.main(["export", "tiny.npz", "--out", "new/m.ONNX"]) == 0
    onnx.checker.check_model("new/m.ONNX", full_check=True)
    assert {domain for domain, _ in operators(onnx.load("new/m.ONNX", "protobuf").graph)} == {""}
    session = onnxruntime.InferenceSession("new/m.ONNX")
    ends = [(end.name, end.type, end.shape) for end in (*session.get_inputs(), *session.get_outputs())]
    assert ends == [
        ("x", "tensor(float)", ["batch", 4, 4, "channels"]),
        ("logits", "tensor(float)", ["batch", 3]),
        ("radius", "tensor(float)", ["batch"]),
    ]
    about = {key: json.loads(value) for key, value in session.get_modelmeta().custom_metadata_map.items()}
    wanted = {"class_names": list(CLASSES), "input_shape": [4, 4, 1], "input_range": [0, 1], "eps": EPS}
    assert about.items() >= wanted.items()
    assert about["preprocessing"].items() >= {"mode": "L", "divide_by": 255}.items()


def test_the_metadata_says_how_to_resize_and_names_columns():
    resized = for_services.metadata(classifier().replace(inputs=InputSpec((4, 4, 1), resize=True)))
    assert resized["preprocessing"]["resize"] == {"height": 4, "width": 4, "filter": "bilinear"}
    deep = for_services.metadata(classifier().replace(inputs=InputSpec((4, 4, 1), white=65535)))
    assert deep["preprocessing"].items() >= {"mode": "I;16", "divide_by": 65535}.items()
    table = for_services.metadata(network([layers.Bias()], InputSpec((2,), (0, np.inf), columns=("a", "b"))))
    assert (table["input_range"], table["preprocessing"]["columns"]) == ([0, None], ("a", "b"))


def test_the_manual_s_service_needs_neither_lipnets_nor_jax(tmp_path):
    page = (Path(__file__).parents[2] / "docs" / "deploy.md").read_text("utf-8")
    [service] = [code for code in re.findall(r"```python\n(.*?)```", page, re.DOTALL) if "sys.argv" in code]
    assert len([line for line in service.splitlines() if line]) <= 20
    Path("service.py").write_text(service)
    classifier().export_onnx("quickstart.onnx")
    names = [f"{i}.png" for i in range(3)]
    for name, image in zip(names, IMAGES, strict=False):
        Image.fromarray(image[..., 0]).save(name)
    # An interpreter that sees the standard library and these three packages, and nothing else.
    (packages := tmp_path / "packages").mkdir()
    for module in (np, onnxruntime, Image):
        home = Path(module.__file__).parent
        for folder in (home, *home.parent.glob(f"{'pillow' if module is Image else home.name}.libs")):
            (packages / folder.name).symlink_to(folder)

    def bare(*args):
        return subprocess.run(
            [sys.executable, "-S", *args], env={"PYTHONPATH": str(packages)}, capture_output=True, text=True
        )

    for absent in ("lipnets", "jax", "onnx"):
        assert "ModuleNotFoundError" in bare("-c", f"import {absent}").stderr
    done = bare("service.py", *names)
    assert done.returncode == 0, done.stderr
    lines = [line.split() for line in done.stdout.splitlines()]
    assert [line[:2] for line in lines] == [[name, CLASSES[i]] for i, name in enumerate(names)]
    np.testing.assert_allclose(
        [float(line[2]) for line in lines], classifier().radius(IMAGES[:3], "margin"), 2e-3
    )


@pytest.mark.parametrize(
    "words", ["--out m.tflite", "--out m.onnx.zip", "--verifier --out m.npz", "--out m.onnx --eps 0.1"]
)
def test_an_unknown_suffix_or_a_stray_flag_is_refused(words, capsys, tmp_path):
    assert cli.main(["export", "tiny.npz", *words.split()]) == 2
    assert re.search(r"\.npz for lipnets|needs --verifier", capsys.readouterr().err)
    assert [path.name for path in tmp_path.iterdir()] == ["tiny.npz"]


def test_a_name_without_a_suffix_is_still_a_model_file():
    assert cli.main(["export", "tiny.npz", "--out", "copy"]) == 0
    assert lipnets.load("copy").class_names == CLASSES
    with pytest.raises(UserError, match=r"ends in \.onnx"):
        classifier().export_onnx("copy.npz")


def test_a_missing_extra_gives_the_pip_line(monkeypatch, capsys):
    for name in [
        name for name in sys.modules if name.startswith(("lipnets.images.onnx_export", "lipnets.io.onnx"))
    ]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert cli.main(["export", "tiny.npz", "--out", "m.onnx"]) == 2
    assert "pip install '.[onnx]'" in capsys.readouterr().err


@pytest.mark.parametrize("verifier", [False, True])
def test_a_user_s_layer_is_refused_by_name(verifier, monkeypatch):
    monkeypatch.setattr(layers.registry, "USER_LAYERS", [])

    @layers.register
    class Flipped(layers.Negate):
        pass

    with pytest.raises(UserError, match="layer Flipped has no"):
        network([layers.Residual(Flipped())], (2,)).export_onnx("m.onnx", verifier=verifier)
    assert not Path("m.onnx").exists()


@pytest.mark.parametrize("fault", ["logits differ", "changes within its radius", "holds NaN"])
def test_a_faulty_graph_fails_its_check_and_replaces_nothing(fault, monkeypatch, capsys):
    proved = radius.radius
    if fault == "logits differ":
        monkeypatch.setattr(forms, "sort_weights", lambda rho, k, inputs: np.ones(1))
    elif fault == "holds NaN":
        monkeypatch.setattr(for_services, "_within", lambda x, *_: x.part(0, 1).op("Less", 9.0))
        monkeypatch.setattr(radius, "radius", lambda x, *_: x.value.part(0, 1) * 0.0 + 1e-9)
    else:
        monkeypatch.setattr(radius, "radius", lambda *args: proved(*args) + 1.0)
    Path("m.onnx").write_text("earlier")
    assert cli.main(["export", "tiny.npz", "--out", "m.onnx", "--force"]) == 2
    assert fault in capsys.readouterr().err
    assert Path("m.onnx").read_text() == "earlier"


@pytest.mark.parametrize("kind", ["Tanh", "Exp", "Log"])
def test_a_runtime_with_coarse_arithmetic_is_refused(kind, monkeypatch):
    self_check.check_arithmetic({kind})
    evaluate = self_check.evaluate
    monkeypatch.setattr(self_check, "evaluate", lambda *args: evaluate(*args) * np.float32(1 + 2**-11))
    with pytest.raises(UserError, match=f"its {kind} is"):
        self_check.check_arithmetic({kind})

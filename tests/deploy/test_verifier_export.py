"""The file for verifiers and its properties. test_second_opinions.py gives them to a real one."""

import csv
import re
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx_networks import network

from lipnets import InputSpec, UserError, cli, layers, models
from lipnets.layers import Activation, SortConv, SortDense

SPEC = InputSpec((4, 4, 2), mean=(0.4, 0.6), std=0.3)
NETWORKS = {
    "sortnet": lambda: models.SortNet(3, width=5, depth=3, rho=0.0, inputs=SPEC),
    "head": lambda: models.ConvSortNetMLP(
        3, 5, 2, 0.0, head_width=4, kernel=3, padding=1, inputs=SPEC, pool=2
    ),
    "linear head": lambda: models.SortNetLinear(3, width=5, depth=1, inputs=SPEC),
    "sparse": lambda: [layers.SparseSortConv(3, kernel=2, fan_in=3), layers.SparseSort(3, fan_in=4)],
    "branches": lambda: [
        layers.Concat([[], SortConv(2, kernel=(3, 1), padding=(1, 0))]),
        layers.Residual([layers.Bias(), Activation("abs")], 0.3),
        layers.Average(
            [SortDense(3), [layers.LipschitzDense(4), layers.GroupSort(), Activation(), SortDense(3)]]
        ),
    ],
}


@pytest.mark.parametrize("name", NETWORKS)
def test_the_logits_come_from_operators_that_verifiers_read(name, tmp_path):
    classifier, x = (
        network(NETWORKS[name](), SPEC),
        np.random.default_rng(5).random((4, *SPEC.shape), np.float32),
    )
    classifier.export_onnx(path := tmp_path / "m.onnx", verifier=True)
    assert {n.op_type for n in onnx.load(path).graph.node} <= {
        "Reshape",
        "MatMul",
        "Add",
        "MaxPool",
        "Relu",
        "Tanh",
    }
    session = onnxruntime.InferenceSession(path)
    found = [session.run(["logits"], {"x": one[None]})[0][0] for one in x]
    np.testing.assert_allclose(found, classifier.logits(x), atol=1e-4)


def test_a_network_that_sorts_is_refused(tmp_path):
    with pytest.raises(UserError, match=r"rho = 0\.3.*--config\.model\.rho=0"):
        network([SortDense(2, 0.3)], (4,)).export_onnx(tmp_path / "m.onnx", verifier=True)


def test_the_command_writes_a_property_for_each_example(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    network([SortDense(3)], (2,)).save("m.npz")
    np.savez("data.npz", x=[[0.5, 2.0**-20], [0.25, 1.0], [0, 0]], y=[2, 1, 0])
    command = ["export", "m.npz", "--verifier", "--data", "data.npz", "--eps", "1/8"]
    assert cli.main(command) == 0
    assert cli.main([*command, "--limit", "2", "--force"]) == 0
    assert "about 'example 2'" in Path("m-properties/1.vnnlib").read_text()
    assert sorted(path.name for path in Path("m-properties").iterdir()) == [
        "0.vnnlib",
        "1.vnnlib",
        "instances.csv",
    ]
    with open("m-properties/instances.csv") as file:
        assert list(csv.reader(file)) == [["../m.onnx", f"{i}.vnnlib", "300"] for i in range(2)]
    assert re.findall(r"\([<>]= (.*?)\)", Path("m-properties/0.vnnlib").read_text()) == [
        *("X_0 0.375", "X_0 0.625", "X_1 0.0", "X_1 0.1250009536743164", "Y_0 Y_2", "Y_1 Y_2")
    ]
    capsys.readouterr()
    assert cli.main(["export", "m.npz", "--verifier", "--out", "alone.onnx"]) == 0
    assert "No properties are written" in capsys.readouterr().out

"""Uses an installed lipnets from an empty folder, on its compiled kernels. Each built wheel must pass this.

It needs the extra `onnx`, and no test library.
"""

import contextlib
import json
import sys
import tempfile
from pathlib import Path

import lipnets
from lipnets import cli
from lipnets.ops import ffi


def run(command):
    assert cli.main(command.split()) == 0, command


def certified(folder):
    report = json.loads(Path(folder, "report.json").read_text())
    assert report["backend"] == "cpu", report
    return report["certified_accuracy"]


if __name__ == "__main__":
    assert lipnets.__file__.startswith(sys.prefix), lipnets.__file__
    if sys.platform == "linux":
        ffi.load_library("_cuda_launcher")
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        run("train --config quickstart --workdir run --config.model.width=64 --config.train.epochs=2")
        run("certify run --limit 100 --out trained")
        assert min(certified("run"), certified("trained")) > 0.3
        run("export mnist --out mnist.onnx")
        digits = lipnets.data.load("mnist_sample").test
        found = lipnets.pretrained("mnist").certify(digits.images[:200], digits.labels[:200], eps=0.1)
        assert found.certified_accuracy > 0.9, found

"""Peak memory and processor time of `lipnets predict` on one folder of more and more image files.

python benchmarks/predict_memory.py [--counts 1000 100000]
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import jax
import numpy as np
from PIL import Image

import lipnets

SHAPE = (28, 28, 1)
# The kernel's peak for a child starts at its parent's, so the child reads its own.
COMMAND = """
import os, sys
from lipnets import cli
code = cli.main(sys.argv[2:])
peak = next(int(line.split()[1]) for line in open("/proc/self/status") if line.startswith("VmHWM"))
print(f"{sys.argv[1]} files: {peak * 1024 / 1e6:,.0f} MB, {sum(os.times()[:2]):.1f} CPU seconds")
sys.exit(code)
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--counts", type=int, nargs="+", default=[1000, 10_000, 100_000])
    args = parser.parse_args()
    # A small model, so that its own memory hides no growth.
    model = lipnets.models.SortNet(10, width=16, depth=2, rho=0.0, inputs=lipnets.InputSpec(SHAPE))
    classifier = lipnets.Classifier(model, model.init(jax.random.key(0), np.zeros((1, *SHAPE))))
    rng, written = np.random.default_rng(0), 0
    with tempfile.TemporaryDirectory() as scratch:
        stored, folder, out = (Path(scratch, name) for name in ("model.npz", "images", "out.csv"))
        classifier.save(stored)
        folder.mkdir()
        for count in sorted(args.counts):
            for index in range(written, count):
                Image.fromarray(rng.integers(0, 256, SHAPE[:2], np.uint8)).save(folder / f"{index}.png")
            written = count
            words = ["predict", stored, folder, "--eps", "0.1", "--out", out]
            subprocess.run([sys.executable, "-c", COMMAND, f"{count:,}", *words], check=True)
            assert len(out.read_text().splitlines()) == 1 + count


if __name__ == "__main__":
    main()

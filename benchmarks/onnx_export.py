"""An exported graph against lipnets itself: radii, certified accuracy, time and memory.

python benchmarks/onnx_export.py RUN [--limit N]
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from certify import load

# A process of its own, so that its peak memory is ONNX Runtime's alone.
SERVICE = """
import sys, time, numpy as np, onnxruntime
session, x = onnxruntime.InferenceSession(sys.argv[1]), np.load(sys.argv[2])[: int(sys.argv[3])]
session.run(None, {"x": x[:1]})
began = time.perf_counter()
logits, radius = session.run(None, {"x": x})
seconds = time.perf_counter() - began
np.savez(sys.argv[4], logits=logits, radius=radius)
peak = next(int(line.split()[1]) for line in open("/proc/self/status") if line.startswith("VmHWM"))
print(f"batch {len(x):>6,}: {1e3 * seconds / len(x):.3f} ms an example, peak memory {peak / 1e3:.0f} MB")
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("--limit", type=int, default=2000)
    args = parser.parse_args()
    classifier, eps, split = load(args.run, args.limit)
    x, labels = classifier.inputs.to_float(split.images[: args.limit]), split.labels[: args.limit]
    with tempfile.TemporaryDirectory() as scratch:
        model, inputs, outputs = (Path(scratch, name) for name in ("model.onnx", "x.npy", "out.npz"))
        classifier.export_onnx(model)
        np.save(inputs, x)
        for count in (1, max(1, len(x) // 20), len(x)):
            subprocess.run([sys.executable, "-c", SERVICE, model, inputs, str(count), outputs], check=True)
        logits, radius = np.load(outputs).values()
    print(f"logits differ by at most {np.abs(logits - classifier.logits(x)).max():.2g}")
    share = np.mean((logits.argmax(axis=1) == labels) & (radius >= eps))
    print(f"ONNX      certified at {eps:.4g}: {share:.2%}")
    for method in ("margin", classifier.prover.resolve("auto")):
        share = classifier.certify(x, labels, eps, method).certified_accuracy
        classifier.radius(x[:1], method)
        began = time.perf_counter()
        ours = classifier.radius(x, method)
        seconds, ratio = time.perf_counter() - began, radius[ours > 0] / ours[ours > 0]
        print(
            f"{method:<9} certified at {eps:.4g}: {share:.2%}, {1e3 * seconds / len(x):.3f} ms a radius; "
            f"ONNX's radius over it: median {np.median(ratio):.4f}, most {ratio.max():.4f}"
        )


if __name__ == "__main__":
    main()

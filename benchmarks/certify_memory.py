"""Peak memory after certifying more and more large images.

python benchmarks/certify_memory.py --side 224 --counts 128 2048
python benchmarks/certify_memory.py --side 1024 --counts 16 256
"""

import argparse
import resource
import sys

import jax
import numpy as np

import lipnets


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--side", type=int, default=224)
    parser.add_argument("--counts", type=int, nargs="+", default=[128, 2048])
    args = parser.parse_args()

    spec, rng = lipnets.InputSpec((args.side, args.side, 3)), np.random.default_rng(0)
    model = lipnets.models.SortNetMLP(2, width=2, depth=1, head_width=2, inputs=spec)
    shapes = jax.eval_shape(model.init, jax.random.key(0), np.zeros((1, *spec.shape), np.float32))
    classifier = lipnets.Classifier(model, jax.tree.map(lambda leaf: rng.normal(size=leaf.shape), shapes))
    image, peaks = rng.integers(0, 256, spec.shape, np.uint8), []
    for count in sorted(args.counts):
        # One image many times, so that the data itself takes no memory.
        classifier.certify(np.broadcast_to(image, (count, *spec.shape)), None, 0.5)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        peaks.append(peak / (2**20 if sys.platform == "darwin" else 2**10))
        print(f"{count:6,} images: {peaks[-1]:6,.0f} MB, {peaks[-1] / peaks[0]:.2f} times the first")


if __name__ == "__main__":
    main()

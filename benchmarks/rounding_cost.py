"""What soundness costs: a run's interval certificates beside the same bounds in float64 with no slack.

    python benchmarks/rounding_cost.py runs/mnist_cpu

Slack can only take a certificate away, so the slow float64 oracle sees just the correct images
that were not certified, and of those the ones that are certified at 5% less eps.
"""

import argparse
import sys
from pathlib import Path

import jax
import numpy as np

import lipnets
from lipnets import config as configs
from lipnets.images.task import load_data

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import oracles


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("run")
    classifier = lipnets.load(parser.parse_args().run)
    config = configs.override(configs.defaults(), configs.flatten(classifier.config))
    test = load_data(config).test
    sound, nearly = (
        classifier.certify(test.images, test.labels, f * config.eps, "interval") for f in (1, 0.95)
    )
    close = np.flatnonzero(nearly.certified & ~sound.certified)
    model, variables = classifier.model, jax.device_get(classifier.variables)
    gaps = [
        oracles.float64_gaps(model, variables, test.images[i] / 255, test.labels[i], config.eps)
        for i in close
    ]
    lost = sum(gap.min() > 0 for gap in gaps)
    print(f"{sound.certified.sum()} of {len(test)} certified")
    print(f"float64 without slack adds {lost} of {len(close)} close cases")
    print(f"{100 * lost / len(test):.2f} points lost")


if __name__ == "__main__":
    main()

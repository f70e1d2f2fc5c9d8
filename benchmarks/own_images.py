"""Runs `lipnets.fit` with no settings on five small tasks, beside the robust linear model.

python benchmarks/own_images.py --gtsrb GTSRB/

It prints each run as it ends, and then the medians. The scores are on 3,000 other images.
"""

import argparse
import statistics
import time

import numpy as np

import lipnets
from lipnets.reports import text

TASKS = (
    ("gtsrb", 500, "2/255"),
    ("gtsrb", 8000, "2/255"),
    ("cifar10", 5000, "2/255"),
    ("cifar10", 5000, "8/255"),
    ("mnist", 1000, "0.1"),
)
MODELS = {"fit": {}, "linear": {"model": "sortnet_linear", "depth": 0}}
SCORED, SET_ASIDE = 3000, 5000


def some(split: lipnets.data.Split, rows: range, count: int) -> tuple[np.ndarray, np.ndarray]:
    chosen = np.random.default_rng(0).permutation(rows)[:count]
    return np.asarray(split.images[chosen]), split.labels[chosen]


def examples(name: str, folder: str, count: int) -> tuple[tuple[np.ndarray, np.ndarray], ...]:
    """To train on and to score. GTSRB's training set repeats each sign, so its test set is scored."""
    if name == "gtsrb":
        signs = lipnets.data.load("auto", folder, resize=32)
        return some(signs.train, range(len(signs.train)), count), some(
            signs.test, range(len(signs.test)), SCORED
        )
    train = lipnets.data.load(name, folder).train
    rows = range(len(train))
    return some(train, rows[:-SET_ASIDE], count), some(train, rows[-SET_ASIDE:], SCORED)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--gtsrb", required=True, help="the folder with Final_Training and Final_Test")
    parser.add_argument("--cifar10", default="", help="its folder (default: the cache, or a download)")
    parser.add_argument("--mnist", default="", help="the same")
    parser.add_argument("--seeds", type=int, default=3, help="how many, counted from 0")
    args = parser.parse_args()
    rows = [("task", "eps", *(f"{model}, {what}" for model in MODELS for what in ("certified", "seconds")))]
    for name, count, eps in TASKS:
        train, scored = examples(name, vars(args)[name], count)
        rows.append((f"{name}, {count:,}", eps))
        for model, settings in MODELS.items():
            runs = []
            for seed in range(args.seeds):
                began = time.perf_counter()
                classifier = lipnets.fit(*train, eps=eps, seed=seed, **settings)
                seconds = time.perf_counter() - began
                runs.append((100 * classifier.certify(*scored, eps).certified_accuracy, seconds))
                print(*rows[-1][:2], model, f"seed {seed}: {runs[-1][0]:.1f}% in {seconds:.0f} s", flush=True)
            rows[-1] += tuple(f"{statistics.median(values):.1f}" for values in zip(*runs, strict=True))
    print(text.aligned(rows))


if __name__ == "__main__":
    main()

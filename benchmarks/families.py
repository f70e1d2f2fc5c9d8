"""Every family on full MNIST at an equal budget: the table in docs/extend.md.

python benchmarks/families.py pace --data DIR     # the epochs that fit the budget on this machine
python benchmarks/families.py trial --data DIR --only maxmin --eps 0.1 --set train.lr=0.1 train.epochs=3
python benchmarks/families.py table --data DIR    # trains, resuming what --out holds, and prints the table
"""

import argparse
import dataclasses
import tempfile
import time
from pathlib import Path

import jax
import numpy as np
from ml_collections import ConfigDict

from lipnets import config as configs
from lipnets import data
from lipnets.images.task import ImageTask
from lipnets.runs import driver
from lipnets.training import loop

BUDGET = 120  # seconds of processor time, summed over the cores, for each cell's training steps
TRIAL_EXAMPLES = 2000  # held out of the training set

AFFINE = {"model.width": 256, "train.lr": 0.02, "train.batch_size": 128}
GENERAL = {"model.width": 32, "model.depth": 2, "train.batch_size": 32, "train.calibration": 2048}
SORT_THETA, AFFINE_THETA = {0.1: 0.4, 0.3: 0.75}, {0.1: 0.3, 0.3: 0.7}
# The epochs that `pace` found, the changes to configs/mnist_cpu.py, and theta at each eps.
FAMILIES = {
    "sortnet": (24, {}, SORT_THETA),
    "distance_net": (23, {}, SORT_THETA),
    "maxmin": (99, AFFINE, AFFINE_THETA),
    "standard": (118, AFFINE, AFFINE_THETA),
    "groupsort": (64, AFFINE | {"model.group_size": 16}, AFFINE_THETA),
    "general_sortnet": (3, GENERAL, SORT_THETA),
    "distance_net_mlp": (12, {"model.depth": 2, "train.lambda0": 1.0, "train.lr": 0.3}, SORT_THETA),
}


def configure(family: str, eps: float, extra: dict) -> ConfigDict:
    epochs, changes, theta = FAMILIES[family]
    own = {"model.name": family, "eps": eps, "train.epochs": epochs, "train.theta": theta[eps]}
    return configs.load("mnist_cpu", own | changes | extra)


def pace(config: ConfigDict, mnist: data.Dataset) -> str:
    """Times the whole schedule squeezed into a few steps, since a step's cost depends on p."""
    steps, config.train.epochs = 40, 1
    few = dataclasses.replace(mnist, train=mnist.train.take(np.arange(steps * config.train.batch_size)))
    task, times = ImageTask(config, few), []
    for state, _ in loop.run(task, loop.start(task), range(steps)):
        jax.block_until_ready(state)
        times.append(time.process_time())
    seconds = (times[-1] - times[1]) / (steps - 2)
    epochs = BUDGET / seconds / (len(mnist.train) // config.train.batch_size)
    return f"{1000 * seconds:.1f} ms of processor time a step, {epochs:.1f} epochs in {BUDGET} s"


def train(config: ConfigDict, dataset: data.Dataset, workdir: Path) -> str:
    task = ImageTask(config, dataset)
    report = driver.train(config, workdir, lambda _: task).report
    if report is None:
        raise SystemExit("Paused. The same command resumes.")
    clean, certified = (f"{100 * report[f'{name}_accuracy']:.2f}" for name in ("clean", "certified"))
    return f"{task.parameters:,} | {config.train.epochs} | {clean} | {certified}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("mode", choices=("pace", "trial", "table"))
    parser.add_argument("--data", default="", help="MNIST's folder; downloaded if left out")
    parser.add_argument("--out", type=Path, default=Path("runs/families"))
    parser.add_argument("--only", nargs="+", choices=FAMILIES, default=list(FAMILIES))
    parser.add_argument("--eps", nargs="+", type=float, choices=SORT_THETA, default=list(SORT_THETA))
    parser.add_argument("--set", nargs="+", default=[], metavar="FIELD=VALUE")
    args = parser.parse_args()

    mnist = data.load("mnist", args.data, validation=TRIAL_EXAMPLES / 60000 if args.mode == "trial" else 0.0)
    if args.mode == "trial":  # never sees the test set
        mnist = dataclasses.replace(mnist, test=mnist.validation, validation=None)
    if args.mode != "pace":
        print("| Model | eps | Parameters | Epochs | Clean | Certified |\n|---|---|---|---|---|---|")
    for family in args.only:
        for eps in args.eps[: 1 if args.mode == "pace" else None]:
            config = configure(family, eps, dict(item.split("=", 1) for item in args.set))
            if args.mode == "pace":
                print(f"{family}: {pace(config, mnist)}", flush=True)
                continue
            with tempfile.TemporaryDirectory() as scratch:
                workdir = Path(scratch) if args.mode == "trial" else args.out / f"{family}-{eps}"
                print(f"| {family} | {eps} | {train(config, mnist, workdir)} |", flush=True)


if __name__ == "__main__":
    main()

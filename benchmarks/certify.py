"""Certification time over plain inference, and peak memory at one and ten times the images.

python benchmarks/certify.py runs/mnist_cpu
"""

import argparse
import multiprocessing
import resource
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

from lipnets import Classifier, kinds, ops
from lipnets.data import Split
from lipnets.images.own_examples import ExampleFinder, asked_eps
from lipnets.runs.kind import Request


def load(run: Path, limit: int | None) -> tuple[Classifier, float, Split]:
    _, stored = kinds.opened(run, Request())
    split, _ = ExampleFinder(stored).own_examples("test")
    return stored.model, asked_eps(stored, None), Split(np.array(split.images[:limit]), split.labels[:limit])


def seconds(job: Callable[[], object]) -> float:
    began = time.perf_counter()
    job()
    return time.perf_counter() - began


def compare_times(run: Path, limit: int | None, repeats: int, radii: bool) -> None:
    model, eps, split = load(run, limit)
    jobs: dict[str, Callable[[], object]] = {"inference": partial(model.logits, split.images)}
    for method in dict.fromkeys(["margin", "interval", model.prover.resolve("auto")]):
        jobs[f"certify, {method}"] = partial(model.certify, split.images, split.labels, eps, method)
    if radii:
        jobs["radii"] = partial(model.radius, split.images)
    print(
        f"{model!r}\n{len(split):,} images, eps {eps:g}, {ops.default_backend()} kernels, median of {repeats}"
    )
    # The jobs take turns, so that a busy moment slows them alike. The first round compiles.
    rounds = [{name: seconds(job) for name, job in jobs.items()} for _ in range(repeats + 1)][1:]
    for name in jobs:
        ratio = statistics.median(times[name] / times["inference"] for times in rounds)
        print(
            f"{name:<20}{statistics.median(times[name] for times in rounds):8.3f} s{ratio:8.2f} x inference"
        )


def peak_megabytes(run: Path, limit: int | None, copies: int) -> float:
    """The peak resident size of this process after certifying. The copies are views of the one split."""
    model, eps, split = load(run, limit)
    many = split.take(np.tile(np.arange(len(split)), copies))
    model.certify(many.images, many.labels, eps)
    return (
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="a run folder or a model file")
    parser.add_argument("--limit", type=int, help="only the first N test images")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--radii", action="store_true", help="time the radii too")
    args = parser.parse_args()
    # Memory goes first: a child's peak starts at the size of its parent.
    peaks = []
    for copies in (1, 10):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            peaks.append(pool.submit(peak_megabytes, args.run, args.limit, copies).result())
    compare_times(args.run, args.limit, args.repeats, args.radii)
    one, ten = peaks
    print(f"peak memory: {one:.0f} MB; {ten:.0f} MB at ten times the images ({ten / one:.2f} x)")


if __name__ == "__main__":
    main()

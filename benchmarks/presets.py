"""Trains presets over several seeds, one run at a time, and prints their median accuracy and time.

python benchmarks/presets.py cifar10_cpu cifar10_quick ibp_cifar10
python benchmarks/presets.py quickstart --seeds 1 --config.train.epochs=1 --config.model.width=16

Names that start with ibp_ are interval training, from ibp.py. Ratios are to the first preset.
The same command goes on after an interruption.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

from lipnets.cli.flags import split_overrides
from lipnets.reports import text

TRAIN = Path(__file__).parents[1] / "train.py"
IBP = {  # tuned on validation data
    "ibp_mnist": "mnist --eps 0.1 --epochs 72",
    "ibp_mnist_eps03": "mnist --eps 0.3 --crop 0 --overshoot 1.1 --epochs 76",
    "ibp_cifar10": "cifar10 --eps 8/255 --lr 5e-3 --flip --crop 0 --overshoot 1.1 --epochs 13",
}
IBP_FLAGS = {"seed": "--seed", "data.dir": "--dir", "train.epochs": "--epochs"}
IBP_XLA_FLAGS = "--xla_cpu_experimental_ynn_fusion_type="  # makes the CNN's steps faster


def train(name: str, fields: dict[str, str], workdir: Path) -> int:
    environment = dict(os.environ)
    if name in IBP:
        if unknown := fields.keys() - IBP_FLAGS.keys():
            sys.exit(f"{name} has no {min(unknown)}. It takes {', '.join(IBP_FLAGS)}.")
        words = [Path(__file__).with_name("ibp.py"), *IBP[name].split()]
        words += [f"{IBP_FLAGS[field]}={value}" for field, value in fields.items()]
        environment["XLA_FLAGS"] = f"{environment.get('XLA_FLAGS', '')} {IBP_XLA_FLAGS}".strip()
    else:
        words = [TRAIN, "--config", name, *(f"--config.{field}={value}" for field, value in fields.items())]
    command = [sys.executable, *words, "--workdir", workdir]
    return subprocess.run(command, stdout=sys.stderr, env=environment, check=False).returncode


def run(name: str, seed: int, overrides: dict[str, str], out: Path) -> dict[str, float]:
    """A run's report, and as `command_seconds` the time of all the commands that it took."""
    fields = overrides | {"seed": str(seed)}
    suffix = "".join(f",{field}={value}" for field, value in fields.items() if field != "data.dir")
    workdir, clock = out / f"{Path(name).stem}{suffix}", out / f"{Path(name).stem}{suffix}.seconds"
    if not (workdir / "report.json").exists():
        before = float(clock.read_text()) if clock.exists() and workdir.exists() else 0.0
        began = time.perf_counter()
        try:
            code = train(name, fields, workdir)
        finally:
            clock.write_text(f"{before + time.perf_counter() - began:.1f}")
        if code or not (workdir / "report.json").exists():
            sys.exit(f"{workdir} did not finish.")
    return json.loads((workdir / "report.json").read_text()) | {"command_seconds": float(clock.read_text())}


def table(reports: dict[str, list[dict[str, float]]]) -> str:
    def median(name: str, key: str) -> float:
        return statistics.median(report[key] for report in reports[name])

    first = next(iter(reports))
    rows = [("preset", "clean", "certified", "by seed", "steps", "ratio", "whole command", "ratio")]
    for name, runs in reports.items():
        row = [name, *(f"{100 * median(name, f'{kind}_accuracy'):.2f}" for kind in ("clean", "certified"))]
        row.append(", ".join(f"{100 * report['certified_accuracy']:.2f}" for report in runs))
        for key in ("training_seconds", "command_seconds"):
            row += [f"{median(name, key):.0f} s", f"{median(name, key) / median(first, key):.2f}"]
        rows.append(tuple(row))
    return text.aligned(rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "presets", nargs="+", help=f"shipped configs' names, config files, or {', '.join(IBP)}"
    )
    parser.add_argument("--seeds", type=int, default=3, help="how many, counted from 0")
    parser.add_argument("--out", type=Path, default=Path("runs/presets"), help="holds the run folders")
    rest, overrides = split_overrides(sys.argv[1:])
    args = parser.parse_args(rest)
    if args.seeds < 1:
        parser.error("--seeds must be at least 1.")
    args.out.mkdir(parents=True, exist_ok=True)
    reports: dict[str, list[dict[str, float]]] = {name: [] for name in args.presets}
    for seed in range(args.seeds):  # taking turns spreads a machine's slow spells over all presets
        for name, runs in reports.items():
            runs.append(run(name, seed, overrides, args.out))
    print(table(reports))


if __name__ == "__main__":
    main()

"""A tiny training run, in this process or in its own."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from lipnets import cli

ROOT = Path(__file__).parents[1]
TINY = {"model.width": 16, "train.epochs": 3, "train.batch_size": 48, "log.checkpoint_epochs": 1, "eps": 0.02}


def write_bars(path, size=6, channels=1, train=200, test=67, seed=0):
    """Three classes, each a bright bar over noise."""
    rng, arrays = np.random.default_rng(seed), {}
    for split, count in (("train", train), ("test", test)):
        labels = np.arange(count) % 3
        bars = (np.arange(size) * 3 // size)[None] == labels[:, None]
        noise = rng.integers(0, 60, (count, size, size, channels))
        arrays |= {f"x_{split}": np.uint8(noise + 190 * bars[:, :, None, None]), f"y_{split}": labels}
    np.savez(path, **arrays)
    return path


def arguments(workdir, data, overrides=None, config="custom"):
    fields = {**TINY, "data.dir": data, **(overrides or {})}
    return ["--config", config, "--workdir", str(workdir), *(f"--config.{k}={v}" for k, v in fields.items())]


def train(*args, **kwargs):
    return cli.main(["train", *arguments(*args, **kwargs)])


def spawn(argv, devices=2, prelude="", env=None):
    """`train.py` in a new process, after the Python statements of `prelude`."""
    code = f"{prelude}\nimport runpy; runpy.run_path({str(ROOT / 'train.py')!r}, run_name='__main__')"
    env = {**os.environ, "JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices), **(env or {})}
    return subprocess.Popen(
        [sys.executable, "-c", code, *argv],
        env=env,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def finish(process):
    try:
        output = process.communicate(timeout=600)[0]
    finally:
        process.kill()
    return process.returncode, output


def wait_for(condition, process):
    while not condition():
        assert process.poll() is None, process.communicate()[0]
        time.sleep(0.02)


def metrics(workdir):
    """The metric lines, without the clock's."""
    rows = map(json.loads, (workdir / "metrics.jsonl").read_text().splitlines())
    return [
        {k: v for k, v in row.items() if k not in ("seconds", "time", "examples_per_second")} for row in rows
    ]


def weights(workdir):
    with np.load(workdir / "model.npz") as stored:
        return {name: stored[name].tobytes() for name in stored if name != "header"}


def contents(workdir):
    return {path: path.read_bytes() for path in workdir.rglob("*") if path.is_file() and path.name != ".lock"}

"""Builds, tests and times the CUDA kernels on this machine, in under nine minutes, into one JSON file.

python benchmarks/gpu_check.py --out gpu_check.json
python benchmarks/gpu_check.py --small    # a rehearsal at a reduced size, which also runs on a CPU

It runs from a checkout, with no install and no network. It needs a C++ compiler and some packages, and names
any that are missing. Without pytest, Hypothesis and beartype it skips the operation tests, and without
PyTorch the timing of cdist. Each stage is a process with a time limit, so a crash loses nothing else. The
exit code is 1 unless all pass or are skipped.
"""

import argparse
import importlib.util
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
# Modules, and their packages where the names differ.
NEEDED = ("jax", "flax", "optax", "orbax", "ml_collections", "platformdirs", "jaxtyping", "filelock", "scipy")
NEEDED += ("PIL", "tqdm", "jinja2", "matplotlib", "lazy_loader")
PACKAGES = {"orbax": "orbax-checkpoint", "PIL": "pillow"}
# The most seconds that each stage may take. What it does not use goes to the next ones.
LIMITS = {
    "build": 20,
    "check": 110,
    "tests": 120,
    "kernels": 55,
    "sparse": 30,
    "torch": 20,
    "quickstart": 35,
    "certify": 25,
    "steps": 120,
}


def run_stage(name: str, scratch: Path, small: bool, seconds: float) -> dict[str, Any]:
    findings, log = scratch / f"{name}.jsonl", scratch / f"{name}.log"
    findings.touch()
    # The library is looked for under each entry of the path, so the fresh build goes before an installed one.
    path = [str(ROOT), str(scratch), *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(path),
        "LIPNETS_CACHE": str(scratch / "cache"),
        "JAX_COMPILATION_CACHE_DIR": str(scratch / "cache" / "compiled"),
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    }
    command = [sys.executable, ROOT / "benchmarks" / "gpu_stages.py", name, findings, *["--small"] * small]
    start = time.monotonic()
    with log.open("w") as output:
        process = subprocess.Popen(
            command, cwd=ROOT, env=environment, stdout=output, stderr=output, process_group=0
        )
        try:
            status = "failed" if process.wait(seconds) else "passed"
        except subprocess.TimeoutExpired:
            status = "out of time"
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()
    result: dict[str, Any] = {"status": status, "seconds": round(time.monotonic() - start, 1)}
    for line in findings.read_text().splitlines():
        result |= json.loads(line)
    if result["status"] not in ("passed", "skipped"):
        result["log"] = log.read_text(errors="replace")[-6000:]
    return result


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--out", type=Path, default=Path("gpu_check.json"))
    parser.add_argument("--small", action="store_true")
    parser.add_argument("--stages", nargs="+", choices=LIMITS, default=list(LIMITS))
    parser.add_argument("--patience", type=float, default=1, help="multiplies every time limit")
    args = parser.parse_args()
    if missing := [PACKAGES.get(name, name) for name in NEEDED if not importlib.util.find_spec(name)]:
        parser.error(f"this Python lacks packages. Run: pip install {' '.join(missing)}")
    args.out.parent.mkdir(parents=True, exist_ok=True)

    stages: dict[str, Any] = {}
    deadline = time.monotonic()
    with tempfile.TemporaryDirectory() as scratch:
        for name in args.stages:
            deadline += LIMITS[name] * args.patience
            stages[name] = run_stage(name, Path(scratch), args.small, deadline - time.monotonic())
            print(name, json.dumps(stages[name], indent=1), flush=True)
            report = {"format_version": 1, "small": args.small, "stages": stages}
            args.out.write_text(json.dumps(report, indent=1) + "\n")
    for name, stage in stages.items():
        print(f"{name:<11}{stage['seconds']:>6} s  {stage['status']}")
    print(f"Wrote {args.out}")
    return int(any(stage["status"] not in ("passed", "skipped") for stage in stages.values()))


if __name__ == "__main__":
    sys.exit(main())

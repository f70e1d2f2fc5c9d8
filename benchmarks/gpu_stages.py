"""The stages of gpu_check.py, which runs each in a process of its own.

A stage yields its findings one by one, so that they outlast a crash. It imports lipnets late: see `main`.
"""

import importlib.util
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import MagicMock

import jax
import numpy as np
from jax import numpy as jnp
from timing import best_seconds, machine

Findings = Iterator[dict[str, Any]]

SMALL = "--small" in sys.argv
WIDTH, BATCH = (128, 64) if SMALL else (5120, 512)
SLOW_BATCH = 32  # for the peers, which would take minutes or gigabytes on a whole batch
FAN_IN = 16 if SMALL else 128
RHO = 0.3
POWERS = (8, 20.5, np.inf) if SMALL else (8, 20.5, 96, 896, np.inf)
EXAMPLES = {"mnist": 60_000, "cifar10": 50_000, "tinyimagenet": 100_000, "imagenet64": 1_281_167}
# The targets' configs first, in case time runs out.
CONFIGS = [
    "mnist",
    "tinyimagenet",
    "mnist:rounded",
    "tinyimagenet:rounded",
    "cifar10",
    "imagenet64_2x",
    "cifar10_mlp",
    "tinyimagenet_2x",
    "imagenet64",
    "mnist_eps03",
    "cifar10_eps2",
    "cifar10_mlp_eps2",
]
REDUCED = {"model.width": "32", "model.depth": "2", "model.head_width": "16", "train.batch_size": "32"}


def on_gpu() -> bool:
    return jax.default_backend() == "gpu"


def lacks(*modules: str) -> list[str]:
    return [name for name in modules if not importlib.util.find_spec(name)]


def build() -> Findings:
    """The launcher, as pip builds it. NVRTC compiles the kernels in the next stage."""
    library = Path(sys.argv[2]).parent / "lipnets" / "ops" / "_cuda_launcher.so"
    library.parent.mkdir(parents=True)
    flags = ["-std=c++17", "-O1", "-shared", "-fPIC", "-isystem", jax.ffi.include_dir()]
    subprocess.run(["c++", *flags, "lipnets/ops/cuda/src/launcher.cc", "-o", library, "-ldl"], check=True)
    yield {"library_bytes": library.stat().st_size}


def check() -> Findings:
    from lipnets import ops
    from lipnets.ops import dispatch, self_check

    device = jax.local_devices()[0]
    yield {"machine": machine(), "devices": jax.device_count(), "runtime": device.client.platform_version}
    if not on_gpu() and not SMALL:
        sys.exit("JAX sees no GPU. To rehearse on a CPU, pass --small.")
    start = time.perf_counter()
    name = ops.default_backend()
    yield {"backend": name, "first_use_seconds": time.perf_counter() - start}
    backend = dispatch.LOADERS["cuda" if on_gpu() else name]()
    fault = self_check.find_fault(backend, device, self_check.SHAPE if SMALL else (130, 3001, 1100))
    yield {"fault_on_a_larger_problem": fault}
    sys.exit(fault)


def tests() -> Findings:
    if missing := lacks("pytest", "hypothesis", "beartype"):
        yield {"status": "skipped", "missing": missing}
        return
    chosen = ("cuda" if on_gpu() else "xla") + " and by_hand" * SMALL
    workers = [] if SMALL or lacks("xdist") else ["-n", str(min(6, os.cpu_count() or 1))]
    result = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "--tb=short", "tests/ops", "-k", chosen, *workers],
        env=os.environ | {"JAX_PLATFORMS": "cuda,cpu" if on_gpu() else "cpu"},
        stdout=subprocess.PIPE,
        text=True,
    )
    print(result.stdout)
    summary = result.stdout.strip().rpartition("\n")[2]
    yield {"summary": summary}
    sys.exit(result.returncode or "passed" not in summary)  # skipping them all is no success


def operands(batch: int) -> list[np.ndarray]:
    rng = np.random.default_rng(0)
    return [rng.standard_normal((rows, WIDTH), np.float32) for rows in (batch, WIDTH, batch)]


def rate(call: Callable[[], Any], pairs: float) -> float:
    """Billions of pairs a second."""
    return float(f"{pairs / best_seconds(call, 0.02 if SMALL else 0.1) / 1e9:.4g}")


def with_gradients(layer: Callable[..., Any]) -> Callable[..., Any]:
    def both(x: Any, w: Any, g: Any, *rest: Any) -> Any:
        y, pull = jax.vjp(lambda x, w: layer(x, w, *rest), x, w)
        return y, pull(g)

    return jax.jit(both)


def kernels() -> Findings:
    from lipnets import ops

    yield {"unit": "billions of kept pairs a second", "width": WIDTH, "batch": BATCH, "xla_batch": SLOW_BATCH}
    x, w, g = map(jnp.asarray, operands(BATCH))
    for precision in "highest", "default":
        dense = partial(lambda precision, x, w: jnp.matmul(x, w.T, precision=precision), precision)
        yield {
            f"dense at {precision} precision, forward": rate(partial(jax.jit(dense), x, w), x.size * WIDTH)
        }
        both = partial(with_gradients(dense), x, w, g)
        yield {f"dense at {precision} precision, both passes": rate(both, x.size * WIDTH)}
    if ops.default_backend() != "xla":
        yield from backend_rates(ops.default_backend(), BATCH)
    yield from backend_rates("xla", SLOW_BATCH)


def sparse() -> Findings:
    from lipnets import ops

    yield {"unit": "billions of kept pairs a second", "width": WIDTH, "batch": BATCH, "fan_in": FAN_IN}
    index = jnp.asarray(np.random.default_rng(2).integers(WIDTH, size=(WIDTH, FAN_IN)))
    for backend in dict.fromkeys([ops.default_backend(), "xla"]):
        yield from backend_rates(backend, BATCH, index)


def backend_rates(backend: str, batch: int, *index: Any) -> Findings:
    """Of a sparse layer, if it is given an index. That stays an argument: XLA would sort a constant early."""
    from lipnets import ops

    lp_distance, sort_distance, sort_distance_bounds = (
        getattr(ops, f"sparse_{name}" if index else name)
        for name in ("lp_distance", "sort_distance", "sort_distance_bounds")
    )
    x, w, g = map(jnp.asarray, operands(batch))
    w = w[:, :FAN_IN] if index else w
    rng, kept = np.random.default_rng(1), round((1 - RHO) * WIDTH)
    masks = [jnp.asarray([rng.permutation(WIDTH)[:kept] for _ in range(0, batch, 32)]) for _ in "io"]

    def lp(x: Any, w: Any, p: Any, keep_in: Any, keep_out: Any, *index: Any) -> Any:
        return lp_distance(x, w, *index, p, keep_in=keep_in, keep_out=keep_out, backend=backend)

    forward, both = jax.jit(lp), with_gradients(lp)
    for p in POWERS:
        rest, pairs = (jnp.float32(p), *masks, *index), batch * w.size * (kept / WIDTH) ** 2
        yield {f"{backend}: p = {p}, forward": rate(partial(forward, x, w, *rest), pairs)}
        yield {f"{backend}: p = {p}, both passes": rate(partial(both, x, w, g, *rest), pairs)}
    for name, rho in ("max", 0.0), ("top-10", RHO):
        sort = partial(sort_distance, rho=rho, backend=backend)
        bounds = jax.jit(partial(sort_distance_bounds, rho=rho, backend=backend))
        calls = {
            "forward": partial(jax.jit(sort), x, w, *index),
            "both passes": partial(with_gradients(sort), x, w, g, *index),
            "bounds": partial(bounds, x - 0.1, x + 0.1, w, *index),
        }
        for part, call in calls.items():
            yield {f"{backend}: {name}, {part}": rate(call, batch * w.size)}


def torch() -> Findings:
    if missing := lacks("torch"):
        yield {"status": "skipped", "missing": missing}
        return
    import torch

    device = "cuda" if torch.cuda.is_available() else "cpu"
    if device == "cpu" and not SMALL:
        yield {"status": "skipped", "missing": ["a CUDA build of PyTorch"]}
        return
    yield {"unit": "billions of pairs a second", "version": torch.__version__, "device": device}
    x, w, g = (torch.tensor(array, device=device, requires_grad=True) for array in operands(SLOW_BATCH))

    def both(p: float) -> float:
        dx, _ = torch.autograd.grad(torch.cdist(x, w, p=p), (x, w), g)
        return dx[0, 0].item()  # waits for the device

    for p in 8, 20.5, np.inf:
        yield {f"cdist: p = {p}, both passes": rate(partial(both, p), x.numel() * WIDTH)}


def quickstart() -> Findings:
    from lipnets import config
    from lipnets.images.task import ImageTask
    from lipnets.training import loop

    task = ImageTask(config.load("quickstart", {"model.width": "64", "train.epochs": "2"} if SMALL else {}))
    start = time.perf_counter()
    *_, (state, _) = loop.run(task, loop.start(task), range(task.total_steps))
    yield {"training_seconds": time.perf_counter() - start}
    report = task.evaluate(task.snapshot(state, final=True))
    yield report
    if report["certified_accuracy"] < (0.2 if SMALL else 0.7):
        sys.exit("The certified accuracy is far below that on a CPU.")


def certify() -> Findings:
    from train_step import synthetic_task

    from lipnets.images.classifier import Classifier

    task, count = synthetic_task("cifar10", REDUCED if SMALL else {}), 64 if SMALL else 10_000
    classifier = Classifier(task.model, jax.jit(task.init)(jax.random.key(0)), task.data.spec)
    images = np.random.default_rng(0).integers(0, 256, (count, *task.data.spec.shape), np.uint8)
    labels = classifier.predict(images)
    for method in "margin", "interval":
        classifier.certify(images[:64], labels[:64], "8/255", method)
        start = time.perf_counter()
        classifier.certify(images, labels, "8/255", method)
        yield {
            f"seconds for {count} CIFAR-10 certificates by {method}, untrained": time.perf_counter() - start
        }


def steps() -> Findings:
    from train_step import synthetic_task

    from lipnets.training import loop

    for entry in ("mnist:rounded", "imagenet64_2x") if SMALL else CONFIGS:
        name, _, rounded = entry.partition(":")
        task = synthetic_task(
            name, (REDUCED if SMALL else {}) | ({"train.p_rounded": "true"} if rounded else {})
        )
        state, step, batch, seconds = loop.start(task), loop.compiled_step(task), task.batch(0), {}
        for phase, done in ("first p", 0), ("middle p", 0.5), ("infinite p", 0.999):
            times = []
            for _ in range(4):
                counter = np.full(state.step.shape, done * task.total_steps, np.int32)
                state = state.replace(step=jax.device_put(counter, state.step.sharding))
                start = time.perf_counter()
                state, loss = jax.block_until_ready(step(state, batch))
                times.append(time.perf_counter() - start)
            if not np.isfinite(loss).all():
                sys.exit(f"The loss of {entry} at the {phase} is {loss}.")
            seconds[phase] = min(times)
        per_epoch = EXAMPLES[task.config.data.name] // task.config.train.batch_size
        epoch = {phase: each * per_epoch for phase, each in seconds.items()}
        yield {entry: {"seconds_a_step": seconds, "seconds_an_epoch": epoch}}
    yield {"peak_bytes": (jax.local_devices()[0].memory_stats() or {}).get("peak_bytes_in_use")}


def main() -> None:
    stage = {
        each.__name__: each
        for each in (build, check, tests, kernels, sparse, torch, quickstart, certify, steps)
    }[sys.argv[1]]
    if stage not in (tests, torch):
        # lipnets imports these for annotations, locks, progress bars and image files. No stage needs them.
        for name in lacks("jaxtyping", "filelock", "tqdm", "PIL"):
            sys.modules[name] = MagicMock()
    with open(sys.argv[2], "a") as file:
        for finding in stage():
            print(json.dumps(finding), file=file, flush=True)


if __name__ == "__main__":
    main()

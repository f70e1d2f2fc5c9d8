"""Counts what the CUDA Lp kernels execute and move, beside kernels that skip nothing. It needs no GPU.

python benchmarks/cuda_counts.py instructions --data tinyimagenet    # of a network that it trains
python benchmarks/cuda_counts.py traffic                             # of a full-size layer's backward pass

NVRTC's PTX runs on the tests' emulation, so each takes some minutes. These are counts, not timings.
"""

import argparse
import copy
import sys
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any
from unittest import mock

import cuda_dense
import jax
import numpy as np

from lipnets import config as configs
from lipnets import data, ops
from lipnets.images.task import ImageTask
from lipnets.ops import cuda
from lipnets.ops.cuda.launches import Kernels
from lipnets.ops.cuda.tiles import Sizes
from lipnets.training import loop

sys.path.append(str(Path(__file__).parents[1] / "tests" / "cuda"))
import cuda_emulation

# With `full_grid`, a part of a layer is worked as the whole of a large one is.
VERSIONS = {"dense": cuda_dense.DenseKernels(cuda.TARGET), "now": Kernels(cuda.TARGET, full_grid=1)}
RAMP_POINTS = 8
ROWS, NEURONS = 256, 256  # the part of each layer that is counted, with all its inputs


@cache
def jitted(operation: Any, **options: bool) -> Any:
    return jax.jit(partial(operation, group_size=32, **options))


def counted(image: bytes, function: Any, *arguments: Any) -> tuple[Any, Any, float]:
    """The result, the kernels' counts, and the bytes that XLA's own operations move around them."""
    with cuda_emulation.settings(image, counting=True) as state:
        compiled = function.lower(*arguments).compile()
        result = jax.block_until_ready(compiled(*arguments))
        return result, copy.copy(state.counts), compiled.cost_analysis()["bytes accessed"]


def both_passes(image: bytes, layer: tuple[Any, ...], need_dx: bool) -> dict[str, Any]:
    """Each version's counts for the forward pass, and for the backward pass with XLA's bytes."""
    g = np.random.default_rng(0).standard_normal((len(layer[0]), len(layer[1])), np.float32)
    counts, results = {}, []
    for name, kernels in VERSIONS.items():
        (y, saved), forward, _ = counted(image, jitted(kernels.lp_forward), *layer)
        backward = jitted(kernels.lp_backward, need_dx=need_dx, need_dw=True)
        gradients, *rest = counted(image, backward, *layer, saved, g)
        counts[name] = forward, *rest
        results.append(jax.tree.leaves((y, gradients)))
    for dense, now in zip(*results, strict=True):
        np.testing.assert_allclose(now, dense, atol=1e-3 * np.abs(dense).max())
    return counts


def trained_layers(task: ImageTask) -> Iterator[tuple[float, list[tuple[Any, ...]]]]:
    """Trains, and yields each part of the schedule's share of the steps, with the Lp layers at its middle."""
    start, end = task.config.train.ramp_start, task.config.train.ramp_end
    edges = np.array([0, *np.linspace(start, end, RAMP_POINTS + 1), 1])
    shares = dict(
        zip(((edges[1:] + edges[:-1]) / 2 * task.total_steps).astype(int), np.diff(edges), strict=True)
    )
    layers, distance, rng = [], ops.lp_distance, np.random.default_rng(0)
    # Three in four, so that the dense kernels' blocks of 64 neurons are full.
    outputs = np.int32([rng.permutation(NEURONS)[:192] for _ in range(ROWS // 32)])

    def spy(x: Any, w: Any, p: Any, *, keep_in: Any, keep_out: Any, group_size: int) -> Any:
        assert group_size == 32
        inputs = None if keep_in is None else keep_in[: ROWS // 32]
        layers.append((x[:ROWS], w[:NEURONS], p, inputs, None if keep_out is None else outputs))
        return distance(x, w, p, keep_in=keep_in, keep_out=keep_out)

    @partial(jax.pmap, axis_name=loop.AXIS)
    def operands(state: Any, batch: Any) -> Any:
        with mock.patch.object(ops, "lp_distance", spy):
            task.loss(
                {"params": state.params, "batch_stats": state.batch_stats},
                batch,
                jax.random.key(0),
                state.step,
            )
        return layers

    for step, (state, _) in enumerate(loop.run(task, loop.start(task), range(task.total_steps)), 1):
        if step in shares:
            yield shares[step], jax.tree.map(np.array, loop.to_host(operands(state, task.batch(step))))


def instructions(image: bytes, args: argparse.Namespace) -> None:
    overrides = {"data.name": args.data, "model.width": args.width, "train.epochs": args.epochs}
    config = configs.load("tinyimagenet", overrides)
    print("For each kept pair, over all layers: instructions, and of them special-function ones")
    print(f"{'p':>6}{'share':>7}" + "".join(f"{name:>14}" for name in VERSIONS) + "  ratio  ratio by layer")
    mean = np.zeros((len(VERSIONS), 2))
    for share, layers in trained_layers(ImageTask(config, data.load(args.data, args.dir))):
        pairs, work = 0, []
        for number, layer in enumerate(layers):
            x, w, p, *masks = layer
            n = Sizes.of(x, w, *masks)
            pairs += n.batch * n.kept_in * n.kept_out
            counts = both_passes(image, layer, need_dx=number > 0).values()
            work.append([(a.instructions + b.instructions, a.special + b.special) for a, b, _ in counts])
        total = 32 * np.sum(work, axis=0) / pairs
        mean += share * total
        by_layer = " ".join(f"{now[0] / dense[0]:.2f}" for dense, now in work)
        print(f"{p:>6.1f}{share:>7.2f}{row(total)}  {by_layer}", flush=True)
    print(f"{'mean':>13}{row(mean)}")


def row(work: np.ndarray) -> str:
    return (
        "".join(f"{every:>8.1f}{special:>6.1f}" for every, special in work)
        + f"{work[1, 0] / work[0, 0]:>7.2f}"
    )


def traffic(image: bytes, _: argparse.Namespace) -> None:
    width, batch, rng = 5120, 512, np.random.default_rng(0)
    x, w = (rng.standard_normal((rows, width), np.float32) for rows in (batch, width))
    masks = [
        np.int32([rng.permutation(width)[: round(0.7 * width)] for _ in range(batch // 32)]) for _ in "io"
    ]
    counts = both_passes(image, (x, w, np.float32(8), *masks), need_dx=True)
    print("Megabytes of the backward pass at p = 8, with XLA's part, if each sector moves once in each")
    for unit in "launch", "block":
        dense, now = (getattr(backward, f"{unit}_bytes") + xla for _, backward, xla in counts.values())
        print(f"{unit:<8}dense {dense / 1e6:.0f}, now {now / 1e6:.0f}, ratio {now / dense:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("count", choices=["instructions", "traffic"])
    parser.add_argument("--data", default="mnist_sample")
    parser.add_argument("--dir", default="")
    parser.add_argument("--width", default="1024")
    parser.add_argument("--epochs", default="20", help="the paper's schedule is squeezed into these")
    args = parser.parse_args()
    compiler = cuda_emulation.compiler()
    image = cuda_emulation.ptx().rstrip(b"\0") + cuda_dense.ptx(compiler, compiler.architecture(990))
    (instructions if args.count == "instructions" else traffic)(image, args)


if __name__ == "__main__":
    main()

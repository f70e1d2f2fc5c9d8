"""Counts a step of `tinyimagenet` on the CUDA kernels, dense and at a fan-in of 128. It needs no GPU.

python benchmarks/cuda_sparse.py instructions --dir TINY_IMAGENET    # that the sort layers' kernels execute
python benchmarks/cuda_sparse.py all-reduce                          # bytes that the GPUs sum

NVRTC's PTX runs on the tests' emulation. These are counts, not timings.
"""

import argparse
from collections.abc import Iterator
from functools import partial
from typing import Any
from unittest import mock

import jax
import numpy as np
from cuda_counts import counted, cuda_emulation, jitted
from jax.extend.core import subjaxprs

from lipnets import config as configs
from lipnets import data, ops
from lipnets.images.task import ImageTask
from lipnets.ops import cuda
from lipnets.ops.backend import TILE
from lipnets.ops.cuda.launches import Kernels
from lipnets.ops.cuda.tiles import CHUNK
from lipnets.training import loop
from lipnets.training.augmentation import augment

FAN_IN = 128
POWERS = 8, 20.5, 65, 220, np.inf
KERNELS = Kernels(cuda.TARGET, full_grid=1)  # so a part of a layer is worked as the whole is


def lp_layers(task: ImageTask, variables: Any, p: float) -> list[tuple[Any, ...]]:
    """The operands of each sort layer, for one tile of augmented training images."""
    layers, distance, key, source = [], ops.lp_distance, jax.random.key(0), task.config.data

    def spy(x: Any, w: Any, p: Any, *, keep_in: Any, keep_out: Any, group_size: int) -> Any:
        layers.append((np.asarray(x), np.asarray(w), keep_in, keep_out))
        return distance(x, w, p, keep_in=keep_in, keep_out=keep_out, group_size=group_size)

    images = augment(key, task.batch(0)[0][0, :TILE], np.arange(TILE), source.crop, source.flip)
    with mock.patch.object(ops, "lp_distance", spy):
        task.model.apply(variables, images / 255, train=True, p=p, rngs={"dropout": key}, mutable=True)
    return layers


def wiring(x: np.ndarray, w: np.ndarray) -> np.ndarray:
    """Each neuron's farthest inputs. Pruning keeps such ones, and they are the least likely to be skipped."""
    return np.int32(np.sort(np.argpartition(-np.abs(w - x.mean(axis=0)[None]), FAN_IN)[:, :FAN_IN]))


def instructions_of(function: Any, *operands: Any) -> tuple[Any, int]:
    result, counts, _ = counted(None, function, *operands)
    return result, counts.instructions


def both_passes(kind: str, need_dx: bool, x: np.ndarray, w: np.ndarray, *rest: Any) -> int:
    (y, saved), forward = instructions_of(jitted(getattr(KERNELS, f"{kind}_forward")), x, w, *rest)
    backward = jitted(getattr(KERNELS, f"{kind}_backward"), need_dx=need_dx, need_dw=True)
    return forward + instructions_of(backward, x, w, *rest, saved, np.ones(y.shape, np.float32))[1]


def training(layers: list[Any], indices: list[np.ndarray], p: float, tiles: int) -> Iterator[Any]:
    """Each layer's instructions in a step, dense and sparse."""
    for number, ((x, w, keep_in, keep_out), index) in enumerate(zip(layers, indices, strict=True)):
        listed = np.take_along_axis(w, index, axis=1)
        sparse = both_passes("sparse_lp", number > 0, x, listed, index, np.float32(p), keep_in, keep_out)

        # One chunk of a dense layer stands for all. Its w is read once, so a second tile costs less.
        kept = None if keep_out is None else np.arange(round(keep_out.size * CHUNK / len(w)))[None]
        dense = []
        for count in 1, 2:
            samples, *masks = jax.tree.map(partial(np.tile, reps=(count, 1)), (x, keep_in, kept))
            dense.append(both_passes("lp", number > 0, samples, w[:CHUNK], np.float32(p), *masks))
        yield (dense[0] + (tiles - 1) * (dense[1] - dense[0])) * len(w) / CHUNK, tiles * sparse


def instructions(args: argparse.Namespace) -> None:
    config = configs.load("tinyimagenet", {})
    task = ImageTask(config, data.load("tinyimagenet", args.dir))
    variables, indices = jax.jit(task.init)(jax.random.key(0)), None
    print(f"Millions of instructions, each of a whole warp, in a step of {config.train.batch_size} images")
    print(f"{'p':>6}{'dense':>9}{'sparse':>9}{'ratio':>8}  ratio by layer")
    for p in POWERS:
        layers = lp_layers(task, variables, p)
        indices = indices or [wiring(x, w) for x, w, *_ in layers]
        work = np.array(list(training(layers, indices, p, config.train.batch_size // TILE))) / 1e6
        dense, sparse = work.sum(axis=0)
        by_layer = " ".join(f"{ratio:.3f}" for ratio in work[:, 1] / work[:, 0])
        print(f"{p:>6}{dense:>9,.0f}{sparse:>9,.0f}{sparse / dense:>8.3f}  {by_layer}", flush=True)


def summed_bytes(program: Any) -> int:
    own = (eqn.invars for eqn in program.eqns if eqn.primitive.name.startswith("psum"))
    sizes = (v.aval.size * v.aval.dtype.itemsize for operands in own for v in operands)
    return sum(sizes) + sum(map(summed_bytes, subjaxprs(program)))


def all_reduce(devices: int = 8) -> None:
    """Reads the sums across devices off the traced step."""
    config = configs.load("tinyimagenet_sparse", {})
    size = config.train.batch_size
    images = np.random.default_rng(0).integers(0, 256, (size, 64, 64, 3), np.uint8)
    task = ImageTask(config, data.from_arrays(images, [f"class {i % 200}" for i in range(size)]))
    share = jax.tree.map(lambda leaf: leaf[0, : size // devices], task.batch(0))
    trace = jax.make_jaxpr(partial(loop.gradients, task), axis_env=[(loop.AXIS, devices)])
    for stage in loop.stages(task, range(task.total_steps)):
        state = loop.template(task, stage.stop)
        total = summed_bytes(trace(state, share).jaxpr)
        print(f"fan-in {task.pruning.fan_in(state.params):>6,}: {total / 1e6:.1f} MB summed in a step")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("count", choices=["instructions", "all-reduce"])
    parser.add_argument("--dir", default="", help="Tiny ImageNet, or a part of it with 512 training images")
    args = parser.parse_args()
    if args.count == "all-reduce":
        return all_reduce()
    cuda_emulation.register()
    return instructions(args)


if __name__ == "__main__":
    main()

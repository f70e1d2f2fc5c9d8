"""Time and peak memory of a config's training step, on synthetic images.

python benchmarks/train_step.py --config mnist
LIPNETS_BACKEND=xla python benchmarks/train_step.py --config mnist --steps 1
python benchmarks/train_step.py --config mnist --schedule    # each rounded p, beside a ReLU network
python benchmarks/train_step.py --config mnist --schedule --config.model.fan_in=128
python benchmarks/train_step.py --config tinyimagenet --config.model.width=256 --head
JAX_NUM_CPU_DEVICES=2 python benchmarks/train_step.py --config mnist --config.model.width=1024 --batch 500
"""

import argparse
import resource
import sys
from unittest import mock

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax
from timing import machine, now

from lipnets import config as configs
from lipnets import data, ops
from lipnets.cli.flags import split_overrides
from lipnets.images.task import ImageTask
from lipnets.ops import Interval
from lipnets.training import allocator, loop, losses, schedules

# An image's shape and the number of classes, by `data.name`.
SHAPES = {
    "mnist": ((28, 28, 1), 10),
    "mnist_sample": ((28, 28, 1), 10),
    "cifar10": ((32, 32, 3), 10),
    "tinyimagenet": ((64, 64, 3), 200),
    "imagenet64": ((64, 64, 3), 1000),
}


def synthetic_task(name: str, overrides: dict[str, str]) -> ImageTask:
    config = configs.load(name, overrides)
    shape, classes = SHAPES[config.data.name]
    count = max(config.train.batch_size, classes)
    names = [f"class {number}" for number in range(classes)]
    images = np.random.default_rng(0).integers(0, 256, (count, *shape), np.uint8)
    return ImageTask(config, data.from_arrays(images, np.arange(count) % classes, class_names=names))


def step_seconds(task: ImageTask, steps: int) -> float:
    """The fastest of `steps` steps from the start of the schedule, compilation aside."""
    state = loop.start(task)
    step, times = loop.compiled_step(task).lower(state, task.batch(0)).compile(), []
    for number in range(steps):
        batch, start = task.batch(number), now()
        state, _ = jax.block_until_ready(step(state, batch))
        times.append(now() - start)
    return min(times)


def relu_seconds(task: ImageTask, steps: int) -> float:
    """The same for a plain ReLU network of the model's shape, under the same optimiser."""
    sizes = task.config.model
    hidden = [layer for _ in range(sizes.depth - 1) for layer in (nn.Dense(sizes.width), nn.relu)]
    model, optimizer = nn.Sequential([*hidden, nn.Dense(len(task.data.class_names))]), optax.adamw(1e-3)
    images, labels = (part[0] for part in task.batch(0))
    x = np.float32(images.reshape(len(images), -1)) / 255

    @jax.jit(donate_argnums=0)
    def step(state):
        grads = jax.grad(lambda p: losses.cross_entropy(model.apply(p, x), labels).mean())(state[0])
        updates, rest = optimizer.update(grads, state[1], state[0])
        return optax.apply_updates(state[0], updates), rest

    params, times = model.init(jax.random.key(0), x), []
    state = params, optimizer.init(params)
    for _ in range(steps + 1):
        start = now()
        state = jax.block_until_ready(step(state))
        times.append(now() - start)
    return min(times[1:])


def over_the_schedule(name: str, overrides: dict[str, str]) -> None:
    """Squeezes the schedule, with its cuts, into 30 steps, so that their mean weighs each p as a run does."""
    task = synthetic_task(name, {"train.epochs": "30", "train.p_rounded": "true"} | overrides)
    recipe, relu, state, times = task.recipe, relu_seconds(task, 2), loop.start(task), []
    print(f"{machine()}\nReLU network: {relu:.2f} s")
    for stage in loop.stages(task, range(task.total_steps)):
        state = loop.ready_for(task, state, stage.start)
        step = loop.compiled_step(task).lower(state, task.batch(0)).compile()
        for number in stage:
            done = jnp.float32(number / task.total_steps)
            ramped = schedules.ramp(done, recipe.ramp_start, recipe.ramp_end)
            p = float(schedules.exponent(ramped, recipe.p_start, recipe.p_end, recipe.p_rounded))
            batch, start = task.batch(number), now()
            state, _ = jax.block_until_ready(step(state, batch))
            times.append(now() - start)
            print(f"p = {p:<7.4g}{times[-1] / relu:.2f} x", flush=True)
        if task.pruning:
            mean = np.mean(times[stage.start :])
            print(
                f"mean at a fan-in of {task.pruning.fan_in(state.params)}: {mean:.2f} s, {mean / relu:.2f} x"
            )
    print(f"mean of all steps: {np.mean(times):.2f} s, {np.mean(times) / relu:.2f} x")


def plain_least_gap(head, features, reach, labels):
    """Every rival's interval bound, differentiated whole, in blocks of 2**24 entries."""
    box = Interval(features - reach, features + reach)
    for layer in head[:-1]:
        box = layer.training_bounds(box)
    w, _ = head[-1].affine()
    swing = jax.checkpoint(lambda each: (jnp.abs(w[each[1]][None] - w) * each[0][None]).sum(axis=1))
    swings = lax.map(swing, ((box.upper - box.lower) / 2, labels), batch_size=max(1, 2**24 // w.size))
    out = head[-1]((box.upper + box.lower) / 2, train=True)
    gaps = jnp.take_along_axis(out, labels[:, None], axis=1) - out - swings
    return jnp.where(jax.nn.one_hot(labels, len(w), dtype=bool), jnp.inf, gaps).min(axis=1)


def against_a_plain_head(task: ImageTask, steps: int) -> None:
    ours = step_seconds(task, steps)
    with mock.patch("lipnets.training.head.least_gap", plain_least_gap):
        plain = step_seconds(task, steps)
    print(f"{ours * 1e3:.1f} ms a step, {plain * 1e3:.1f} ms with the plain bound: {plain / ours:.2f} x")


def against_another_batch(name: str, overrides: dict[str, str], batch: int, steps: int) -> None:
    own, other = (
        synthetic_task(name, overrides | fields) for fields in ({}, {"train.batch_size": str(batch)})
    )
    usual, found = np.min([[step_seconds(task, steps) for task in (own, other)] for _ in range(3)], axis=0)
    ratio = found / batch / (usual / own.config.train.batch_size)
    print(
        f"{found * 1e3:.1f} ms a step, {ratio:.2f} x the time for an example, on {jax.device_count()} devices"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--config", default="mnist")
    parser.add_argument("--steps", type=int, default=3)
    parser.add_argument("--schedule", action="store_true")
    parser.add_argument("--head", action="store_true", help="compare with a plain bound of the MLP head")
    parser.add_argument("--allocator", action="store_true", help="compare with and without reuse of memory")
    parser.add_argument("--batch", type=int, help="compare this batch size with the config's")
    rest, overrides = split_overrides(sys.argv[1:])
    args = parser.parse_args(rest)
    if args.schedule:
        return over_the_schedule(args.config, overrides)
    if args.batch:
        return against_another_batch(args.config, overrides, args.batch, args.steps)
    task = synthetic_task(args.config, overrides)
    if args.allocator:
        plain = step_seconds(task, args.steps)
        with allocator.reusing_memory(task.parameters):
            ours = step_seconds(task, args.steps)
        return print(f"{ours * 1e3:.1f} ms a step, {plain * 1e3:.1f} ms without reuse: {plain / ours:.2f} x")
    if args.head:
        if not hasattr(task.model, "head_width"):
            parser.error(f"--head needs a model with a head; {args.config} has none")
        return against_a_plain_head(task, args.steps)
    seconds = step_seconds(task, args.steps)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(f"{task.parameters:,} parameters, batch {task.config.train.batch_size}, {ops.default_backend()}")
    print(f"{seconds:.2f} s a step, {peak / 1e9:.2f} GB peak resident memory")


if __name__ == "__main__":
    main()

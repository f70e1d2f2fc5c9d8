"""The size of a config's model, and how long its runs will take on this machine."""

import math
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import numpy as np
from ml_collections import ConfigDict

from lipnets import config as configs
from lipnets import data, models
from lipnets.images.task import ImageTask
from lipnets.inputs import InputSpec
from lipnets.layers.distance import SortLayer
from lipnets.paper.plan import DATA_SETS, SHRUNK_TESTS, Run
from lipnets.runs import folder, forecast
from lipnets.training import loop

TRIAL_WIDTH = 1024  # at most, on a CPU, where a step of the paper's width takes many seconds
ATTACK_PASSES = 25  # of training, for each test example: 100 steps on the quarter that is left open
COMPILATIONS = 4  # a run's programs take about this many times as long to compile as its step


class Size(NamedTuple):
    operations: int  # pairs of a weight and an input, in one forward pass
    parameters: int
    neurons: int  # hidden ones
    trained_operations: float  # those that the masks leave


def size(config: ConfigDict) -> Size:
    shape, classes, *_ = DATA_SETS[config.data.name]
    model, layers = models.create(num_classes=classes, inputs=InputSpec(shape), **config.model), []

    def count(method: Any, args: Any, kwargs: Any, context: Any) -> Any:
        y, layer = method(*args, **kwargs), context.module
        if context.method_name == "forward" and layer.has_variable("params", "weight"):
            kept = 1 - layer.rho if isinstance(layer, SortLayer) else 1
            layers.append((y.size, layer.get_variable("params", "weight").shape[1], kept))
        return y

    with nn.intercept_methods(count):
        shapes = jax.eval_shape(model.init, jax.random.key(0), np.zeros((1, *shape), np.float32))
    outputs, inputs, kept = np.array(layers).T
    return Size(
        int(outputs @ inputs),
        sum(leaf.size for leaf in jax.tree.leaves(shapes["params"])),
        int(outputs[:-1].sum()),
        float((outputs * inputs) @ (kept * np.append(kept[1:], 1))),
    )


def seconds(runs: Sequence[Run]) -> float:
    """Times steps of the first run's network on noise, and scales that by the work that each run has left."""
    by_experiment = {run.experiment: run.plan.config(run.experiment) for run in runs}
    sizes = {experiment: size(config) for experiment, config in by_experiment.items()}
    per_operation, compiling = _trial(by_experiment[runs[0].experiment])
    total = 0.0
    for run in runs:
        config = by_experiment[run.experiment]
        examples = DATA_SETS[config.data.name]
        epochs = 0 if run.is_trained else config.train.epochs - _epochs_done(run)
        work = sizes[run.experiment].trained_operations * examples.train * epochs
        tests = SHRUNK_TESTS if run.plan.shrunk else examples.test
        work += sizes[run.experiment].operations * tests * ATTACK_PASSES
        total += per_operation * work + COMPILATIONS * compiling
    return total


def _epochs_done(run: Run) -> int:
    metrics = run.workdir / folder.METRICS
    return metrics.read_bytes().count(b"\n") if metrics.exists() else 0


def _trial(config: ConfigDict) -> tuple[float, float]:
    """The seconds for each trained operation over the schedule, and those that compiling a step took."""
    width = min(config.model.width, TRIAL_WIDTH if jax.default_backend() == "cpu" else math.inf)
    batch = config.train.batch_size + -config.train.batch_size % jax.device_count()
    fields = configs.flatten(config) | {"model.width": width, "train.batch_size": batch}
    config = configs.override(configs.defaults(), fields | {"train.epochs": 1000})
    shape, classes, *_ = DATA_SETS[config.data.name]
    count = max(batch, classes)
    noise = np.random.default_rng(0).integers(0, 256, (count, *shape), np.uint8)
    task, began = ImageTask(config, data.from_arrays(noise, np.arange(count) % classes)), time.monotonic()
    step, steps = loop.compiled_step(task), range(task.total_steps)
    state, _ = jax.block_until_ready(step(loop.start(task), task.batch(0)))
    first = time.monotonic() - began
    each = forecast.measure(task, step, state, steps).seconds(0, len(steps)) / len(steps)
    return each / batch / size(config).trained_operations, max(0.0, first - each)

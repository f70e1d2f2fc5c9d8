"""Before a run's first step: the check that it fits, and what it says of its data and devices."""

import contextlib
import logging
import math
import os
import sys
from pathlib import Path
from typing import Any

import jax
import numpy as np

from lipnets.errors import UserError
from lipnets.tasks import Task
from lipnets.tasks.classification import ImageTask
from lipnets.training import hosts, loop, separation

log = logging.getLogger(__name__)

DAY_ON_A_CPU = 1e10  # hidden weights times epochs, for a data set of USUAL_EXAMPLES
USUAL_EXAMPLES = 50_000
MAX_STEPS = 2**31 - 1  # the state counts them in 32 bits
WIDE = 2048  # from this width on, steps are slow enough for a user to watch the first ones
SKEWED = 4  # the ratio of the largest class to the smallest from which balancing is suggested
HOPELESS = 0.2  # the share of the constant answer's errors that a classifier must be able to mend
CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def device_memory() -> float:
    """The bytes that one device's copy of the state can have; infinite if nothing says."""
    device = jax.local_devices()[0]
    if device.platform != "cpu":
        return (device.memory_stats() or {}).get("bytes_limit", math.inf)
    limits = [math.inf]
    with contextlib.suppress(AttributeError, ValueError, OSError):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    for path in CGROUP_LIMITS:
        with contextlib.suppress(ValueError, OSError):
            limits.append(int(Path(path).read_text()))
    return min(limits) / jax.local_device_count()


def check(task: Task, config: Any) -> None:
    """Refuses a run whose state and gradients alone cannot fit. One that prunes is largest at its start."""
    state = loop.template(task)
    parameters = sum(leaf.size for leaf in jax.tree.leaves(state.params))
    needed = sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves((state, state.params)))
    if needed > device_memory():
        raise UserError(
            f"A model of {parameters:,} parameters needs over {needed / 1e9:,.1f} GB to train, and a device "
            f"here has {device_memory() / 1e9:,.1f} GB. Lower model.width or model.depth."
            + (" model.fan_in does not help: training starts dense." if config.model.fan_in else "")
        )
    _check_batch(task, config)
    steps = task.steps_per_epoch * config.train.epochs
    if steps > MAX_STEPS:
        raise UserError(f"The run has {steps:,} steps, past the limit of {MAX_STEPS:,}. Lower train.epochs.")


def warn_if_long(config: Any) -> None:
    """Judges by the config alone, so that the warning comes before any download."""
    width, dense = config.model.width, config.train.prune_end
    read = dense * width + (1 - dense) * min(width, config.model.fan_in or width)
    hidden = width * read * (config.model.depth - 1)
    until_the_pause = config.train.max_steps * config.train.batch_size / USUAL_EXAMPLES or math.inf
    long = hidden * min(config.train.epochs, until_the_pause) > DAY_ON_A_CPU
    if long and config.task == "images" and jax.default_backend() == "cpu":
        log.warning(
            "This run is sized for a GPU, and may take a CPU days. For minutes, use a small preset such as "
            "mnist_cpu or cifar10_cpu; `lipnets configs` lists them."
        )


def _check_batch(task: Task, config: Any) -> None:
    values = config.model.width
    if isinstance(task, ImageTask):
        shape = task.data.spec.shape
        values += math.prod(shape)
        if len(shape) == 3 and config.data.crop > max(shape[:2]):
            raise UserError(
                f"data.crop is {config.data.crop:,}, but it is a shift in pixels, and the images are "
                f"{shape[0]} x {shape[1]}. Lower it."
            )
    needed = 4 * values * config.train.batch_size / jax.device_count()
    if needed > device_memory():
        raise UserError(
            f"A batch of {config.train.batch_size:,} needs over {needed / 1e9:,.1f} GB, and a device here "
            f"has {device_memory() / 1e9:,.1f} GB. Lower train.batch_size."
        )


def say(text: str) -> None:
    """Logs on the leader. `lipnets.fit` has no log unless its caller set one up, and must say it too."""
    if not hosts.is_leader():
        return
    if log.isEnabledFor(logging.INFO):
        log.info("%s", text)
    else:
        print(text, file=sys.stderr)


def introduce(task: Task, backend: str, workdir: Path, step: int, total_steps: int) -> None:
    if describe := getattr(getattr(task, "data", None), "describe", None):
        say(describe())
    devices = f"{jax.device_count()} x {jax.devices()[0].device_kind}"
    say(f"Training {task.summary} on {devices} ({backend} kernels).")
    if hosts.is_leader():
        log.info(
            "%s %s.", f"Resuming at step {step:,} of {total_steps:,} in" if step else "Writing to", workdir
        )
    if isinstance(task, ImageTask) and task.pruning:
        say(task.pruning.describe())
    if not isinstance(task, ImageTask) or step >= task.steps_per_epoch:
        return
    if task.config.model.width >= WIDE and task.initial is None:
        say(slow_start(len(task.data.class_names)))
    if hosts.is_leader():
        _warn_of_skew(task)
        _warn_of_overlap(task)


def _warn_of_skew(task: ImageTask) -> None:
    present, counts = np.unique(task.data.train.labels, return_counts=True)
    if counts.max() >= SKEWED * counts.min() and not task.config.train.balance:
        log.warning(
            "warning: the classes are skewed: %r has %s training examples and %r has %s. Training may give "
            "the rare ones up. To draw all classes equally often, set train.balance=true (in fit, "
            "balance=True).",
            *(task.data.class_names[present[counts.argmax()]], f"{counts.max():,}"),
            *(task.data.class_names[present[counts.argmin()]], f"{counts.min():,}"),
        )


def _warn_of_overlap(task: ImageTask) -> None:
    eps = task.config.eps
    found = separation.measure(task.data.train, eps)
    if found.constant < 1 and found.ceiling <= max(0.5, found.constant + HOPELESS * (1 - found.constant)):
        log.warning(
            "warning: eps %g is too large for this data: no classifier can certify more than %.1f%% of %s "
            "sampled training examples, and a constant answer certifies %.1f%%. Two examples of different "
            "classes within 2 * eps cannot both be certified, and the nearest such example is typically %.3g "
            "away. Choose an eps well below %.3g.",
            *(eps, 100 * found.ceiling, f"{found.examples:,}", 100 * found.constant),
            *(found.nearest, min(eps, found.nearest / 2)),
        )


def slow_start(classes: int) -> str:
    return (
        f"In the first steps the loss falls while accuracy stays at chance, {100 / classes:.2g}%. That is "
        "expected: the network starts with random logits, and first learns to shrink them. This takes the "
        f"cross-entropy down to that of an even guess, {math.log(classes):.2f}, and corrects no answer."
    )

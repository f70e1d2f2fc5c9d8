"""Before a run's first step: the check that it fits, and what it says of its data and devices."""

import contextlib
import logging
import math
import os
import sys
from pathlib import Path

import jax
from ml_collections import ConfigDict

from lipnets.errors import UserError
from lipnets.training import hosts, loop
from lipnets.training.task import Task

log = logging.getLogger(__name__)

MAX_STEPS = 2**31 - 1  # the state counts them in 32 bits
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


def check(task: Task, config: ConfigDict) -> None:
    """Refuses a run whose state and gradients alone cannot fit. One that prunes is largest at its start."""
    state = loop.template(task)
    parameters = sum(leaf.size for leaf in jax.tree.leaves(state.params))
    needed = sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves((state, state.params)))
    if needed > device_memory():
        raise UserError(
            f"A model of {parameters:,} parameters needs over {needed / 1e9:,.1f} GB to train, and a device "
            f"here has {device_memory() / 1e9:,.1f} GB. Lower model.width or model.depth."
            + (" model.fan_in does not help: training starts dense." if task.pruning else "")
        )
    _check_batch(task, config)
    steps = task.steps_per_epoch * config.train.epochs
    if steps > MAX_STEPS:
        raise UserError(f"The run has {steps:,} steps, past the limit of {MAX_STEPS:,}. Lower train.epochs.")


def _check_batch(task: Task, config: ConfigDict) -> None:
    needed = 4 * (config.model.width + task.example_size) * config.train.batch_size / jax.device_count()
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
    devices = f"{jax.device_count()} x {jax.devices()[0].device_kind}"
    say(f"Training {task.summary} on {devices} ({backend} kernels).")
    if hosts.is_leader():
        log.info(
            "%s %s.", f"Resuming at step {step:,} of {total_steps:,} in" if step else "Writing to", workdir
        )
    for line in task.introduction(step):
        say(line)

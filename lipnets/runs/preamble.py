"""What a run says before its first step: its data, its devices, and what to expect."""

import logging
import math
import sys
from pathlib import Path

import jax

from lipnets.tasks import Task
from lipnets.tasks.images import ImageTask
from lipnets.training import hosts

log = logging.getLogger(__name__)

WIDE = 2048  # from this width on, steps are slow enough for a user to watch the first ones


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
    if isinstance(task, ImageTask) and task.config.model.width >= WIDE and step < task.steps_per_epoch:
        say(slow_start(len(task.data.class_names)))


def slow_start(classes: int) -> str:
    return (
        f"In the first steps the loss falls while accuracy stays at chance, {100 / classes:.2g}%. That is "
        "expected: the network starts with random logits, and first learns to shrink them. This takes the "
        f"cross-entropy down to that of an even guess, {math.log(classes):.2f}, and corrects no answer."
    )

"""How long the rest of a run will take, from trial steps spread over its schedule.

A step's cost changes severalfold with p, and differently on each device, so it is measured and not modelled.
"""

import dataclasses
import time
from collections.abc import Callable
from typing import cast

import jax
import numpy as np

from lipnets.training import hosts, loop, strides
from lipnets.training.state import TrainState
from lipnets.training.task import Task

FEWEST_TRIALS, MOST_TRIALS, TRIAL_STEPS = 3, 24, 4
TRIAL_SECONDS, TRIAL_SHARE = 20, 0.01  # what trials beyond the fewest may take, and of the run's steps


@dataclasses.dataclass(frozen=True)
class Forecast:
    """`costs` holds the seconds a step takes in each of as many parts of `steps`."""

    steps: range
    costs: tuple[float, ...]
    edges: tuple[float, ...] = ()  # of the parts, if they are not equal

    def seconds(self, start: int, stop: int) -> float:
        edges = np.linspace(self.steps.start, self.steps.stop, len(self.costs) + 1)
        return float(np.diff(np.clip(self.edges or edges, start, stop)) @ self.costs)

    def describe(self, pause: int, steps_per_epoch: int) -> str:
        whole = self.seconds(self.steps.start, self.steps.stop)
        text = (
            f"Forecast: {duration(whole)} for {'the rest of the' if self.steps.start else 'the whole'} "
            f"schedule of {self.steps.stop:,} steps ({duration(whole / len(self.steps) * steps_per_epoch)} "
            "an epoch), without saving and evaluating."
        )
        return text if pause == self.steps.stop else f"{text} This run pauses at step {pause:,}."


def measure(task: Task, step: Callable, state: TrainState, steps: range, stride: int = 1) -> Forecast:
    """Times the compiled `step` at points of `steps`. It uses up `state`, so pass a spare one."""
    taken = range(steps.start, steps.start + min(stride, TRIAL_STEPS))
    batch = strides.batches(task, taken, stride)

    def trial(number: int) -> float:
        nonlocal state
        before = cast(jax.Array, state.step)
        counter = jax.device_put(np.full(before.shape, number, np.int32), before.sharding)
        began = time.perf_counter()
        state, _ = jax.block_until_ready(step(state.replace(step=counter), batch))
        return (time.perf_counter() - began) / len(taken)

    def trials(part: range, count: int) -> list[float]:
        return [trial(part[(2 * i + 1) * len(part) // (2 * count)]) for i in range(count)]

    def stage_costs(part: range) -> list[float]:
        trial(part.start)  # a first call is slow
        costs = trials(part, FEWEST_TRIALS)
        spare_steps = min(TRIAL_SHARE * len(part), TRIAL_SECONDS / len(stages) / np.mean(costs))
        affordable = min(MOST_TRIALS, spare_steps / len(taken))
        count = hosts.on_leader(lambda: int(affordable))  # steps are collective, so all must take as many
        return trials(part, count) if count >= 2 * FEWEST_TRIALS else costs

    stages, costs, edges = loop.stages(task, steps), [], [float(steps.start)]
    for part in stages:
        state = loop.ready_for(task, state, part.start)
        costs += (found := stage_costs(part))
        edges += np.linspace(part.start, part.stop, len(found) + 1)[1:].tolist()
    return Forecast(steps, tuple(costs), tuple(edges))


def duration(seconds: float) -> str:
    for unit, size in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:,.1f} {unit}"
    return f"{seconds:.0f} s" if seconds >= 10 else f"{seconds:.2g} s"

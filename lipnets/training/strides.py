"""Several steps in one call. On a CPU, Python takes a third as long to start a small step as the step takes.

The number of steps is an argument of the compiled loop, so a result never depends on where a call ends.
"""

import itertools
from collections.abc import Callable, Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from lipnets.training.state import TrainState
from lipnets.training.task import Task

MOST_STEPS, MOST_NUMBERS = 16, 2**23  # in a call, and in its batches
MOST_WORK = 2**32  # weights times examples in a call: about a second, so that Ctrl-C still answers
CACHE_LINE = 64


def longest(task: Task, parameters: int, batch_size: int) -> int:
    """1 on a GPU, which works while Python prepares its next step, and would stall at a loop's test."""
    if jax.default_backend() != "cpu" or jax.process_count() > 1 or not task.example_size:
        return 1
    fitting = min(MOST_WORK // max(1, parameters), MOST_NUMBERS // task.example_size) // batch_size
    return max(1, min(MOST_STEPS, fitting, task.steps_per_epoch))


def parts(stages: Iterable[range], steps_per_epoch: int, stride: int) -> Iterable[range]:
    """The steps of each call. None goes past the end of a stage or of an epoch."""
    for stage in stages:
        epochs = range(stage.start + 1 + -(stage.start + 1) % steps_per_epoch, stage.stop, steps_per_epoch)
        for start, stop in itertools.pairwise(itertools.chain([stage.start], epochs, [stage.stop])):
            yield from (range(at, min(at + stride, stop)) for at in range(start, stop, stride))


def batches(task: Task, steps: range, stride: int) -> Any:
    """The argument of a call that takes `steps`."""
    if stride == 1:
        return task.batch(steps.start)

    def room(like: np.ndarray) -> np.ndarray:
        # JAX copies an array unless it starts on a cache line. Unused places are never read.
        memory = np.empty(stride * like.nbytes + CACHE_LINE, np.uint8)
        shape = (len(like), stride, *like.shape[1:])
        return np.ndarray(shape, like.dtype, memory, -memory.ctypes.data % CACHE_LINE)

    block = None
    for place, batch in enumerate(map(task.batch, steps)):  # each is copied while it is in the cache
        block = block if place else jax.tree.map(room, batch)
        for to, leaf in zip(jax.tree.leaves(block), jax.tree.leaves(batch), strict=True):
            to[:, place] = leaf
    return np.full(jax.local_device_count(), len(steps), np.int32), block


def repeated(step: Callable, state: TrainState, given: Any) -> tuple[TrainState, Array]:
    """The state after the steps of `batches`, and the last one's readings: its loss, and a norm a layer."""
    count, block = given

    def one(index: Array, last: tuple[TrainState, Array]) -> tuple[TrainState, Array]:
        return step(last[0], jax.tree.map(lambda leaf: leaf[index], block))

    return lax.fori_loop(0, count, one, (state, jnp.zeros(1 + len(state.params))))

"""A step's batch: which examples it sees, and reading them ahead."""

import collections
import functools
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import numpy as np

S = TypeVar("S")
T = TypeVar("T")


def steps_per_epoch(examples: int, batch_size: int) -> int:
    """Whole batches only, so that one compiled step serves; each epoch leaves out other examples."""
    return max(1, examples // batch_size)


def batch_indices(seed: int, step: int, examples: int, batch_size: int) -> np.ndarray:
    """The global batch of a step. A data set smaller than a batch is repeated to fill it."""
    epoch, index = divmod(step, steps_per_epoch(examples, batch_size))
    return _shuffled(seed, epoch, examples).take(index * batch_size + np.arange(batch_size), mode="wrap")


@functools.lru_cache(maxsize=2)
def _shuffled(seed: int, epoch: int, examples: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch]).permutation(examples)


class Balanced:
    """Batches in which every class is as likely as any other. An epoch keeps its number of steps.

    Each class is dealt from its own shuffled pack, so a large class is seen in full over a few epochs.
    """

    def __init__(self, labels: np.ndarray, seed: int, batch_size: int) -> None:
        order = np.argsort(labels, kind="stable")
        self.members = np.split(order, np.flatnonzero(np.diff(labels[order])) + 1)
        self.seed, self.batch_size = seed, batch_size
        self.steps = steps_per_epoch(len(labels), batch_size)
        self._epoch = functools.lru_cache(maxsize=2)(self._dealt)

    def indices(self, step: int) -> np.ndarray:
        epoch, index = divmod(step, self.steps)
        return self._epoch(epoch)[index]

    def _dealt(self, epoch: int) -> np.ndarray:
        length, classes = self.steps * self.batch_size, len(self.members)
        rows = []
        for label, members in enumerate(self.members):
            # The run's n-th draw goes to class n % classes.
            first, last = (-((label - length * e) // classes) for e in (epoch, epoch + 1))
            for pack in range(first // len(members), -(-last // len(members))):
                dealt = np.random.default_rng([self.seed, pack, 1, label]).permutation(members)
                rows.append(dealt[max(0, first - pack * len(members)) : last - pack * len(members)])
        shuffled = np.random.default_rng([self.seed, epoch]).permutation(np.concatenate(rows))
        return shuffled.reshape(self.steps, self.batch_size)


def prefetch(read: Callable[[S], T], steps: Iterable[S], ahead: int = 4) -> Iterator[T]:
    """Yields `read(step)` in order, while threads read up to `ahead` later steps."""
    waiting: collections.deque[Future[T]] = collections.deque()
    with ThreadPoolExecutor(2) as pool:
        for step in steps:
            waiting.append(pool.submit(read, step))
            if len(waiting) > ahead:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()

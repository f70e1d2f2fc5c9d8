"""Evaluation in fixed, padded blocks, so that a result never depends on the batch around it."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import flax.linen as nn
import jax
import numpy as np

from lipnets import forking

CHUNK, CHUNK_BYTES = 1024, 2**26  # the most examples, and the most of their bytes, held in memory at once
BLOCK_BYTES = 2**24  # of the inputs of one compiled call


def rows_within(budget: int, row_bytes: int, most: int) -> int:
    """A power of two, so that blocks divide chunks: at least 1, and otherwise within `budget` and `most`."""
    return min(most, 1 << max(1, budget // max(1, row_bytes)).bit_length() - 1)


def bytes_per_row(array: np.ndarray) -> int:
    return array.itemsize * math.prod(array.shape[1:])


def chunks(count: int, row_bytes: int = 0) -> Iterator[slice]:
    """Consecutive slices over `count` examples of `row_bytes` each; one empty slice if there are none."""
    size = rows_within(CHUNK_BYTES, row_bytes, CHUNK)
    return (slice(start, min(start + size, count)) for start in range(0, max(count, 1), size))


def fair_sample(count: int, limit: int | None) -> np.ndarray:
    """At most `limit` of `count` rows, in order. Files are often sorted, so the first ones would mislead."""
    return np.sort(np.random.default_rng(0).permutation(count)[:limit])


def pad_rows(array: np.ndarray, rows: int) -> np.ndarray:
    """Repeats the last row up to `rows`: the CPU kernels skip such copies, and zeros would slow a search."""
    if len(array) == 0:
        return np.zeros((rows, *array.shape[1:]), array.dtype)
    return array[np.minimum(np.arange(rows), len(array) - 1)]


class _ByIdentity:
    """Lets jit take a module with list fields, such as Flax's own `Sequential`, as a static argument."""

    def __init__(self, model: nn.Module) -> None:
        self.apply, self.bind = model.apply, model.bind


def is_hashable(model: nn.Module) -> bool:
    try:
        hash(model)
    except TypeError:
        return False
    return True


class Evaluator:
    """A model with its variables on each local device, which take blocks in turn.

    recompile: use nothing that was compiled for an equal model, which may have computed something else.
    """

    def __init__(self, model: nn.Module, variables: Any, recompile: bool = False) -> None:
        self.model = model
        self._static = model if is_hashable(model) and not recompile else _ByIdentity(model)
        # The rounding analysis covers CPUs and GPUs, so other accelerators leave this to the host.
        platform = jax.default_backend() if jax.default_backend() in ("cpu", "gpu") else "cpu"
        self.devices = jax.local_devices(backend=platform)
        self.block = 64 if platform == "cpu" else 256
        self.variables = jax.device_put(variables, self.devices[0])
        self._copies = {self.devices[0]: self.variables}

    def map(self, function: Callable[..., Any], *arrays: np.ndarray, **static: Any) -> Any:
        """Joins `function(model, variables, *block, **static)` over blocks of rows, as NumPy arrays."""
        forking.check()
        count, results = len(arrays[0]), []
        size = rows_within(BLOCK_BYTES, bytes_per_row(arrays[0]), self.block)
        for index, start in enumerate(range(0, max(count, 1), size)):
            device = self.devices[index % len(self.devices)]
            if device not in self._copies:
                self._copies[device] = jax.device_put(self.variables, device)
            block = [pad_rows(array[start : start + size], size) for array in arrays]
            results.append(function(self._static, self._copies[device], *block, **static))
        return jax.tree.map(lambda *parts: np.concatenate(parts)[:count], *results)

    def logits(self, x: np.ndarray) -> np.ndarray:
        return self.map(_logits, x)


@jax.jit(static_argnums=0)
def _logits(model: nn.Module, variables: Any, x: jax.Array) -> Any:
    return model.apply(variables, x)

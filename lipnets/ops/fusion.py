"""Keeping XLA's CPU compiler from fusing work on images into loops that handle one pixel at a time."""

from collections.abc import Callable

from jax import Array, lax


def unfused(change: Callable[..., Array], *arrays: Array) -> Array:
    """`change(*arrays)`, in a loop of its own on a CPU. Other devices see only `change`."""

    # XLA removes a barrier before it fuses, but it never fuses across a branch.
    def apart(*arrays: Array) -> Array:
        return lax.cond(lax.optimization_barrier(True), change, change, *arrays)

    return lax.platform_dependent(*arrays, cpu=apart, default=change)

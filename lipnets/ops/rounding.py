"""The weights of a sort neuron, and how far float32 can move its output."""

import numpy as np
from jax import Array
from jax import numpy as jnp

from lipnets.neuron import geometric_weights
from lipnets.ops.interval import TINY, UNIT, Interval

MAX_K = 2**20  # keeps the relative error below 1/8, as `widen` assumes


def effective_k(rho: float, k: int, d_in: int) -> int:
    """How many of the largest distances have a weight."""
    return 1 if rho == 0 else min(k, d_in)


def sort_weights(rho: float, k: int, d_in: int) -> np.ndarray:
    return geometric_weights(rho, min(k, d_in))


def sort_rounding(rho: float, k: int, d_in: int) -> float:
    """An r with `|float32 sort_distance - exact| <= r * exact + TINY`, in any order of summation.

    The i-th largest rounded distance is the rounded i-th largest distance, since rounding is monotone.
    All terms are positive, and each meets at most k + 2 roundings: the subtraction, the weight, the product
    and k - 1 additions. One more covers the float64 error of the weights, and weights that underflow.
    Flushing denormals moves each of at most 2k + 3 numbers by under 2^-126, which TINY covers.
    A plain maximum rounds once.

    Args:
        rho: As in `sort_distance`.
        k: As in `sort_distance`.
        d_in: How many inputs a neuron reads: for a sparse one, its fan-in.

    Example:
        >>> from lipnets import ops
        >>> round(ops.sort_rounding(0.3, 10, 784) * 2**24)
        13
    """
    k = effective_k(rho, k, d_in)
    return UNIT if k == 1 else (k + 3) * UNIT / (1 - (k + 3) * UNIT)


def widen(lower: Array, upper: Array, r: float) -> Interval:
    """Turns a kernel's bounds into ones that hold for the exact value and for every float32 evaluation.

    The computed bounds are within `r * bound + TINY` of the exact bounds, and any evaluation inside the box
    is as close to its exact value. So it lies between `lower (1 - r) / (1 + r) - 2 TINY` and
    `upper (1 + r) / (1 - r) + 3 TINY`. The factor `1 + 5 UNIT` and the fourth TINY pay for the three
    roundings below: the constant, the product and the sum.
    """
    factor = (1 + r) / (1 - r) * (1 + 5 * UNIT)
    # An overflow says nothing about the exact value, which is finite.
    lower = jnp.where(jnp.isinf(lower), 0, lower)
    return Interval(
        jnp.maximum(lower * np.float32(1 / factor) - np.float32(4 * TINY), 0),
        upper * np.float32(factor) + np.float32(4 * TINY),
    )

"""The paper's schedules, as functions of the fraction of the run that is done."""

import jax.numpy as jnp
import numpy as np
from jax import Array

# The exponents whose powers are short chains of multiplications: 4, 5, 6 or 7 times a power of two.
ROUNDED_P = np.array([1, 2, 3, *(m << e for e in range(9) for m in (4, 5, 6, 7))], np.float32)


def ramp(done: Array | float, start: float, end: float) -> Array:
    """0 until `start`, rising linearly to 1 at `end`.

    Args:
        done: the fraction of the run that is done.
        start: the fraction at which the ramp begins.
        end: the fraction at which it ends.

    Example:
        >>> float(lipnets.training.ramp(0.5, start=0.25, end=0.75))
        0.5
    """
    return jnp.clip((done - start) / max(end - start, 1e-9), 0, 1)


def exponent(ramped: Array | float, first: float, last: float, rounded: bool = False) -> Array:
    """The p of the Lp norms that stand in for maxima: geometric over the ramp, and infinite after it.

    Args:
        ramped: one value of `ramp`.
        first: p before the ramp.
        last: p at its end.
        rounded: round p to 4, 5, 6 or 7 times a power of two, whose powers are fastest.

    Example:
        >>> [float(lipnets.training.exponent(ramped, 8, 512)) for ramped in (0.0, 0.5, 1.0)]
        [8.0, 64.0, inf]
    """
    p: Array | float = first * (last / first) ** ramped
    if rounded:
        p = jnp.asarray(ROUNDED_P)[jnp.abs(jnp.log(ROUNDED_P / p)).argmin()]
    return jnp.where(ramped >= 1, jnp.inf, p)


def mixing(ramped: Array | float, lambda0: float, ratio: float = 0.01) -> Array | float:
    """The cross-entropy's weight, lambda: geometric over the ramp.

    Args:
        ramped: a value of `ramp`.
        lambda0: the weight before the ramp.
        ratio: the weight after the ramp, over `lambda0`.

    Example:
        >>> lipnets.training.mixing(0.5, lambda0=2.0)
        0.2
    """
    return lambda0 * ratio**ramped


def warmup(done: Array | float, end: float) -> Array:
    """The share of eps that a head trains on: a quartic over 40% of the warm-up, then its tangent up to 1.

    Args:
        done: the fraction of the run that is done.
        end: the fraction at which the warm-up ends; 0 for none.

    Example:
        >>> [round(float(lipnets.training.warmup(done, end=0.5)), 2) for done in (0.0, 0.2, 0.5)]
        [0.0, 0.14, 1.0]
    """
    bend, r = 0.4, ramp(done, 0.0, end) if end else jnp.ones_like(done)
    unit = 1 / ((4 - 3 * bend) * bend**3)
    return jnp.where(r < bend, unit * r**4, 1 - 4 * unit * bend**3 * (1 - r))

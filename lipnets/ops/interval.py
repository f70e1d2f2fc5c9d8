"""Intervals, and the float32 error model behind every bound (see docs/architecture.md).

Slack is always an explicit term, because XLA simplifies compensated arithmetic such as `(a + c) - c` away.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

UNIT = 2.0**-24  # the relative error of one float32 rounding
TINY = 2.0**-100  # covers 2**26 results or operands flushed to zero


class Interval(NamedTuple):
    """Entrywise bounds, `lower <= x <= upper`. It is a pytree, and unpacks as a pair.

    Args:
        lower: The least value of each entry.
        upper: The greatest, in the same shape.

    Example:
        >>> from lipnets.ops import Interval
        >>> lower, upper = Interval(jnp.array([-3.0, 1.0]), jnp.array([2.0, 4.0]))
        >>> (upper - lower).tolist()
        [5.0, 3.0]
    """

    lower: Array
    upper: Array

    @property
    def size(self) -> Array:
        """The largest magnitude in each entry's range.

        Example:
            >>> from lipnets.ops import Interval
            >>> Interval(jnp.array([-3.0, 1.0]), jnp.array([2.0, 4.0])).size.tolist()
            [3.0, 4.0]
        """
        return jnp.maximum(jnp.abs(self.lower), jnp.abs(self.upper))


def roundoff(size: Array, steps: int) -> Array:
    """Bounds the error of `steps` roundings of values that are at most `size` in magnitude.

    It allows one step more, which pays for the rounding of this very expression.

    Args:
        size: A bound on the magnitude of every intermediate result.
        steps: The number of float32 operations that one result passes through.

    Example:
        >>> from lipnets.layers import roundoff
        >>> third = np.float32(1) / np.float32(3)
        >>> abs(float(third) - 1 / 3) <= float(roundoff(third, steps=1))
        True
    """
    spent = (steps + 1) * UNIT
    return (spent / (1 - spent) if spent < 0.5 else jnp.inf) * size + TINY


def enclose(lower: Array, upper: Array, error: Array) -> Interval:
    """Widens bounds computed in float32 so that they hold for exact and float32 results alike.

    The error is paid three times: for computing the bounds, for the forward pass, and for widening.

    Args:
        lower: The lower bounds, as computed.
        upper: The upper bounds, as computed.
        error: A bound on one evaluation's rounding error, and at least one rounding of the bounds.

    Example:
        >>> from lipnets.layers import enclose, roundoff
        >>> from lipnets.ops import Interval
        >>> box = Interval(jnp.array([1.0]), jnp.array([2.0]))
        >>> thirds = enclose(box.lower / 3, box.upper / 3, roundoff(box.size, steps=2))
        >>> float(thirds.lower[0]) < 1 / 3 and 2 / 3 < float(thirds.upper[0])
        True
    """
    return Interval(lower - 3 * error, upper + 3 * error)


def around(center: Array, radius: Array) -> Interval:
    """A box that holds the real ball around `center`, and every float32 rounding of its points."""
    return enclose(center - radius, center + radius, roundoff(jnp.abs(center) + radius, 1))

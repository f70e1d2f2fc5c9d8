"""ERNN's composite Weibull activation, mended so that its slope is bounded."""

from numbers import Integral, Real
from typing import Any, ClassVar

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from lipnets.errors import UserError
from lipnets.layers.activations import relative_error
from lipnets.layers.base import Batch, Increasing, Mode

OFFSET = 0.125  # delta / lambda: each distribution function starts here, past its infinite slope at 0
ALPHAS, LOG_SCALES, SLOPES, MAX_TERMS = (2.0**-7, 1.0), (-4.0, 4.0), (2.0**-7, 2.0**7), 64
SATURATED = 16.0  # beyond this exponent a term equals its limit in any precision
# Every step below is well conditioned until the term saturates. The measured error is under 16 roundings.
STEPS = 1024


def weibull(z: Any, terms: Any, slope: float, xp: Any = jnp) -> Any:
    """`sum_t (F_t(K max(z - mu_t, 0) + delta_t) - F_t(delta_t)) / sum_t F_t'(delta_t)`, in `xp`.

    `F_t(u) = 1 - exp(-(u / lambda_t)^alpha_t)` is concave for `alpha_t <= 1`, so a term is steepest
    at its start, and the sum's slope is at most K. `terms` holds the rows alpha, log lambda and mu.
    """
    terms = terms.reshape(3, -1, *[1] * z.ndim)
    alpha, delta = xp.clip(terms[0], *ALPHAS), OFFSET * xp.exp(xp.clip(terms[1], *LOG_SCALES))
    start = OFFSET**alpha
    growth = alpha * xp.log1p(xp.maximum(z[None] - terms[2], 0) * (slope / delta))
    # The difference of two distribution functions, in a form that does not cancel next to mu.
    rise = -xp.expm1(-start * xp.expm1(xp.minimum(growth, SATURATED)))
    return (xp.exp(-start) * rise).sum(axis=0) / (alpha * start * xp.exp(-start) / delta).sum()


class Weibull(Increasing):
    """A sum of `terms` Weibull distribution functions with learned shapes, of slope at most `slope`.

    Args:
        slope: the Lipschitz constant, the paper's K.
        terms: the number of distribution functions.

    Example:
        >>> layer = lipnets.layers.Weibull(slope=2.0)
        >>> layer.init_with_output(jax.random.key(0), np.zeros((5, 3)))[0].shape
        (5, 3)
    """

    slope: float = 1.0
    terms: int = 5
    norm: ClassVar[str] = "any"

    def __post_init__(self) -> None:
        if not (isinstance(self.slope, Real) and SLOPES[0] <= self.slope <= SLOPES[1]):
            raise UserError(f"The slope K must lie between 1/128 and 128; got {self.slope!r}.")
        if not (isinstance(self.terms, Integral) and 1 <= self.terms <= MAX_TERMS):
            raise UserError(f"A Weibull activation has 1 to {MAX_TERMS} terms; got {self.terms!r}.")
        super().__post_init__()

    @nn.compact
    def forward(self, x: Batch, mode: Mode) -> Batch:
        def initial(key: Array) -> Array:
            ones = jnp.ones(self.terms, jnp.float32)
            return jnp.stack([0.5 * ones, 2 * ones, jnp.linspace(-0.1, 0, self.terms, dtype=jnp.float32)])

        return weibull(x, self.param("terms", initial), float(self.slope))

    def rounding(self, size: Batch) -> Batch:
        shift = jnp.abs(self.get_variable("params", "terms")[2]).max()
        return relative_error(max(1.0, self.slope) * (size + shift), STEPS)

    def lipschitz(self) -> float:
        return float(self.slope)

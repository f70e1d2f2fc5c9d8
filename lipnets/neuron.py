"""SortNet's neuron (Zhang et al. 2022), for one example `x` and one row of weights `w`.

These functions are the definition. The plain back end maps them over a batch, and every kernel is tested
against them. The paper writes `x + b` where we write `x - w`.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

__all__ = ["masked_lp", "masked_max", "sort_neuron"]

INFINITE_P = 2.0**24  # from here on a p-norm is the maximum, to within a few roundings


def sort_neuron(x: ArrayLike, w: ArrayLike, rho: float, k: int = 10) -> Array:
    """Inference, by equation 7: `sum_i c_i d_(i)`, where `d_(1) >= d_(2) >= ...` are the sorted `|x - w|`.

    The weights `c` fall by the factor `rho`, end after `k` and sum to 1, so the neuron is 1-Lipschitz.

    Example:
        >>> round(lipnets.neuron.sort_neuron(np.float32([3, -6, 1]), np.zeros(3), rho=0.5, k=2).item(), 4)
        5.0
    """
    return ranked_sum(distances(x, w), geometric_weights(rho, min(k, np.size(w))))


def masked_max(x: ArrayLike, w: ArrayLike, keep: ArrayLike) -> Array:
    """Training, by equation 8: `max_i s_i |x_i - w_i|`, where `s` is `keep`. It is 0 if nothing is kept.

    If each input is dropped with probability rho, its mean over the masks is the sort neuron times
    `1 - rho^k`, on k inputs (Proposition 4.4). So training needs no sorting.

    Example:
        >>> lipnets.neuron.masked_max(np.float32([3, -6, 1]), np.zeros(3), [True, False, True]).item()
        3.0
    """
    return _maximum(distances(x, w, keep))


def masked_lp(x: ArrayLike, w: ArrayLike, keep: ArrayLike, p: ArrayLike) -> Array:
    """`(sum_i s_i |x_i - w_i|^p)^(1/p)`: `masked_max` with a gradient for every input (Appendix E).

    `p` is a setting: it gets no gradient.

    Example:
        >>> round(lipnets.neuron.masked_lp(np.float32([3, 9, 4]), np.zeros(3), [True, False, True], 2).item())
        5
    """
    return _norm(distances(x, w, keep), jnp.minimum(p, INFINITE_P))


def geometric_weights(rho: float, k: int) -> np.ndarray:
    """`(1 - rho) rho^i / (1 - rho^k)`, by a formula that does not cancel near rho = 1."""
    powers = float(rho) ** np.arange(k if rho else 1, dtype=np.float64)
    return (powers / powers.sum()).astype(np.float32)


def distances(x: ArrayLike, w: ArrayLike, keep: ArrayLike = True) -> Array:
    return _absolute(jnp.where(jnp.asarray(keep), jnp.asarray(x) - jnp.asarray(w), 0))


def ranked_sum(d: Array, c: ArrayLike) -> Array:
    """The largest entries of `d`, weighted by `c`. Among equal entries the first ranks highest."""
    return _maximum(d) if np.size(c) == 1 else jnp.sum(c * lax.top_k(d, np.size(c))[0])


@jax.custom_jvp
def _norm(d: Array, p: Array) -> Array:
    scale = _scale(d)
    return scale * _power(_power(d / scale, p).sum(), 1 / p)


def _slopes(d: Array, p: Array) -> Array:
    """The norm's gradient. JAX's own would multiply by the scale first, and underflow on small numbers."""
    t = d / _scale(d)
    return _power(t, p - 1) * _power((_power(t, p - 1) * t).sum(), 1 / p - 1)


def _scale(d: Array) -> Array:
    """Powers are taken of `d` over its largest entry, so that none overflows."""
    return lax.stop_gradient(jnp.clip(d.max(), 2.0**-126, 2.0**126))


def _power(t: Array, p: Array) -> Array:
    """t^p, with no gradient at 0. On a CPU, XLA vectorises exp and log but not `**`."""
    return jnp.where(t == 0, 0, jnp.exp(p * jnp.log(jnp.where(t == 0, 1, t))))


# As in the kernels, a distance of 0 has no gradient, and the first of equal maxima gets all of it.
_absolute, _maximum = jax.custom_jvp(lambda t: jnp.abs(t)), jax.custom_jvp(lambda d: d.max())
_absolute.defjvps(lambda dt, _, t: dt * jnp.sign(t))
_maximum.defjvps(lambda dd, _, d: jnp.where(jnp.arange(len(d)) == d.argmax(), dd, 0).sum())
_norm.defjvps(lambda dd, _, d, p: (dd * _slopes(d, p)).sum(), None)

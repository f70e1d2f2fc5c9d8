"""A linear relaxation of a Dense, tanh, Dense head over the backbone's intervals.

With `lam = W2[label] - W2[j]` and any slopes `alpha`, each hidden unit's term splits as

    lam tanh(h) = lam alpha h + lam (tanh(h) - alpha h).

The first parts are linear in the features, so they cancel where intervals would add up. The second
is minimised exactly over the unit's interval. Every `alpha` gives a true bound: the device searches
for good ones in float32, and the host evaluates the bound for them in float64.
"""

from collections.abc import Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from lipnets.batched import BLOCK_BYTES, Evaluator, bytes_per_row, chunks, pad_rows, rows_within
from lipnets.layers import Dense, LipschitzDense, Tanh, sequence
from lipnets.layers.base import Layer, flatten
from lipnets.ops.interval import Interval

SEARCH_STEPS = 8
HOST_BLOCK = 32  # a fixed shape keeps the host's last bits independent of the batch


def applies(layers: Sequence[Layer]) -> bool:
    """Exact classes only: a user's subclass may compute anything."""
    kinds = [Dense if type(layer) is LipschitzDense else type(layer) for layer in layers[-3:]]
    return kinds == [Dense, Tanh, Dense]


def relaxed_minimum(xp: Any, lam: Any, alpha: Any, w1: Any, b1: Any, features: Any, hidden: Any) -> Any:
    """A lower bound on `lam . tanh(W1 x + b1)` for each row; `xp` is `numpy` or `jax.numpy`."""
    # tanh(h) - alpha h is stationary where cosh(h)**-2 = alpha.
    turn = xp.arccosh(1 / xp.sqrt(lax.stop_gradient(alpha) if xp is jnp else alpha))
    rest = xp.inf
    for h in (*hidden, xp.clip(turn, *hidden), xp.clip(-turn, *hidden)):
        rest = xp.minimum(rest, lam * (xp.tanh(h) - alpha * h))
    slope = (lam * alpha) @ w1
    linear = xp.minimum(slope * features[0], slope * features[1]).sum(axis=1)
    return linear + (rest + lam * alpha * b1[None]).sum(axis=1)


@jax.jit(static_argnums=0)
def _search(
    model: nn.Module, variables: Any, lower: Array, upper: Array, labels: Array, rivals: Array
) -> tuple[Array, Interval, Array]:
    """Good slopes, the hidden intervals, and the most that the head's rounding can cost."""
    first, tanh, last = sequence.flat(model.bind(variables).layers)[-3:]
    (w1, b1), (w2, _) = first.affine(), last.affine()
    features = Interval(flatten(lower), flatten(upper))
    hidden = first.bounds(features)
    lam, width = w2[labels] - w2[rivals], hidden.upper - hidden.lower
    steepest = jnp.cosh(jnp.clip(0.0, *hidden)) ** -2
    flattest = jnp.cosh(hidden.size) ** -2

    def ascend(carry: tuple[Array, Array, Array], rate: Array) -> tuple[tuple[Array, Array, Array], None]:
        alpha, best, best_bound = carry
        bound, pullback = jax.vjp(lambda a: relaxed_minimum(jnp, lam, a, w1, b1, features, hidden), alpha)
        best = jnp.where((bound > best_bound)[:, None], alpha, best)
        direction = pullback(jnp.ones_like(bound))[0] / (jnp.abs(lam) * width + 1e-30)
        alpha = jnp.clip(alpha + rate * (steepest - flattest) * direction, flattest, steepest)
        return (alpha, best, jnp.fmax(bound, best_bound)), None

    chord = (jnp.tanh(hidden.upper) - jnp.tanh(hidden.lower)) / width
    start = (jnp.clip(chord, flattest, steepest), jnp.zeros_like(chord), jnp.full_like(chord[:, 0], -jnp.inf))
    # Any slopes are sound, but TF32 would make a GPU find worse ones than a CPU.
    with jax.default_matmul_precision("highest"):
        alpha = lax.scan(ascend, start, 0.7 ** jnp.arange(SEARCH_STEPS, dtype=jnp.float32))[0][1]
    alpha = jnp.clip(jnp.nan_to_num(alpha), 0, 1)

    # Twice each error is needed: for the forward pass and for the rounded matrices. The third
    # pays for this sum and for the host's float64.
    per_unit = jnp.abs(lam) * (alpha * first.rounding(features.size) + tanh.rounding(jnp.ones_like(lam)))
    per_logit = last.rounding(tanh.bounds(hidden).size)
    pair = jnp.take_along_axis(per_logit, jnp.stack([labels, rivals], axis=1), axis=1)
    return alpha, hidden, 3 * (per_unit.sum(axis=1) + pair.sum(axis=1))


class Crown:
    """Bounds single logit differences of one model."""

    def __init__(self, evaluator: Evaluator, layers: Sequence[Layer]) -> None:
        self.evaluator = evaluator
        self.w1, self.b1, self.w2, self.b2 = (
            np.asarray(array, float) for layer in (layers[-3], layers[-1]) for array in layer.affine()
        )

    def gaps(
        self, features: Interval, labels: np.ndarray, rows: np.ndarray, rivals: np.ndarray
    ) -> np.ndarray:
        """Lower bounds on `logit[label] - logit[rival]` for each pair of an example's row and a rival."""
        out, row_bytes = np.empty(len(rows)), bytes_per_row(np.asarray(features.lower))
        size = rows_within(BLOCK_BYTES, 2 * row_bytes, HOST_BLOCK)
        for part in chunks(len(rows), row_bytes):
            lower, upper = (np.asarray(side)[rows[part]] for side in features)
            pairs = (lower, upper, labels[rows[part]], rivals[part].astype(np.int32))
            alpha, hidden, slack = self.evaluator.map(_search, *pairs)
            for start in range(0, len(alpha), size):
                block = slice(start, start + size)
                bound = self._verify(*(pad_rows(a[block], size) for a in (*pairs, alpha, *hidden)))
                out[part][block] = bound[: len(alpha[block])] - slack[block]
        return out

    def _verify(
        self, lower: np.ndarray, upper: np.ndarray, labels: np.ndarray, rivals: np.ndarray, *rest: np.ndarray
    ) -> np.ndarray:
        alpha, *hidden = (array.astype(float) for array in rest)
        features = [side.reshape(len(side), -1).astype(float) for side in (lower, upper)]
        lam = self.w2[labels] - self.w2[rivals]
        with np.errstate(divide="ignore", invalid="ignore"):
            bound = relaxed_minimum(np, lam, alpha, self.w1, self.b1, features, hidden)
        return bound + self.b2[labels] - self.b2[rivals]

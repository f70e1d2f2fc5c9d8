"""ERNN's affine layer, whose weight is the orthonormal matrix nearest to its parameter (Theorem 4)."""

import math

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from lipnets.errors import UserError
from lipnets.layers import dense
from lipnets.layers.base import flatten
from lipnets.layers.constrained import unit_rows, unit_rows_steps
from lipnets.ops.interval import roundoff
from lipnets.ops.sparse_rows import SparseRows

CONSTRAINTS = ("2", "inf", "none")
STEPS = 11
RIDGE = 1e-5  # keeps the inverse square root, and so the gradients, finite at any rank
MAX_STRETCH = 1.67  # at sqrt(3), a step would send the largest singular value to 0


def _times(a: Array, b: Array) -> Array:
    return jnp.matmul(a, b, precision=lax.Precision.HIGHEST)


def _row_sum(a: Array) -> Array:
    return jnp.abs(a).sum(axis=1).max()


def _stretches(steps: int) -> np.ndarray:
    """The scalings of Chen and Chow (2014), which lift the least singular value fastest."""
    least, stretches = math.sqrt(RIDGE), []
    for _ in range(steps):
        stretches.append(min(MAX_STRETCH, math.sqrt(3 / (1 + least + least**2))))
        least = min(s * (3 - s**2) / 2 for s in (stretches[-1] * least, stretches[-1]))
    return np.array(stretches, np.float32)


def polar(w: Array, steps: int = STEPS) -> Array:
    """`w (w.T w)^(-1/2)`, or its analogue for a wide `w`. Its L2 norm is at most 1, converged or not.

    Newton-Schulz steps run on the small Gram matrix, so their cost does not grow with the long side.
    One last step on the matrix itself removes the error that the Gram matrix's rounding left.
    """
    if w.shape[0] < w.shape[1]:
        return polar(w.T, steps).T
    top = lax.stop_gradient(jnp.abs(w).max())
    w = w / jnp.where(top > 2.0**-100, top, 1)
    gram, eye = _times(w.T, w), jnp.eye(w.shape[1], dtype=w.dtype)
    size = lax.stop_gradient(jnp.maximum(jnp.minimum(_row_sum(gram), jnp.linalg.norm(gram)), 1))

    def step(state: tuple[Array, Array], stretch: Array) -> tuple[tuple[Array, Array], None]:
        root, rest = state
        factor = stretch * (1.5 * eye - 0.5 * stretch**2 * rest)
        return (_times(root, factor), _times(factor, _times(rest, factor))), None

    (root, _), _ = lax.scan(step, (eye, gram / size + RIDGE * eye), jnp.asarray(_stretches(steps)))
    q = _times(w, root * lax.rsqrt(size))
    q = _times(q, 1.5 * eye - 0.5 * _times(q.T, q))
    return q / norm_bound(lax.stop_gradient(q))


def norm_bound(q: Array) -> Array:
    """An upper bound, never below 1, on a tall matrix's L2 norm. It is tight near an orthonormal one.

    Each eigenvalue of `G = q.T q` obeys `l^2 - l <= |G^2 - G|`, which the largest row sum bounds.
    Rounding moves G by at most its relative error times its trace. The spare roundings pay for
    a GPU's approximate square roots, for dividing `q` by the bound, and for scaling it.
    """
    rows, columns = q.shape
    gram = dense.product(q.T, q.T)
    gram = jnp.maximum(gram, gram.T)
    defect, size = _row_sum(_times(gram, gram) - gram), _row_sum(gram)
    defect += roundoff(defect + size**2 + size, 2 * columns + 8)
    trace = jnp.trace(gram)
    trace += roundoff(trace, columns + 2 * dense.depth(rows))
    bound = jnp.sqrt((1 + jnp.sqrt(1 + 4 * defect)) / 2 + roundoff(trace, dense.depth(rows) + 16))
    return bound + roundoff(bound, 16)


class PolarDense(nn.Module):
    """`x @ W + bias` on flattened examples or `SparseRows`, Lipschitz with the constant `gain`.

    It is no `Layer`: no bound ties the float32 iteration to the exact polar factor. Certificates
    are proved from the matrix that `affine` returns.

    Args:
        features: the number of outputs.
        constraint: "2" makes W orthonormal. "inf" then also cuts each output's L1 norm to 1, since an
            orthonormal matrix can stretch the L-infinity norm. "none" leaves W free.
        gain: a factor on W.

    Example:
        >>> layer = lipnets.layers.PolarDense(2)
        >>> w, bias = layer.bind(layer.init(jax.random.key(0), np.zeros((5, 3)))).affine()
        >>> np.allclose(w.T @ w, np.eye(2), atol=1e-3)
        True
    """

    features: int
    constraint: str = "2"
    gain: float = 1.0

    def affine(self) -> tuple[Array, Array]:
        """The effective matrix, [inputs, features], and the bias."""
        w: Array = self.get_variable("params", "weight")
        if self.constraint != "none":
            w = polar(w)
        if self.constraint == "inf":
            w = unit_rows(w.T).T * (1 - roundoff(jnp.float32(1), unit_rows_steps(len(w)) + 4))
        return w * self.gain, self.get_variable("params", "bias")

    @nn.compact
    def __call__(self, x: Array | SparseRows) -> Array:
        if self.constraint not in CONSTRAINTS:
            raise UserError(
                f"The constraint must be one of {', '.join(CONSTRAINTS)}; got {self.constraint!r}."
            )
        x = x if isinstance(x, SparseRows) else flatten(jnp.asarray(x, jnp.float32))
        # Small where there are many inputs: one that training never sees keeps its initial noise.
        initial = nn.initializers.normal(x.shape[1] ** -0.5)
        self.param("weight", initial, (x.shape[1], self.features), jnp.float32)
        self.param("bias", nn.initializers.zeros, (self.features,), jnp.float32)
        w, b = self.affine()
        return (x @ w if isinstance(x, SparseRows) else _times(x, w)) + b[None]

"""The public operations: argument checks, then one jitted call to a back end."""

from functools import partial
from numbers import Integral, Real
from typing import Any, NoReturn

import jax
import numpy as np
from jax import Array
from jax import numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Float, Int

from lipnets.errors import UserError
from lipnets.ops import derivatives, sharding
from lipnets.ops.dispatch import ByPlatform, choose, run
from lipnets.ops.interval import Interval
from lipnets.ops.rounding import MAX_K, effective_k, sort_rounding, sort_weights, widen


def lp_distance(
    x: Float[ArrayLike, "batch d_in"],
    w: Float[ArrayLike, "d_out d_in"],
    p: ArrayLike,
    *,
    keep_in: Int[ArrayLike, "groups kept_in"] | None = None,
    keep_out: Int[ArrayLike, "groups kept_out"] | None = None,
    group_size: int = 32,
    backend: str | None = None,
) -> Float[Array, "batch d_out"]:
    """`y[b, o] = (sum_j |x[b, j] - w[o, j]|^p)^(1/p)`, differentiable in x and w.

    A row of x or w that holds a NaN or an inf gives NaN in all its kept outputs.

    Args:
        x: The samples.
        w: The neurons' weights.
        p: At least 1. May be traced, and may be inf; then the lowest index among ties gets the gradient.
        keep_in: For each group, the inputs that count, in any order.
        keep_out: Likewise, the outputs to compute. The others are 0 and get no gradient.
        group_size: How many consecutive rows of x form a group. The last group may be shorter.
        backend: "xla", "cpu", "cuda", or None for the best one on the device that runs the computation.

    Example:
        >>> from lipnets import ops
        >>> x, w = jnp.array([[3.0, 4.0]]), jnp.zeros((1, 2))
        >>> [round(ops.lp_distance(x, w, p).item(), 4) for p in (1, 2, np.inf)]
        [7.0, 5.0, 4.0]
    """
    return _lp_distance(_matrices(x=x, w=w), p, keep_in, keep_out, group_size, choose(backend, "lp_distance"))


def sort_distance(
    x: Float[ArrayLike, "batch d_in"],
    w: Float[ArrayLike, "d_out d_in"],
    rho: float,
    *,
    k: int = 10,
    backend: str | None = None,
) -> Float[Array, "batch d_out"]:
    """`y[b, o] = sum_i c_i d_(i)` over the k largest of `d = |x[b] - w[o]|`, differentiable in x and w.

    Among equal distances the lowest index ranks first, and a distance of 0 has no gradient.
    A row of x or w that holds a NaN or an inf gives NaN in all its outputs.

    Args:
        x: The samples.
        w: The neurons' weights.
        rho: In [0, 1), and not traced. The weights `c_i` fall as `rho^i` and sum to 1, so 0 is the maximum.
        k: How many distances have a weight. It is capped at `d_in`.
        backend: As in `lp_distance`.

    Example:
        >>> from lipnets import ops
        >>> x, w = jnp.array([[3.0, -6.0, 1.0]]), jnp.zeros((1, 3))
        >>> round(ops.sort_distance(x, w, rho=0.5, k=2).item(), 4)  # (2 * 6 + 3) / 3
        5.0
    """
    return _sort_distance(_matrices(x=x, w=w), rho, k, choose(backend, "sort_distance"))


def sort_distance_bounds(
    lower: Float[ArrayLike, "batch d_in"],
    upper: Float[ArrayLike, "batch d_in"],
    w: Float[ArrayLike, "d_out d_in"],
    rho: float,
    *,
    k: int = 10,
    backend: str | None = None,
) -> Interval:
    """Bounds on `sort_distance(x, w, rho, k=k)` for all real x with `lower <= x <= upper`.

    They enclose the exact value and the float32 result of every back end. They have no gradient.
    A row that is not finite, or that has `lower > upper` somewhere, gives NaN.

    Args:
        lower: The lower corner of each sample's box.
        upper: The upper corner.
        w: The neurons' weights.
        rho: As in `sort_distance`.
        k: As in `sort_distance`.
        backend: As in `lp_distance`.

    Example:
        >>> from lipnets import ops
        >>> x, w = jnp.array([[3.0, -6.0, 1.0]]), jnp.zeros((1, 3))
        >>> [round(end.item(), 4) for end in ops.sort_distance_bounds(x - 1, x + 1, w, rho=0.5, k=2)]
        [4.0, 6.0]
    """
    arrays = _matrices(lower=lower, upper=upper, w=w)
    return _sort_distance_bounds(arrays, rho, k, choose(backend, "sort_distance_bounds"))


def sparse_lp_distance(
    x: Float[ArrayLike, "batch d_in"],
    w: Float[ArrayLike, "d_out fan_in"],
    index: Int[ArrayLike, "d_out fan_in"],
    p: ArrayLike,
    *,
    keep_in: Int[ArrayLike, "groups kept_in"] | None = None,
    keep_out: Int[ArrayLike, "groups kept_out"] | None = None,
    group_size: int = 32,
    backend: str | None = None,
) -> Float[Array, "batch d_out"]:
    """`lp_distance` between `x[:, index[o]]` and `w[o]`, for each neuron o.

    A row of x that holds a NaN or an inf gives NaN in all its kept outputs, also where none reads it.

    Args:
        x: The samples.
        w: A weight for each entry of `index`.
        index: The inputs that each neuron reads, in any order. One that is listed twice counts twice, and
            among ties the first in the list wins. If it is traced, an entry out of range is clamped.
        p: As in `lp_distance`.
        keep_in: For each group, the columns of x that count. A neuron that reads none of them gives 0.
        keep_out: As in `lp_distance`.
        group_size: As in `lp_distance`.
        backend: As in `lp_distance`.

    Example:
        >>> from lipnets import ops
        >>> x, index = jnp.array([[3.0, 4.0, 12.0]]), jnp.array([[0, 1], [2, 0]])
        >>> ops.sparse_lp_distance(x, jnp.zeros((2, 2)), index, np.inf).tolist()
        [[4.0, 12.0]]
    """
    arrays, choice = _listed(w, index, x=x), choose(backend, "sparse_lp_distance")
    return _lp_distance(arrays, p, keep_in, keep_out, group_size, choice)


def sparse_sort_distance(
    x: Float[ArrayLike, "batch d_in"],
    w: Float[ArrayLike, "d_out fan_in"],
    index: Int[ArrayLike, "d_out fan_in"],
    rho: float,
    *,
    k: int = 10,
    backend: str | None = None,
) -> Float[Array, "batch d_out"]:
    """`sort_distance` between `x[:, index[o]]` and `w[o]`, for each neuron o.

    Args:
        x: The samples.
        w: A weight for each entry of `index`.
        index: As in `sparse_lp_distance`.
        rho: As in `sort_distance`.
        k: How many distances have a weight. It is capped at `fan_in`.
        backend: As in `lp_distance`.

    Example:
        >>> from lipnets import ops
        >>> x, index = jnp.array([[3.0, 99.0, -6.0]]), jnp.array([[2, 0]])
        >>> round(ops.sparse_sort_distance(x, jnp.zeros((1, 2)), index, rho=0.5).item(), 4)
        5.0
    """
    return _sort_distance(_listed(w, index, x=x), rho, k, choose(backend, "sparse_sort_distance"))


def sparse_sort_distance_bounds(
    lower: Float[ArrayLike, "batch d_in"],
    upper: Float[ArrayLike, "batch d_in"],
    w: Float[ArrayLike, "d_out fan_in"],
    index: Int[ArrayLike, "d_out fan_in"],
    rho: float,
    *,
    k: int = 10,
    backend: str | None = None,
) -> Interval:
    """Bounds on `sparse_sort_distance` over a box, with the guarantees of `sort_distance_bounds`.

    Args:
        lower: The lower corner of each sample's box.
        upper: The upper corner.
        w: A weight for each entry of `index`.
        index: As in `sparse_lp_distance`.
        rho: As in `sort_distance`.
        k: As in `sparse_sort_distance`.
        backend: As in `lp_distance`.

    Example:
        >>> from lipnets import ops
        >>> x, w, index = jnp.array([[3.0, 99.0, -6.0]]), jnp.zeros((1, 2)), jnp.array([[2, 0]])
        >>> [round(end.item(), 4) for end in ops.sparse_sort_distance_bounds(x - 1, x + 1, w, index, 0.5)]
        [4.0, 6.0]
    """
    arrays = _listed(w, index, lower=lower, upper=upper)
    return _sort_distance_bounds(arrays, rho, k, choose(backend, "sparse_sort_distance_bounds"))


# What the dense and the sparse operations share. `arrays` ends with w, or with w and index.


def _lp_distance(
    arrays: list[Array], p: Any, keep_in: Any, keep_out: Any, group_size: int, choice: ByPlatform
) -> Array:
    x, w = arrays[:2]
    _check_positive_integer("group_size", group_size)
    if np.ndim(p) != 0 or not (isinstance(p, jax.core.Tracer) or _is_at_least_one(p)):
        raise UserError(f"p must be one number, at least 1 (inf is allowed), but is {p}.")
    groups = -(-len(x) // group_size)
    masks = _mask("keep_in", keep_in, groups, x.shape[1]), _mask("keep_out", keep_out, groups, len(w))
    if any(array is not None and array.size == 0 for array in (x, w, *masks)):
        return jnp.zeros((len(x), len(w)), jnp.float32)
    group_size = min(32 if keep_in is None and keep_out is None else int(group_size), len(x))
    return _lp(arrays, jnp.asarray(p, jnp.float32), masks, group_size, choice)


def _sort_distance(arrays: list[Array], rho: float, k: int, choice: ByPlatform) -> Array:
    x, w = arrays[:2]
    c = _checked_weights(rho, k, w.shape[1])
    if x.size == 0 or w.size == 0:
        return jnp.zeros((len(x), len(w)), jnp.float32)
    return _sort(arrays, c, choice)


def _sort_distance_bounds(arrays: list[Array], rho: float, k: int, choice: ByPlatform) -> Interval:
    lower, upper, w = arrays[:3]
    if lower.shape != upper.shape:
        raise UserError(f"lower and upper must have one shape, but have {lower.shape} and {upper.shape}.")
    c = _checked_weights(rho, k, w.shape[1])
    if lower.size == 0 or w.size == 0:
        return Interval(*jnp.zeros((2, len(lower), len(w)), jnp.float32))
    return _bounds(arrays, c, sort_rounding(float(rho), int(k), w.shape[1]), choice)


@partial(jax.jit, static_argnums=(3, 4))
def _lp(arrays: list[Array], p: Array, masks: tuple[Any, Any], group_size: int, choice: ByPlatform) -> Array:
    def on_device(rows: list[Array], shared: list[Array], masks: tuple[Any, Any]) -> Array:
        return run(choice, partial(derivatives.lp, group_size), *rows, *shared, *masks)

    return sharding.explicitly(
        on_device, arrays[:1], [*arrays[1:], jax.lax.stop_gradient(p)], masks, group_size
    )


@partial(jax.jit, static_argnums=2)
def _sort(arrays: list[Array], c: Array, choice: ByPlatform) -> Array:
    def on_device(rows: list[Array], shared: list[Array], _: Any) -> Array:
        return run(choice, derivatives.sort, *rows, *shared)

    return sharding.explicitly(on_device, arrays[:1], [*arrays[1:], c])


@partial(jax.custom_jvp, nondiff_argnums=(2, 3))
def _enclose(arrays: list[Array], c: Array, r: float, choice: ByPlatform) -> Interval:
    def on_device(box: list[Array], shared: list[Array], _: Any) -> Any:
        return run(choice, lambda raw, *arrays: raw[0](*arrays), *box, *shared)

    lower, upper, *weights = arrays
    box = [jnp.where(lower <= upper, lower, jnp.nan), upper]
    low, high = sharding.by_rows(on_device, box, [*weights, c])
    return widen(low, high, r)


@_enclose.defjvp
def _no_gradient(*_: Any) -> NoReturn:
    raise UserError("sort_distance_bounds has no gradient. Wrap its arguments in jax.lax.stop_gradient.")


_bounds = jax.jit(_enclose, static_argnums=(2, 3))


def _matrices(**arrays: ArrayLike) -> list[Array]:
    matrices = [jnp.asarray(array, jnp.float32) for array in arrays.values()]
    if any(m.ndim != 2 for m in matrices) or len({m.shape[1] for m in matrices}) > 1:
        shapes = ", ".join(f"{name} is {m.shape}" for name, m in zip(arrays, matrices, strict=True))
        raise UserError(f"Inputs must be [batch, d_in] and weights [d_out, d_in], but {shapes}.")
    return matrices


def _listed(w: ArrayLike, index: Any, **inputs: ArrayLike) -> list[Array]:
    """The inputs, w and index of a sparse operation."""
    matrices, w = _matrices(**inputs), jnp.asarray(w, jnp.float32)
    index = index if isinstance(index, jax.core.Tracer) else np.asarray(index)
    if w.ndim != 2 or index.shape != w.shape or not jnp.issubdtype(index.dtype, jnp.integer):
        raise UserError(
            "w and index must both be [d_out, fan_in], and index must hold integers, "
            f"but w is {w.shape} and index is {index.dtype} of shape {index.shape}."
        )
    return [*matrices, w, _indices("index", index, matrices[0].shape[1])]


def _is_at_least_one(p: Any) -> bool:
    value = np.asarray(p)
    return value.dtype.kind in "iuf" and bool(value >= 1)


def _check_positive_integer(name: str, value: object) -> None:
    if not isinstance(value, Integral) or int(value) < 1:
        raise UserError(f"{name} must be a positive Python integer, but is {value!r}.")


def _mask(name: str, keep: Any, groups: int, size: int) -> Array | None:
    if keep is None:
        return None
    keep = keep if isinstance(keep, jax.core.Tracer) else np.asarray(keep)
    if keep.ndim != 2 or len(keep) != groups or not jnp.issubdtype(keep.dtype, jnp.integer):
        raise UserError(
            f"{name} must list integer indices, in one row for each of the {groups} groups, "
            f"but is {keep.dtype} of shape {keep.shape}."
        )
    return _indices(name, keep, size)


def _indices(name: str, array: Any, size: int) -> Array:
    if isinstance(array, np.ndarray) and ((array < 0) | (array >= size)).any():
        raise UserError(f"{name} must hold indices in [0, {size}), but spans {array.min()} to {array.max()}.")
    return jnp.asarray(array, jnp.int32)


def _checked_weights(rho: float, k: int, d_in: int) -> np.ndarray:
    if not isinstance(rho, Real) or not 0 <= float(rho) < 1:
        raise UserError(f"rho must be a Python number in [0, 1), not traced, but is {rho!r}.")
    _check_positive_integer("k", k)
    if effective_k(rho, k, d_in) > MAX_K:
        raise UserError(f"k must be at most {MAX_K}, but is {k}.")
    return sort_weights(float(rho), int(k), d_in)

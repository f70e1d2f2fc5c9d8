"""What a back end supplies, and the gradient rules that all back ends share."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
from jax import Array

from lipnets.errors import UserError

# From here on a p-norm is the maximum to within a few roundings, and is computed as one.
INFINITE_P = 2.0**24
TILE = 32  # samples that the kernels compute together, as kTile in their source


class UnavailableError(UserError):
    """This machine cannot run a back end, whatever the settings. The default is then another one."""


class Backend(NamedTuple):
    """Five raw functions on checked, non-empty float32 arrays. docs/kernels.md has their rules.

    `keep_in` and `keep_out` are int32 arrays or None, `p` is a scalar array, and `c` holds the weights of
    the k largest distances. `saved` is any pytree: only the back end that made it reads it. A backward
    function returns `(dx, dw)`, with None for a gradient that is not needed.
    """

    # (x, w, p, keep_in, keep_out, *, group_size) -> (y, saved)
    lp_forward: Callable[..., tuple[Array, Any]]
    # (x, w, p, keep_in, keep_out, saved, g, *, group_size, need_dx, need_dw)
    lp_backward: Callable[..., tuple[Array | None, Array | None]]
    # (x, w, c, *, save) -> (y, saved); `save` is False when no backward pass follows
    sort_forward: Callable[..., tuple[Array, Any]]
    # (x, w, c, saved, g, *, need_dx, need_dw)
    sort_backward: Callable[..., tuple[Array | None, Array | None]]
    # (lower, upper, w, c) -> (lower, upper), not yet widened for rounding
    sort_bounds: Callable[..., tuple[Array, Array]]


def count_tiles(batch: int, group_size: int) -> int:
    groups, rest = divmod(batch, group_size)
    return groups * -(-group_size // TILE) + -(-rest // TILE)


def vary_alike(arrays: Any) -> Any:
    """Inside `shard_map`, types every array as varying over each mesh axis that one of them varies over.

    JAX's own operations do so by themselves. It is what sums the gradient of shared weights across devices.
    """

    def axes(array: Array) -> frozenset[Any]:
        return jax.typeof(array).manual_axis_type.varying

    union = frozenset().union(*map(axes, jax.tree.leaves(arrays)))
    if not union:
        return arrays
    return jax.tree.map(lambda array: jax.lax.pcast(array, tuple(union - axes(array)), to="varying"), arrays)


@jax.tree_util.register_static
@dataclass(frozen=True)
class _Needs:
    """Which gradients are wanted. Static, so that it stays concrete among the residuals."""

    need_dx: bool
    need_dw: bool


def _values(primals: Any) -> Any:
    return jax.custom_derivatives.custom_vjp_primal_tree_values(primals)


@partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def lp(backend: Backend, group_size: int, *operands: Any) -> Array:
    """`backend.lp_forward` on `(x, w, p, keep_in, keep_out)`, differentiable in x and w."""
    return backend.lp_forward(*operands, group_size=group_size)[0]


def _lp_forward(backend: Backend, group_size: int, *primals: Any) -> tuple[Array, Any]:
    operands = _values(primals)
    y, saved = backend.lp_forward(*operands, group_size=group_size)
    return y, (operands, saved, _Needs(primals[0].perturbed, primals[1].perturbed))


def _lp_backward(backend: Backend, group_size: int, residuals: Any, g: Any) -> tuple[Array | None, ...]:
    operands, saved, needs = residuals
    if isinstance(g, jax.custom_derivatives.SymbolicZero):
        return (None,) * 5
    return *backend.lp_backward(*operands, saved, g, group_size=group_size, **vars(needs)), None, None, None


lp.defvjp(_lp_forward, _lp_backward, symbolic_zeros=True)


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def sort(backend: Backend, x: Array, w: Array, c: Array) -> Array:
    """`backend.sort_forward`, differentiable in x and w."""
    return backend.sort_forward(x, w, c, save=False)[0]


def _sort_forward(backend: Backend, *primals: Any) -> tuple[Array, Any]:
    operands = _values(primals)
    y, saved = backend.sort_forward(*operands, save=True)
    return y, (operands, saved, _Needs(primals[0].perturbed, primals[1].perturbed))


def _sort_backward(backend: Backend, residuals: Any, g: Any) -> tuple[Array | None, ...]:
    operands, saved, needs = residuals
    if isinstance(g, jax.custom_derivatives.SymbolicZero):
        return (None,) * 3
    return *backend.sort_backward(*operands, saved, g, **vars(needs)), None


sort.defvjp(_sort_forward, _sort_backward, symbolic_zeros=True)

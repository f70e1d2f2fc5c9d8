"""The distances' derivatives: a gradient from the kernels, and any other from the plain definition."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
from jax import Array
from jax.custom_derivatives import SymbolicZero, zero_from_primal

from lipnets.ops import sharding, xla
from lipnets.ops.backend import Pair
from lipnets.ops.linear_map import linear_map

Needs = tuple[bool, bool]  # whether x and w vary


def lp(group_size: int, functions: tuple[Pair, ...], x: Array, w: Array, *rest: Any) -> Array:
    """The dense or sparse Lp distance. `rest` is any index, then p and the two masks."""
    plain = xla.BACKEND.sparse_lp_forward if len(rest) > 3 else xla.BACKEND.lp_forward
    return _values(
        _Operation(functions[0], functions[1], plain, group_size), False, x, w, (list(rest[:-2]), rest[-2:])
    )[0]


def sort(functions: tuple[Pair, ...], x: Array, w: Array, *rest: Array) -> Array:
    """The dense or sparse sort distance. `rest` is any index, then the weights of the ranks."""
    plain = xla.BACKEND.sparse_sort_forward if len(rest) > 1 else xla.BACKEND.sort_forward
    return _values(_Operation(functions[0], functions[1], plain, None), False, x, w, (list(rest), ()))[0]


@dataclass(frozen=True)
class _Operation:
    """Its `rest` is the arrays that have no gradient: those that all rows share, and the masks."""

    forward: Any
    backward: Any
    plain: Any
    group_size: int | None  # of an Lp distance

    def run(self, forward: Pair, x: Array, shared: list[Array], masks: Any, save: bool) -> tuple[Array, Any]:
        if self.group_size is None:
            return forward(x, *shared, save=save)
        return forward(x, *shared, *masks, group_size=self.group_size)

    def gradients(self, needs: Needs, x: Array, shared: list[Array], masks: Any, saved: Any, g: Array) -> Any:
        size = {} if self.group_size is None else {"group_size": self.group_size}
        return self.backward(x, *shared, *masks, saved, g, need_dx=needs[0], need_dw=needs[1], **size)

    def of_varying(self, needs: Needs, x: Array, w: Array, rest: Any) -> tuple[Any, list[Array]]:
        """The plain definition as a function of those of x and w that vary, and their values."""

        def plain(*varying: Array) -> Array:
            at = varying[0] if needs[0] else x, [varying[-1] if needs[1] else w, *rest[0]], rest[1]
            return self.run(self.plain, *at, save=False)[0]

        return plain, _needed(needs, x, w)


def _needed(needs: Needs, *pair: Any) -> list[Array]:
    return [each for each, needed in zip(pair, needs, strict=True) if needed]


@partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _values(op: _Operation, save: bool, x: Array, w: Array, rest: Any) -> tuple[Array, Any]:
    """y, and with `save` what the backward kernel reads. That is 0 if the compiler splits the rows."""

    def whole(rows: list[Array], shared: list[Array], masks: Any) -> Any:
        y, saved = op.run(op.forward, rows[0], shared, masks, save)
        return y, saved if save else None

    def split(rows: list[Array], shared: list[Array], masks: Any) -> Any:
        return op.run(op.forward, rows[0], shared, masks, False)[0], None

    return sharding.automatically(whole, split, [x], [w, *rest[0]], rest[1], op.group_size or 1)


@partial(_values.defjvp, symbolic_zeros=True)
def _first_derivative(op: _Operation, save: bool, primals: Any, tangents: Any) -> Any:
    needs = not isinstance(tangents[0], SymbolicZero), not isinstance(tangents[1], SymbolicZero)
    y, saved = _values(op, True, *primals)
    fixed, layout = jax.tree.flatten((*primals, saved))

    def push(fixed: list[Array], tangents: list[Array]) -> Array:
        return jax.jvp(*op.of_varying(needs, *jax.tree.unflatten(layout, fixed)[:3]), tangents)[1]

    def pull(fixed: list[Array], g: Array) -> list[Array]:
        return _gradients(op, needs, *jax.tree.unflatten(layout, fixed), g)

    constant = partial(zero_from_primal, symbolic_zeros=True)
    dy = linear_map(push, pull, fixed, _needed(needs, *tangents[:2]), like=y) if any(needs) else constant(y)
    return ((y, saved), (dy, constant(saved))) if save else ((y, None), (dy, None))


@partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _gradients(
    op: _Operation, needs: Needs, x: Array, w: Array, rest: Any, saved: Any, g: Array
) -> list[Array]:
    def whole(rows: list[Array], shared: Any, masks: Any) -> Any:
        return op.gradients(needs, rows[0], shared[0], masks, shared[1], rows[1])

    def split(rows: list[Array], shared: Any, masks: Any) -> Any:
        # Its layout is the kernels' own, so a device's part of `saved` is no slice of the whole.
        _, saved = op.run(op.forward, rows[0], shared[0], masks, True)
        return whole(rows, (shared[0], saved), masks)

    shared = [w, *rest[0]], saved
    return _needed(needs, *sharding.automatically(whole, split, [x, g], shared, rest[1], op.group_size or 1))


@_gradients.defjvp
def _second_derivative(op: _Operation, needs: Needs, primals: Any, tangents: Any) -> Any:
    def plain(x: Array, w: Array, g: Array) -> list[Array]:
        function, varying = op.of_varying(needs, x, w, primals[2])
        return list(jax.vjp(function, *varying)[1](g))

    at, along = ((each[0], each[1], each[-1]) for each in (primals, tangents))
    return _gradients(op, needs, *primals), jax.jvp(plain, at, along)[1]

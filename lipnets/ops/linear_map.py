"""A linear function with a transpose of our own.

`jax.custom_vjp` rules out forward mode, and `jax.custom_jvp` derives the transpose itself. A `custom_jvp`
whose tangent is this primitive has both: forward mode runs `push`, and a gradient runs `pull`.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax import Array
from jax import numpy as jnp
from jax.extend import core
from jax.interpreters import ad, batching, mlir

Push = Callable[[list[Array], list[Array]], Array]
Pull = Callable[[list[Array], Array], Sequence[Array]]

_primitive = core.Primitive("lipnets_linear_map")


def linear_map(push: Push, pull: Pull, fixed: list[Array], tangents: list[Array], like: Array) -> Array:
    """`push(fixed, tangents)`, which has the type of `like`. Neither function may close over an array."""
    return _primitive.bind(like, *fixed, *tangents, push=push, pull=pull, count=len(fixed))


def _apply(like: Array, *arrays: Array, push: Push, pull: Pull, count: int) -> Array:
    return push(list(arrays[:count]), list(arrays[count:]))


def _derivative(primals: Any, tangents: Any, **params: Any) -> Any:
    tangents = [ad.instantiate_zeros(tangent) for tangent in tangents]
    return jax.jvp(lambda *arrays: _apply(*arrays, **params), tuple(primals), tuple(tangents))


def _transpose(g: Any, like: Any, *arrays: Any, push: Push, pull: Pull, count: int) -> list[Any]:
    if isinstance(g, ad.Zero):
        return [None] * (1 + len(arrays))
    pulled = zip(arrays[count:], pull(list(arrays[:count]), g), strict=True)
    return [None] * (1 + count) + [each if ad.is_undefined_primal(array) else None for array, each in pulled]


def _batched(arrays: Any, axes: Any, *, push: Push, pull: Pull, count: int) -> tuple[Array, int | None]:
    if all(axis is None for axis in axes):
        return _primitive.bind(*arrays, push=push, pull=pull, count=count), None
    size = next(array.shape[axis] for array, axis in zip(arrays, axes, strict=True) if axis is not None)

    def leading(array: Array, axis: int | None) -> Array:
        return jnp.broadcast_to(array, (size, *array.shape)) if axis is None else jnp.moveaxis(array, axis, 0)

    fixed, inner = list(arrays[1 : 1 + count]), (list(axes[1 : 1 + count]), 0)
    tangents = list(map(leading, arrays[1 + count :], axes[1 + count :]))
    like = leading(arrays[0], axes[0])
    return linear_map(jax.vmap(push, inner), jax.vmap(pull, inner), fixed, tangents, like), 0


_primitive.def_impl(_apply)
_primitive.def_abstract_eval(lambda like, *_, **__: like)
mlir.register_lowering(_primitive, mlir.lower_fun(_apply, multiple_results=False))
ad.primitive_jvps[_primitive] = _derivative
ad.primitive_transposes[_primitive] = _transpose
batching.fancy_primitive_batchers[_primitive] = lambda _, *args, **params: _batched(*args, **params)

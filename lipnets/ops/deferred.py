"""The plain back end, traced only once a program is compiled for a platform that needs it.

JAX traces the branch of every platform. The plain one would take longer to trace than all the rest of a step.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
from jax import Array
from jax import numpy as jnp
from jax.extend import core
from jax.interpreters import batching, mlir

from lipnets.ops import xla
from lipnets.ops.backend import Backend, Pair, vary_alike

_primitive = core.Primitive("lipnets_deferred")
_primitive.multiple_results = True


def _later(function: Callable[..., Any], like: Any, *arrays: Any) -> Any:
    """`function(*arrays)`, whose results have the types of `like`. It is never differentiated."""
    (like, results), (given, layout) = map(jax.tree.flatten, vary_alike((like, arrays)))

    def flat(*given: Array) -> list[Array]:
        return jax.tree.leaves(function(*jax.tree.unflatten(layout, given)))

    return jax.tree.unflatten(results, _primitive.bind(*like, *given, function=flat, count=len(like)))


def _apply(*arrays: Array, function: Callable[..., Any], count: int) -> list[Array]:
    return function(*arrays[count:])


def _batched(_: Any, arrays: Any, axes: Any, **params: Any) -> tuple[list[Array], list[int | None]]:
    if all(axis is None for axis in axes):
        return _primitive.bind(*arrays, **params), [None] * params["count"]
    return jax.vmap(partial(_apply, **params), tuple(axes))(*arrays), [0] * params["count"]


_primitive.def_impl(_apply)
_primitive.def_abstract_eval(lambda *types, function, count: types[:count])
mlir.register_lowering(_primitive, mlir.lower_fun(_apply, multiple_results=True))
batching.fancy_primitive_batchers[_primitive] = _batched


def _deferred(name: str, function: Pair) -> Pair:
    def call(*arrays: Any, **options: Any) -> Any:
        x, w = arrays[0], arrays[2 if name.endswith("bounds") else 1]
        if name.endswith("backward"):
            like = x if options["need_dx"] else None, w if options["need_dw"] else None
        else:
            y = jnp.zeros((len(x), len(w)), jnp.float32)
            like = y, y if name.endswith("bounds") else None
        return _later(partial(function, **options), like, *arrays)

    return call


BACKEND = Backend(**{name: _deferred(name, function) for name, function in xla.BACKEND._asdict().items()})

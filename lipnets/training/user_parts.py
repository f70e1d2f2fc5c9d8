"""A user's loss and optimiser in a run: checked first, stored as plain arrays, and told apart from others."""

import hashlib
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax

from lipnets.errors import UserError
from lipnets.training.recipe import Loss, per_example

PROBE_BATCH = 7


def loss_digest(loss: Loss, classes: int) -> str:
    def computed(logits: jax.Array, labels: jax.Array) -> Any:
        return jax.value_and_grad(lambda z: per_example(loss, z, labels).sum())(logits)

    shapes = (
        jax.ShapeDtypeStruct((PROBE_BATCH, classes), "float32"),
        jax.ShapeDtypeStruct((PROBE_BATCH,), "int32"),
    )
    return _digest(computed, shapes, "loss(logits, labels) must be written with jax.numpy")


def optimizer_digest(optimizer: Any, params: Any) -> str:
    if not all(callable(getattr(optimizer, name, None)) for name in ("init", "update")):
        raise UserError(
            f"optimizer must be an Optax transformation, such as optax.adam(0.03); got {optimizer!r:.80}."
        )
    optimizer = storable(optimizer)

    def computed(grads: Any, state: Any, params: Any) -> Any:
        return optimizer.init(params), optimizer.update(grads, state, params)

    shapes = params, jax.eval_shape(optimizer.init, params), params
    return _digest(computed, shapes, "The optimizer's update(grads, state, params) must need nothing else")


def _digest(computed: Callable, shapes: tuple, rule: str) -> str:
    """Of the program that JAX makes of a function. It holds every constant, and no name of the user's."""
    try:
        text = jax.jit(computed).trace(*shapes).lower(lowering_platforms=("cpu",)).as_text()
    except TypeError as error:
        raise UserError(f"{rule}. {type(error).__name__}: {str(error).splitlines()[0]}") from error
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def storable(optimizer: optax.GradientTransformation) -> optax.GradientTransformation:
    """The same optimiser, with a state of named arrays. A checkpoint takes no random key and no class."""

    def is_key(leaf: Any) -> bool:
        return jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)

    def name(path: Any) -> str:
        return "at-" + jax.tree_util.keystr(path, simple=True, separator="-").replace(".", "_")

    def packed(state: Any) -> dict[str, jax.Array]:
        arrays = {name(path): jnp.asarray(leaf) for path, leaf in jax.tree.leaves_with_path(state)}
        return {k: jax.random.key_data(v) if is_key(v) else v for k, v in arrays.items() if v.size}

    def update(grads: Any, arrays: dict[str, jax.Array], params: Any) -> tuple[Any, Any]:
        def unpacked(path: Any, first: Any) -> Any:
            first = jnp.asarray(first)
            if is_key(first):
                return jax.random.wrap_key_data(arrays[name(path)], impl=jax.random.key_impl(first))
            return arrays[name(path)] if first.size else first

        updates, state = optimizer.update(
            grads, jax.tree.map_with_path(unpacked, optimizer.init(params)), params
        )
        return updates, packed(state)

    return optax.GradientTransformation(lambda params: packed(optimizer.init(params)), update)  # type: ignore[arg-type]

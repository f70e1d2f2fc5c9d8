"""A checked, private copy of a classifier's parts. Predictions and proofs share it, and so agree."""

import collections
import functools
from collections.abc import Sequence
from typing import Any

import flax.linen as nn
import jax
import numpy as np
from flax.errors import FlaxError

from lipnets import forking
from lipnets.batched import Evaluator, is_hashable
from lipnets.certification import Prover
from lipnets.errors import UserError
from lipnets.images.serialization import stored_type
from lipnets.inputs import InputSpec
from lipnets.layers import Sequential
from lipnets.layers.base import Layer, settings_of
from lipnets.layers.registry import is_ours
from lipnets.layers.sequence import Chain, children, descendants
from lipnets.models import MODELS


class Snapshot:
    def __init__(
        self, model: nn.Module, variables: Any, inputs: Any, class_names: Sequence[str] | None
    ) -> None:
        forking.check()
        if not isinstance(inputs, InputSpec):
            raise UserError("Say what the model takes, such as inputs=lipnets.InputSpec((28, 28, 1)).")
        self.inputs, variables = inputs, _checked(variables)
        example = jax.ShapeDtypeStruct((1, *inputs.shape), np.float32)
        try:
            output = jax.eval_shape(lambda *args: model.apply(*args), variables, example)
        except (FlaxError, TypeError) as error:
            raise UserError(
                f"model.apply(variables, x) fails for x of shape {list(example.shape)}: {error}\n"
                "Pass all that model.init returns, and the inputs that it was made for."
            ) from error
        shape: tuple[int, ...] = getattr(output, "shape", ())
        if len(shape) != 2 or shape[1] < 2:
            raise UserError(f"A classifier needs logits of shape [N, at least 2]; the model gives {output}.")
        self.class_names = tuple(map(str, range(shape[1]) if class_names is None else class_names))
        if len(self.class_names) != shape[1]:
            raise UserError(f"The model has {shape[1]} logits but {len(self.class_names)} class names.")
        name, uses = collections.Counter(self.class_names).most_common(1)[0]
        if uses > 1:
            raise UserError(f"{uses} classes are named {name!r}. Give each its own name.")
        self._blueprint = _blueprint(model, variables)
        self.evaluator = Evaluator(model, variables, recompile=self._blueprint is not None)

    @functools.cached_property
    def prover(self) -> Prover:
        return Prover(self.evaluator, self.inputs)

    def shows(self, model: nn.Module, variables: Any, inputs: Any, class_names: Sequence[str] | None) -> bool:
        """Whether these are still the parts that were copied. A NumPy array can change in place."""
        if model is not self.evaluator.model or inputs != self.inputs:
            return False
        if _blueprint(model, self.evaluator.variables) != self._blueprint:
            return False
        if class_names is None or tuple(map(str, class_names)) != self.class_names:
            return False
        theirs, ours = (
            dict(jax.tree.leaves_with_path(tree)) for tree in (variables, self.evaluator.variables)
        )
        return theirs.keys() == ours.keys() and all(
            leaf is ours[path] or np.array_equal(_converted(path, leaf), ours[path])
            for path, leaf in theirs.items()
        )


def _blueprint(model: nn.Module, variables: Any) -> list[Any] | None:
    """The layers and their settings as of now, or None if the model is a value that cannot change.

    A field may be a list, and a user's `build` may read a global. JAX's caches notice neither.
    """
    if not isinstance(model, Chain) or (is_hashable(model) and _is_ours(model)):
        return None

    def setting(value: Any) -> Any:
        if isinstance(value, dict | list | tuple):
            return [setting(item) for item in (value.items() if isinstance(value, dict) else value)]
        if isinstance(value, np.ndarray | jax.Array):
            return value.tolist()
        return type(value) if isinstance(value, nn.Module) else value

    return [
        (type(layer), layer.path, setting(settings_of(layer)))
        if isinstance(layer, Layer)
        else type(layer).__name__
        for layer in descendants(model.bind(variables))
    ]


def _is_ours(module: Any) -> bool:
    """Whether no code of the user's builds or computes any part of an unbound module."""
    if type(module) in MODELS.values():
        return True
    return (type(module) is Sequential or is_ours(type(module))) and all(map(_is_ours, children(module)))


def _converted(path: Any, leaf: Any) -> np.ndarray:
    array = np.asarray(leaf)
    with np.errstate(over="ignore"):
        copy = array.astype(stored_type(getattr(path[0], "key", None) if path else None, array.dtype))
    if copy.dtype.kind == "i" and not np.array_equal(copy, array):
        raise UserError(f"The model's {_name(path)} holds whole numbers that do not fit in 32 bits.")
    return copy


def _name(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator="/")


def _checked(variables: Any) -> Any:
    """A copy that the caller cannot change or donate. The proofs assume finite weights."""

    def check(path: Any, leaf: Any) -> np.ndarray:
        array = _converted(path, leaf)
        if not np.isfinite(array).all():
            raise UserError(f"The model's {_name(path)} is not finite.")
        return array

    return jax.tree.map_with_path(check, variables)

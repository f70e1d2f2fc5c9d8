"""A checked, private copy of a classifier's parts. Predictions and proofs share it, and so agree."""

import collections
import functools
from collections.abc import Sequence
from typing import Any

import flax.linen as nn
import jax
import numpy as np
from flax.errors import FlaxError

from lipnets.batched import Evaluator, is_hashable
from lipnets.certification import Prover
from lipnets.errors import UserError
from lipnets.inputs import InputSpec
from lipnets.layers import LAYERS, Sequential
from lipnets.layers.base import settings_of
from lipnets.layers.sequence import Chain
from lipnets.models import MODELS


class Snapshot:
    def __init__(
        self, model: nn.Module, variables: Any, inputs: Any, class_names: Sequence[str] | None
    ) -> None:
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
            leaf is ours[path] or np.array_equal(_float32(leaf), ours[path]) for path, leaf in theirs.items()
        )


def _blueprint(model: nn.Module, variables: Any) -> list[Any] | None:
    """The layers and their settings as of now, or None if the model is a value that cannot change.

    A field may be a list, and a user's `build` may read a global. JAX's caches notice neither.
    """
    if not isinstance(model, Chain) or (type(model) in (Sequential, *MODELS.values()) and is_hashable(model)):
        return None
    return [
        (type(layer), layer.name, [np.asarray(value).tolist() for value in settings_of(layer).values()])
        if type(layer) in LAYERS.values()
        else type(layer).__name__
        for layer in getattr(model.bind(variables), "layers", ())
    ]


def _float32(leaf: Any) -> np.ndarray:
    with np.errstate(over="ignore"):
        return np.array(leaf, np.float32)


def _checked(variables: Any) -> Any:
    """A float32 copy that the caller cannot change or donate. The proofs assume finite weights."""

    def check(path: Any, leaf: Any) -> np.ndarray:
        array = _float32(leaf)
        if not np.isfinite(array).all():
            raise UserError(
                f"The model's {jax.tree_util.keystr(path, simple=True, separator='/')} is not finite."
            )
        return array

    return jax.tree.map_with_path(check, variables)

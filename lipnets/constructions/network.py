"""What a construction returns, and the checks that the constructions share."""

import itertools
import math
from collections.abc import Sequence
from numbers import Integral
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import numpy as np
from jaxtyping import Float

from lipnets.batched import Evaluator
from lipnets.errors import UserError
from lipnets.inputs import InputSpec

MAX_INPUTS = 4096
MAX_ENTRIES = 2**24  # of a weight matrix or a data set; several constructions grow exponentially


class Network(NamedTuple):
    """A model with its variables. Call it for its outputs, or certify it as `Classifier(*network)`.

    Attributes:
        model, variables: a Flax module, and what its `apply` takes.
        inputs: the inputs' shape and range.

    Example:
        >>> network = lipnets.constructions.order_statistic(2, 1)
        >>> network([[0.25, 0.5]]).tolist(), network.inputs.shape
        ([[0.5]], (2,))
    """

    model: nn.Module
    variables: Any
    inputs: InputSpec

    def __call__(self, x: Any) -> Float[np.ndarray, "batch outputs"]:
        return Evaluator(self.model, self.variables).logits(self.inputs.to_float(x))

    def __repr__(self) -> str:
        size = sum(np.size(leaf) for leaf in jax.tree.leaves(self.variables["params"]))
        return f"Network({type(self.model).__name__}, {size:,} parameters, inputs {self.inputs.shape})"


def variables_of(layers: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """The variables of a sequence, from each layer's arrays in order."""
    variables: dict[str, Any] = {"params": {"scale": np.ones((), np.float32)}}
    for index, arrays in enumerate(layers):
        for name, array in arrays.items():
            collection = variables.setdefault("batch_stats" if name == "mean" else "params", {})
            collection.setdefault(f"layers_{index}", {})[name] = np.asarray(array, np.float32)
    return variables


def check_count(name: str, value: Any, most: int) -> int:
    if not isinstance(value, Integral) or not 1 <= int(value) <= most:
        raise UserError(f"{name} must be a whole number from 1 to {most}; got {value!r}.")
    return int(value)


def subsets(d: int, size: int) -> np.ndarray:
    """Every vector of d bits with `size` ones."""
    count = math.comb(d, size)
    if count * d > MAX_ENTRIES:
        raise UserError(
            f"There are too many ways to choose {size} of {d} inputs: the limit is {MAX_ENTRIES // d:,}. "
            "Use fewer inputs, or a k nearer to 1 or d."
        )
    chosen = np.array(list(itertools.combinations(range(d), size)), int).reshape(count, size)
    rows = np.zeros((count, d), np.float32)
    np.put_along_axis(rows, chosen, 1, axis=1)
    return rows


def power_of_two_above(value: float) -> float:
    """Constants that are multiples of it add no rounding error of their own."""
    if not value < 2.0**64:
        raise UserError("This construction needs a bounded domain. Give the inputs a finite range.")
    return 2.0 ** math.ceil(math.log2(max(value, 2.0**-64)))

"""The means that a trained network subtracts at inference."""

from typing import Any

import flax.linen as nn
import jax
import numpy as np
from jax import Array

from lipnets.errors import UserError


def calibrate(model: nn.Module, variables: Any, x: Any, batch_size: int = 512) -> dict[str, Any]:
    """Returns `variables` with the means of the inference network over `x`.

    The means that training leaves belong to sampled, relaxed networks, and cost accuracy at inference.

    Args:
        model: a model of `lipnets.models`, or a `layers.Sequential`.
        variables: all that `model.init` returns, after training.
        x: an array of training examples, as `model.apply` takes them. A few thousand are enough.
        batch_size: the most examples in one pass.

    Example:
        >>> model = lipnets.layers.Sequential([lipnets.layers.MeanShift()])
        >>> x = np.float32([[1, 10], [3, 30]])
        >>> variables = lipnets.training.calibrate(model, model.init(jax.random.key(0), x), x)
        >>> model.apply(variables, x).tolist()
        [[-1.0, -10.0], [1.0, 10.0]]
    """
    if not len(x) or batch_size < 1:
        raise UserError(f"Calibration needs examples and a batch_size; got {len(x)} and {batch_size}.")
    if not variables.get("batch_stats"):
        return dict(variables)
    means = jax.jit(lambda variables, x: batch_means(model, variables, x))
    total = jax.tree.map(lambda leaf: np.zeros(leaf.shape), variables["batch_stats"])
    # A batch is centred on its own means, so each takes every n-th example: x may be sorted by class.
    count = -(-len(x) // batch_size)
    for first in range(count):
        batch = x[first::count]
        share = len(batch) / len(x)
        total = jax.tree.map(lambda a, b: a + share * np.float64(b), total, means(variables, batch))  # noqa: B023
    return {**variables, "batch_stats": jax.tree.map(lambda leaf: leaf.astype(np.float32), total)}


def batch_means(model: nn.Module, variables: Any, x: Array, axis_name: str | None = None) -> Any:
    _, updated = model.apply(variables, x, calibrate=True, axis_name=axis_name, mutable="batch_stats")
    return updated["batch_stats"]

"""Other Lipschitz networks as general SortNets of the same width and depth (appendix C)."""

from typing import Any

import flax.linen as nn
import numpy as np

from lipnets.constructions.network import Network, power_of_two_above, variables_of
from lipnets.errors import UserError
from lipnets.inputs import InputSpec
from lipnets.layers import GroupSort, SortDense
from lipnets.models import DistanceNet, GeneralSortNet, GroupSortNet, MaxMinNet, SortNet
from lipnets.ops.rounding import sort_weights


def distance_net_as_sortnet(model: nn.Module, variables: Any, inputs: InputSpec | None = None) -> Network:
    """Proposition 4.3: all weight goes to the largest entry, and the activation is the absolute value.

    A practical `SortNet` converts too, with its geometric weights.

    Args:
        model, variables: a `DistanceNet` or `SortNet`, and what its `apply` takes.
        inputs: the inputs' shape and range, if the model was built without them.

    Example:
        >>> model, x = lipnets.models.DistanceNet(2, width=4, depth=2), np.float32([[0.25, 0.5]])
        >>> variables = model.init(jax.random.key(0), x)
        >>> same = lipnets.constructions.distance_net_as_sortnet(model, variables, lipnets.InputSpec((2,)))
        >>> np.allclose(same(x), model.apply(variables, x), atol=1e-5)
        True
    """
    inputs = _checked(model, inputs, (DistanceNet, SortNet))
    layers = []
    for layer in model.bind(variables).layers:
        arrays = {name: array for group in layer.variables.values() for name, array in group.items()}
        if isinstance(layer, SortDense):
            centres = np.asarray(arrays["weight"])
            weight, first = np.zeros_like(centres), sort_weights(layer.rho, layer.k, centres.shape[1])
            weight[:, : len(first)] = first
            arrays = {"weight": weight, "bias": -centres}
        layers.append(arrays)
    return Network(_same_shape(model, "abs"), variables_of(layers), inputs)


def groupsort_as_sortnet(model: nn.Module, variables: Any, inputs: InputSpec | None = None) -> Network:
    """Proposition 4.2: large biases hold the groups apart, so that one sort orders each by itself.

    The two agree on the inputs' range. Those biases cost float32 precision, in proportion to the width.

    Args:
        model, variables: a `GroupSortNet` or `MaxMinNet`, and what its `apply` takes.
        inputs: the inputs' shape and range, if the model was built without them.

    Example:
        >>> model, x = lipnets.models.MaxMinNet(2, width=4, depth=2), np.float32([[0.25, 0.5]])
        >>> variables = model.init(jax.random.key(0), x)
        >>> same = lipnets.constructions.groupsort_as_sortnet(model, variables, lipnets.InputSpec((2,)))
        >>> np.allclose(same(x), model.apply(variables, x), atol=1e-5)
        True
    """
    inputs = _checked(model, inputs, (GroupSortNet, MaxMinNet))
    normalize, *rest = model.bind(variables).layers
    ends = ((end - np.array(normalize.mean)) / normalize.std for end in inputs.range)
    lower, upper = (np.broadcast_to(end, inputs.shape).ravel() for end in ends)
    layers: list[dict[str, Any]] = [{}]
    group_size = 1  # the inputs keep their order
    for layer in rest:
        if isinstance(layer, GroupSort):
            group_size = layer.group_size
            lower, upper = (np.sort(end.reshape(-1, group_size))[:, ::-1].ravel() for end in (lower, upper))
        else:
            weight, bias = (np.asarray(array, float) for array in layer.affine())
            gap = power_of_two_above(1.001 * (upper.max() - lower.min()))
            offsets = -gap * (np.arange(weight.shape[1]) // group_size)
            excess = weight @ offsets / np.maximum(np.abs(weight).sum(axis=1), 1) - bias
            last = layer is rest[-1]  # whose output the model negates
            layers.append({"weight": -weight if last else weight, "bias": np.tile(offsets, (len(weight), 1))})
            layers.append({"bias" if last else "mean": excess})
            centre, reach = weight @ (upper + lower) / 2 + bias, np.abs(weight) @ (upper - lower) / 2
            lower, upper = centre - reach, centre + reach
    return Network(_same_shape(model, "identity"), variables_of(layers), inputs)


def _checked(model: nn.Module, inputs: InputSpec | None, kinds: tuple[type, ...]) -> InputSpec:
    if type(model) not in kinds:
        names = " or a ".join(kind.__name__ for kind in kinds)
        raise UserError(f"This construction takes a {names}; got a {type(model).__name__}.")
    inputs = inputs or model.inputs
    if not isinstance(inputs, InputSpec):
        raise UserError("Say what the model takes, such as inputs=lipnets.InputSpec((28, 28, 1)).")
    return inputs


def _same_shape(model: nn.Module, activation: str) -> GeneralSortNet:
    return GeneralSortNet(
        model.num_classes, width=model.width, depth=model.depth, activation=activation, inputs=model.inputs
    )

"""Whole networks as Flax Linen modules, and the registry behind `model.name`.

`model.apply(variables, x)` is inference, the only mode that is certified. With `train=True, p=8.0`, sort
layers drop neurons and use Lp norms, and means come from the batch. That needs `rngs={"dropout": key}` if
rho is above 0, and `mutable="batch_stats"` to keep the means. After training, `calibrate=True,
mutable="batch_stats"` stores the inference network's means over a batch.
"""

import dataclasses
from typing import Any

from lipnets.errors import UserError
from lipnets.inputs import InputSpec
from lipnets.models.affine import GroupSortNet, MaxMinNet, StandardNet
from lipnets.models.base import Model
from lipnets.models.distance import DistanceNet, DistanceNetMLP
from lipnets.models.ernn import ERNN
from lipnets.models.sortnet import ConvSortNetMLP, GeneralSortNet, SortNet, SortNetLinear, SortNetMLP

MODELS: dict[str, type[Model]] = {
    "sortnet": SortNet,
    "sortnet_linear": SortNetLinear,
    "sortnet_mlp": SortNetMLP,
    "conv_sortnet_mlp": ConvSortNetMLP,
    "general_sortnet": GeneralSortNet,
    "distance_net": DistanceNet,
    "distance_net_mlp": DistanceNetMLP,
    "groupsort": GroupSortNet,
    "maxmin": MaxMinNet,
    "standard": StandardNet,
}


def create(name: str, num_classes: int, inputs: InputSpec, **options: Any) -> Model:
    """Builds a registered model from those of a config's `model` fields that it has; "" is its default."""
    if name not in MODELS:
        raise UserError(f"model.name must be one of {', '.join(MODELS)}; got {name!r}.")
    known = {field.name for field in dataclasses.fields(MODELS[name])}
    chosen = {field: value for field, value in options.items() if field in known and value != ""}
    return MODELS[name](num_classes, inputs=inputs, **chosen)


__all__ = [
    "ERNN",
    "ConvSortNetMLP",
    "DistanceNet",
    "DistanceNetMLP",
    "GeneralSortNet",
    "GroupSortNet",
    "MaxMinNet",
    "Model",
    "SortNet",
    "SortNetLinear",
    "SortNetMLP",
    "StandardNet",
]

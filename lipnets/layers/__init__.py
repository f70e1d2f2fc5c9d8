"""Layers that know their own bounds, as Flax Linen modules."""

from lipnets.layers.activations import Activation
from lipnets.layers.base import Layer
from lipnets.layers.constrained import LipschitzDense
from lipnets.layers.dense import Dense
from lipnets.layers.distance import SortConv, SortDense
from lipnets.layers.elementwise import Bias, MeanShift, Negate, Normalize, Tanh
from lipnets.layers.full_sort import GeneralSortDense, GroupSort
from lipnets.layers.polar import PolarDense
from lipnets.layers.pooling import AveragePool
from lipnets.layers.sequence import Sequential
from lipnets.layers.weibull import Weibull

# The layers whose bounds are tested. Only these exact classes are certified or stored, by these names.
LAYERS: dict[str, type[Layer]] = {
    layer.__name__: layer
    for layer in (
        Activation,
        AveragePool,
        Bias,
        Dense,
        GeneralSortDense,
        GroupSort,
        LipschitzDense,
        MeanShift,
        Negate,
        Normalize,
        SortConv,
        SortDense,
        Tanh,
        Weibull,
    )
}

__all__ = [
    "Activation",
    "AveragePool",
    "Bias",
    "Dense",
    "GeneralSortDense",
    "GroupSort",
    "LipschitzDense",
    "MeanShift",
    "Negate",
    "Normalize",
    "PolarDense",
    "Sequential",
    "SortConv",
    "SortDense",
    "Tanh",
    "Weibull",
]

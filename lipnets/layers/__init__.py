"""Layers that know their own bounds, as Flax Linen modules."""

from lipnets.layers.activations import Activation, Threshold
from lipnets.layers.base import Increasing, Layer, Mode
from lipnets.layers.constrained import LipschitzDense
from lipnets.layers.containers import Average, Concat, Residual
from lipnets.layers.dense import Dense, LinearHead
from lipnets.layers.distance import SortConv, SortDense
from lipnets.layers.elementwise import Bias, MeanShift, Negate, Normalize, Tanh
from lipnets.layers.full_sort import GeneralSortDense, GroupSort
from lipnets.layers.polar import PolarDense
from lipnets.layers.pooling import AveragePool
from lipnets.layers.registry import LAYERS as LAYERS
from lipnets.layers.registry import register
from lipnets.layers.sequence import Sequential
from lipnets.layers.sparse import SparseSort, SparseSortConv
from lipnets.layers.weibull import Weibull
from lipnets.ops.interval import enclose, roundoff

__all__ = [
    "Activation",
    "Average",
    "AveragePool",
    "Bias",
    "Concat",
    "Dense",
    "GeneralSortDense",
    "GroupSort",
    "Increasing",
    "Layer",
    "LinearHead",
    "LipschitzDense",
    "MeanShift",
    "Mode",
    "Negate",
    "Normalize",
    "PolarDense",
    "Residual",
    "Sequential",
    "SortConv",
    "SortDense",
    "SparseSort",
    "SparseSortConv",
    "Tanh",
    "Threshold",
    "Weibull",
    "enclose",
    "register",
    "roundoff",
]

"""Networks of affine layers: the limit of standard ones, and a MaxMin network that sorts."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from lipnets.constructions.network import MAX_INPUTS, Network, check_count, subsets, variables_of
from lipnets.errors import UserError
from lipnets.inputs import InputSpec, parse_number
from lipnets.layers import Activation, LipschitzDense, Sequential
from lipnets.layers.activations import MAX_PIECES
from lipnets.models import MaxMinNet
from lipnets.ops.full_sort import comparator_network

MAX_WIRES = 256


def threshold_dataset(d: int, k: int = 1) -> tuple[Float[np.ndarray, "n d"], Int[np.ndarray, " n"]]:
    """Theorem 3.5's data: every vector of d bits with k - 1 ones (class 0) or with k ones (class 1).

    It serves any symmetric function that changes between those counts: k = 1 for OR, k = d for AND.

    Args:
        d, k: the number of bits, and the number of ones in class 1.

    Example:
        >>> x, y = lipnets.constructions.threshold_dataset(2)
        >>> x.tolist(), y.tolist()
        ([[0.0, 0.0], [1.0, 0.0], [0.0, 1.0]], [0, 1, 1])
    """
    d = check_count("d", d, MAX_INPUTS)
    k = check_count("k", k, d)
    x = np.r_[subsets(d, k - 1), subsets(d, k)]
    return x, (x.sum(axis=1) == k).astype(np.int32)


def tight_standard_net(values: Sequence[int]) -> Network:
    """Proposition B.8: a one-layer standard network with margin 1/d on a symmetric Boolean function.

    Args:
        values: the function's value on vectors with 0, 1, ..., d ones.

    Example:
        >>> either = lipnets.constructions.tight_standard_net([0, 1, 1])
        >>> either([[1, 0]]).round(4).tolist()
        [[-0.25, 0.25]]
    """
    g = np.asarray(values)
    if g.ndim != 1 or not 2 <= len(g) <= MAX_PIECES or not np.isin(g, (0, 1)).all():
        raise UserError(f"Give d + 1 values, each 0 or 1, for a d from 1 to {MAX_PIECES - 1}.")
    d, signs = len(g) - 1, np.array([-1, 1])
    # The activation is odd, and passes through (g[n] - 1/2) / d at (n + 1) / d.
    slopes = np.diff(g.astype(float), prepend=0.5)
    layers = [
        {"root": np.outer(signs, np.ones(d)), "bias": signs / d},
        {"slopes": np.r_[slopes[::-1], slopes]},
    ]
    model = Sequential((LipschitzDense(2), Activation("spline", pieces=d + 1, spacing=1 / d)))
    return Network(model, variables_of(layers), InputSpec((d,)))


def sorting_network(
    d: int,
    k: int | None = None,
    *,
    range: tuple[float, float] = (-math.inf, math.inf),
    threshold: float | None = None,
) -> Network:
    """Theorem B.19, with Batcher's network: the k-th largest of d inputs, or all of them, largest first.

    Args:
        d, k: the number of inputs, up to 256, and the rank from 1 or None for all.
        range: the values that an input can take.
        threshold: a value t. The outputs are then the logits `(t - x_(k), x_(k) - t)` of a classifier.

    Example:
        >>> lipnets.constructions.sorting_network(3)([[2, -7, 5]]).tolist()
        [[5.0, 2.0, -7.0]]
    """
    d = check_count("d", d, MAX_WIRES)
    if k is None and threshold is not None:
        raise UserError("A threshold applies to one order statistic. Give k too.")
    wires = np.arange(d)
    # A pair of units is a comparator. A resting wire meets itself, so the domain need not be bounded.
    stages = [np.c_[wires, partner][wires <= partner].ravel() for partner in comparator_network(d)]
    width = max(map(len, stages), default=2)
    layers: list[dict[str, Any]] = [{}]
    readers = np.eye(d, dtype=np.float32)  # row i picks wire i from the layer before
    for stage in stages:
        weight = np.pad(readers[stage], ((0, width - len(stage)), (0, 0)))
        layers += [{"root": weight, "bias": np.zeros(width)}, {}]
        readers = np.eye(width, dtype=np.float32)[np.unique(stage, return_index=True)[1]]
    if k is not None:
        readers = readers[[check_count("k", k, d) - 1]]
    bias = np.zeros(len(readers))
    if threshold is not None:
        readers, bias = np.r_[-readers, readers], parse_number(threshold, "threshold") * np.array([1, -1])
    inputs = InputSpec((d,), range)
    model = MaxMinNet(len(readers), width=width, depth=len(stages) + 1, inputs=inputs)
    return Network(model, variables_of([*layers, {"root": readers, "bias": bias}]), inputs)

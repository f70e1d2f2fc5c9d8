"""Order statistics by a MaxMin network that runs a sorting network."""

import math
from typing import Any

import numpy as np

from lipnets.constructions.network import Network, check_count, variables_of
from lipnets.errors import UserError
from lipnets.inputs import InputSpec, parse_number
from lipnets.models import MaxMinNet
from lipnets.ops.full_sort import comparator_network

MAX_INPUTS = 256


def sorting_network(
    d: int,
    k: int | None = None,
    *,
    range: tuple[float, float] = (-math.inf, math.inf),
    threshold: float | None = None,
) -> Network:
    """Theorem B.19, with Batcher's network: the k-th largest of d inputs, or all of them, largest first.

    threshold: a value t. The outputs are then the logits `(t - x_(k), x_(k) - t)` of a classifier.
    """
    d = check_count("d", d, MAX_INPUTS)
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

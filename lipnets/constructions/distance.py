"""Two-layer distance nets: Boolean functions, order statistics and nearest neighbours.

All rest on equation 5. If no entry of h is larger than R in size, a neuron with weights `-2 R s`, for
signs s in {-1, 0, 1}, computes `2 R + max(s[i] h[i])` over the entries whose sign is not 0.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lipnets.constructions.network import (
    MAX_INPUTS,
    Network,
    check_count,
    power_of_two_above,
    subsets,
    variables_of,
)
from lipnets.errors import UserError
from lipnets.inputs import InputSpec, parse_number
from lipnets.layers import Bias, Sequential, SortDense
from lipnets.models import DistanceNet

MAX_BITS = 16


def boolean_function(function: Callable[[np.ndarray], Any] | Sequence[int], d: int) -> Network:
    """Theorem 3.8 (i): logits `(1 - g(x), g(x))` on {0, 1}^d, so every radius is 1/2.

    Args:
        function: maps a vector of d bits to a truth value. Or its 2**d values, with x[0] as the highest bit.
        d: the number of bits, up to 16.

    Example:
        >>> xor = lipnets.constructions.boolean_function(lambda x: x[0] != x[1], 2)
        >>> xor([[0, 1], [1, 1]]).argmax(axis=1).tolist()
        [1, 0]
    """
    d = check_count("d", d, MAX_BITS)
    cube = np.array(list(itertools.product((0, 1), repeat=d)))
    values = np.asarray([function(x) for x in cube.copy()] if callable(function) else function)
    if values.shape != (len(cube),) or not np.isin(values, (0, 1)).all():
        raise UserError(f"A Boolean function of {d} bits needs {len(cube)} values, each 0 or 1.")
    # The distance to a vertex is the clause "x is not that vertex". A class's logit is the AND of the
    # other class's clauses, and of one that is always true, which a constant function needs.
    centres, shifts = np.r_[cube, np.full((1, d), 0.5)], np.r_[np.zeros(len(cube)), -0.5]
    clauses = np.array([np.r_[values != label, True] for label in (0, 1)])
    return _minima(InputSpec((d,)), centres, shifts, clauses, reach=1.0, offsets=np.zeros(2))


def order_statistic(
    d: int, k: int, *, range: tuple[float, float] = (0.0, 1.0), threshold: float | None = None
) -> Network:
    """Theorem 3.8 (ii): the k-th largest of d inputs, as the one output.

    Args:
        d, k: the number of inputs, and the rank from 1. The width is a binomial coefficient of these.
        range: the values that an input can take. It must be finite.
        threshold: a value t. The outputs are then the logits `(t - x_(k), x_(k) - t)` of a classifier.

    Example:
        >>> median = lipnets.constructions.order_statistic(3, 2)
        >>> median([[0.75, 0.0, 0.25]]).tolist()
        [[0.25]]
    """
    d = check_count("d", d, MAX_INPUTS)
    k, inputs = check_count("k", k, d), InputSpec((d,), range)
    reach = power_of_two_above(max(map(abs, inputs.range)))
    # x_(k) is the least maximum of any d - k + 1 inputs, and -x_(k) is that of any k negated inputs.
    signs, offsets = [subsets(d, d - k + 1)], np.zeros(1)
    if threshold is not None:
        signs, offsets = [-subsets(d, k), *signs], parse_number(threshold, "threshold") * np.array([1, -1])
    owner = np.repeat(np.arange(len(signs)), [len(group) for group in signs])
    members = owner[None] == np.arange(len(signs))[:, None]
    shifts = np.full(len(owner), 2 * reach)
    return _minima(inputs, -2 * reach * np.concatenate(signs), shifts, members, reach, offsets)


def nearest_neighbour(x: Any, y: Any, *, range: tuple[float, float] = (0.0, 1.0)) -> Network:
    """Proposition 3.2: logit c is minus the distance to the nearest example of class c.

    Args:
        x: the examples, [N, ...].
        y: their class numbers from 0, with none left out.
        range: the values that an input can take. It must be finite.

    Example:
        >>> nearest = lipnets.constructions.nearest_neighbour([[0], [1]], [0, 1])
        >>> nearest([[0.25]]).tolist()
        [[-0.25, -0.75]]
    """
    labels, shape = np.asarray(y), np.shape(x)
    if len(shape) < 2 or labels.shape != shape[:1]:
        raise UserError(f"Give examples [N, ...] and N labels; got shapes {shape} and {labels.shape}.")
    classes = np.unique(labels)
    if labels.dtype.kind not in "biuf" or len(classes) < 2 or (classes != np.arange(len(classes))).any():
        raise UserError("The labels must be 0, 1, ... with two classes or more, and an example of each.")
    inputs = InputSpec(shape[1:], range)
    reach = power_of_two_above(inputs.range[1] - inputs.range[0])
    layers = [
        {"weight": inputs.to_float(x).reshape(len(labels), -1)},
        {"weight": 2 * reach * (labels[None] == classes[:, None])},
        {"bias": np.full(len(classes), -2 * reach)},
    ]
    model = Sequential((SortDense(len(labels)), SortDense(len(classes)), Bias()))
    return Network(model, variables_of(layers), inputs)


def _minima(
    inputs: InputSpec,
    centres: np.ndarray,
    shifts: np.ndarray,
    members: np.ndarray,
    reach: float,
    offsets: np.ndarray,
) -> Network:
    """Output c is `offsets[c]` plus the least `|x - centres[i]| - shifts[i]` among `members[c]`."""
    model = DistanceNet(len(members), width=len(centres), depth=2, inputs=inputs)
    last = [{"weight": 2 * reach * members}, {"bias": -2 * reach - offsets}]
    return Network(model, variables_of([{}, {"weight": centres}, {"mean": shifts}, *last]), inputs)

"""Each layer in ONNX operators, with a bound on their rounding. Examples are flat: [examples, entries]."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lipnets import layers
from lipnets.images.onnx_export import top_distances
from lipnets.io.onnx.builder import Builder, Tensor, integers
from lipnets.layers import dense, weibull
from lipnets.layers.sparse import SparseLayer
from lipnets.ops.rounding import sort_weights

ENTRIES = 2**19  # of the largest tensor, unless one neuron of one example needs more
# What the radius assumes of a runtime's functions, in roundings: tanh errs by at most this many of 1,
# exp of its result, and log of the larger of 1 and its result. `self_check` tests that.
FUNCTION_STEPS = 32
WIDE = 64  # neurons, from which a sparse layer is faster with a sorting network
FAR = 2.0**126  # beyond every value of a graph

Shape = tuple[int, ...]


@dataclasses.dataclass(frozen=True)
class Form:
    """A function of flat examples. `lipschitz * max(abs(input)) + offset` bounds its output.

    shape: of an example's output.
    steps: it errs by at most this many roundings of that bound, or of 1 if it `saturates`.
    entries: the size of its largest tensor for one example, if that is not its output.
    direction: 1 if no output falls when an input rises, -1 if none rises, or else 0.
    matrix: its weights, if it is affine.
    """

    apply: Callable[[Tensor], Tensor]
    shape: Shape
    steps: int
    offset: float = 0.0
    lipschitz: float = 1.0
    entries: int = 0
    direction: int = 0
    saturates: bool = False
    matrix: "Matrix | None" = None


class Matrix:
    """`x @ w.T + b` in blocks of inputs, so that a term meets no more roundings than in `Dense`.

    It multiplies and sums, since GPUs run a MatMul in TF32 by default, with 10 bits in place of 23.
    """

    def __init__(self, w: np.ndarray, b: np.ndarray) -> None:
        self.w, self.b, self.blocks = w, b, math.ceil(w.shape[1] / dense.BLOCK)
        self._padding = -w.shape[1] % dense.BLOCK if self.blocks > 1 else 0
        self._rows = np.pad(w, ((0, 0), (0, self._padding))).reshape(len(w), self.blocks, -1)
        self._neurons = _block(len(w), self._rows[0].size)
        self.entries = self._neurons * self._rows[0].size

    def __call__(self, x: Tensor) -> Tensor:
        return self._times(x, absolute=False) + self.b

    def magnitude(self, x: Tensor) -> Tensor:
        """`x @ abs(w).T`."""
        return self._times(x, absolute=True)

    def _times(self, x: Tensor, absolute: bool) -> Tensor:
        def neurons(x: Tensor, rows: Any) -> Tensor:
            parts = (x * (x.graph.op("Abs", rows) if absolute else rows)).reduce("Sum")
            # The clip changes no value. It keeps an optimiser from merging the two sums into one long one.
            return parts.op("Clip", -FAR, FAR).reduce("Sum")

        x = x.op("Pad", integers(0, 0, 0, self._padding)) if self._padding else x
        return _by_neurons(x.reshape(-1, 1, *self._rows.shape[1:]), neurons, [self._rows], self._neurons)


def stored(layer: layers.Layer, name: str, collection: str = "params") -> np.ndarray:
    return np.asarray(layer.get_variable(collection, name), float)


def _top(array: Any) -> float:
    return float(np.abs(array).max())


def _shift(values: np.ndarray, shape: Shape) -> Form:
    def apply(x: Tensor) -> Tensor:
        if len(shape) == 1 or values.size == 1:
            return x + values
        return (x.reshape(-1, shape[-1]) + values).reshape(-1, math.prod(shape))

    return Form(apply, shape, 2, _top(values), direction=1)


def _normalize(graph: Builder, layer: layers.Normalize, shape: Shape) -> list[Form]:
    factor = 1 / float(np.ravel(layer.std)[0])
    scale = Form(lambda x: x * factor, shape, 2, lipschitz=factor, direction=1)
    return [_shift(-np.ravel(layer.mean).astype(float), shape), scale]


def _average_pool(graph: Builder, layer: layers.AveragePool, shape: Shape) -> list[Form]:
    side = int(layer.size)
    out = (shape[0] // side, shape[1] // side, shape[2])

    def apply(x: Tensor) -> Tensor:
        sums = x.reshape(-1, side, out[1], side, out[2]).op("ReduceSum", integers(1, 3), keepdims=0)
        return sums.reshape(-1, math.prod(out)) * (1 / side**2)

    return [Form(apply, out, side**2 + 1, direction=1)]


def _dense(graph: Builder, layer: layers.Dense, shape: Shape) -> list[Form]:
    matrix = Matrix(*(np.asarray(array, float) for array in layer.affine()))
    steps, entries = layer.steps(math.prod(shape)), matrix.entries
    return [
        Form(
            matrix, (layer.features,), steps, _top(matrix.b), float(layer.lipschitz()), entries, matrix=matrix
        )
    ]


def _by_neurons(
    x: Tensor, function: Callable[..., Tensor], arrays: Sequence[np.ndarray], block: int
) -> Tensor:
    """`function(x, *arrays)`, which is [rows, neurons], for `block` of the arrays' neurons at a time."""
    neurons = len(arrays[0])
    count = math.ceil(neurons / block)
    if count == 1:
        return function(x, *arrays)
    chosen = np.minimum(np.arange(count * block), neurons - 1).reshape(count, block)
    (parts,) = x.graph.scan(lambda *some: [function(x, *some)], [array[chosen] for array in arrays])
    return parts.op("Transpose", perm=[1, 0, 2]).reshape(-1, count * block).part(0, neurons)


def _block(neurons: int, entries_each: int) -> int:
    """Neurons that fit ENTRIES, in blocks of nearly equal size."""
    return math.ceil(neurons / math.ceil(neurons / max(1, ENTRIES // entries_each)))


def wiring(layer: Any, inputs: int) -> np.ndarray | None:
    """For a sparse layer, the entry of a row that each weight belongs to."""
    return np.clip(np.asarray(layer.wiring()), 0, inputs - 1) if isinstance(layer, SparseLayer) else None


def _sort(layer: Any, shape: Shape, inputs: int, rows: Callable[[Tensor], Tensor]) -> Form:
    """A sort layer with the output `shape`, each of whose positions reads a row of `inputs`."""
    w, index, positions = stored(layer, "weight"), wiring(layer, inputs), math.prod(shape[:-1])
    fan_in = w.shape[1]
    weights, block = sort_weights(layer.rho, layer.k, fan_in), _block(len(w), positions * fan_in)

    def neurons(x: Tensor, w: Any, index: Any = None) -> Tensor:
        read = (
            x.reshape(-1, 1, inputs) if index is None else x.reshape(-1, inputs).op("Gather", index, axis=1)
        )
        distances = (read - w).op("Abs")
        if len(weights) == 1:
            return distances.reduce("Max")
        return (distances.largest(len(weights)) * weights).reduce("Sum")

    def side_by_side(x: Tensor, w: Any, index: Any) -> Tensor:
        """The neurons are the last axis. Runtimes are slow on many short lists."""
        graph, x = x.graph, x.reshape(-1, inputs)
        each_row = x.op("Shape", end=1).op("Concat", integers(1), axis=0)
        listed = graph.op("Transpose", index).reshape(1, -1).op("Expand", each_row)
        read = x.op("GatherElements", listed, axis=1).reshape(-1, fan_in, block)
        distances = (read - graph.op("Transpose", w)).op("Abs")
        if len(weights) == 1:
            return distances.reduce("Max", 1)
        top = top_distances.largest(distances, fan_in, len(weights))
        return graph.op("Sum", *(d * c for d, c in zip(top, weights, strict=True))).reshape(-1, block)

    def apply(x: Tensor) -> Tensor:
        arrays = [w] if index is None else [w, index]
        wide = index is not None and block >= WIDE and len(weights) <= top_distances.SLABS
        return _by_neurons(rows(x), side_by_side if wide else neurons, arrays, block).reshape(
            -1, math.prod(shape)
        )

    return Form(apply, shape, len(weights) + 3, _top(w), entries=positions * max(block * fan_in, inputs))


def _sort_dense(graph: Builder, layer: layers.SortDense, shape: Shape) -> list[Form]:
    return [_sort(layer, (layer.features,), math.prod(shape), lambda x: x)]


def windows(layer: layers.SortConv, shape: Shape) -> tuple[Shape, list[int], list[np.ndarray]]:
    """The shape that is read, and for its other axes than the channels: padding, and [window, offset]."""
    axes = len(layer.kernel) if isinstance(layer.kernel, tuple) else len(shape) - 1
    shape = (*shape[:axes], math.prod(shape[axes:]))
    kernel, stride, padding = (np.broadcast_to(v, axes) for v in (layer.kernel, layer.stride, layer.padding))
    starts = (np.arange(0, shape[i] + 2 * padding[i] - kernel[i] + 1, stride[i]) for i in range(axes))
    places = [start[:, None] + np.arange(size) for start, size in zip(starts, kernel, strict=True)]
    return shape, padding.tolist(), places


def _sort_conv(graph: Builder, layer: layers.SortConv, shape: Shape) -> list[Form]:
    shape, padding, places = windows(layer, shape)
    axes = len(places)

    def rows(x: Tensor) -> Tensor:
        x = x.reshape(-1, *shape)
        x = x.op("Pad", integers(*[0, *padding, 0] * 2)) if any(padding) else x
        for axis in reversed(range(axes)):
            x = x.op("Gather", places[axis], axis=axis + 1)
        order = [0, *range(1, 2 * axes, 2), *range(2, 2 * axes + 1, 2), 2 * axes + 1]
        return x.op("Transpose", perm=order)

    inputs = math.prod(place.shape[1] for place in places) * shape[-1]
    return [_sort(layer, (*map(len, places), layer.features), inputs, rows)]


def _group_sort(graph: Builder, layer: layers.GroupSort, shape: Shape) -> list[Form]:
    size = int(layer.group_size)
    return [
        Form(lambda x: x.reshape(-1, size).largest(size).reshape(-1, math.prod(shape)), shape, 0, direction=1)
    ]


def _tanh(shape: Shape) -> Form:
    return Form(lambda x: x.op("Tanh"), shape, FUNCTION_STEPS, 1.0, direction=1, saturates=True)


def _activation(layer: Any, shape: Shape) -> Form:
    """It acts on each entry, so its `apply` takes any shape."""
    if layer.activation == "tanh":
        return _tanh(shape)
    if layer.activation != "spline":
        kind, direction = {"identity": ("Identity", 1), "relu": ("Relu", 1), "abs": ("Abs", 0)}[
            layer.activation
        ]
        return Form(lambda x: x.op(kind), shape, 0, direction=direction)
    slopes, side, spacing = np.clip(stored(layer, "slopes"), -1, 1), layer.pieces, float(layer.spacing)
    # As in `layers.activations.spline`: the pieces' lengths add up to |x|, so none cancels.
    starts, lows = np.r_[1.0 - side : 1, :side], np.r_[-FAR, [-1] * (side - 1), [0] * side]

    def apply(x: Tensor) -> Tensor:
        lengths = ((x * (1 / spacing)).op("Unsqueeze", integers(-1)) - starts).op("Max", lows)
        return (lengths.op("Min", -lows[::-1]) * slopes).reduce("Sum") * spacing

    return Form(apply, shape, len(slopes) + 8, entries=len(slopes) * math.prod(shape))


def _threshold(graph: Builder, layer: layers.Threshold, shape: Shape) -> list[Form]:
    signs = layer.signs(shape[-1]).astype(float)
    signed = Form(lambda x: x * np.tile(signs, math.prod(shape[:-1])), shape, 0)
    rectified = Form(lambda x: x.op("Relu"), shape, 0, direction=1)
    return [signed, _shift(np.asarray(layer.shift(), float), shape), rectified]


def _general_sort_dense(graph: Builder, layer: layers.GeneralSortDense, shape: Shape) -> list[Form]:
    w, bias, inputs = stored(layer, "weight"), stored(layer, "bias"), math.prod(shape)
    w = w / np.maximum(1, np.abs(w).sum(axis=1, keepdims=True))
    sigma = _activation(layer, shape)
    each = max(inputs, sigma.entries)
    block = _block(len(w), each)

    def neurons(x: Tensor, w: Any, bias: Any) -> Tensor:
        return (sigma.apply(x + bias).largest(inputs) * w).reduce("Sum")

    def apply(x: Tensor) -> Tensor:
        return _by_neurons(x.reshape(-1, 1, inputs), neurons, [w, bias], block)

    # The bias, the activation, the weight, its product and the sum.
    return [Form(apply, (len(w),), sigma.steps + inputs + 3, _top(bias) + sigma.offset, entries=block * each)]


def _weibull(graph: Builder, layer: layers.Weibull, shape: Shape) -> list[Form]:
    """A term is `exp(-s) - exp(-s (1 + t)^alpha)`, since ONNX has neither expm1 nor log1p.

    With `v = s (1 + t)^alpha` and `s >= 1/8`, v errs by `70 + 34 log(8 v)` of its own roundings. That moves
    `exp(-v)` by under 55 roundings of 1. The last exp adds 32, and the sum one for each term.
    """
    alpha, log_scale, mu = stored(layer, "terms")
    alpha, slope = np.clip(alpha, *weibull.ALPHAS), float(layer.slope)
    delta, start = weibull.OFFSET * np.exp(np.clip(log_scale, *weibull.LOG_SCALES)), weibull.OFFSET**alpha
    factor = 1 / (alpha * start * np.exp(-start) / delta).sum()

    def apply(x: Tensor) -> Tensor:
        t = (x.op("Unsqueeze", integers(-1)) - mu).op("Relu") * (slope / delta)
        power = ((t + 1.0).op("Log") * alpha).op("Min", weibull.SATURATED).op("Exp")
        return graph.op("Sub", np.exp(-start), (power * -start).op("Exp")).reduce("Sum") * factor

    offset, entries = len(mu) * factor + max(1, slope) * _top(mu), len(mu) * math.prod(shape)
    return [Form(apply, shape, 4 * FUNCTION_STEPS + len(mu), offset, slope, entries, direction=1)]


# By exact class: a subclass may compute something else.
FORMS: dict[type, Callable[[Builder, Any, Shape], list[Form]]] = {
    layers.Activation: lambda graph, layer, shape: [_activation(layer, shape)],
    layers.AveragePool: _average_pool,
    layers.Bias: lambda graph, layer, shape: [_shift(stored(layer, "bias"), shape)],
    layers.Dense: _dense,
    layers.GeneralSortDense: _general_sort_dense,
    layers.GroupSort: _group_sort,
    layers.LinearHead: _dense,
    layers.LipschitzDense: _dense,
    layers.MeanShift: lambda graph, layer, shape: [_shift(-stored(layer, "mean", "batch_stats"), shape)],
    layers.Negate: lambda graph, layer, shape: [Form(lambda x: x.op("Neg"), shape, 0, direction=-1)],
    layers.Normalize: _normalize,
    layers.SortConv: _sort_conv,
    layers.SortDense: _sort_dense,
    layers.SparseSort: _sort_dense,
    layers.SparseSortConv: _sort_conv,
    layers.Tanh: lambda graph, layer, shape: [_tanh(shape)],
    layers.Threshold: _threshold,
    layers.Weibull: _weibull,
}

"""The file for verifiers such as Marabou, and properties for them in VNN-LIB.

It has one example, no loop and no broadcast, and only Reshape, MatMul, Add, MaxPool, Relu and Tanh.
"""

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from scipy import sparse

from lipnets import layers
from lipnets.errors import UserError
from lipnets.images.onnx_export import for_services, self_check
from lipnets.images.onnx_export.forms import Shape, stored, windows, wiring
from lipnets.images.predictor import Predictor
from lipnets.io.onnx import runtime
from lipnets.io.onnx.builder import Builder, Tensor
from lipnets.ops.rounding import effective_k

OPSET = 13
MAX_ENTRIES = 2**26  # of one matrix; far beyond what a complete verifier solves


class Affine(NamedTuple):
    """`tensor @ matrix + shift`, not yet written, so that neighbouring affine layers become one."""

    tensor: Tensor  # [1, entries]
    matrix: Any
    shift: np.ndarray
    shape: Shape

    def then(self, matrix: Any, shape: Shape, shift: Any = 0.0) -> "Affine":
        matrix = sparse.csr_array(matrix)
        return Affine(self.tensor, self.matrix @ matrix, self.shift @ matrix + shift, shape)

    def scaled(self, factor: float = 1.0, shift: Any = 0.0) -> "Affine":
        shift = np.broadcast_to(shift, self.shape).ravel()
        return Affine(self.tensor, self.matrix * factor, (self.shift + shift) * factor, self.shape)

    def picked(self, places: np.ndarray, signs: Any = 1.0) -> "Affine":
        """The entries at `places`, times `signs`. Place -1 is a zero."""
        values, columns = (signs * (places >= 0)).ravel(), np.arange(places.size)
        size = (len(self.shift), places.size)
        return self.then(
            sparse.coo_array((values, (np.maximum(places.ravel(), 0), columns)), size), places.shape
        )

    def product(self) -> Tensor:
        _check_size(math.prod(self.matrix.shape))
        return self.tensor.op("MatMul", self.matrix.toarray())

    def written(self) -> Tensor:
        # Marabou adds a constant by editing the equations before it, so those must be this value's own.
        return self.product() + self.shift[None]


def _plain(tensor: Tensor, shape: Shape) -> Affine:
    return Affine(tensor, sparse.eye_array(math.prod(shape), format="csr"), np.zeros(math.prod(shape)), shape)


def _check_size(entries: int) -> None:
    if entries > MAX_ENTRIES:
        raise UserError(
            f"For a verifier this model needs a matrix of {entries:,} entries, past the limit of "
            f"{MAX_ENTRIES:,}. Verifiers solve only small networks."
        )


def _maxima(x: Tensor, rows: int, columns: int, window: tuple[int, int], shape: Shape) -> Affine:
    pooled = x.reshape(1, 1, rows, columns).op("MaxPool", kernel_shape=window, strides=window)
    return _plain(pooled.reshape(1, math.prod(shape)), shape)


def _distance_weights(layer: Any) -> np.ndarray:
    w = stored(layer, "weight")
    if effective_k(layer.rho, layer.k, w.shape[1]) > 1:
        raise UserError(
            f"Verifiers cannot sort, and a {type(layer).__name__} of this model has rho = {layer.rho}. "
            "Train with --config.model.rho=0, or export it for a service."
        )
    return w


def _distances(layer: Any, rows: Affine, shape: Shape) -> Affine:
    """`max(x - w, w - x)` over each row of inputs, for every neuron."""
    w, count = _distance_weights(layer), len(rows.shift)
    inputs = count // math.prod(shape[:-1])
    if (index := wiring(layer, inputs)) is not None:
        places = np.arange(0, count, inputs)[:, None, None] + index
        both = rows.picked(np.stack([places, places], axis=-1), [1.0, -1.0])
        differences = both.scaled(shift=np.stack([-w, w], axis=-1)).written()
        return _maxima(differences, math.prod(shape), 2 * w.shape[1], (1, 2 * w.shape[1]), shape)
    _check_size(2 * count * len(w))
    factor = rows.matrix[0, 0]
    if rows.matrix.shape[0] == count and not (rows.matrix - factor * sparse.eye_array(count)).count_nonzero():
        column = rows.tensor
    else:
        column, factor = rows.product(), 1.0
    signs = np.tile([1.0, -1.0], len(w))[None]
    shifts = rows.shift[:, None] - np.tile(w.T, (count // w.shape[1], 1))
    differences = column.reshape(count, 1).op("MatMul", factor * signs) + signs * shifts.repeat(2, axis=1)
    return _maxima(differences, count, signs.size, (w.shape[1], 2), shape)


def _sort_dense(layer: layers.SortDense, x: Affine) -> Affine:
    return _distances(layer, x, (layer.features,))


def _sort_conv(layer: layers.SortConv, x: Affine) -> Affine:
    shape, padding, places = windows(layer, x.shape)
    read = np.arange(len(x.shift)).reshape(shape)
    read = np.pad(read, [(side, side) for side in (*padding, 0)], constant_values=-1)
    for axis in reversed(range(len(places))):
        read = read.take(places[axis], axis)
    read = np.moveaxis(read, range(0, 2 * len(places), 2), range(len(places)))
    return _distances(layer, x.picked(read), (*map(len, places), layer.features))


def _average_pool(layer: layers.AveragePool, x: Affine) -> Affine:
    side, (height, width, channels) = int(layer.size), x.shape
    down, across = (
        sparse.kron(sparse.eye_array(n // side), np.full((side, 1), 1 / side)) for n in (height, width)
    )
    matrix = sparse.kron(sparse.kron(down, across), sparse.eye_array(channels))
    return x.then(matrix, (height // side, width // side, channels))


def _dense(layer: layers.Dense, x: Affine) -> Affine:
    w, b = (np.asarray(array, float) for array in layer.affine())
    return x.then(w.T, b.shape, b)


def _activation(layer: layers.Activation, x: Affine) -> Affine:
    if layer.activation == "identity":
        return x
    if layer.activation == "abs":
        both = x.picked(np.arange(len(x.shift)).repeat(2).reshape(-1, 2), [1.0, -1.0])
        return _maxima(both.written(), both.shape[0], 2, (1, 2), x.shape)
    if layer.activation == "spline":
        raise _no_form("A spline Activation")
    return _plain(x.written().op(layer.activation.capitalize()), x.shape)


def _threshold(layer: layers.Threshold, x: Affine) -> Affine:
    signed = x.picked(np.arange(len(x.shift)).reshape(x.shape), layer.signs(x.shape[-1]))
    return _plain(signed.scaled(shift=np.asarray(layer.shift(), float)).written().op("Relu"), x.shape)


def _group_sort(layer: layers.GroupSort, x: Affine) -> Affine:
    if layer.group_size != 2:
        raise _no_form(f"A GroupSort of size {layer.group_size}")
    pairs = x.picked(np.tile(np.arange(len(x.shift)).reshape(-1, 2), 2), [1.0, 1.0, -1.0, -1.0])
    ends = _maxima(pairs.written(), pairs.shape[0], 4, (1, 2), x.shape)  # the larger, and minus the smaller
    return ends.picked(np.arange(len(x.shift)).reshape(-1, 2), [1.0, -1.0])._replace(shape=x.shape)


def _mix(layer: Any, x: Affine) -> Affine:
    return _sum(
        [_walk(path, x).scaled(share) for path, share in zip(layer.paths(), layer.shares(), strict=True)]
    )


def _concat(layer: layers.Concat, x: Affine) -> Affine:
    ends = [_walk(path, x) for path in layer.paths()]
    placed = []
    for own, end in enumerate(ends):
        places = [np.full(other.shape, -1) for other in ends]
        places[own] = np.arange(len(end.shift)).reshape(end.shape)
        placed.append(end.picked(np.concatenate(places, axis=-1)))
    return _sum(placed)


def _sum(terms: Sequence[Affine]) -> Affine:
    first, *rest = (term.product() for term in terms)
    return _plain(sum(rest, first), terms[0].shape)._replace(
        shift=np.sum([term.shift for term in terms], axis=0)
    )


FORMS: dict[type, Callable[[Any, Affine], Affine]] = {
    layers.Activation: _activation,
    layers.Average: _mix,
    layers.AveragePool: _average_pool,
    layers.Bias: lambda layer, x: x.scaled(shift=stored(layer, "bias")),
    layers.Concat: _concat,
    layers.Dense: _dense,
    layers.GroupSort: _group_sort,
    layers.LinearHead: _dense,
    layers.LipschitzDense: _dense,
    layers.MeanShift: lambda layer, x: x.scaled(shift=-stored(layer, "mean", "batch_stats")),
    layers.Negate: lambda layer, x: x.scaled(-1.0),
    layers.Normalize: lambda layer, x: x.scaled(1 / float(np.ravel(layer.std)[0]), -np.ravel(layer.mean)),
    layers.Residual: _mix,
    layers.SortConv: _sort_conv,
    layers.SortDense: _sort_dense,
    layers.SparseSort: _sort_dense,
    layers.SparseSortConv: _sort_conv,
    layers.Threshold: _threshold,
    layers.Tanh: lambda layer, x: _plain(x.written().op("Tanh"), x.shape),
}


def _walk(sequence: Sequence[Any], x: Affine) -> Affine:
    for layer in sequence:
        if type(layer) not in FORMS:
            raise _no_form(f"The layer {type(layer).__name__}")
        x = FORMS[type(layer)](layer, x)
    return x


def _no_form(what: str) -> UserError:
    return UserError(f"{what} has no form in the operators that verifiers read. Use a SortNet with rho = 0.")


def export(classifier: Predictor, path: Path) -> None:
    """Writes the file if its logits are the classifier's under ONNX Runtime."""
    runtime.check_path(path)
    graph, shape = Builder(), classifier.inputs.shape
    logits = _walk(classifier.prover.layers, _plain(Tensor(graph, "x").reshape(1, math.prod(shape)), shape))
    model = graph.model({"x": [1, *shape]}, {"logits": [1, *logits.shape]}, [logits.written()], OPSET)
    runtime.describe(model, for_services.metadata(classifier))
    content = model.SerializeToString()
    onnx.checker.check_model(content, full_check=True)
    session, x = runtime.session(content), self_check.probes(classifier)
    self_check.check_logits(
        np.concatenate([session.run(None, {"x": one[None]})[0] for one in x]), x, classifier
    )
    runtime.write(path, content)

"""Writes an ONNX graph from expressions such as `graph.op("Abs", x - weights)`."""

import dataclasses
import hashlib
import importlib.metadata
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from lipnets.errors import UserError

OPSET = 18
MOST_EXAMPLES = 1024  # in one turn of the loop over the batch
IR_VERSION = 8
MAX_BYTES = 2**31 - 2**26  # of the constants: a Protocol Buffers message ends at 2 GiB

Shapes = Mapping[str, Sequence[int | str]]


@dataclasses.dataclass(frozen=True)
class Tensor:
    """A value of the graph. `depth` counts the loops in which it changes."""

    graph: "Builder"
    name: str
    depth: int = 0

    def __add__(self, other: Any) -> "Tensor":
        return self.op("Add", other)

    def __sub__(self, other: Any) -> "Tensor":
        return self.op("Sub", other)

    def __mul__(self, other: Any) -> "Tensor":
        return self.op("Mul", other)

    def op(self, kind: str, *others: Any, **attributes: Any) -> "Tensor":
        return self.graph.op(kind, self, *others, **attributes)

    def reshape(self, *shape: int) -> "Tensor":
        return self.op("Reshape", integers(*shape))

    def reduce(self, kind: str, axis: int = -1, keep: bool = False) -> "Tensor":
        return self.op(f"Reduce{kind}", integers(axis), keepdims=int(keep))

    def largest(self, count: int) -> "Tensor":
        """The largest entries of the last axis, in descending order."""
        return self.graph.node("TopK", [self, integers(count)], 2, axis=-1, largest=1, sorted=1)[0]

    def part(self, start: int, stop: int, axis: int = 1) -> "Tensor":
        return self.op("Slice", integers(start), integers(stop), integers(axis))


def integers(*values: int) -> np.ndarray:
    return np.array(values, np.int64)


class Builder:
    """Each node goes into the outermost loop that has its inputs, so that no loop repeats fixed work."""

    def __init__(self) -> None:
        self.kinds: set[str] = set()
        self._scopes: list[list[onnx.NodeProto]] = [[]]
        self._reads: list[set[int]] = [set()]  # for each open loop, the depths of the values that it reads
        self._constants: list[onnx.TensorProto] = []
        self._known: dict[Any, Tensor] = {}
        self._numbers, self._bytes = itertools.count(), 0

    def typed(self, value: Any) -> np.ndarray:
        return np.asarray(value, helper.tensor_dtype_to_np_dtype(_kind(value)))

    def constant(self, value: Any) -> Tensor:
        array = self.typed(value)
        key = (array.dtype, array.shape, hashlib.sha256(array.tobytes()).digest())
        if key in self._known:
            return self._known[key]
        self._bytes += array.nbytes
        if self._bytes > MAX_BYTES:
            raise UserError(
                "This model's weights do not fit the 2 GiB of an ONNX file. Export a smaller one."
            )
        tensor = self._fresh("constant", 0)
        self._constants.append(numpy_helper.from_array(array, tensor.name))
        return self._known.setdefault(key, tensor)

    def op(self, kind: str, *inputs: Any, **attributes: Any) -> Tensor:
        return self.node(kind, inputs, 1, **attributes)[0]

    def node(
        self, kind: str, inputs: Sequence[Any], count: int, least: int = 0, **attributes: Any
    ) -> list[Tensor]:
        """Adds a node with `count` outputs, in a loop of depth `least` or deeper."""
        tensors = [value if isinstance(value, Tensor) else self.constant(value) for value in inputs]
        depth = max(least, *(tensor.depth for tensor in tensors))
        outputs = [self._fresh(kind, depth) for _ in range(count)]
        self.kinds.add(kind)
        self._reads[depth].update(tensor.depth for tensor in tensors)
        self._scopes[depth].append(helper.make_node(kind, _names(tensors), _names(outputs), **attributes))
        return outputs

    def scan(
        self, body: Callable[..., Sequence[Tensor]], rows: Sequence[Any], states: Sequence[Tensor] = ()
    ) -> list[Tensor]:
        """Runs `body(*states, *row)` over the first axis of `rows`.

        The body returns float32 matrices: the next states, and then any other results, which are stacked.
        """
        depth = len(self._scopes)
        arguments = [self._fresh("argument", depth) for _ in (*states, *rows)]
        self._scopes.append([])
        self._reads.append({0})
        results = [self.node("Flatten", [result], 1, depth)[0] for result in body(*arguments)]
        kinds = [_kind(value) for value in (*states, *rows)]
        inputs = [
            helper.make_tensor_value_info(*pair, None) for pair in zip(_names(arguments), kinds, strict=True)
        ]
        # ONNX Runtime before 1.24 needs their rank.
        outputs = _described({name: [None, None] for name in _names(results)})
        inner = helper.make_graph(self._scopes.pop(), f"loop_{next(self._numbers)}", inputs, outputs)
        outer = self._reads.pop() - {depth}
        found = self.node(
            "Scan", [*states, *rows], len(results), max(outer), body=inner, num_scan_inputs=len(rows)
        )
        self._reads[found[0].depth] |= outer
        return found

    def model(
        self, inputs: Shapes, outputs: Shapes, results: Sequence[Tensor], opset: int
    ) -> onnx.ModelProto:
        """The finished model, in which the `results` go by the names of `outputs`."""
        nodes = self._scopes[0]
        for name, result in zip(outputs, results, strict=True):
            if nodes[-1].output == [result.name] and len(results) == 1:
                nodes[-1].output[0] = name
            else:
                nodes.append(helper.make_node("Identity", [result.name], [name]))
        return helper.make_model(
            helper.make_graph(nodes, "lipnets", _described(inputs), _described(outputs), self._constants),
            ir_version=IR_VERSION,
            opset_imports=[helper.make_opsetid("", opset)],
            producer_name="lipnets",
            producer_version=importlib.metadata.version("lipnets"),
        )

    def _fresh(self, stem: str, depth: int) -> Tensor:
        return Tensor(self, f"{stem.lower()}_{next(self._numbers)}", depth)


def _kind(value: Any) -> int:
    """Arrays of integers are int64, and everything else is float32."""
    whole = isinstance(value, np.ndarray) and value.dtype.kind in "iu"
    return onnx.TensorProto.INT64 if whole else onnx.TensorProto.FLOAT


def _names(tensors: Sequence[Tensor]) -> list[str]:
    return [tensor.name for tensor in tensors]


def _described(shapes: Mapping[str, Any]) -> list[onnx.ValueInfoProto]:
    return [
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape) for name, shape in shapes.items()
    ]


def in_parts(
    graph: Builder,
    body: Callable[[Tensor], list[Tensor]],
    inputs: int | Tensor,
    chunk: int,
    shapes: Sequence[list[int]],
) -> list[Tensor]:
    """`body` of the rows of `x`, at most `chunk` at a time. `shapes` are its results' for one example."""
    # The batch is padded to `turns` equal parts, so memory does not grow with it. An empty batch gets a row.
    x = Tensor(graph, "x").op("Flatten")
    count, one, zero = x.op("Shape", end=1), integers(1), integers(0)
    turns = (count.op("Max", one) + integers(chunk - 1)).op("Div", integers(chunk))
    size = (count.op("Max", one) + turns - one).op("Div", turns)
    padded = x.op("Pad", graph.op("Concat", integers(0, 0), turns * size - count, zero, axis=0))
    parts = padded.op(
        "Reshape",
        turns.op("Concat", size, inputs if isinstance(inputs, Tensor) else integers(inputs), axis=0),
    )
    results = zip(graph.scan(body, [parts]), shapes, strict=True)
    return [y.reshape(-1, *shape).op("Slice", zero, count, zero) for y, shape in results]

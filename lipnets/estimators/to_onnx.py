"""An estimator as an ONNX graph that repeats its float64 arithmetic, and so its proofs.

`x` holds the `values` of columns.py. Sums are exact in any order, as networks.py explains. The estimator
is typed as Any because its base class imports this module.

Where float32 holds the columns, `x` and the outputs are float32. The proofs are then about a wider box, which
holds the user's values before they were cast.
"""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from sklearn.base import is_classifier

from lipnets.estimators import columns, logarithm, networks, storage, tolerances
from lipnets.estimators.networks import RADIUS_ENDS, RADIUS_STEPS, BoxNetwork, ReluNetwork, RuleLayer
from lipnets.io import files
from lipnets.io.onnx import builder, runtime
from lipnets.io.onnx.builder import Builder, Tensor, integers

FLOAT, DOUBLE = onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE
PROBES, ENTRIES = 64, 2**19
# A cast to float32 moves a number by at most CAST of its size, plus TINY where small ones are flushed to 0.
CAST, TINY = 2.0**-24, 2.0**-126
WHOLE, HUGE = 2.0**24, 2.0**100  # above the first, float32 skips whole numbers
# For float32 to be chosen, a cast may cost these shares of a tolerance and of a scale.
OF_EPS, OF_SCALE = 2.0**-6, 2.0**-10
COARSE = 2.0**6  # a later value that costs this many times as much proves nothing
STEPS = [
    "Put the columns in the order of `columns`, in their own units, as `input_type`. The graph scales them.",
    "Write a category as its position in `categories`, from 0, or as -1 if it is not there. Ignore spaces "
    "around it. A boolean is `true` or `false`.",
    "Write a missing or blank value as NaN.",
]
TOLERANCE = " A column's tolerance is its `eps`, plus its `relative_eps` times the size of its value in x."
GUARANTEES = {
    "radius": "Under every change of each column of x by up to `radius` times its tolerance, within "
    "`input_range`, the largest of `logits` stays strictly the largest. Two categories lie 1 apart. "
    "0 proves nothing.",
    "interval": "Under every change of each column of x by up to its tolerance, within `input_range`, "
    "`prediction` stays between `lower` and `upper`. Two categories lie 1 apart. NaN proves nothing.",
}


class _Graph(Builder):
    """Its constants are float64, unless they are NumPy's integers or booleans."""

    def typed(self, value: Any) -> np.ndarray:
        return np.asarray(value, None if isinstance(value, np.ndarray | np.generic) else float)

    def op(self, kind: str, *inputs: Any, **attributes: Any) -> Tensor:
        """ONNX Runtime drops a step by a lone number that float32 rounds to 0 or 1. It keeps these forms."""
        x, last = inputs[0], inputs[-1]
        lone = not isinstance(last, Tensor) and np.size(last) == 1 and self.typed(last).dtype == float
        if lone and kind in ("Add", "Sub"):
            return super().op("Sum", x, last if kind == "Add" else -last)
        if lone and kind in ("Mul", "Div") and np.isclose(last, 1):
            return super().op(kind, x, -last).op("Neg")
        return super().op(kind, *inputs, **attributes)


def _declare_float64(graph: onnx.GraphProto) -> None:
    """`Builder` declares float32 for what enters and leaves the model and its loops."""
    for value in (*graph.input, *graph.output):
        value.type.tensor_type.elem_type = DOUBLE
    for body in (entry.g for node in graph.node for entry in node.attribute if entry.HasField("g")):
        _declare_float64(body)


def input_type(model: Any) -> type[np.floating]:
    """float32, unless that would blur the training values, those that the ranges allow, or the targets."""
    table = model.columns_
    ends = np.nan_to_num(np.abs([table.low, table.high]), posinf=0)
    largest = np.maximum(table.largest, ends.max(axis=0))
    is_held = (largest <= WHOLE) & (largest * CAST + TINY <= _affordable(model))
    is_held &= (model.relative_eps_ == 0) | (model.relative_eps_ * OF_EPS >= CAST)
    is_held &= ~table.wide | (table.logs[:, 0] * OF_SCALE >= TINY)
    centre, scale = getattr(model, "target_", (0.0, 1.0))
    is_answer_held = (abs(centre) + scale) * CAST + TINY <= scale * OF_SCALE and scale < HUGE
    return np.float32 if is_held[table.numeric].all() and is_answer_held else np.float64


def _affordable(model: Any) -> np.ndarray:
    """How far a cast may move each column."""
    return np.minimum(np.where(model.eps_ > 0, model.eps_ * OF_EPS, np.inf), model.columns_.scale * OF_SCALE)


class _Input:
    """`x` in float64, with the boxes and the ranges that allow for its cast."""

    def __init__(self, model: Any, given: Tensor) -> None:
        self.type, self.x, self.table = input_type(model), given.op("Cast", to=DOUBLE), model.columns_
        self.is_cast, table = self.type is np.float32, model.columns_
        self.eps = model._tolerances()
        self.most = np.full(len(table.names), np.finfo(float).max)
        if self.is_cast:  # the cast of a value on its range's end may lie outside
            below, above = (np.abs(end) * (4 * CAST) + TINY for end in (table.low, table.high))
            self.table = dataclasses.replace(table, low=table.low - below, high=table.high + above)
            is_exact = model.eps_ + model.relative_eps_ == 0
            most = np.minimum(_affordable(model) * COARSE / CAST, np.where(is_exact, WHOLE, HUGE))
            self.most = np.where(table.numeric, most, self.most)

    def box(self, multiple: Tensor | None = None) -> tuple[Tensor, Tensor]:
        eps = self.x.graph.constant(self.eps.amounts[None])
        if self.eps.shares.any():  # as `Tolerances.outer`
            size = _is_nan(self.x).op("Where", 0.0, self.x).op("Abs")
            floor = TINY if self.is_cast else tolerances.FLOOR
            eps = ((size + floor) * (self.eps.shares * tolerances.WIDER)).op("Sum", eps)
        eps = eps if multiple is None else multiple * eps
        if self.is_cast:  # of this row, and of any other within its tolerances
            wider = eps + ((self.x.op("Abs") + eps) * (4 * CAST) + 4 * TINY)
            eps = self.x.graph.op("Where", self.table.numeric, wider, eps)
        return _box(self.table, self.x, eps)

    def usable(self) -> Tensor:
        """[rows, 1]: whether each entry is in its range and not too large, and the runtime has float64."""
        x = self.x
        outside = x.op("Less", self.table.low).op("Or", x.op("Greater", self.table.high))
        outside = outside.op("Or", x.op("Abs").op("Greater", self.most))
        one = outside.op("Not").op("Cast", to=DOUBLE).reduce("Min", 1, keep=True)
        # Some runtimes, such as TensorRT, fall back to float32 or TF32. This product then loses bits.
        product = (one + 2.0**-50).op("MatMul", [[1 + 2.0**-50]])
        return (product - 1.0).op("Greater", 1.5 * 2.0**-50)

    def output(self, y: Tensor, direction: int = 0) -> Tensor:
        """In the type of `x`, rounded up or down if there is a `direction`."""
        if self.is_cast and direction:
            y += (y.op("Abs") * (2 * CAST) + 2 * TINY) * float(direction)
        return y.op("Cast", to=FLOAT) if self.is_cast else y


def export(model: Any, path: Path) -> None:
    runtime.check_path(path)
    graph, table, network = _Graph(), model.columns_, model.network_
    shapes: dict[str, Any] = {name: ["batch"] for name in ("prediction", "lower", "upper")}
    if classifies := is_classifier(model):
        shapes = {"logits": ["batch", len(model.classes_)], "radius": ["batch"]}
    entries = network.walls.size if isinstance(network, BoxNetwork) else 0
    entries += network.entries * (1 + len(model.classes_) if classifies else 1)
    results = builder.in_parts(
        graph,
        lambda x: (_classify if classifies else _regress)(model, _Input(model, x)),
        len(table.names),
        min(max(1, ENTRIES // entries), builder.MOST_EXAMPLES),
        [shape[1:] for shape in shapes.values()],
    )
    built = graph.model({"x": ["batch", len(table.names)]}, shapes, results, builder.OPSET)
    if input_type(model) is np.float64:
        _declare_float64(built.graph)
    kinds = {
        name: kinds for name, kinds in zip(table.names, table.categories, strict=True) if kinds is not None
    }
    about = {
        "format_version": files.FORMAT_VERSION,
        "input_shape": [len(table.names)],
        "input_type": input_type(model).__name__,
        "input_range": storage.ends(table),
        "eps": model.eps_.tolist(),
        "relative_eps": model.relative_eps_.tolist(),
        "missing": "any" if table.missing_is_any else "exact",
        "preprocessing": {
            "steps": STEPS,
            "normalized_in_graph": True,
            "columns": table.names,
            "categories": kinds,
        },
    }
    if classifies:
        about |= {"class_names": [*map(str, model.classes_.tolist())], "calibrated": model.calibrated_}
        about |= {"threshold": model.threshold_} if len(model.classes_) == 2 else {}
        # The probabilities are softmax(logits / temperature + offsets).
        about |= {"temperature": 1.0, "offsets": model.calibration_.offsets.tolist()}
    promise = "radius" if classifies else "interval"
    runtime.describe(built, about | {promise: GUARANTEES[promise] + TOLERANCE})
    content = built.SerializeToString()
    _check(content, model)
    runtime.write(path, content)


def _classify(model: Any, given: _Input) -> list[Tensor]:
    x, network, classes = given.x, model.network_, np.arange(len(model.classes_))
    z = _features(model.columns_, x)
    outputs = _bounds(network, z, z)[0]
    label = outputs.op("ArgMax", axis=1, keepdims=0)
    own = label.reshape(-1, 1).op("Equal", classes)

    def halve(low: Tensor, high: Tensor, _: Tensor) -> list[Tensor]:
        middle = (low * high).op("Sqrt")
        box = given.box(middle.op("Cast", to=DOUBLE))
        lower, upper = _bounds(network, *box)
        gaps = _gaps(network, *box, label) if isinstance(network, ReluNetwork) else None
        gaps = gaps or own.op("Where", lower, 0.0).reduce("Sum", 1, keep=True) - upper
        if given.is_cast:  # casting the logits must make no tie
            gaps -= lower.op("Abs").op("Max", upper.op("Abs")).reduce("Max", 1, keep=True) * (4 * CAST)
        proved = own.op("Where", 1.0, gaps).reduce("Min", 1, keep=True).op("Greater", 0.0)
        return [proved.op("Where", middle, low), proved.op("Where", high, middle)]

    rows = label.reshape(-1, 1).op("Shape")
    ends = [x.graph.op("Expand", given.type(end), rows) for end in RADIUS_ENDS]
    radius, _ = x.graph.scan(halve, [np.zeros(RADIUS_STEPS, given.type)], ends)
    found = radius.op("Greater", given.type(RADIUS_ENDS[0])).op("And", given.usable())
    # Two outputs differ by at least 2**-51 of the larger, so dividing them makes no tie.
    temperature = x.graph.op("Gather", model.calibration_.temperatures[:, None], label, axis=0)
    return [given.output(outputs.op("Div", temperature)), found.op("Where", radius, given.type(0))]


def _regress(model: Any, given: _Input) -> list[Tensor]:
    z, (centre, scale), usable = _features(model.columns_, given.x), model.target_, given.usable()
    ends = _bounds(model.network_, *given.box())
    outputs = [_bounds(model.network_, z, z)[0], *(usable.op("Where", end, np.nan) for end in ends)]
    return [given.output(y * scale + centre, side) for y, side in zip(outputs, (0, -1, 1), strict=True)]


def _snap(z: Tensor, least: float = -networks.LIMIT) -> Tensor:
    return (z.op("Max", least).op("Min", networks.LIMIT) * (1 / networks.STEP)).op("Round") * networks.STEP


def _features(table: columns.Columns, x: Tensor, switched: Tensor | None = None) -> Tensor:
    parts = []
    if len(j := np.flatnonzero(table.numeric)):
        numbers = x.op("Gather", j, axis=1)
        known = _is_nan(numbers).op("Where", table.centre[j], numbers)
        parts.append(_snap((known - table.centre[j]).op("Div", table.scale[j])))
    if len(j := np.flatnonzero(table.wide)):
        numbers, (knee, centre, scale) = x.op("Gather", j, axis=1), table.logs[j].T
        known = _is_nan(numbers).op("Where", table.centre[j], numbers)
        parts.append(_snap((_logarithm(known, knee) - centre).op("Div", scale)))
    if len(table.switches[0]):
        parts.append((switched or _switched(table, x)).op("Cast", to=DOUBLE))
    return x.graph.op("Concat", *parts, axis=1)


def _logarithm(x: Tensor, knee: np.ndarray) -> Tensor:
    root = x.op("Abs").op("Div", knee) + 1.0
    for _ in range(logarithm.ROOTS):
        root = root.op("Sqrt")
    size = (root - 1.0) * 2.0**logarithm.ROOTS
    return x.op("Less", 0.0).op("Where", size.op("Neg"), size)


def _is_nan(x: Tensor) -> Tensor:
    return x.op("Equal", x).op("Not")


def _switched(table: columns.Columns, x: Tensor) -> Tensor:
    source, code = table.switches
    cells = x.op("Gather", source, axis=1)
    return cells.op("Equal", code).op("Or", _is_nan(cells).op("And", np.isnan(code)))


def _box(table: columns.Columns, x: Tensor, eps: Tensor) -> tuple[Tensor, Tensor]:
    """As `Columns.box`. Max and Min never see NaN, which runtimes treat differently."""
    gap = _is_nan(x)
    known = gap.op("Where", table.centre, x)
    step = (eps * columns.WIDER).op("Sum", known.op("Abs") * columns.RELATIVE + columns.ABSOLUTE)
    step = eps.op("Greater", 0.0).op("And", gap.op("Not")).op("Where", step, 0.0)
    last = np.array([len(kinds or ()) - 1.0 for kinds in table.categories])
    listed = known.op("Round").op("Min", last).op("Max", 0.0).op("Equal", known)
    unlearned = listed.op("Or", gap).op("Or", table.pooled).op("Not")
    free = eps.op("GreaterOrEqual", 1.0).op("Or", unlearned).op("And", ~table.numeric)
    free = free.op("Or", gap.op("And", table.missing_is_any | ~table.flagged))
    low = free.op("Where", table.low, (known - step).op("Max", table.low))
    high = free.op("Where", table.high, (known + step).op("Min", table.high))
    if not len(table.switches[0]):
        return _features(table, low), _features(table, high)
    switched, free = _switched(table, x), free.op("Gather", table.switches[0], axis=1)
    return _features(table, low, switched.op("And", free.op("Not"))), _features(
        table, high, switched.op("Or", free)
    )


def _corner(layer: networks.ExactLayer, rising: Tensor, falling: Tensor) -> Tensor:
    plus, minus = np.maximum(layer.weight, 0), np.minimum(layer.weight, 0)
    return rising.op("MatMul", plus) + falling.op("MatMul", minus) + layer.bias


def _last_inputs(network: ReluNetwork, lower: Tensor, upper: Tensor) -> list[Tensor]:
    hidden, pairs = network.hidden, ((lower, upper), (upper, lower))
    if not hidden.signs()[0].size:
        return [lower, upper]
    if isinstance(hidden, RuleLayer):
        return [a.op("Concat", _rules(hidden, a, b), axis=1) for a, b in pairs]
    return [a.op("Concat", _snap(_corner(hidden, a, b), 0.0), axis=1) for a, b in pairs]


def _rules(layer: RuleLayer, rising: Tensor, falling: Tensor) -> Tensor:
    sides = rising.op("Concat", falling.op("Neg"), axis=1).op("Gather", layer.walls, axis=1)
    return sides.op("Greater", layer.thresholds).op("Cast", to=DOUBLE).reduce("Min", 2)


def _bounds(network: networks.TableNetwork, lower: Tensor, upper: Tensor) -> tuple[Tensor, Tensor]:
    if isinstance(network, BoxNetwork):
        return _votes(network, lower, upper), _votes(network, upper, lower)
    lower, upper = _last_inputs(network, lower, upper)
    return _corner(network.output, lower, upper), _corner(network.output, upper, lower)


def _gaps(network: ReluNetwork, lower: Tensor, upper: Tensor, label: Tensor) -> Tensor:
    weight, bias, graph = network.output.weight, network.output.bias, label.graph
    change = graph.op("Gather", weight.T, label, axis=0).op("Unsqueeze", integers(2)) - weight
    low, high = (end.op("Unsqueeze", integers(2)) * change for end in _last_inputs(network, lower, upper))
    return low.op("Min", high).reduce("Sum", 1) + (graph.op("Gather", bias[:, None], label, axis=0) - bias)


def _votes(network: BoxNetwork, rising: Tensor, falling: Tensor) -> Tensor:
    sides = rising.op("Concat", falling.op("Neg"), rising.part(0, 1) * 0.0, axis=1)
    depth = (sides.op("Gather", network.walls, axis=1) + network.offsets).reduce("Min", 4).reduce("Max", 3)
    vote, rank = (depth.op("Max", -end).op("Min", end) for end in (network.saturation, networks.DEPTH))
    scores = (vote + rank * networks.SLOPE).reduce("Sum", 2)
    return scores.op("MatMul", np.delete(np.eye(len(network.walls) + 1), network.default, axis=0))


def _check(content: bytes, model: Any) -> None:
    """The graph must give the estimator's own answers, and in float64 its proofs too, bit for bit."""
    table, rng = model.columns_, np.random.default_rng(0)
    shape = (PROBES, len(table.names))
    numbers = table.centre + table.scale * rng.normal(size=shape)
    numbers = np.clip(numbers * 10 ** (table.wide * rng.uniform(-8, 0, shape)), table.low, table.high)
    codes = rng.integers(-1, [len(kinds or ()) for kinds in table.categories], shape)
    x = np.where(rng.random(shape) < 0.05, np.nan, np.where(table.numeric, numbers, codes))
    cast = x.astype(input_type(model))
    for optimised in (True, False):
        found = runtime.session(content, optimised).run(None, {"x": cast})
        if not (_classes_agree if is_classifier(model) else _intervals_agree)(model, x, cast, *found):
            raise runtime.failed("its answers or its proofs differ from the estimator's")


def _classes_agree(
    model: Any, x: np.ndarray, cast: np.ndarray, logits: np.ndarray, radius: np.ndarray
) -> bool:
    outputs = model._outputs(cast.astype(float))
    labels = outputs.argmax(axis=1)
    if cast.dtype == np.float32:
        holds = (radius == 0) | model._proved(x, labels, model._tolerances(), radius.astype(float))
    else:
        holds = radius == model._radius(x, labels, model._tolerances())
    return holds.all() and np.array_equal(logits, model.calibration_.logits(outputs).astype(cast.dtype))


def _intervals_agree(
    model: Any, x: np.ndarray, cast: np.ndarray, prediction: np.ndarray, lower: np.ndarray, upper: np.ndarray
) -> bool:
    low, high = model._interval(x, model._tolerances())
    if cast.dtype == np.float32:
        holds = ~((lower > low) | (upper < high))
    else:
        holds = (lower == low) & (upper == high)
    return holds.all() and np.array_equal(prediction, model._predicted(cast.astype(float)).astype(cast.dtype))

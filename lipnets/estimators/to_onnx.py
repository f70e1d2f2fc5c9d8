"""An estimator as an ONNX graph that repeats its float64 arithmetic, and so its proofs.

`x` is float32: the `values` of columns.py. Sums are exact in any order, as networks.py explains.
"""

from pathlib import Path
from typing import Any

import numpy as np

from lipnets import files
from lipnets.classifier.onnx_export import for_services, self_check
from lipnets.classifier.onnx_export.graph import Graph, Tensor, integers
from lipnets.estimators import columns, networks, storage
from lipnets.estimators.classifier import RADIUS_ENDS, RADIUS_STEPS, CertifiedClassifier
from lipnets.estimators.networks import BoxNetwork, ReluNetwork

FLOAT, DOUBLE = 1, 11  # onnx.TensorProto's
PROBES, ENTRIES = 64, 2**19
# Boxes and ranges are this much wider than the estimator's, to cover the rounding of raw numbers to float32.
ROUNDING, TINY = 2.0**-22, 2.0**-126
STEPS = [
    "Put the columns in the order of `columns`, in their own units, as float32. The graph scales them.",
    "Write a category as its position in `categories`, from 0, or as -1 if it is not there.",
    "Write a missing value as NaN.",
]
GUARANTEES = {
    "radius": "Under every change of each column of x by up to `radius` times its `eps`, within "
    "`input_range`, the largest of `logits` stays strictly the largest. Two categories lie 1 apart. "
    "0 proves nothing.",
    "interval": "Under every change of each column of x by up to its `eps`, within `input_range`, "
    "`prediction` stays between `lower` and `upper`. Two categories lie 1 apart. NaN proves nothing.",
}


class _Graph(Graph):
    """Its constants are float64, unless they are NumPy's integers, booleans or float32."""

    def typed(self, value: Any) -> np.ndarray:
        return np.asarray(value, None if isinstance(value, np.ndarray | np.generic) else float)


def export(model: Any, path: Path) -> None:
    for_services.check_path(path)
    graph, table, network = _Graph(), model.columns_, model.network_
    shapes: dict[str, Any] = {name: ["batch"] for name in ("prediction", "lower", "upper")}
    if classifies := isinstance(model, CertifiedClassifier):
        shapes = {"logits": ["batch", len(model.classes_)], "radius": ["batch"]}
    entries = network.walls.size if isinstance(network, BoxNetwork) else 0
    entries += network.entries * (1 + len(model.classes_) if classifies else 1)
    results = for_services.in_parts(
        graph,
        lambda x: (_classify if classifies else _regress)(model, x.op("Cast", to=DOUBLE)),
        len(table.names),
        min(max(1, ENTRIES // entries), for_services.MOST_EXAMPLES),
        [shape[1:] for shape in shapes.values()],
    )
    built = graph.model({"x": ["batch", len(table.names)]}, shapes, results, for_services.OPSET)
    kinds = {
        name: kinds for name, kinds in zip(table.names, table.categories, strict=True) if kinds is not None
    }
    about = {
        "format_version": files.NEWEST_VERSION,
        "input_shape": [len(table.names)],
        "input_range": storage.ends(table),
        "eps": model.eps_.tolist(),
        "missing": "any" if table.missing_is_any else "exact",
        "preprocessing": {
            "steps": STEPS,
            "normalized_in_graph": True,
            "columns": table.names,
            "categories": kinds,
        },
    }
    if classifies:
        about |= {"class_names": [*map(str, model.classes_.tolist())], "temperature": model.temperature_}
    promise = "radius" if classifies else "interval"
    for_services.describe(built, about | {promise: GUARANTEES[promise]})
    content = built.SerializeToString()
    _check(content, model)
    for_services.write(path, content)


def _classify(model: Any, x: Tensor) -> list[Tensor]:
    network, classes = model.network_, np.arange(len(model.classes_))
    z = _features(model.columns_, x)
    logits = _bounds(network, z, z)[0]
    label = logits.op("ArgMax", axis=1, keepdims=0)
    own = label.reshape(-1, 1).op("Equal", classes)

    def halve(low: Tensor, high: Tensor, _: Tensor) -> list[Tensor]:
        middle = (low * high).op("Sqrt")
        box = _box(model.columns_, x, middle.op("Cast", to=DOUBLE) * model.eps_)
        lower, upper = _bounds(network, *box)
        gaps = _gaps(network, *box, label) if isinstance(network, ReluNetwork) else None
        gaps = gaps or own.op("Where", lower, 0.0).reduce("Sum", 1, keep=True) - upper
        # Rounding the logits to float32 must not make a tie.
        gaps -= lower.op("Abs").op("Max", upper.op("Abs")).reduce("Max", 1, keep=True) * 2.0**-22
        proved = own.op("Where", 1.0, gaps).reduce("Min", 1, keep=True).op("Greater", 0.0)
        return [proved.op("Where", middle, low), proved.op("Where", high, middle)]

    rows = label.reshape(-1, 1).op("Shape")
    ends = [x.graph.op("Expand", np.float32(end), rows) for end in RADIUS_ENDS]
    radius, _ = x.graph.scan(halve, [np.zeros(RADIUS_STEPS, np.float32)], ends)
    found = radius.op("Greater", np.float32(RADIUS_ENDS[0])).op("And", _usable(model.columns_, x))
    return [logits.op("Cast", to=FLOAT), found.op("Where", radius, np.float32(0))]


def _regress(model: Any, x: Tensor) -> list[Tensor]:
    """Rounding to float32 is monotone too, so the rounded bounds hold for the rounded prediction."""
    z, (centre, scale), usable = _features(model.columns_, x), model.target_, _usable(model.columns_, x)
    ends = _bounds(model.network_, *_box(model.columns_, x, x.graph.constant(model.eps_[None])))
    outputs = [_bounds(model.network_, z, z)[0], *(usable.op("Where", end, np.nan) for end in ends)]
    return [(output * scale + centre).op("Cast", to=FLOAT) for output in outputs]


def _range(table: columns.Columns) -> tuple[np.ndarray, np.ndarray]:
    below, above = (np.abs(end) * ROUNDING + TINY for end in (table.low, table.high))
    return table.low - below, table.high + above


def _usable(table: columns.Columns, x: Tensor) -> Tensor:
    """[rows, 1]: whether no entry is infinite or outside its range."""
    (least, most), largest = _range(table), float(np.finfo(np.float32).max)
    outside = x.op("Less", least.clip(-largest)).op("Or", x.op("Greater", most.clip(None, largest)))
    return outside.op("Cast", to=DOUBLE).reduce("Max", 1, keep=True).op("Less", 0.5)


def _snap(z: Tensor, least: float = -networks.LIMIT) -> Tensor:
    return (z.op("Max", least).op("Min", networks.LIMIT) * (1 / networks.STEP)).op("Round") * networks.STEP


def _features(table: columns.Columns, x: Tensor, switched: Tensor | None = None) -> Tensor:
    parts = []
    if len(j := np.flatnonzero(table.numeric)):
        numbers = x.op("Gather", j, axis=1)
        known = _is_nan(numbers).op("Where", table.centre[j], numbers)
        parts.append(_snap((known - table.centre[j]).op("Div", table.scale[j])))
    if len(table.switches[0]):
        parts.append((switched or _switched(table, x)).op("Cast", to=DOUBLE))
    return x.graph.op("Concat", *parts, axis=1)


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
    step = eps + ((known.op("Abs") + eps) * ROUNDING + TINY)
    step = eps.op("Greater", 0.0).op("And", gap.op("Not")).op("Where", step, 0.0)
    free = eps.op("GreaterOrEqual", 1.0).op("And", ~table.numeric)
    free = free.op("Or", gap.op("And", np.bool_(table.missing_is_any)))
    least, most = _range(table)
    low = free.op("Where", least, (known - step).op("Max", least))
    high = free.op("Where", most, (known + step).op("Min", most))
    if not len(table.switches[0]):
        return _features(table, low), _features(table, high)
    switched, free = _switched(table, x), free.op("Gather", table.switches[0], axis=1)
    return _features(table, low, switched.op("And", free.op("Not"))), _features(
        table, high, switched.op("Or", free)
    )


def _corner(layer: networks.Affine, rising: Tensor, falling: Tensor) -> Tensor:
    plus, minus = np.maximum(layer.weight, 0), np.minimum(layer.weight, 0)
    return rising.op("MatMul", plus) + falling.op("MatMul", minus) + layer.bias


def _last_inputs(network: ReluNetwork, lower: Tensor, upper: Tensor) -> list[Tensor]:
    if not len(network.hidden.bias):
        return [lower, upper]
    pairs = ((lower, upper), (upper, lower))
    return [a.op("Concat", _snap(_corner(network.hidden, a, b), 0.0), axis=1) for a, b in pairs]


def _bounds(network: networks.Network, lower: Tensor, upper: Tensor) -> tuple[Tensor, Tensor]:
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
    """The graph must give the estimator's own answers, and no radius that the estimator cannot prove."""
    table, rng = model.columns_, np.random.default_rng(0)
    shape = (PROBES, len(table.names))
    numbers = np.clip(table.centre + table.scale * rng.normal(size=shape), table.low, table.high)
    codes = rng.integers(-1, [len(kinds or ()) for kinds in table.categories], shape)
    x = np.where(rng.random(shape) < 0.05, np.nan, np.where(table.numeric, numbers, codes))
    x = x.clip(-1e38, 1e38).astype(np.float32)
    values = x.astype(float)
    inside = ~table.outside(values).any(axis=1)
    for optimised in (True, False):
        first, *rest = self_check.session(content, optimised).run(None, {"x": x})
        if isinstance(model, CertifiedClassifier):
            wanted, radius = model._outputs(values), rest[0].astype(float)
            proved = model._proved(values, wanted.argmax(axis=1), radius[:, None] * model.eps_)
            good = (radius == 0) | proved
        else:
            wanted, ends = model._predicted(values), model._interval(values, model.eps_)
            good = (rest[0] <= ends[0].astype(np.float32)) & (rest[1] >= ends[1].astype(np.float32))
        if not (good[inside].all() and np.array_equal(first, wanted.astype(np.float32))):
            raise self_check.failed("its answers or its proofs differ from the estimator's")

"""The file for services: `x` in, `logits` and `radius` out, and metadata on how to prepare `x`."""

import math
from collections.abc import Mapping, Sequence
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from lipnets.errors import UserError
from lipnets.images.onnx_export import network, pictures, radius, self_check
from lipnets.images.onnx_export.forms import ENTRIES
from lipnets.images.predictor import Predictor
from lipnets.inputs import InputSpec
from lipnets.io import files
from lipnets.io.onnx.builder import MOST_EXAMPLES, OPSET, Builder, Tensor, in_parts
from lipnets.io.onnx.runtime import check_path, describe, write
from lipnets.layers.sequence import LIMIT

GUARANTEE = (
    "Under every change of up to `radius` in each entry of x, the largest of `logits` stays strictly the "
    "largest. This assumes float32 arithmetic: no float16 or quantisation. TF32 cannot affect it, since the "
    "graph has no matrix product. 0 proves nothing."
)
# Pillow's modes whose values the graph takes, each with the value of white.
MODES = {"1": 1, "L": 255, "LA": 255, "RGB": 255, "RGBA": 255, "I;16": 65535}


def export(classifier: Predictor, path: Path, extra: Mapping[str, Any] | None = None) -> None:
    """Writes the file if it passes its check. `extra` adds to the metadata, or replaces some."""
    check_path(path)
    classifier = classifier.replace()  # which nobody edits between building and checking
    model, kinds = build(classifier)
    describe(model, metadata(classifier, prepares=True) | {"radius": GUARANTEE} | dict(extra or {}))
    content = model.SerializeToString()
    self_check.check_arithmetic(kinds)
    self_check.check_service(content, classifier)
    write(path, content)


def build(classifier: Predictor) -> tuple[onnx.ModelProto, set[str]]:
    """The graph, and the operators in it."""
    spec, classes, layers = classifier.inputs, len(classifier.class_names), classifier.prover.layers
    low, high = spec.range
    limit, chunk = _survey(layers, spec)
    graph = Builder()
    shape = Tensor(graph, "x").op("Shape", start=1)

    def some_examples(x: Tensor) -> list[Tensor]:
        # No value inside may be NaN or overflow: ReduceMax and TopK could lose that without a trace.
        usable = _within(x, -limit, limit)
        finite = usable.op("Where", x, 0.0)
        prepared = pictures.prepared(finite, shape, spec)
        usable = usable if prepared.fits is None else usable.op("And", prepared.fits)
        start = network.Activation(prepared.x, spec.shape)
        path, logits = network.trace(layers, start)
        most = min(float(np.nextafter(np.float32(min(high - low, limit)), np.float32(0))), limit / 4)
        proved = radius.radius(start, path, logits, max(min(most, spec.std) * 2.0**-32, 2.0**-96), most)
        in_range = _within(x, max(low, -limit / 2), min(high, limit / 2)).op("And", usable)
        return [
            usable.op("Where", logits.value, np.nan),
            in_range.op("Where", prepared.radius(finite, proved), 0.0),
        ]

    results = in_parts(graph, some_examples, shape.reduce("Prod", 0, keep=True), chunk, [[classes], []])
    outputs: dict[str, Any] = {"logits": ["batch", classes], "radius": ["batch"]}
    return graph.model({"x": ["batch", *pictures.input_shape(spec)]}, outputs, results, OPSET), graph.kinds


def _survey(layers: Sequence[Any], spec: InputSpec) -> tuple[float, int]:
    """The largest input at which nothing overflows, and how many examples fit in memory together."""
    path, end = network.trace(layers, network.Activation(Tensor(Builder(), "x"), spec.shape))
    limit = (LIMIT - end.offset) / end.gain
    if not (
        end.gain < LIMIT and limit > 4 * min(max(map(abs, spec.range)), max(map(abs, spec.mean)) + spec.std)
    ):
        raise UserError("This model's weights are so large that float32 could overflow, so it has no radius.")
    entries = [math.prod(spec.shape)]
    for step in network.steps(path):
        entries += [step.form.entries, math.prod(step.form.shape)]
        # The differences of a last affine layer's rows.
        entries += [step.form.matrix.w.size] if step.form.matrix and step.form.shape == end.shape else []
    return limit, min(max(1, ENTRIES // max(entries)), MOST_EXAMPLES)


def _within(x: Tensor, low: float, high: float) -> Tensor:
    """[examples, 1]: whether every entry is. NaN is not."""
    inside = x.op("GreaterOrEqual", low).op("And", x.op("LessOrEqual", high))
    return inside.op("Cast", to=onnx.TensorProto.FLOAT).reduce("Min", 1, keep=True).op("Greater", 0.5)


def metadata(classifier: Predictor, prepares: bool = False) -> dict[str, Any]:
    """`prepares`: whether the graph lays images on white and stretches them."""
    spec = classifier.inputs
    preprocessing: dict[str, Any] = {"steps": _preprocessing(spec, prepares), "normalized_in_graph": True}
    if spec.pixels:
        deep = spec.white == 65535
        preprocessing |= {
            "layout": "NHWC",
            "mode": {1: "I;16" if deep else "L", 3: "RGB"}.get(spec.shape[2]),
            "divide_by": 65535 if deep else 255,
        }
    if prepares and pictures.takes_any_channels(spec):
        preprocessing["divide_by_mode"] = MODES
    if spec.resize:
        side = spec.shape[0]
        preprocessing["resize"] = {"height": side, "width": side, "filter": "bilinear"}
    if spec.columns:
        preprocessing["columns"] = spec.columns
    return {
        "format_version": files.FORMAT_VERSION,
        "class_names": classifier.class_names,
        "input_shape": spec.shape,
        "input_range": [end if math.isfinite(end) else None for end in spec.range],
        "preprocessing": preprocessing,
        "temperature": classifier.effective_temperature,
        "offsets": classifier.offsets or [0.0] * len(classifier.class_names),
        "calibrated": classifier.calibrated,
    } | ({"eps": float(eps)} if isinstance(eps := classifier.config.get("eps"), Real) else {})


def _preprocessing(spec: InputSpec, prepares: bool) -> list[str]:
    steps = []
    if spec.pixels:
        steps.append("Turn the image upright by its EXIF tag, and put the channels last.")
        steps.append("Divide 8-bit values by 255, and 16-bit values by 65535.")
    if pictures.takes_any_channels(spec):
        steps.append(
            "Pass grey or RGB, with its alpha channel if it has one: the graph lays the image on white."
            if prepares
            else "Lay a transparent image on white."
        )
    if spec.resize:
        how = "Keep its size: the graph stretches it" if prepares else "Without rounding, stretch it"
        steps.append(f"{how} to {spec.shape[0]} x {spec.shape[1]}, as Pillow's bilinear filter does.")
    if spec.columns:
        steps.append("Put the columns in the order of `columns`.")
    return [*steps, "Pass float32. Do not normalise: the graph does."]

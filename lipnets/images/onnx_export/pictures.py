"""The start of an image model's graph: it turns decoded pixels into inputs, as `lipnets.data` does."""

from typing import NamedTuple

import numpy as np
from onnx import TensorProto

from lipnets.inputs import InputSpec
from lipnets.io.onnx.builder import Tensor, integers
from lipnets.ops.interval import TINY, UNIT

# Roundings of the largest value, counted for two inputs and then doubled.
ALPHA_STEPS = 4 * 5  # two stored values, and three operations
PASS_STEPS = 4 * 12  # a weight's two casts and its division, a product and spares; each term adds four more


class Prepared(NamedTuple):
    """If each entry moves by r, `x` moves by at most `r / share + slack * (r + the largest magnitude)`.

    fits: [examples, 1], whether the model can take the example.
    floor: added to that magnitude, for values that are larger than those given.
    """

    x: Tensor
    fits: Tensor | None = None
    share: Tensor | float = 1.0
    slack: Tensor | None = None
    floor: float = 0.0

    def radius(self, given: Tensor, proved: Tensor) -> Tensor:
        """From a radius around `x` to one around what was given."""
        if self.slack is None:
            return proved
        size = given.op("Abs").reduce("Max", 1, keep=True) + proved + self.floor
        lead = (proved - size * self.slack) * self.share
        return lead.op("Greater", TINY).op("Where", lead, 0.0)


def takes_any_channels(spec: InputSpec) -> bool:
    return spec.pixels and spec.shape[2] in (1, 3)


def input_shape(spec: InputSpec) -> list[int | str]:
    """An example's, with names for the sizes that the graph adapts."""
    shape: list[int | str] = ["height", "width", spec.shape[2]] if spec.resize else [*spec.shape]
    return [*shape[:2], "channels"] if takes_any_channels(spec) else shape


def prepared(flat: Tensor, shape: Tensor, spec: InputSpec) -> Prepared:
    """`flat` holds finite examples of this `shape`."""
    if not (spec.resize or takes_any_channels(spec)):
        return Prepared(flat)
    x = flat.op("Reshape", flat.graph.op("Concat", integers(-1), shape, axis=0))
    result = Prepared(x, slack=flat.graph.constant(0.0))
    if takes_any_channels(spec):
        result = _on_white(x, shape.part(2, 3, 0), spec.shape[2])
    x, slack = result.x, result.slack
    for axis in (2, 1) if spec.resize else ():
        x, taps = _stretched(x, axis, shape.part(axis - 1, axis, 0), spec.shape[0])
        slack = (taps * 4.0 + PASS_STEPS) * UNIT + slack
    return result._replace(x=x.op("Flatten"), slack=slack)


def _on_white(x: Tensor, count: Tensor, channels: int) -> Prepared:
    """Takes grey or RGB, with or without alpha. A pixel is then a product, which can double a change."""
    has_alpha = count.op("Equal", integers(2)).op("Or", count.op("Equal", integers(4)))
    last = count.op("Greater", integers(2)).op("Where", integers(2), integers(0))
    colours = x.op("Gather", last.op("Min", integers(0, 1, 2)), axis=3)
    alpha = x.op("Gather", count - integers(1), axis=3).op("Clip", 0.0, 1.0)
    laid = (colours.op("Clip", 0.0, 1.0) - 1.0) * alpha + 1.0
    rgb = has_alpha.op("Where", laid, colours)
    kept = rgb if channels == 3 else rgb.part(0, 1, 3)
    lost = (rgb - kept).op("Abs").op("Flatten").reduce("Max", 1, keep=True)
    fits = lost.op("LessOrEqual", 0.0).op("And", count.op("LessOrEqual", integers(4)))
    share, slack = has_alpha.op("Where", 0.5, 1.0), has_alpha.op("Where", ALPHA_STEPS * UNIT, 0.0)
    return Prepared(kept, fits, share, slack, floor=1.0)


def _stretched(x: Tensor, axis: int, old: Tensor, new: int) -> tuple[Tensor, Tensor]:
    """Pillow's bilinear filter along one axis, and the number of terms in each sum.

    Places are whole numbers, in units of `1 / (2 * new)` old pixels.
    """
    two, step = integers(2), integers(2 * new)
    centres, reach = old * (2 * np.arange(new)[:, None] + 1), old.op("Max", integers(new)) * two
    taps = reach.op("Div", integers(new)) + two
    offsets = x.graph.op("Range", np.array(0), taps.op("Squeeze"), np.array(1))
    index = (centres - reach).op("Max", integers(0)).op("Div", step) + offsets
    weights = (reach - (index * step + integers(new) - centres).op("Abs")).op("Max", integers(0))
    weights = index.op("Less", old).op("Where", weights, integers(0))
    shares = _real(weights).op("Div", _real(weights.reduce("Sum", 1, keep=True)))
    terms = x.op("Gather", index.op("Min", old - integers(1)), axis=axis)
    return (terms * shares.reshape(new, -1, *[1] * (3 - axis))).reduce("Sum", axis + 1), _real(taps)


def _real(whole: Tensor) -> Tensor:
    return whole.op("Cast", to=TensorProto.FLOAT)

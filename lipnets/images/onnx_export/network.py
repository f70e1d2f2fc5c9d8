"""Walks a model's layers, writes their forward pass, and keeps what the radius needs to know of each."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from lipnets import layers
from lipnets.errors import UserError
from lipnets.images.onnx_export.forms import FORMS, Form, Shape
from lipnets.io.onnx.builder import Tensor

JOINS = (layers.Average, layers.Concat, layers.Residual)


class Activation(NamedTuple):
    """A flat tensor and an example's shape.

    Neither it nor any value before it exceeds `gain * max(abs(input)) + offset`. The gain leaves out factors
    below 1, so this holds wherever an optimiser moves them.
    """

    value: Tensor
    shape: Shape
    gain: float = 1.0
    offset: float = 0.0


class Step(NamedTuple):
    """`constrained`: whether its layer's Lipschitz constant is fixed by design."""

    form: Form
    before: Activation
    after: Activation
    constrained: bool


@dataclasses.dataclass(frozen=True)
class Join:
    """Branches of these output `shapes`, mixed by `shares`, or without any side by side."""

    paths: list["Path"]
    shapes: list[Shape]
    shares: list[float] | None
    after: Activation


Path = list[Step | Join]


def joined(outputs: Sequence[Tensor], shapes: Sequence[Shape], shares: Sequence[float] | None) -> Tensor:
    if shares is not None:
        first, *rest = (output * share for output, share in zip(outputs, shares, strict=True))
        return sum(rest, first)
    first, *rest = (output.reshape(-1, shape[-1]) for output, shape in zip(outputs, shapes, strict=True))
    return first.op("Concat", *rest, axis=1).reshape(-1, sum(map(math.prod, shapes)))


def trace(sequence: Sequence[Any], x: Activation) -> tuple[Path, Activation]:
    """The steps of the layers in `sequence`, and their output."""
    path: Path = []
    for layer in sequence:
        if type(layer) in JOINS:
            path.append(_join(layer, x))
            x = path[-1].after
            continue
        if type(layer) not in FORMS:
            raise UserError(
                f"The layer {type(layer).__name__} has no ONNX form, so this model cannot be exported. Build "
                "it from the layers in lipnets.layers, or save the model as .npz."
            )
        for form in FORMS[type(layer)](x.value.graph, layer, x.shape):
            stretch = max(1.0, form.lipschitz)
            y = Activation(
                form.apply(x.value), form.shape, stretch * x.gain, stretch * x.offset + form.offset
            )
            path.append(Step(form, x, y, layer.constrained))
            x = y
    return path, x


def _join(layer: Any, x: Activation) -> Join:
    paths, ends = zip(*(trace(branch, x) for branch in layer.paths()), strict=True)
    shapes, shares = [end.shape for end in ends], None if type(layer) is layers.Concat else layer.shares()
    shape = shapes[0] if shares else (*shapes[0][:-1], sum(shape[-1] for shape in shapes))
    value = joined([end.value for end in ends], shapes, shares)
    after = Activation(value, shape, max(end.gain for end in ends), max(end.offset for end in ends))
    return Join(list(paths), shapes, shares, after)


def steps(path: Path) -> list[Step]:
    """All steps, at any depth."""
    found: list[Step] = []
    for item in path:
        found += [item] if isinstance(item, Step) else [step for inner in item.paths for step in steps(inner)]
    return found

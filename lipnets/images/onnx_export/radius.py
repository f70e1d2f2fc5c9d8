"""The part of a graph that proves a radius: the margin method, in float32 that pays for its own rounding.

After each step a region holds the exact activation, and every float32 activation, of every input within r.
It is a ball around the computed activation until the first unconstrained layer, and a box after that.
Every constant that widens a region goes through `_up`, which pays for the few operations that use it.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from lipnets.images.onnx_export.forms import Form, Matrix
from lipnets.images.onnx_export.network import Activation, Join, Path, Step, joined, steps
from lipnets.io.onnx.builder import Tensor
from lipnets.ops.interval import TINY, UNIT

SPARE = 5  # roundings added to each step's own, for the operations that bound it
INPUT_STEPS = 4  # the roundings of x, such as k/255, of the radius and of the perturbed input
SEARCH_STEPS = 18  # halvings of an exponent: they narrow a ratio of 2**190 to 0.05%


class Ball(NamedTuple):
    """Reaches `slope * r + rest` from its centre. `rest` is [examples, 1]."""

    center: Tensor
    slope: float
    rest: Tensor


class Box(NamedTuple):
    lower: Tensor
    upper: Tensor


Region = Ball | Box


def radius(x: Activation, path: Path, logits: Activation, least: float, most: float) -> Tensor:
    """[examples, 1]: the radius of the largest logit, up to `most`. A search starts at `least`."""
    graph = x.value.graph
    relative = 2 * _error(INPUT_STEPS)
    start = Ball(x.value, _up(1 + relative), _size(x.value) * _up(relative) + _up(0))
    if all(step.constrained for step in steps(path)):
        ball = Regions(None).through(path, start)
        assert isinstance(ball, Ball)
        top = logits.value.largest(2)
        lead = (top.part(0, 1) - top.part(1, 2)) * (0.5 * (1 - 8 * UNIT)) - ball.rest * _up(1)
        found = (lead * (1 / _up(ball.slope))).op("Min", most)
        return found.op("Greater", TINY).op("Where", found, 0.0)

    label = logits.value.op("ArgMax", axis=1, keepdims=1)
    own = label.op("Equal", np.arange(logits.shape[0]))

    def attempt(proved: Tensor, factor: Tensor) -> list[Tensor]:
        trial = (proved.op("Max", least) * factor).op("Min", most)
        gaps, _ = Regions(trial).gaps(path, start, label)
        # Comparing comes first, since a minimum may lose a NaN.
        closed = gaps.op("Greater", 0.0).op("Or", own).op("Where", 1.0, 0.0).reduce("Min", 1, keep=True)
        return [closed.op("Greater", 0.5).op("Where", trial, proved)]

    factors = (2 * most / least) ** 0.5 ** np.arange(1.0, SEARCH_STEPS + 1)
    return graph.scan(attempt, [factors], [start.rest * 0.0])[0]


class Regions:
    """Carries regions through steps, for inputs within `r`, [examples, 1]. Balls alone need no `r`."""

    def __init__(self, r: Tensor | None) -> None:
        self.r = r

    def through(self, path: Path, region: Region) -> Region:
        for item in path:
            if isinstance(item, Join):
                region = self._join(item, [self.through(inner, region) for inner in item.paths])
            elif item.form.matrix and (isinstance(region, Box) or not item.constrained):
                center, _, swing, error = self._affine(item, item.form.matrix, region)
                reach = swing + error
                region = Box(center - reach, center + reach)
            elif item.form.direction and (isinstance(region, Box) or not item.constrained):
                region = _monotone(item, self._box(region))
            else:
                region = _stretched(item, _ball(region, item.before.value))
        return region

    def gaps(self, path: Path, region: Region, label: Tensor) -> tuple[Tensor, Tensor]:
        """Lower bounds on `output[label] - output[j]`, and a bound on the outputs' magnitude."""

        def of_label(values: Tensor) -> Tensor:
            return values.op("GatherElements", label, axis=1)

        last = path[-1] if path else None
        if isinstance(last, Join) and last.shares:
            region = self.through(path[:-1], region)
            parts, sizes = zip(*(self.gaps(inner, region, label) for inner in last.paths), strict=True)
            gaps, size = (joined(each, last.shapes, last.shares) for each in (parts, sizes))
            # Two logits are mixed, and so are the gaps, which are up to twice as large.
            return gaps - (size * _up(4 * _error(len(parts) + 1)) + _up(0)), size * _up(
                1 + _error(len(parts))
            )
        if isinstance(last, Step) and (matrix := last.form.matrix):
            region = self.through(path[:-1], region)
            if isinstance(region, Box) or not last.constrained:
                center, half, swing, error = self._affine(last, matrix, region)
                # Each difference is one affine function, which is tighter than bounding its sides.
                w = center.graph.constant(matrix.w)
                slopes = (w.op("Gather", label) - w).op("Abs")
                if isinstance(region, Ball):
                    swings = slopes.reduce("Sum") * half
                else:
                    swings = (slopes * half.reshape(0, 1, -1)).reduce("Sum").reshape(0, -1)
                loss = swings * _up(1 + _error(matrix.w.shape[1])) + (of_label(error) + error)
                return of_label(center) - center - loss, _size(center.op("Abs") + swing + error) * _up(1)
            path = path[-1:]
        lower, upper = box = self._box(self.through(path, region))
        return of_label(lower) - upper, _size(_magnitude(box))

    def _affine(self, step: Step, matrix: Matrix, region: Region) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The output at the region's centre, its half width, the output's swing, and three times its error.

        The error is paid for the centre, for the forward pass being bounded, and for the bound itself.
        """
        relative = _error(step.form.steps)
        if isinstance(region, Ball):
            center, half = step.after.value, self._reach(region)
            swing = half * _up(np.abs(matrix.w).sum(axis=1))
            terms, size = matrix.magnitude(region.center.op("Abs")) + swing, _size(region.center) + half
        else:
            center, half = matrix((region.upper + region.lower) * 0.5), (region.upper - region.lower) * 0.5
            swing = matrix.magnitude(half)
            terms, size = matrix.magnitude(_magnitude(region)), _size(_magnitude(region))
        fixed = _up(3 * relative * np.abs(matrix.b) + 3 * TINY * step.after.gain)
        # A weight that is flushed to zero may have a huge partner.
        error = terms * _up(3 * relative * (1 + 2 * relative)) + (size * (3 * TINY) + fixed)
        return center, half, swing * _up(1 + 2 * relative), error

    def _join(self, join: Join, regions: list[Region]) -> Region:
        balls = [region for region in regions if isinstance(region, Ball)]
        relative = _error(len(regions) + 1)
        if len(balls) < len(regions):
            boxes = [self._box(region) for region in regions]
            lower, upper = (joined(side, join.shapes, join.shares) for side in zip(*boxes, strict=True))
            if not join.shares:
                return Box(lower, upper)
            error = joined([_magnitude(box) for box in boxes], join.shapes, join.shares) * _up(3 * relative)
            return Box(lower - (error + _up(0)), upper + (error + _up(0)))
        if not join.shares:
            rest = balls[0].rest.op("Max", *(ball.rest for ball in balls[1:]))
            return Ball(join.after.value, max(ball.slope for ball in balls), rest)
        slope = sum(share * ball.slope for share, ball in zip(join.shares, balls, strict=True))
        rests = [ball.rest * _up(1 + 3 * relative) + _size(ball.center) * _up(3 * relative) for ball in balls]
        rest = joined(rests, join.shapes, join.shares) + _up(0)
        return Ball(join.after.value, _up(slope * (1 + 2 * relative)), rest)

    def _reach(self, ball: Ball) -> Tensor:
        assert self.r is not None
        return self.r * _up(ball.slope) + ball.rest * _up(1)

    def _box(self, region: Region) -> Box:
        if isinstance(region, Box):
            return region
        reach = self._reach(region) * _up(1) + _size(region.center) * _up(2 * UNIT)
        return Box(region.center - reach, region.center + reach)


def _stretched(step: Step, ball: Ball) -> Ball:
    """The Lipschitz constant stretches a ball. The centre and the point being bounded each add an error."""
    relative, fixed = errors(step.form, step.after.gain)
    factor = step.form.lipschitz + 2 * relative
    rest = ball.rest * _up(factor) + _size(ball.center) * _up(2 * relative) + _up(2 * fixed)
    return Ball(step.after.value, _up(ball.slope * factor), rest)


def _monotone(step: Step, box: Box) -> Box:
    lower, upper = map(step.form.apply, box[:: step.form.direction])
    relative, fixed = errors(step.form, step.after.gain)
    error = (
        _up(3 * fixed) if step.form.saturates else _size(_magnitude(box)) * _up(3 * relative) + _up(3 * fixed)
    )
    return Box(lower - error, upper + error)


def _ball(region: Region, center: Tensor) -> Ball:
    if isinstance(region, Ball):
        return region
    reach = (region.upper - center).op("Max", center - region.lower).reduce("Max", 1, keep=True)
    return Ball(center, 0.0, reach * _up(1) + _up(0))


def errors(form: Form, gain: float) -> tuple[float, float]:
    """One evaluation errs by at most `relative * max(abs(input)) + fixed`, flushed values included."""
    relative = 0.0 if form.saturates else _error(form.steps) * form.lipschitz + TINY
    return relative, _error(form.steps) * form.offset + TINY * gain


def _error(roundings: int) -> float:
    spent = (roundings + SPARE) * UNIT
    return spent / (1 - spent) if spent < 0.25 else math.inf


def _up(value: Any) -> Any:
    """Enough more than `value` for its rounding to float32 and six more, or for flushing it."""
    return value * (1 + 8 * UNIT) + TINY


def _size(x: Tensor) -> Tensor:
    return x.op("Abs").reduce("Max", 1, keep=True)


def _magnitude(box: Box) -> Tensor:
    return box.lower.op("Neg").op("Max", box.upper)

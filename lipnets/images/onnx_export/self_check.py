"""What an export must pass under ONNX Runtime before its file is written."""

import math
from collections.abc import Callable, Collection
from typing import Any

import numpy as np
import onnx

from lipnets.batched import BLOCK_BYTES, rows_within
from lipnets.images.onnx_export.forms import FUNCTION_STEPS
from lipnets.images.predictor import Predictor
from lipnets.io.onnx.builder import Builder, Tensor
from lipnets.io.onnx.runtime import failed, session
from lipnets.ops.interval import TINY, UNIT

EXAMPLES, CORNERS = 8, 2
# For each operator: its true function, the magnitude to which its error is relative, and where it is used.
FUNCTIONS: dict[str, tuple[Callable[..., Any], Callable[..., Any], np.ndarray]] = {
    "Tanh": (np.tanh, np.ones_like, np.r_[np.linspace(-12, 12, 2**16), np.geomspace(1e-30, 1e30, 999)]),
    "Exp": (np.exp, np.abs, np.r_[np.linspace(-110, 17, 2**16), -np.geomspace(1e-30, 1e7, 999)]),
    "Log": (np.log, lambda y: np.maximum(y, 1), 1 + np.geomspace(1e-8, 1e35, 2**16)),
}


def evaluate(function: Callable[[Tensor], Tensor], x: np.ndarray) -> np.ndarray:
    """A function of a matrix, as ONNX Runtime computes it."""
    graph = Builder()
    model = graph.model({"x": x.shape}, {"y": ["rows", "columns"]}, [function(Tensor(graph, "x"))], 18)
    return session(model.SerializeToString()).run(None, {"x": x})[0]


def check_arithmetic(kinds: Collection[str]) -> None:
    """Tests what the radius assumes of these operators."""
    for kind in FUNCTIONS.keys() & set(kinds):
        exact, magnitude, grid = FUNCTIONS[kind]
        x = grid.astype(np.float32)[:, None]
        y = exact(x.astype(float))
        found = evaluate(lambda x: x.op(kind), x)  # noqa: B023
        if not (np.abs(found - y) <= FUNCTION_STEPS * UNIT * magnitude(y) + TINY).all():
            raise failed(f"its {kind} is too inexact for a proved radius")


def check_service(content: bytes, classifier: Predictor) -> None:
    """The logits must be the classifier's, each ball's corners must keep the class, and NaN gets 0."""
    onnx.checker.check_model(content)
    x, rng = probes(classifier), np.random.default_rng(1)
    spoilt = x[:1].copy()
    spoilt.flat[-1] = np.nan
    for optimised in (True, False):
        runtime = session(content, optimised)
        logits, radius = runtime.run(None, {"x": x})
        check_logits(logits, x, classifier)
        if not (radius >= 0).all() or runtime.run(["radius"], {"x": spoilt})[0].item() != 0:
            raise failed("a radius is negative or NaN, or was given for an input that holds NaN")
        reach = radius.astype(float).reshape(-1, *[1] * (x.ndim - 1))
        for _ in range(CORNERS):
            corner = (x + reach * rng.choice([-1, 1], x.shape)).astype(np.float32)
            if (runtime.run(["logits"], {"x": corner})[0].argmax(axis=1) != logits.argmax(axis=1)).any():
                raise failed("a prediction changes within its radius")


def probes(classifier: Predictor) -> np.ndarray:
    """Inputs around the model's mean, from close by to as far as its range goes."""
    spec = classifier.inputs
    count = rows_within(BLOCK_BYTES, 4 * math.prod(spec.shape), EXAMPLES)
    scales = np.geomspace(4, 0.1, count).reshape(-1, *[1] * len(spec.shape))
    noise = scales * np.random.default_rng(0).normal(size=(count, *spec.shape))
    low, high = spec.range
    center, spread = np.clip(spec.mean, low, high), min(spec.std, (high - low) / 2)
    return np.clip(center + spread * noise, low, high).astype(np.float32)


def check_logits(found: np.ndarray, x: np.ndarray, classifier: Predictor) -> None:
    wanted = classifier.logits(x)
    error, close = np.abs(found - wanted), 1e-5 * np.abs(wanted).max()
    if not (error <= close).all():
        # Where sums cancel, rounding alone moves a logit further. The bounds at eps 0 say how far.
        lower, upper = classifier.bounds(x, 0)
        if not (error <= close + upper - lower).all():
            raise failed(f"the logits differ from the model's by up to {error.max():.3g}")

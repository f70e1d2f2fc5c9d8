"""Tries a layer's claims against sampling, gradient search and float64."""

import contextlib
import logging
from collections.abc import Callable, Iterator, Sequence
from typing import Any, cast

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from lipnets.errors import UserError
from lipnets.images.classifier import Classifier
from lipnets.inputs import InputSpec
from lipnets.layers import Negate, registry, sequence
from lipnets.layers.base import Layer, Mode, largest, per_example
from lipnets.layers.containers import Average
from lipnets.layers.distance import SortLayer
from lipnets.layers.full_sort import Sorting
from lipnets.ops.interval import Interval

__all__ = ["WrongClaim", "check_layer", "smallest_entry"]

log = logging.getLogger(__name__)

# Each example has a size for its entries and a width for its box, as a share of that size.
SIZES, WIDTHS = (1e-6, 1e-2, 1.0, 1.0, 4.0, 30.0, 1e3, 1e6), (0.0, 1e-6, 1e-3, 0.1, 1.0, 1.0, 3.0, 3.0)
VARIABLE_NOISE = (0.0, 1.0, 0.1, 30.0)
SEARCH_STEPS, HALVINGS = 6, 16
FLOAT64_SLACK = 2.0**-40  # of the reference itself, far below one float32 rounding
CLAIMED_SLACK = 1 + 2.0**-22  # `lipschitz` and `gaps` may be off by one rounding


class WrongClaim(UserError, AssertionError):
    """What `check_layer` raises. The message names the claim, and the numbers that refute it.

    Example:
        >>> issubclass(lipnets.testing.WrongClaim, AssertionError)
        True
    """


def check_layer(
    layer: nn.Module, input_shape: Sequence[int], *, variables: Any = None, seed: int = 0
) -> None:
    """Raises `WrongClaim` if it finds an input that refutes a layer's bounds, Lipschitz constant or rounding.

    It tries inputs from 1e-6 to 1e6 in size. Passing is evidence, not a proof.

    Args:
        layer: an instance, such as `SortDense(4)`, or a whole `Sequential`. It need not be registered.
        input_shape: one example's shape, without the batch axis. A few entries are enough.
        variables: the variables to try. By default the initial ones, and those plus noise of several sizes.
        seed: the seed of the search.

    Example:
        >>> from lipnets import layers, testing
        >>> class Triple(layers.Layer):
        ...     def forward(self, x, mode):
        ...         return 3 * x
        ...     def lipschitz(self):
        ...         return 1.0
        ...     def rounding(self, size):
        ...         return layers.roundoff(3 * size, 1)
        >>> testing.check_layer(Triple(), (2,))
        Traceback (most recent call last):
        lipnets.testing.WrongClaim: Triple.lipschitz() is wrong: it claims 1, but the slope reaches 3.
    """
    name = type(layer).__name__
    if isinstance(layer, sequence.Chain):
        layer = Average([layer])
        variables = variables and {name: {"branches_0": tree} for name, tree in variables.items()}
    if not isinstance(layer, Layer):
        raise UserError(f"check_layer takes an instance of a Layer, such as SortDense(4); got {layer!r:.80}.")
    if not (isinstance(input_shape, Sequence) and input_shape and min(input_shape) > 0):
        raise UserError(f"input_shape is one example's shape, such as (6,); got {input_shape!r:.80}.")
    rng = np.random.default_rng(seed)
    if fault := registry.missing_claim(type(layer)):
        raise WrongClaim(f"{name} {fault}")
    trial = _Trial(layer, tuple(input_shape), rng)
    if variables is None:
        first = layer.init(jax.random.key(seed), np.zeros((1, *input_shape), np.float32))
        candidates = [_noisy(first, scale, rng) for scale in VARIABLE_NOISE]
    for each in candidates if variables is None else [variables]:
        for claim, complaint in trial.refutations(each):
            raise WrongClaim(f"{name}.{claim}() is wrong: {complaint}.")


def smallest_entry(classes: int) -> Classifier:
    """A classifier for examples and tests, with nothing to train. Its class is the input's smallest entry.

    Its logits are `-x`, so the exact radius is half the gap between the two smallest entries.

    Args:
        classes: the number of classes, and of an input's entries, which lie in [0, 1].

    Example:
        >>> lipnets.testing.smallest_entry(3).predict([[0.5, 0.2, 0.9]]).tolist()
        [1]
    """
    return Classifier(sequence.Sequential([Negate()]), {"params": {"scale": 1.0}}, InputSpec((classes,)))


def _noisy(variables: Any, scale: float, rng: np.random.Generator) -> Any:
    def shake(leaf: Array) -> Any:
        return np.float32(leaf + scale * rng.normal(size=leaf.shape)) if leaf.dtype.kind == "f" else leaf

    return {k: jax.tree.map(shake, v) if k in ("params", "batch_stats") else v for k, v in variables.items()}


class _Trial:
    """One layer's compiled programs, which serve every set of variables."""

    def __init__(self, layer: Layer, shape: tuple[int, ...], rng: np.random.Generator) -> None:
        self.layer, self.shape, self.rng = layer, shape, rng
        self.claims, self._exact = jax.jit(self._claims), jax.jit(self._forward_in_float64)
        self.probe = jax.jit(self._probe)

    def refutations(self, variables: Any) -> Iterator[tuple[str, str]]:
        """The claims that fail, each with its evidence. The most basic comes first."""
        rng, (sizes, widths) = (
            self.rng,
            (a.reshape(-1, *[1] * len(self.shape)) for a in np.meshgrid(SIZES, WIDTHS)),
        )
        center = (sizes * rng.normal(size=(len(sizes), *self.shape))).astype(np.float32)
        # Cubes find the steepest slopes, and uneven boxes the bounds that mix their entries up.
        uneven = np.where(rng.random(sizes.shape) < 0.7, 1, rng.random(center.shape))
        lower, upper = ((center + s * sizes * widths * uneven).astype(np.float32) for s in (-1, 1))
        box = Interval(lower, upper)
        radius = np.nextafter(_distance(upper, lower).astype(np.float32), np.float32(np.inf))
        exact = self._reference(variables)
        labels = rng.integers(exact(center).shape[-1], size=len(center), dtype=np.int32)
        points = list(self._points(variables, box, exact(center).shape))
        said = jax.device_get(self.claims(variables, box, points[0], radius, labels))

        others = np.where(per_example(np.arange(len(center)) % 2 == 0, center), center, center[::-1])
        if not np.allclose(exact(center)[::2], exact(others)[::2], rtol=1e-9, atol=0, equal_nan=True):
            yield "forward", "an example's output depends on the others in its batch"
        found = [(jax.device_get(self.claims(variables, box, x, radius, labels)), exact(x)) for x in points]
        # The reference errs too: 2**29 times less than float32, whose error the layer states.
        noise = 2.0**-24 * np.nan_to_num(np.max([here["error"] for here, _ in found], axis=0).astype(float))
        for here, ideal in found if "rounding" in said else ():
            error = abs(here["y"] - ideal) - FLOAT64_SLACK * abs(ideal) - per_example(noise, ideal)
            yield from _exceeds("rounding", "float32's error", error, here["rounding"])
        slope = max(_steepest(exact, up, down, noise) for up, down in (points[-4:-2], points[-2:]))
        if slope > said["lipschitz"] * CLAIMED_SLACK:
            yield "lipschitz", f"it claims {said['lipschitz']:.6g}, but the slope reaches {slope:.6g}"
        for here, ideal in found:
            slack = FLOAT64_SLACK * abs(ideal) + per_example(noise, ideal)
            for y in (here["y"].astype(float), ideal):
                yield from _exceeds("bounds", "an output", y - slack, said["bounds"].upper)
                yield from _exceeds("bounds", "a negated output", -y - slack, -said["bounds"].lower)
                for claim in ("spread", "ball"):
                    middle, reach = said[claim]
                    moved = abs(y - middle) - slack
                    yield from _exceeds(claim, "an output's change", moved, per_example(reach, moved))
                if y.ndim == 2:
                    own = np.arange(y.shape[1])[None] == labels[:, None]
                    lead = np.where(own, -np.inf, y - y[own][:, None] - slack - slack[own][:, None])
                    allowed = -said["gaps"].astype(float)
                    yield from _exceeds("gaps", "a rival's lead", lead, allowed + abs(allowed) * 2.0**-22)

    def _points(self, variables: Any, box: Interval, outputs: tuple[int, ...]) -> Iterator[np.ndarray]:
        """Points of each box: random ones, then those that push a random output up and down in turn."""
        rng, (lower, upper) = self.rng, box
        yield from (
            np.clip(lower + rng.random(lower.shape) * (upper - lower), *box).astype(np.float32)
            for _ in range(3)
        )
        yield from (np.where(rng.random(lower.shape) < share, lower, upper) for share in (0, 0.5, 0.5, 1))
        for _ in range(2):
            chosen = rng.random((outputs[0], int(np.prod(outputs[1:]))))
            chosen = (chosen == chosen.max(axis=1, keepdims=True)).astype(np.float32).reshape(outputs)
            for direction in (chosen, -chosen):
                x = np.asarray((lower + upper) / 2, np.float32)
                for step in range(SEARCH_STEPS):
                    pull = np.sign(np.nan_to_num(self.probe(variables, x, direction)))
                    x = np.clip(x + pull * (upper - lower) / 2 ** (step + 1), lower, upper)
                yield x

    def _claims(
        self, variables: Any, box: Interval, x: Array, radius: Array, labels: Array
    ) -> dict[str, Any]:
        layer = self.layer.bind(variables)
        y = layer.forward(x, Mode())
        said = {
            "y": y,
            "lipschitz": jnp.float32(layer.lipschitz()),
            "bounds": layer.bounds(box),
            "spread": (y, layer.spread(x, y, radius)),
            "error": layer.spread(x, y, jnp.zeros_like(radius)),
            "ball": layer.ball(x, radius),
        }
        with contextlib.suppress(NotImplementedError):  # a layer with its own bounds and spread needs none
            said["rounding"] = layer.rounding(jnp.abs(x))
        return said | ({"gaps": layer.gaps(box, labels)} if y.ndim == 2 else {})

    def _probe(self, variables: Any, x: Array, direction: Array) -> Array:
        return jax.vjp(lambda x: self.layer.bind(variables).forward(x, Mode()), x)[1](direction)[0]

    def _reference(self, variables: Any) -> Callable[[np.ndarray], np.ndarray]:
        wide = jax.tree.map(
            lambda a: np.asarray(a, float) if np.asarray(a).dtype.kind == "f" else a, variables
        )

        def exact(x: np.ndarray) -> np.ndarray:
            with jax.enable_x64():
                return np.asarray(self._exact(wide, x.astype(float)), float)

        return exact

    def _forward_in_float64(self, variables: Any, x: Array) -> Array:
        with nn.intercept_methods(_without_kernels):
            y = self.layer.bind(variables).forward(x, Mode())
        if y.dtype != np.float64:
            log.warning(
                "%s turns float64 into %s, so its rounding error cannot be checked.",
                type(self.layer).__name__,
                y.dtype,
            )
        return y


def _without_kernels(method: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
    """The kernels take float32 only, so the reference sorts in full instead."""
    layer = context.module
    if isinstance(layer, Sorting) and context.method_name == "descending":
        return jnp.sort(args[0], descending=True)
    if isinstance(layer, SortLayer) and context.method_name == "distances":
        rows, w = args
        top = jnp.sort(jnp.abs(layer.gathered(rows) - w[None]), descending=True)[..., : layer.k]
        weights = float(layer.rho) ** np.arange(top.shape[-1])
        return top @ (weights / weights.sum())
    return method(*args, **kwargs)


_largest = cast(Callable[[np.ndarray], np.ndarray], largest)  # it keeps NumPy's float64


def _distance(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return _largest(np.abs(a.astype(float) - b))


def _steepest(
    exact: Callable[[np.ndarray], np.ndarray], a: np.ndarray, b: np.ndarray, floor: np.ndarray
) -> float:
    """The largest slope between pairs of points. Keeping the steeper half closes in on a jump or a cliff."""
    a, b, best = a.astype(float), b.astype(float), 0.0
    at_a, at_b = exact(a), exact(b)
    for _ in range(HALVINGS):
        run, noise = _distance(a, b), floor + FLOAT64_SLACK * _largest(abs(at_a) + abs(at_b))
        best = max(best, np.fmax.reduce((_distance(at_a, at_b) - noise) / np.where(run > 0, run, np.inf)))
        middle = (a + b) / 2
        at_middle = exact(middle)
        left = _distance(at_a, at_middle) > _distance(at_middle, at_b)
        a, b = np.where(per_example(left, a), a, middle), np.where(per_example(left, a), middle, b)
        left = per_example(left, at_a)
        at_a, at_b = np.where(left, at_a, at_middle), np.where(left, at_middle, at_b)
    return float(best)


def _exceeds(claim: str, what: str, found: np.ndarray, allowed: np.ndarray) -> Iterator[tuple[str, str]]:
    """A bound that is NaN or infinite certifies nothing, and so is never wrong. An output of NaN is."""
    found, allowed = np.broadcast_arrays(found, allowed)
    wrong = (allowed < np.inf) & ~(found <= allowed)
    if wrong.any():
        yield claim, f"{what} is {found[wrong][0]:.9g}, where it allows at most {allowed[wrong][0]:.9g}"

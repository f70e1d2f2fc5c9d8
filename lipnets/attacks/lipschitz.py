"""A lower bound on any function's L-infinity Lipschitz constant, from a search for a steep pair."""

import dataclasses
import functools
import math
from collections.abc import Callable
from numbers import Integral
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from lipnets.batched import Evaluator
from lipnets.data.converter import Examples
from lipnets.errors import UserError
from lipnets.inputs import InputSpec

# Half the distance within a pair, as shares of the inputs' scale. Closer pairs would measure rounding.
REACHES = np.array([2.0**-2, 2.0**-4, 2.0**-6, 2.0**-8], np.float32)


@dataclasses.dataclass(frozen=True, repr=False)
class LipschitzEstimate:
    """`value = max |f(first) - f(second)| / max |first - second|`, with f evaluated in float32."""

    value: float
    first: np.ndarray
    second: np.ndarray

    def __float__(self) -> float:
        return self.value

    def __repr__(self) -> str:
        apart = np.abs(self.first - self.second).max()
        return f"LipschitzEstimate(at least {self.value:.4g}, between two inputs {apart:.3g} apart)"


@dataclasses.dataclass(frozen=True, eq=False)
class _Function:
    """Lets an `Evaluator` run a plain function."""

    function: Callable[[Array], Array]

    def apply(self, variables: Any, x: Array) -> Array:
        return self.function(x)


def estimate_lipschitz(model: Any, x: Any, *, steps: int = 20, seed: int = 0) -> LipschitzEstimate:
    """Searches near the examples `x` for two inputs whose outputs differ most for their distance.

    The result is a lower bound on the L-infinity Lipschitz constant, with the pair that shows it. It is in
    the units of `x`, so a 1-Lipschitz network that normalises reaches `1 / std`.

    Args:
        model: a `Classifier`, a construction, or any JAX function of a batch, such as
            `lambda x: module.apply(variables, x)`. The first two are searched within their inputs' range.
        x: the examples to start from, [N, ...].
        steps: the length of each search.
        seed: chooses the first directions, and the output that each search raises.

    Example:
        >>> found = lipnets.estimate_lipschitz(lambda x: 3 * x.sum(axis=1), np.eye(2))
        >>> round(found.value, 3)
        6.0
    """
    if not isinstance(steps, Integral) or steps < 1:
        raise UserError(f"steps must be a whole number, at least 1; got {steps!r}.")
    known = all(hasattr(model, name) for name in ("model", "variables", "inputs"))
    x = Examples(x, model.inputs)[:] if known else x
    if np.ndim(x) < 2 or len(x) == 0:
        raise UserError(f"Give at least one example, as an array [N, ...]; got shape {np.shape(x)}.")
    if known:
        evaluator, inputs = Evaluator(model.model, model.variables), model.inputs
    elif callable(model) and not hasattr(model, "apply"):
        evaluator = Evaluator(_Function(model), {})  # type: ignore[arg-type]
        inputs = InputSpec(np.shape(x)[1:], (-math.inf, math.inf))
    else:
        raise UserError("Give a Classifier, or a function such as `lambda x: module.apply(variables, x)`.")
    x = inputs.to_float(x)
    spread = float(x.max()) - float(x.min())
    scale = min(spread or max(float(np.abs(x).max()), 1.0), inputs.range[1] - inputs.range[0])
    starts, reach = np.repeat(x, len(REACHES), axis=0), np.tile(scale * REACHES, len(x))
    seeds = np.random.default_rng(seed).integers(2**32, size=len(starts), dtype=np.uint32)
    slopes, first, second = evaluator.map(_climb, starts, reach, seeds, limits=inputs.range, steps=int(steps))
    best = slopes.argmax()
    if slopes[best] < 0:
        raise UserError("The model gave no finite outputs near these examples.")
    return LipschitzEstimate(float(slopes[best]), first[best], second[best])


@jax.jit(static_argnums=0, static_argnames=("limits", "steps"))
def _climb(
    model: Any, variables: Any, x: Array, reach: Array, seeds: Array, limits: tuple[float, float], steps: int
) -> tuple[Array, Array, Array]:
    """Raises one output's difference between `centre + reach * signs` and `centre - reach * signs`.

    Real pairs are measured because at a tie the chain rule can give a gradient steeper than the function.
    """
    count, reach = len(x), reach.reshape(-1, *[1] * (x.ndim - 1))

    def outputs(points: Array) -> Array:
        return model.apply(variables, points).astype(jnp.float32).reshape(len(points), -1)

    def step(carry: tuple[Array, Array, Any], _: None) -> tuple[tuple[Array, Array, Any], None]:
        centre, signs, best = carry
        first, second = (jnp.clip(centre + side * reach * signs, *limits) for side in (1, -1))
        y, pullback = jax.vjp(outputs, jnp.concatenate([first, second]))
        rise = y[:count] - y[count:]
        slope = jnp.abs(rise).max(axis=1) / jnp.abs(first - second).reshape(count, -1).max(axis=1)
        better = (jnp.isfinite(slope) & (slope > best[0])).reshape(reach.shape)
        best = jax.tree.map(
            lambda new, old: jnp.where(better if new.ndim > 1 else better.ravel(), new, old),
            (slope, first, second),
            best,
        )
        chosen = jax.nn.one_hot(seeds % y.shape[1], y.shape[1], dtype=y.dtype)
        up, down = jnp.split(jnp.nan_to_num(pullback(jnp.concatenate([chosen, chosen]))[0]), 2)
        signs = jnp.where(up + down == 0, signs, jnp.sign(up + down))
        return (jnp.clip(centre + reach * jnp.sign(up - down) / 2, *limits), signs, best), None

    draw = functools.partial(jax.random.rademacher, shape=x.shape[1:], dtype=jnp.float32)
    start = (
        x,
        jax.vmap(lambda seed: draw(jax.random.key(seed)))(seeds),
        (jnp.full(count, -1, x.dtype), x, x),
    )
    return lax.scan(step, start, length=steps)[0][2]

"""Compares a back end with the plain JAX one on a small problem that reaches every kernel."""

import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import Array

from lipnets.ops import xla
from lipnets.ops.backend import Backend
from lipnets.ops.rounding import sort_rounding, sort_weights

SHAPE = 37, 333, 270  # batch, d_in, d_out: several tiles and chunks each way, and a ragged last one
GROUP_SIZE = 33
POWERS = 8, 20, 48, 448, 1.5, 20.5, np.inf  # each step of the multiplication chains, then the other paths
RANKS = 1, 10, 13  # a maximum, one list in registers, and more than one
RHO = 0.8
BOTH = {"need_dx": True, "need_dw": True}

Comparison = tuple[str, Any, Any, float, float]  # a name, the actual and the expected result, rtol and atol

# The plain back end's results, which take longest to compile. The first device computes them for all.
_expected: dict[Any, Any] = {}
_lock = threading.Lock()


def find_fault(backend: Backend, device: Any, shape: tuple[int, int, int] = SHAPE) -> str | None:
    """The first thing that the back end gets wrong on a device, or None."""
    # The caller may be inside jit or pmap. Traces and meshes belong to a thread, so a new one has none.
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(_first_fault, backend, device, shape).result()


def _first_fault(backend: Backend, device: Any, shape: tuple[int, int, int]) -> str | None:
    try:
        with (
            jax.default_device(device),
            jax.debug_nans(False),
            jax.debug_infs(False),
            jax.transfer_guard("allow"),
        ):
            for name, actual, expected, rtol, atol in _comparisons(backend, *shape):
                wrong = ~np.isclose(actual, expected, rtol, atol, equal_nan=True)
                if wrong.any():
                    return f"{name} is wrong in {wrong.sum():,} of {wrong.size:,} entries"
    except Exception as error:  # whatever the driver or XLA makes of a failed launch
        return f"{type(error).__name__}: {error}".splitlines()[0]
    return None


def _comparisons(backend: Backend, batch: int, d_in: int, d_out: int) -> Iterator[Comparison]:
    rng = np.random.default_rng(0)
    x, w = (np.round(16 * rng.standard_normal((rows, d_in), np.float32)) / 16 for rows in (batch, d_out))
    # Each input gets its own fraction of that grid, so that no comparison rests on how a device breaks ties.
    w += np.arange(1, d_in + 1, dtype=np.float32)[None] / 2 ** (5 + d_in.bit_length())
    g = rng.standard_normal((batch, d_out), np.float32)
    groups = range(0, batch, GROUP_SIZE)
    masks = [np.array([rng.permutation(n)[: n - n // 8] for _ in groups], np.int32) for n in (d_in, d_out)]
    yield from _layer_comparisons(backend, x, w, [], masks, g)
    # The neurons and the first inputs have more connections than a warp takes at once; some inputs have none.
    w = w[: d_out // 2, : d_in // 2]
    index = rng.integers(d_in, size=w.shape, dtype=np.int32) ** 2 // d_in
    yield from _layer_comparisons(backend, x, w, [index], masks, g[:, : len(w)])


def _layer_comparisons(
    backend: Backend,
    x: np.ndarray,
    w: np.ndarray,
    index: list[np.ndarray],
    masks: list[np.ndarray],
    g: np.ndarray,
) -> Iterator[Comparison]:
    """`index` is empty for a dense layer."""
    bad_x, bad_w = x.copy(), w.copy()
    bad_x[1, -1], bad_w[-1, 0] = np.nan, np.inf

    def cases(name: str, run: Any, rtol: float, slope_error: float) -> Iterator[Comparison]:
        for label, operands in ("", (x, w)), (" of rows that are not finite", (bad_x, bad_w)):
            values, gradients = jax.device_get(run(backend, *operands))
            with _lock:
                if (key := (name + label, x.shape, w.shape)) not in _expected:
                    _expected[key] = jax.device_get(run(xla.BACKEND, *operands))
                right_values, right_gradients = _expected[key]
            yield name + label, np.stack(values), np.stack(right_values), rtol, 0
            if not label:
                for part, actual, expected in zip("xw", gradients, right_gradients, strict=True):
                    yield (
                        f"the gradient in {part} of {name}",
                        actual,
                        expected,
                        0,
                        slope_error * abs(expected).max(),
                    )

    def lp(p: float, backend: Backend, x: np.ndarray, w: np.ndarray) -> Any:
        return _lp(backend, x, w, index, np.float32(p), masks, g)

    def sort(c: np.ndarray, backend: Backend, x: np.ndarray, w: np.ndarray) -> Any:
        if backend is xla.BACKEND:
            c = np.pad(c, (0, max(RANKS) - len(c)))  # it then compiles once
        return _sort(backend, x, w, index, c, g)

    kind, fan_in = "the sparse" if index else "the", w.shape[1]
    for p in POWERS:
        # A power multiplies the rounding error of its base by p.
        slope_error = 1e-4 if p == np.inf else 1e-4 + 2e-6 * p
        yield from cases(f"{kind} Lp distance at p = {p}", partial(lp, p), 1e-5, slope_error)
    for k in RANKS:
        rtol = 2 * sort_rounding(RHO, k, fan_in)
        yield from cases(
            f"{kind} sort distance at k = {k}", partial(sort, sort_weights(RHO, k, fan_in)), rtol, 1e-4
        )


def _functions(backend: Backend, operation: str, index: list[Array]) -> tuple[Any, ...]:
    return backend.functions(f"sparse_{operation}" if index else operation)


@partial(jax.jit, static_argnums=0)
def _lp(
    backend: Backend, x: Array, w: Array, index: list[Array], p: Array, masks: list[Array], g: Array
) -> Any:
    forward, backward = _functions(backend, "lp_distance", index)
    y, saved = forward(x, w, *index, p, *masks, group_size=GROUP_SIZE)
    return [y], backward(x, w, *index, p, *masks, saved, g, group_size=GROUP_SIZE, **BOTH)


@partial(jax.jit, static_argnums=0)
def _sort(backend: Backend, x: Array, w: Array, index: list[Array], c: Array, g: Array) -> Any:
    forward, backward = _functions(backend, "sort_distance", index)
    (bounds,) = _functions(backend, "sort_distance_bounds", index)
    rest = w, *index, c
    y, saved = forward(x, *rest, save=True)
    values = [y, forward(x, *rest, save=False)[0], *bounds(x - 0.25, x + 0.5, *rest)]
    return values, backward(x, *rest, saved, g, **BOTH)

"""Compares a back end with the plain JAX one on a small problem that reaches every kernel."""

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


def _comparisons(
    backend: Backend, batch: int, d_in: int, d_out: int
) -> Iterator[tuple[str, Any, Any, float, float]]:
    rng = np.random.default_rng(0)
    x, w = (np.round(16 * rng.standard_normal((rows, d_in), np.float32)) / 16 for rows in (batch, d_out))
    # Each input gets its own fraction of that grid, so that no comparison rests on how a device breaks ties.
    w += np.arange(1, d_in + 1, dtype=np.float32)[None] / 2 ** (5 + d_in.bit_length())
    g = rng.standard_normal((batch, d_out), np.float32)
    groups = range(0, batch, GROUP_SIZE)
    masks = [np.array([rng.permutation(n)[: n - n // 8] for _ in groups], np.int32) for n in (d_in, d_out)]
    bad_x, bad_w = x.copy(), w.copy()
    bad_x[1, -1], bad_w[-1, 0] = np.nan, np.inf

    def cases(name: str, both: Any, rtol: float, slope_error: float) -> Iterator[Any]:
        for label, operands in ("", (x, w)), (" of rows that are not finite", (bad_x, bad_w)):
            (values, gradients), (right_values, right_gradients) = jax.device_get(both(*operands))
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

    def lp(p: float, x: np.ndarray, w: np.ndarray) -> list[Any]:
        return [_lp(each, x, w, np.float32(p), masks, g) for each in (backend, xla.BACKEND)]

    def sort(c: np.ndarray, x: np.ndarray, w: np.ndarray) -> list[Any]:
        padded = np.pad(c, (0, max(RANKS) - len(c)))  # the reference then compiles once
        return [_sort(backend, x, w, c, g), _sort(xla.BACKEND, x, w, padded, g)]

    for p in POWERS:
        # A power multiplies the rounding error of its base by p.
        slope_error = 1e-4 if p == np.inf else 1e-4 + 2e-6 * p
        yield from cases(f"the Lp distance at p = {p}", partial(lp, p), 1e-5, slope_error)
    for k in RANKS:
        rtol = 2 * sort_rounding(RHO, k, d_in)
        yield from cases(
            f"the sort distance at k = {k}", partial(sort, sort_weights(RHO, k, d_in)), rtol, 1e-4
        )


@partial(jax.jit, static_argnums=0)
def _lp(backend: Backend, x: Array, w: Array, p: Array, masks: list[Array], g: Array) -> Any:
    y, saved = backend.lp_forward(x, w, p, *masks, group_size=GROUP_SIZE)
    return [y], backend.lp_backward(x, w, p, *masks, saved, g, group_size=GROUP_SIZE, **BOTH)


@partial(jax.jit, static_argnums=0)
def _sort(backend: Backend, x: Array, w: Array, c: Array, g: Array) -> Any:
    y, saved = backend.sort_forward(x, w, c, save=True)
    values = [y, backend.sort_forward(x, w, c, save=False)[0], *backend.sort_bounds(x - 0.25, x + 0.5, w, c)]
    return values, backend.sort_backward(x, w, c, saved, g, **BOTH)

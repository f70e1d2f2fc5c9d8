"""The conditions under which the proofs hold. Anything else is refused."""

import functools
from collections.abc import Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from lipnets.errors import UserError
from lipnets.inputs import InputSpec
from lipnets.layers import Normalize, Tanh, dense, registry, sequence
from lipnets.layers.base import Layer, Mode
from lipnets.layers.containers import Branching
from lipnets.layers.sequence import Chain
from lipnets.ops.interval import UNIT

# Leaves a factor of 1e12 within float32 for the other layers' constants: spacings, means, branches' shares.
MAX_SCALING = 1e25


def trusted_layers(model: nn.Module, variables: Any, inputs: InputSpec) -> Sequence[Layer]:
    """The model's layers, with nested sequences opened, if every layer at any depth is ours or registered."""
    name = type(model).__name__
    if not isinstance(model, Chain):
        raise UserError(
            f"{name} cannot be certified: its code is unknown. List lipnets layers in a layers.Sequential."
        )
    if fault := sequence.override(model):
        raise UserError(f"{name} cannot be certified: {fault}.")

    def admit(parent: Any, prefix: str) -> None:
        for index, layer in enumerate(_members(parent)):
            place, kind = f"{prefix}{index}", type(layer).__name__
            if fault := _fault(layer):
                raise UserError(f"{name} cannot be certified: layer {place}, {fault}")
            if isinstance(layer, Layer) and layer.norm not in ("any", inputs.norm):
                raise UserError(
                    f"Layer {place}, {kind}, is bounded in the {layer.norm} norm, not {inputs.norm}."
                )
            admit(layer, f"{place}.")

    bound = model.bind(variables)
    admit(bound, "")
    return sequence.flat(bound.layers)


def _members(parent: Any) -> list[Any]:
    """Its children and, since a branch may be a bare function, all that its branches run."""
    found = sequence.children(parent)
    runs = [layer for path in parent.paths() for layer in path] if isinstance(parent, Branching) else []
    return found + [layer for layer in runs if not isinstance(layer, nn.Module)]


def _fault(layer: Any) -> str | None:
    kind = type(layer)
    if isinstance(layer, Chain):
        return (fault := sequence.override(layer)) and f"{kind.__name__}, has unknown code: {fault}."
    if registry.is_ours(kind) or kind in registry.USER_LAYERS:
        return (fault := registry.missing_claim(kind)) and f"{kind.__name__}, {fault}"
    what = getattr(layer, "__name__", f"{kind.__module__}.{kind.__name__}")
    return (
        f"{what}, has no proved bounds. These have: {', '.join(registry.LAYERS)}, from lipnets.layers. "
        "Admit a Layer of your own with lipnets.layers.register."
    )


def user_layers(layers: Sequence[Layer]) -> tuple[str, ...]:
    """The names of the registered layers among `layers`, at any depth."""
    kinds = {type(one) for layer in layers for one in (layer, *sequence.descendants(layer))}
    return tuple(sorted({kind.__name__ for kind in kinds if kind in registry.USER_LAYERS}))


def check_constants(layers: Sequence[Layer], least: float = 1.0, most: float = 1.0) -> tuple[float, float]:
    """Refuses factors that the compiler could fold into one that underflows or overflows.

    `least` and `most` bound the products over the runs of layers that end at the current one.
    """
    for index, layer in enumerate(layers):
        if isinstance(layer, Branching):
            lows, highs = zip(*(check_constants(path, least, most) for path in layer.paths()), strict=True)
            least, most = min(lows), max(highs)
        elif isinstance(layer, Normalize):
            least, most = min(least, 1) * layer.std, max(most, 1) * layer.std
            if least < 1 / MAX_SCALING or most > MAX_SCALING:
                raise UserError(
                    f"The model cannot be certified: its Normalize layers up to layer {index} scale by more "
                    f"than {MAX_SCALING:g} together, which float32 may not hold. Rescale the data instead."
                )
    return least, most


@functools.cache
def check_arithmetic(device: jax.Device) -> None:
    """Refuses a device whose products or tanh are coarser than the slack assumes, as under TF32."""
    rng = np.random.default_rng(0)
    x, w = rng.normal(size=(2, 64, 64)).astype(np.float32)
    grid = np.concatenate([np.linspace(-10, 10, 4096), np.geomspace(1e-8, 1, 1024)]).astype(np.float32)

    def probe(x: jax.Array, w: jax.Array, grid: jax.Array) -> tuple[jax.Array, ...]:
        return dense.product(x, w), Tanh().forward(grid, Mode()), Tanh().rounding(jnp.abs(grid))

    product, tanh, allowed = jax.device_get(jax.jit(probe)(*jax.device_put((x, w, grid), device)))
    product_error = np.abs(product - x.astype(float) @ w.T.astype(float)) / (np.abs(x) @ np.abs(w).T)
    if not product_error.max() <= dense.depth(64) * UNIT:
        raise UserError(f"Matrix products on {device} are coarser than float32, so nothing can be certified.")
    if not (np.abs(tanh - np.tanh(grid.astype(float))) <= allowed).all():
        raise UserError(f"tanh on {device} is too inexact, so nothing can be certified.")

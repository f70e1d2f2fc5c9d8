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
from lipnets.layers import LAYERS, Normalize, Tanh, dense
from lipnets.layers.base import Layer, Mode
from lipnets.layers.sequence import Chain
from lipnets.ops.interval import UNIT

# Leaves a factor of 1e12 within float32 for the other layers' constants: splines' spacings, pools' means.
MAX_SCALING = 1e25


def trusted_layers(model: nn.Module, variables: Any, inputs: InputSpec) -> Sequence[Layer]:
    """The model's layers, if it is nothing but a sequence of ours."""
    name = type(model).__name__
    if not isinstance(model, Chain):
        raise UserError(
            f"{name} cannot be certified: its code is unknown. List lipnets layers in a layers.Sequential."
        )
    for cls in (base for base in type(model).__mro__ if base not in Chain.__mro__):
        for method in {"__call__", "apply", "bind"} & set(vars(cls)):
            raise UserError(f"{name} cannot be certified: {cls.__name__} overrides {method}.")
    layers = model.bind(variables).layers
    for index, layer in enumerate(layers):
        kind = type(layer).__name__
        if LAYERS.get(kind) is not type(layer):
            what = getattr(layer, "__name__", f"{type(layer).__module__}.{kind}")
            raise UserError(
                f"{name} cannot be certified: layer {index}, {what}, has no proved bounds. "
                f"These have: {', '.join(LAYERS)}, from lipnets.layers."
            )
        if layer.norm not in ("any", inputs.norm):
            raise UserError(f"Layer {index}, {kind}, is bounded in the {layer.norm} norm, not {inputs.norm}.")
        if not _states_lipschitz(type(layer)):
            raise UserError(
                f"{name} cannot be certified: layer {index}, {kind}, does not state its Lipschitz constant. "
                "Write lipschitz() in the class that writes forward()."
            )
    return layers


def _states_lipschitz(kind: type) -> bool:
    """A constant that is inherited from above the forward pass was stated for another function."""
    nearest = next(cls for cls in kind.__mro__ if {"forward", "lipschitz"} & vars(cls).keys())
    return "lipschitz" in vars(nearest) and nearest is not Layer


def check_constants(layers: Sequence[Layer]) -> None:
    """Refuses factors that the compiler could fold into one that underflows or overflows."""
    least = most = 1.0  # of the products over the runs of layers that end here
    for index, layer in enumerate(layers):
        if isinstance(layer, Normalize):
            least, most = min(least, 1) * layer.std, max(most, 1) * layer.std
            if least < 1 / MAX_SCALING or most > MAX_SCALING:
                raise UserError(
                    f"The model cannot be certified: its Normalize layers up to layer {index} scale by more "
                    f"than {MAX_SCALING:g} together, which float32 may not hold. Rescale the data instead."
                )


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

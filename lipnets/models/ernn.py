"""ERNN (Zhao et al. 2021): Weibull activations of slope K, each followed by a weight of norm 1/K."""

import dataclasses
from typing import Any

import flax.linen as nn
import jax
import numpy as np
from jax import Array

from lipnets.errors import UserError
from lipnets.layers import Activation, GroupSort, PolarDense, Weibull
from lipnets.layers.weibull import weibull
from lipnets.ops.sparse_rows import SparseRows

ACTIVATIONS = ("weibull", "relu", "maxmin")
BUDGET_SLOPES = (1.0, 2.5)  # Theorem 2's least K, and the largest that the paper searches


class ERNN(nn.Module):
    """A fully connected network on dense or sparse rows, 1-Lipschitz in the norm that `constraint` names.

    Args:
        outputs: the size of the output.
        width: the neurons in a hidden layer.
        depth: the number of affine layers.
        slopes: K, for all Weibull activations or one for each. 1 gives the ablation ERNN-1.
        activation: "weibull"; "relu", the ablation ERNN-R; or "maxmin", the GroupSort baseline.
        constraint: "2"; "inf"; or "none", the ablation ERNN-N, which has no Lipschitz bound.
        terms: as in `layers.Weibull`.

    Example:
        >>> model = lipnets.models.ERNN(2, width=4)
        >>> jax.eval_shape(model.init_with_output, jax.random.key(0), np.zeros((5, 3)))[0].shape
        (5, 2)
    """

    outputs: int
    width: int = 64
    depth: int = 2
    slopes: float | tuple[float, ...] = 1.5
    activation: str = "weibull"
    constraint: str = "2"
    terms: int = 5

    @nn.nowrap
    def layer_slopes(self) -> tuple[float, ...]:
        """Each activation's K.

        Example:
            >>> lipnets.models.ERNN(2, depth=3, slopes=2).layer_slopes()
            (2.0, 2.0)
        """
        if self.activation not in ACTIVATIONS:
            raise UserError(f"ERNN's activation must be {', '.join(ACTIVATIONS)}; got {self.activation!r}.")
        if min(self.outputs, self.width, self.depth) < 1:
            raise UserError("ERNN's outputs, width and depth must each be at least 1.")
        slopes = tuple(map(float, np.ravel(self.slopes))) if self.activation == "weibull" else (1.0,)
        if len(slopes) not in (1, self.depth - 1):
            raise UserError(f"Depth {self.depth} takes 1 or {self.depth - 1} slopes; got {len(slopes)}.")
        return slopes * (self.depth - 1) if len(slopes) == 1 else slopes

    def setup(self) -> None:
        slopes = self.layer_slopes()
        self.activations = [self._activation(slope) for slope in slopes]
        sizes = [self.width] * len(slopes) + [self.outputs]
        self.affines = [
            PolarDense(size, self.constraint, 1 / slope)
            for size, slope in zip(sizes, (1, *slopes), strict=True)
        ]

    def __call__(self, x: Array | SparseRows) -> Array:
        z = self.affines[0](x)
        for activation, affine in zip(self.activations, self.affines[1:], strict=True):
            z = affine(activation(z))
        return z

    @nn.nowrap
    def freeze(self, variables: Any) -> "FrozenERNN":
        """The network with its iterations done, for inference and certificates.

        Args:
            variables: what `init` returns, trained.

        Example:
            >>> model, x = lipnets.models.ERNN(2, depth=1), np.zeros((5, 3))
            >>> model.freeze(model.init(jax.random.key(0), x))(x).dtype
            dtype('float64')
        """
        weights, biases = zip(*jax.device_get(_affines(self, variables)), strict=True)
        terms = [
            np.asarray(v["terms"])
            for a in self.bind(variables).activations
            for v in a.variables.values()
            if v
        ]
        return FrozenERNN(weights, biases, self.activation, self.layer_slopes(), tuple(terms))

    @nn.nowrap
    def _activation(self, slope: float) -> nn.Module:
        if self.activation == "weibull":
            return Weibull(slope, self.terms)
        return GroupSort(2) if self.activation == "maxmin" else Activation(activation="relu")


@jax.jit(static_argnums=0)
def _affines(model: ERNN, variables: Any) -> list[tuple[Array, Array]]:
    return [layer.affine() for layer in model.bind(variables).affines]


@dataclasses.dataclass(frozen=True, eq=False)
class FrozenERNN:
    """An ERNN's effective float32 matrices, evaluated in float64 on NumPy arrays or SciPy sparse rows."""

    weights: tuple[np.ndarray, ...]
    biases: tuple[np.ndarray, ...]
    activation: str
    slopes: tuple[float, ...]
    terms: tuple[np.ndarray, ...]  # of each Weibull activation

    def __call__(self, rows: Any) -> np.ndarray:
        z = self.affine(0, rows)
        for layer in range(1, len(self.weights)):
            z = self.affine(layer, self.activate(layer - 1, z))
        return z

    def affine(self, layer: int, x: Any) -> np.ndarray:
        return x @ self.weights[layer].astype(float) + self.biases[layer]

    def activate(self, layer: int, z: np.ndarray) -> np.ndarray:
        if self.activation == "weibull":
            return weibull(z, self.terms[layer].astype(float), self.slopes[layer], np)
        if self.activation == "relu":
            return np.maximum(z, 0)
        return np.sort(z.reshape(len(z), -1, 2))[..., ::-1].reshape(z.shape)


def slopes_from_budget(ours: FrozenERNN, free: FrozenERNN, rows: Any, budget: float) -> tuple[float, ...]:
    """Theorem 3's largest K for each layer, `|f(z)| / (|W relu(z')| - budget)`, cut to `BUDGET_SLOPES`.

    `free` is an unconstrained ReLU network, and `ours` has K = 1. Norms are over all of `rows`.
    """
    z, reference, slopes = ours.affine(0, rows), free.affine(0, rows), []
    for layer in range(1, len(ours.weights)):
        hidden = ours.activate(layer - 1, z)
        z, reference = ours.affine(layer, hidden), free.affine(layer, free.activate(layer - 1, reference))
        excess = np.linalg.norm(reference - free.biases[layer]) - budget
        slopes.append(np.linalg.norm(hidden) / excess if excess > 0 else np.inf)
    return tuple(np.clip(slopes, *BUDGET_SLOPES).round(2).tolist())

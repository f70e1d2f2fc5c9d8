"""Sort layers in which each neuron reads its own short list of inputs."""

import dataclasses
from numbers import Integral
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from lipnets import ops
from lipnets.errors import UserError
from lipnets.layers.base import settings_of
from lipnets.layers.distance import IDENTITY_WEIGHT, SortConv, SortDense, SortLayer
from lipnets.ops.interval import Interval


class SparseLayer(SortLayer):
    """Beside `params/weight` it holds `constants/index`, the entry of a row that each weight belongs to."""

    fan_in: int = dataclasses.field(default=128, kw_only=True)

    def declare(self, inputs: int) -> Array:
        if isinstance(self.fan_in, bool) or not isinstance(self.fan_in, Integral) or self.fan_in < 1:
            raise UserError(f"A sparse layer's fan_in must be a whole number from 1; got {self.fan_in!r}.")
        shape = (self.features, min(int(self.fan_in), inputs))
        copies = self.identity_init and inputs <= self.features
        copied = np.arange(self.features)[:, None] % inputs if copies else -1

        def wiring() -> Array:
            lots = jax.random.uniform(self.make_rng("params"), (self.features, inputs))
            return jnp.sort(lax.top_k(jnp.where(jnp.arange(inputs)[None] == copied, 1, lots), shape[1])[1])

        def weights(key: Array) -> Array:
            return self.initial_std * jnp.where(
                index.value == copied, IDENTITY_WEIGHT, jax.random.normal(key, shape, jnp.float32)
            )

        index = self.variable("constants", "index", wiring)
        return self.param("weight", weights)

    def wiring(self) -> Array:
        return self.get_variable("constants", "index")

    def gathered(self, rows: Array) -> Array:
        return jnp.take(rows, self.wiring(), axis=1, mode="clip")

    def distances(self, rows: Array, w: Array) -> Array:
        return ops.sparse_sort_distance(rows, w, self.wiring(), self.rho, k=self.k)

    def relaxed(self, rows: Array, w: Array, p: Array | float, **masking: Any) -> Array:
        return ops.sparse_lp_distance(rows, w, self.wiring(), p, **masking)

    def distance_bounds(self, rows: Interval, w: Array) -> Interval:
        return ops.sparse_sort_distance_bounds(*rows, w, self.wiring(), self.rho, k=self.k)


class SparseSort(SparseLayer, SortDense):
    """A `SortDense` whose neurons each read `fan_in` inputs of their own. It is 1-Lipschitz too.

    A new layer is wired at random, which trains poorly: let `compress` or `model.fan_in` choose the wiring.

    Args:
        features, rho, k, identity_init, initial_std: as in `SortDense`.
        fan_in: the inputs that a neuron reads, or all of them if there are fewer.

    Example:
        >>> variables = {"params": {"weight": np.zeros((2, 1))}, "constants": {"index": np.array([[2], [0]])}}
        >>> lipnets.layers.SparseSort(2, fan_in=1).apply(variables, [[3, 9, -4]]).tolist()
        [[4.0, 3.0]]
    """


class SparseSortConv(SparseLayer, SortConv):
    """A `SortConv` whose neurons each read `fan_in` entries of a patch.

    Args:
        features, rho, k, identity_init, initial_std, kernel, stride, padding: as in `SortConv`.
        fan_in: the entries that a neuron reads, or all of them if there are fewer.

    Example:
        >>> layer = lipnets.layers.SparseSortConv(4, kernel=3, fan_in=5)
        >>> jax.eval_shape(layer.init, jax.random.key(0), np.zeros((1, 8, 8, 3)))["params"]["weight"].shape
        (4, 5)
    """


def as_sparse(layer: nn.Module, fan_in: int) -> SparseLayer:
    """An unbound sparse layer with the settings of one of our sort layers."""
    kind = SparseSortConv if isinstance(layer, SortConv) else SparseSort
    settings: dict[str, Any] = settings_of(layer) | {"fan_in": fan_in}
    return kind(**settings)


def best_columns(scores: np.ndarray, fan_in: int) -> np.ndarray:
    """Each neuron's `fan_in` columns with the highest scores, in their old order.

    `np.take_along_axis(array, columns, axis=1)` then cuts the weights, the index or an optimiser's state.
    """
    return np.sort(np.argsort(-scores, axis=1, kind="stable")[:, :fan_in], axis=1).astype(np.int32)

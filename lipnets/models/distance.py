"""The L-infinity distance nets of Zhang et al. (2021), whose neurons compute `max |x - w|`."""

import dataclasses

import flax.linen as nn

from lipnets.layers.base import Layer
from lipnets.models.base import Model
from lipnets.models.sortnet import SortNet, SortNetMLP


class DistanceNet(Model):
    """Equation 52: a `SortNet` with rho = 0, with which it shares its variables' layout.

    Args:
        num_classes, inputs, pool: as in `Model`.
        width, depth, identity_init, fan_in: as in `SortNet`.

    Example:
        >>> model = lipnets.models.DistanceNet(2, width=4, depth=2)
        >>> model.init_with_output(jax.random.key(0), np.zeros((5, 3)))[0].shape
        (5, 2)
    """

    width: int = 512
    depth: int = 3
    identity_init: bool = False
    fan_in: int = dataclasses.field(default=0, kw_only=True)

    @nn.nowrap
    def build(self) -> list[Layer]:
        return SortNet(self.num_classes, **self._as_sortnet()).build()

    @nn.nowrap
    def _as_sortnet(self) -> dict:
        return {
            "width": self.width,
            "depth": self.depth,
            "rho": 0.0,
            "identity_init": self.identity_init,
            "fan_in": self.fan_in,
            "inputs": self.inputs,
            "pool": self.pool,
            "parent": None,
        }


class DistanceNetMLP(DistanceNet):
    """A distance net under a two-layer tanh perceptron of `head_width` hidden units.

    Args:
        num_classes, inputs, pool: as in `Model`.
        width, depth, identity_init, fan_in, head_width: as in `SortNetMLP`.

    Example:
        >>> model = lipnets.models.DistanceNetMLP(2, width=4, depth=1, head_width=4)
        >>> model.init_with_output(jax.random.key(0), np.zeros((5, 3)))[0].shape
        (5, 2)
    """

    head_width: int = 512

    @nn.nowrap
    def build(self) -> list[Layer]:
        return SortNetMLP(self.num_classes, head_width=self.head_width, **self._as_sortnet()).build()

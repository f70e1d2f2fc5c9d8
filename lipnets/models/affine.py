"""Networks that alternate norm-bounded affine layers with a nonlinearity. All are 1-Lipschitz."""

import flax.linen as nn

from lipnets.layers import Activation, GroupSort, LipschitzDense
from lipnets.layers.base import Layer
from lipnets.models.base import Model


class AffineNet(Model):
    """`depth` affine layers with rows of L1 norm at most 1, and `nonlinearity()` between them."""

    width: int = 512
    depth: int = 3

    @nn.nowrap
    def nonlinearity(self) -> Layer:
        raise NotImplementedError

    @nn.nowrap
    def build(self) -> list[Layer]:
        hidden = [(LipschitzDense(self.width), self.nonlinearity()) for _ in range(self.depth - 1)]
        return [*(layer for pair in hidden for layer in pair), LipschitzDense(self.num_classes)]


class StandardNet(AffineNet):
    """The standard Lipschitz network of equation 3, whose activation acts on each entry by itself.

    Args:
        num_classes, inputs, pool: as in `Model`.
        width: the neurons in a hidden layer.
        depth: the layers with weights, the output layer included.
        activation: as in `layers.Activation`.

    Example:
        >>> model = lipnets.models.StandardNet(2, width=4, depth=2)
        >>> model.init_with_output(jax.random.key(0), np.zeros((5, 3)))[0].shape
        (5, 2)
    """

    activation: str = "relu"

    @nn.nowrap
    def nonlinearity(self) -> Layer:
        return Activation(self.activation)


class GroupSortNet(AffineNet):
    """The GroupSort network of Anil et al. (2019), equation 49.

    Args:
        num_classes, inputs, pool: as in `Model`.
        width: the neurons in a hidden layer.
        depth: the layers with weights, the output layer included.
        group_size: the channels that are sorted together. It must divide `width`.

    Example:
        >>> model = lipnets.models.GroupSortNet(2, width=8, depth=2, group_size=4)
        >>> model.init_with_output(jax.random.key(0), np.zeros((5, 3)))[0].shape
        (5, 2)
    """

    group_size: int = 2

    @nn.nowrap
    def nonlinearity(self) -> Layer:
        return GroupSort(self.group_size)


class MaxMinNet(AffineNet):
    """The GroupSort network with groups of two.

    Args:
        num_classes, inputs, pool: as in `Model`.
        width: the neurons in a hidden layer.
        depth: the layers with weights, the output layer included.

    Example:
        >>> model = lipnets.models.MaxMinNet(2, width=4, depth=2)
        >>> model.init_with_output(jax.random.key(0), np.zeros((5, 3)))[0].shape
        (5, 2)
    """

    @nn.nowrap
    def nonlinearity(self) -> Layer:
        return GroupSort(2)

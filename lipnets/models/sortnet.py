"""The three networks of Zhang et al. (2022), Table 5, and the general SortNet of Definition 4.1."""

import dataclasses
import math
from typing import ClassVar

import flax.linen as nn

from lipnets.layers import (
    Bias,
    Dense,
    GeneralSortDense,
    LinearHead,
    MeanShift,
    Negate,
    SortConv,
    SortDense,
    Tanh,
    Threshold,
)
from lipnets.layers.base import Layer
from lipnets.layers.sparse import as_sparse
from lipnets.models.base import Model


class SortNet(Model):
    """`depth` fully connected sort layers, 1-Lipschitz in the L-infinity norm after normalisation.

    Args:
        num_classes, inputs, pool: as in `Model`.
        width: the neurons in a hidden layer.
        depth: the layers with weights, the output layer included.
        rho: the probability of dropping a hidden neuron in training.
        k: how many of the largest distances a neuron sums at inference.
        identity_init: start hidden neurons as shifted copies of single inputs, as the paper does on MNIST.
        fan_in: the most inputs that a hidden neuron reads, or 0 for all. The class layer stays dense.

    Example:
        >>> model = lipnets.models.SortNet(2, width=4, depth=2)
        >>> model.init_with_output(jax.random.key(0), np.zeros((5, 3)))[0].shape
        (5, 2)
    """

    width: int = 512
    depth: int = 3
    rho: float = 0.3
    k: int = 10
    identity_init: bool = False
    fan_in: int = dataclasses.field(default=0, kw_only=True)

    @nn.nowrap
    def sort_layer(self, index: int, features: int) -> Layer:
        """One dense sort layer, which a subclass may replace.

        Args:
            index: its place among the sort layers, from 0.
            features: its neurons.

        Example:
            >>> [lipnets.models.SortNet(2, rho=0.3).sort_layer(index, 8).rho for index in (0, 1)]
            [0.0, 0.3]
        """
        # The image is never masked, so the first layer is a plain maximum.
        return SortDense(features, self.rho if index else 0.0, self.k, self.identity_init)

    @nn.nowrap
    def hidden(self, count: int) -> list[Layer]:
        """The hidden layers, each centred.

        Args:
            count: the number of sort layers.

        Example:
            >>> [type(layer).__name__ for layer in lipnets.models.SortNet(2, fan_in=8).hidden(1)]
            ['SparseSort', 'MeanShift']
        """
        layers: list[Layer] = []
        for index in range(count):
            layer, inputs = self.sort_layer(index, self.width), self.width if index else self._first_inputs()
            layers += [
                as_sparse(layer, self.fan_in) if self.fan_in and self.fan_in < inputs else layer,
                MeanShift(),
            ]
        return layers

    @nn.nowrap
    def _first_inputs(self) -> float:
        """What a dense neuron of the first layer reads, if the model knows."""
        return math.prod(self.inputs.shape) // self.pool**2 if self.inputs else math.inf

    @nn.nowrap
    def build(self) -> list[Layer]:
        last = self.depth - 1
        return [*self.hidden(last), self.sort_layer(last, self.num_classes), Bias(), Negate()]


class SortNetLinear(SortNet):
    """Sort layers, a ReLU with learned thresholds, and one dense layer. It suits small data sets.

    With `depth=0` it is the linear classifier, whose certificates are exact up to rounding.

    Args:
        num_classes, inputs, pool: as in `Model`.
        width, rho, k, fan_in: as in `SortNet`.
        depth: the number of sort layers.
        identity_init: start the first layer's neurons as shifted copies of inputs too, as later ones do.

    Example:
        >>> [type(layer).__name__ for layer in lipnets.models.SortNetLinear(2, depth=1).build()]
        ['SortDense', 'MeanShift', 'Threshold', 'LinearHead']
    """

    width: int = 256
    depth: int = 2
    rho: float = 0.0
    least_depth: ClassVar[int] = 0

    @nn.nowrap
    def sort_layer(self, index: int, features: int) -> Layer:
        # Weights that start within the data's own spread let many inputs compete for the maximum.
        copies = self.identity_init or index > 0
        return SortDense(features, self.rho if index else 0.0, self.k, copies, initial_std=0.4)

    @nn.nowrap
    def build(self) -> list[Layer]:
        features = [*self.hidden(self.depth), Threshold()] if self.depth else []
        return [*features, LinearHead(self.num_classes)]


class SortNetMLP(SortNet):
    """A SortNet backbone under a head: a two-layer tanh perceptron.

    Args:
        num_classes, inputs, pool: as in `Model`.
        width, depth, rho, k, identity_init, fan_in: as in `SortNet`. `depth` leaves the head out.
        head_width: the head's hidden units.

    Example:
        >>> model = lipnets.models.SortNetMLP(2, width=4, depth=1, head_width=4)
        >>> model.init_with_output(jax.random.key(0), np.zeros((5, 3)))[0].shape
        (5, 2)
    """

    head_width: int = 512

    @nn.nowrap
    def build(self) -> list[Layer]:
        return [*self.hidden(self.depth), Dense(self.head_width), Tanh(), Dense(self.num_classes)]


class ConvSortNetMLP(SortNetMLP):
    """The paper's "2x" model: one sort convolution, then 1x1 sort convolutions, then the head.

    Args:
        num_classes, inputs, pool: as in `Model`.
        width, depth, rho, k, identity_init, fan_in, head_width: as in `SortNetMLP`.
        kernel, stride, padding: those of the first layer, as in `layers.SortConv`.

    Example:
        >>> model = lipnets.models.ConvSortNetMLP(2, width=4, depth=1, head_width=4, kernel=2)
        >>> model.init_with_output(jax.random.key(0), np.zeros((5, 6, 6, 1)))[0].shape
        (5, 2)
    """

    kernel: int = 60
    stride: int = 4
    padding: int = 0

    @nn.nowrap
    def sort_layer(self, index: int, features: int) -> Layer:
        if index:
            return SortConv(features, self.rho, self.k, self.identity_init)
        return SortConv(features, 0.0, self.k, self.identity_init, self.kernel, self.stride, self.padding)

    @nn.nowrap
    def _first_inputs(self) -> float:
        if not self.inputs:
            return math.inf
        sides = (
            self.kernel if isinstance(self.kernel, tuple) else (self.kernel,) * (len(self.inputs.shape) - 1)
        )
        return math.prod(sides) * math.prod(self.inputs.shape[len(sides) :])


class GeneralSortNet(Model):
    """`depth` layers that weigh a full sort with learned weights. It is 1-Lipschitz.

    As in `SortNet`, hidden layers are centred and the output is negated. That changes how it trains,
    not what it can express: the next biases absorb a mean, and the last weights a sign.

    Args:
        num_classes, inputs, pool: as in `Model`.
        width: the neurons in a hidden layer.
        depth: the layers with weights, the output layer included.
        activation: as in `layers.Activation`.

    Example:
        >>> model = lipnets.models.GeneralSortNet(2, width=4)
        >>> model.init_with_output(jax.random.key(0), np.zeros((5, 3)))[0].shape
        (5, 2)
    """

    width: int = 64
    depth: int = 2
    activation: str = "abs"

    @nn.nowrap
    def build(self) -> list[Layer]:
        layers: list[Layer] = []
        for _ in range(self.depth - 1):
            layers += [GeneralSortDense(features=self.width, activation=self.activation), MeanShift()]
        return [
            *layers,
            GeneralSortDense(features=self.num_classes, activation=self.activation),
            Bias(),
            Negate(),
        ]

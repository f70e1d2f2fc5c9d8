"""What every whole network shares."""

import dataclasses
from typing import ClassVar

import flax.linen as nn

from lipnets.errors import UserError
from lipnets.inputs import InputSpec
from lipnets.layers import AveragePool, Normalize
from lipnets.layers.base import Layer
from lipnets.layers.sequence import Chain


class Model(Chain):
    """A classifier that lists its layers in `build`. The largest logit wins.

    Args:
        num_classes: the number of logits.
        inputs: the shape, range and normalisation of an example. Without it nothing is normalised.
        pool: the side of the blocks of pixels that are averaged before the first layer of `build`.

    Example:
        >>> import flax.linen as nn
        >>> class Linear(lipnets.models.Model):
        ...     @nn.nowrap
        ...     def build(self):
        ...         return [lipnets.layers.LipschitzDense(self.num_classes)]
        >>> len(Linear(2).build())
        1
        >>> Linear(2).init_with_output(jax.random.key(0), np.zeros((5, 3)))[0].shape
        (5, 2)
    """

    num_classes: int
    inputs: InputSpec | None = dataclasses.field(default=None, kw_only=True)
    pool: int = dataclasses.field(default=1, kw_only=True)
    least_depth: ClassVar[int] = 1

    @nn.nowrap
    def build(self) -> list[Layer]:
        """The layers after normalising and pooling. Their order names the stored weights: keep it."""
        raise NotImplementedError

    def setup(self) -> None:
        super().setup()
        for name, least in ("num_classes", 1), ("width", 1), ("depth", self.least_depth):
            if getattr(self, name, 1) < least:
                raise UserError(f"A model's {name} must be at least {least}; got {getattr(self, name)}.")
        normalize = Normalize(self.inputs.mean, self.inputs.std) if self.inputs else Normalize()
        pooling = [] if self.pool == 1 else [AveragePool(self.pool)]
        self.layers = [normalize, *pooling, *self.build()]

"""Pooling: a smaller image for the layers after it, while certificates stay about the original pixels."""

from numbers import Integral
from typing import ClassVar

from lipnets.errors import UserError
from lipnets.layers.base import Batch, Increasing, Mode
from lipnets.ops.fusion import unfused
from lipnets.ops.interval import roundoff


class AveragePool(Increasing):
    """Each channel's mean over the `size` x `size` blocks that tile [batch, height, width, channels].

    Args:
        size: a block's side. It must divide the height and the width.

    Example:
        >>> lipnets.layers.AveragePool(2).apply({}, np.arange(4).reshape(1, 2, 2, 1)).item()
        1.5
    """

    size: int
    norm: ClassVar[str] = "any"

    def __post_init__(self) -> None:
        if isinstance(self.size, bool) or not isinstance(self.size, Integral) or self.size < 1:
            raise UserError(f"A pool's size must be a whole number of at least 1; got {self.size!r}.")
        super().__post_init__()

    def forward(self, x: Batch, mode: Mode) -> Batch:
        if x.ndim != 4:
            raise UserError(
                f"Pooling takes images of shape [height, width, channels]; got {list(x.shape[1:])}. "
                "Set model.pool to 1, or put AveragePool before the layers that flatten."
            )
        (batch, height, width, channels), side = x.shape, int(self.size)
        if height % side or width % side:
            fitting = [n for n in range(1, height + 1) if not (height % n or width % n)]
            raise UserError(
                f"A pool of {side} does not divide images of {height} x {width} pixels. "
                f"Set model.pool to one of {', '.join(map(str, fitting))}."
            )
        # Whole rows first: XLA's CPU code is several times slower at one sum over both axes.
        rows = x.reshape(batch, height // side, side, width * channels)
        x = sum((rows[:, :, i] for i in range(1, side)), rows[:, :, 0])

        def means(x: Batch) -> Batch:
            blocks = x.reshape(batch, height * width // side**2, side * channels)
            first, *rest = (blocks[..., i * channels : (i + 1) * channels] for i in range(side))
            return sum(rest, first) * (1 / side**2)

        x = unfused(means, x) if mode.train else means(x)
        return x.reshape(batch, height // side, width // side, channels)

    def lipschitz(self) -> float:
        """A mean moves no further than its furthest entry, and no two blocks overlap."""
        return 1.0

    def rounding(self, size: Batch) -> Batch:
        # In any order a term meets size**2 - 1 additions, the rounded factor and the product.
        steps, mean = int(self.size) ** 2 + 1, self.forward(size, Mode())
        return roundoff(mean + roundoff(mean, steps), steps)

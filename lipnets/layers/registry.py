"""Which layers are certified and stored: ours, and those that users register."""

from typing import TypeVar

from lipnets.errors import UserError
from lipnets.layers.activations import Activation, Threshold
from lipnets.layers.base import Increasing, Layer
from lipnets.layers.constrained import LipschitzDense
from lipnets.layers.containers import Average, Concat, Residual
from lipnets.layers.dense import Dense, LinearHead
from lipnets.layers.distance import SortConv, SortDense
from lipnets.layers.elementwise import Bias, MeanShift, Negate, Normalize, Tanh
from lipnets.layers.full_sort import GeneralSortDense, GroupSort
from lipnets.layers.pooling import AveragePool
from lipnets.layers.sparse import SparseSort, SparseSortConv
from lipnets.layers.weibull import Weibull

LayerClass = TypeVar("LayerClass", bound=type[Layer])

# The layers whose bounds we test, by the names that model files use. A subclass of one is not among them.
LAYERS: dict[str, type[Layer]] = {
    layer.__name__: layer
    for layer in (
        Activation,
        Average,
        AveragePool,
        Bias,
        Concat,
        Dense,
        GeneralSortDense,
        GroupSort,
        LinearHead,
        LipschitzDense,
        MeanShift,
        Negate,
        Normalize,
        Residual,
        SortConv,
        SortDense,
        SparseSort,
        SparseSortConv,
        Tanh,
        Threshold,
        Weibull,
    )
}
# Oldest first. A notebook that runs a cell again defines a class again, and models of both stay valid.
USER_LAYERS: list[type[Layer]] = []
CLAIMS = ("lipschitz", "rounding", "bounds", "spread", "ball", "gaps")


def register(layer: LayerClass) -> LayerClass:
    """Admits a layer of yours to certificates and model files. You vouch for its claims.

    Try them with `lipnets.testing.check_layer` first. A certificate that rests on the layer names it.

    Args:
        layer: a subclass of `Layer`. It is returned, so that this works as a decorator.

    Example:
        >>> from lipnets import layers
        >>> @layers.register
        ... class Halve(layers.Layer):
        ...     def forward(self, x, mode):
        ...         return x * 0.5
        ...     def lipschitz(self):
        ...         return 0.5
        ...     def rounding(self, size):
        ...         return layers.roundoff(size, 1)
    """
    if not (isinstance(layer, type) and issubclass(layer, Layer)):
        raise UserError(f"register takes a subclass of lipnets.layers.Layer; got {layer!r:.80}.")
    if is_ours(layer) or layer in USER_LAYERS:
        return layer
    if fault := missing_claim(layer):
        raise UserError(f"{layer.__name__} {fault}")
    USER_LAYERS.append(layer)
    return layer


def is_ours(kind: type) -> bool:
    return LAYERS.get(kind.__name__) is kind


def missing_claim(kind: type) -> str | None:
    """What a layer has not stated. A claim from above its forward pass was made for another function."""

    def author(method: str) -> type:
        return next(cls for cls in kind.__mro__ if method in vars(cls))

    if author("forward") is Layer:
        return "has no forward pass. Write forward(x, mode)."
    below = kind.__mro__[: kind.__mro__.index(author("forward")) + 1]
    if author("lipschitz") not in below:
        return "does not state its Lipschitz constant. Write lipschitz() in the class that writes forward()."
    if author("rounding") is Layer and Layer in (author("bounds"), author("spread")):
        return "does not state its rounding error. Write rounding(size)."
    for method in () if is_ours(kind) else CLAIMS:
        if author(method) not in (*below, Layer, Increasing):
            return (
                f"changes forward(), but inherits {method}() from {author(method).__name__}. "
                "Write it again, or subclass Layer."
            )
    return None

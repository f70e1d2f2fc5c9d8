"""The k largest distances by a sorting network, whose `Max` and `Min` treat all neurons at once.

Runtimes compute `TopK` one neuron at a time, several times slower. Both only pick values, so neither rounds.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cache

from lipnets.io.onnx.builder import Tensor, integers

SLABS = 16  # the distances are cut into this many, which is also the largest k

Wire = Callable[[], Tensor] | None  # lazy, so that the graph gets only what is read. None is below all else.


def largest(distances: Tensor, count: int, k: int) -> list[Tensor]:
    """From [rows, count, neurons], of which none is negative, k falling tensors of [rows, 1, neurons]."""
    slabs, height = _split(distances, count, SLABS)
    top = _through(_sorter(0, SLABS), slabs, k)
    while height > 1:
        halves = [_split(each, height, 2)[0] for each in top]
        wires = [wire for side in zip(*halves, strict=True) for wire in (*side, *[None] * (SLABS - k))]
        top, height = _through(_merger(0, 2 * SLABS), wires, k), -(-height // 2)
    return top


def _split(x: Tensor, height: int, parts: int) -> tuple[list[Tensor], int]:
    if padding := -height % parts:
        x = x.op("Pad", integers(0, 0, 0, 0, padding, 0))
    return x.graph.node("Split", [x], parts, axis=1, num_outputs=parts), (height + padding) // parts


def _through(comparators: Iterator[tuple[int, int]], inputs: Sequence[Tensor | None], k: int) -> list[Tensor]:
    def given(x: Tensor | None) -> Wire:
        return None if x is None else lambda: x

    def ordered(a: Wire, b: Wire) -> tuple[Wire, Wire]:
        if a is None or b is None:
            return a or b, None
        return cache(lambda: a().op("Max", b())), cache(lambda: a().op("Min", b()))

    wires = list(map(given, inputs))
    for i, j in comparators:
        wires[i], wires[j] = ordered(wires[i], wires[j])
    return [wire() for wire in wires[:k] if wire]


def _sorter(first: int, size: int) -> Iterator[tuple[int, int]]:
    """Batcher's odd-even merge sort, for a power of two."""
    if size > 1:
        yield from _sorter(first, size // 2)
        yield from _sorter(first + size // 2, size // 2)
        yield from _merger(first, size)


def _merger(first: int, size: int, stride: int = 1) -> Iterator[tuple[int, int]]:
    """Merges the sorted halves of `size` wires, which are `stride` apart."""
    if size == 2:
        yield first, first + stride
        return
    yield from _merger(first, size // 2, 2 * stride)
    yield from _merger(first + stride, size // 2, 2 * stride)
    yield from ((first + i * stride, first + (i + 1) * stride) for i in range(1, size - 1, 2))

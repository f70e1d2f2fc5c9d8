"""Reads a user's examples for a trained model, by the rule in its `InputSpec`."""

import dataclasses
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from lipnets.data import containers, sensitivity
from lipnets.data.arrays import white_of
from lipnets.data.readers import pixels
from lipnets.data.readers.source import Chunk
from lipnets.errors import UserError
from lipnets.inputs import CHANNELS_LAST, InputSpec, as_values


class Examples:
    """Examples in any form that `fit` takes. A slice of them is converted only when it is asked for."""

    def __init__(self, given: Any, spec: InputSpec, origin: str = "The input") -> None:
        self.spec, self.origin = spec, origin
        # Decoding gives one or three channels in [0, 1].
        decode = spec.pixels and spec.shape[-1] in (1, 3)
        self._given = containers.opened(given, origin, spec.columns, decode)
        listed = isinstance(self._given, list)
        shapes = {tuple(part.shape) for part in (self._given if listed else [self._given])}
        for shape in shapes:
            if listed and len(shapes) > 1 and not _fits(shape, spec):
                raise UserError(f"The examples differ in shape. Resize them to {list(spec.shape)} first.")
            if not _fits(shape, spec):
                spec.check_shape(shape)
        self._count: int = len(self._given) if listed else self._given.shape[0]
        self.row_bytes = 4 * max(math.prod(spec.shape), *(math.prod(shape[1:]) for shape in shapes))
        parts = (part for rows in self.chunks() for part in self._parts(rows))
        # Then no dark chunk is in doubt.
        if spec.pixels and not spec.known_white and white_of(parts, spec.range) == 255:
            self.spec = dataclasses.replace(spec, white=255)

    def __len__(self) -> int:
        return self._count

    def chunks(self, copies: int = 1) -> Iterator[slice]:
        """Slices small enough that `copies` of each fit in a fixed amount of memory."""
        from lipnets import batched  # it loads JAX, which reading data does not need

        return batched.chunks(len(self), copies * self.row_bytes)

    def __iter__(self) -> Iterator[tuple[slice, np.ndarray]]:
        return ((rows, self[rows]) for rows in self.chunks())

    def __getitem__(self, rows: slice) -> np.ndarray:
        """Checked float32 inputs of the model's shape, which know their `sensitivity`."""
        return sensitivity.joined([as_inputs(part, self.spec, self.origin) for part in self._parts(rows)])

    def exact(self, rows: slice) -> np.ndarray:
        """The same, without the rounding to float32 of values that the model takes as they are."""
        x, parts = np.asarray(self[rows]), self._parts(rows)
        if len(parts) > 1 or parts[0].size != x.size or (self.spec.pixels and parts[0].dtype.kind != "f"):
            return x
        given = np.reshape(np.asarray(parts[0]), x.shape)
        return given if np.array_equal(given.astype(np.float32), x) else x

    def _parts(self, rows: slice) -> list[np.ndarray]:
        if isinstance(self._given, list):
            return self._given[rows]
        return [containers.to_numpy(self._given[rows], self.origin)]


def _fits(shape: tuple[int, ...], spec: InputSpec) -> bool:
    """Whether `fitted` can give a batch of this shape the model's."""
    if shape[1:] == spec.shape:
        return True
    if len(spec.shape) != 3 or len(shape) not in (3, 4) or 0 in shape[1:]:
        return False
    sides, channels = shape[1:3], shape[3] if len(shape) == 4 else 1
    # One colour image, with its channels first or last, must not pass for several grey ones.
    if len(shape) == 3 and (shape[0] == spec.shape[2] > 1 or (sides != spec.shape[:2] and sides[1] <= 4)):
        return False
    return (spec.resize or sides == spec.shape[:2]) and {channels, spec.shape[2]} in ({channels}, {1, 3})


def as_inputs(x: np.ndarray, spec: InputSpec, origin: str) -> np.ndarray:
    x = fitted(x, spec, origin)
    return sensitivity.marked(spec.to_float(x), sensitivity.of(x))


def fitted(x: np.ndarray, spec: InputSpec, origin: str) -> np.ndarray:
    """A batch in the model's shape and range, as uint8 pixels or float32. No channel is ever lost."""
    images, reach, x = len(spec.shape) == 3, sensitivity.of(x), np.asarray(x)
    x = x[..., None] if images and x.ndim == 3 else x
    if x.shape[1:] != spec.shape and not _fits(x.shape, spec):
        first = images and x.ndim == 4 and x.shape[1] == spec.shape[2] != x.shape[3]
        raise UserError(
            f"{origin} has shape {list(x.shape[1:])}, but the model takes {list(spec.shape)}."
            f"{CHANNELS_LAST if first else ' Resize or reshape it first.'}"
        )
    x = sensitivity.marked(as_values(x, spec.range, origin, spec.known_white), reach)
    if spec.resize:
        x = pixels.resized(Chunk(x, np.empty(0), origin), spec.shape[0], spec.range)
    if x.shape[1:] == spec.shape:
        return x
    if not pixels.is_grey(x):
        raise UserError(f"{origin} is in colour, but the model takes greyscale. Convert it first.")
    return sensitivity.marked(pixels.widened(x[..., :1], spec.shape[-1], x.dtype), sensitivity.of(x))

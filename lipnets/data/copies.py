"""Recognises copies of an example, whatever type they are stored in."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from lipnets import seen
from lipnets.io.streams import blocks

# Stands for training examples of which there is no record, so a union with it is incomplete too.
_UNRECORDED = seen.digests([b"examples that were not recorded"])
UNKNOWN = seen.Seen.of(_UNRECORDED)


def is_complete(record: seen.Seen) -> bool:
    return not record.holds(_UNRECORDED).item()


def digests(examples: Any) -> np.ndarray:
    """One for each uint8 or float32 example. Model files hold these, so they must never change."""
    return seen.digests(_contents(examples))


def _contents(examples: Any) -> Iterator[bytes]:
    size = math.prod(examples.shape[1:])
    for rows in blocks(len(examples), 4 * size):
        block = np.asarray(examples[rows]).reshape(-1, size)
        if block.dtype == np.uint8:
            yield from (row.tobytes() for row in block)
            continue
        # k / 255 and k * (1 / 255) differ in their last bit, and both are the byte k.
        levels = np.rint(block.clip(0, 1) * 255)
        whole = (np.abs(block - levels / 255) <= levels * (2.0**-20 / 255)).all(axis=1)
        for row, level, is_whole in zip(block, levels, whole, strict=True):
            yield (level.astype(np.uint8) if is_whole else (row + 0).astype("<f4")).tobytes()  # -0 + 0 is 0

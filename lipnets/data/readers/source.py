"""What every reader returns: a data set that is decoded only as its chunks are asked for."""

import dataclasses
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, NamedTuple

import numpy as np

from lipnets.config.data import DEFAULTS
from lipnets.errors import UserError
from lipnets.inputs import UNIT_RANGE
from lipnets.io import limits
from lipnets.io.streams import blocks

UNLABELLED = -1
# The version of the rules for reading and splitting. Earlier ones serve the runs that began under them.
RULES: int = DEFAULTS["data"]["rules"]
# The split that a folder, file or array of this name holds.
ROLES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}


class Labelling(NamedTuple):
    """What the user says of labels and groups, in the config's `data` fields of these names."""

    labels: str = ""
    label_column: str = ""
    groups: str = ""


UNSAID = Labelling()


def spelt_role(name: str) -> tuple[str, tuple[str, ...]]:
    """The split in a name such as `training_set` or `seg_test`, if there is one, and the other words."""
    words = [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+", name)]
    words = [re.sub(r"(?<=.)(set|data)$", "", word) for word in words]
    found = {ROLES[word] for word in words if word in ROLES}
    return found.pop() if len(found) == 1 else "", tuple(word for word in words if word not in ROLES)


class Chunk(NamedTuple):
    """Consecutive examples, uint8, uint16 or float32, and the file to blame for them."""

    images: np.ndarray
    labels: np.ndarray
    origin: str


class Part(NamedTuple):
    chunks: Iterable[Chunk]
    names: Sequence[str] | None = None
    groups: np.ndarray | None = None  # of the training part, as in `Split`


@dataclasses.dataclass(frozen=True)
class Source:
    """`parts` may hold "train", "validation" and "test". `name` is that of a recognised published set."""

    parts: dict[str, Part]
    class_names: tuple[str, ...]
    name: str = ""
    range: tuple[float, float] = UNIT_RANGE
    numbered: bool = False  # the files hold bare label numbers, which stand in as class names
    spare: str = ""  # a pattern that finds the format's own files that hold nothing to read
    white: int = 0  # as in `InputSpec`, where the files hold arrays of whole numbers
    side: int = 0  # what to stretch images to that cannot be used as they are

    @property
    def role_to_classify(self) -> str:
        return next(role for role in ("test", "validation", "train") if role in self.parts)


def read_rows(
    file: IO[bytes], shape: tuple[int, ...], dtype: np.dtype, origin: str
) -> Iterator[tuple[slice, np.ndarray]]:
    """Streams the C-ordered array that fills the rest of `file`, a block of rows at a time."""
    row_bytes = math.prod(shape[1:]) * dtype.itemsize
    limits.check(shape[0], limits.EXAMPLES, "examples", origin)
    limits.check(math.prod(shape[1:]), limits.IMAGE_PIXELS, "values in one example", origin)
    limits.check(shape[0] * row_bytes, limits.UNPACKED_BYTES, "bytes of examples", origin)
    for rows in blocks(shape[0], row_bytes):
        count = rows.stop - rows.start
        data = file.read(count * row_bytes)
        if len(data) < count * row_bytes:
            raise UserError(
                f"{origin} is truncated: it holds {rows.start + len(data) // row_bytes:,} of the "
                f"{shape[0]:,} examples that it declares. Copy or download it again."
            )
        yield rows, np.frombuffer(data, dtype).reshape(count, *shape[1:])
    # Reading to the end also makes gzip and zip verify their checksums.
    if file.read(1):
        raise UserError(f"{origin} is longer than its header declares. Copy or download it again.")


def from_planes(rows: np.ndarray, side: int) -> np.ndarray:
    """Turns rows that hold a red, a green and a blue plane into [N, side, side, 3]."""
    planes = rows.reshape(len(rows), 3, side, side)
    # Three times faster than copying a transposed view, whose inner loop has length 3.
    return np.stack([planes[:, 0], planes[:, 1], planes[:, 2]], axis=-1)

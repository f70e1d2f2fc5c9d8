"""The largest inputs that the readers accept. Sizes that a file declares are checked before it is read."""

import math

from lipnets.errors import UserError

IMAGE_PIXELS = 2**26  # one image file, before resizing
EXAMPLE_VALUES = 2**22  # one example as the model sees it
SIDE = 1024  # of resized images
EXAMPLES = 2**25
CLASSES = 100_000
NODES = 5_000_000
EDGES = 50_000_000
FILES = 2_000_000
UNPACKED_BYTES = 64 * 2**30
WHOLE_FILE_BYTES = 2**29  # a file or array that has to be held in memory
TEXT_BYTES = 2**24
# Past FREE_BYTES, an archive may grow at most EXPANSION times when unpacked.
FREE_BYTES = 2**28
EXPANSION = 200


def check(amount: int, limit: int, what: str, origin: str) -> None:
    if amount > limit:
        raise UserError(f"{origin} has {amount:,} {what}, past the limit of {limit:,}.")


def check_example(shape: tuple[int, ...], origin: str) -> None:
    if not 0 < math.prod(shape) <= EXAMPLE_VALUES:
        raise UserError(
            f"{origin} has examples of shape {list(shape)}; the limit is 1 to {EXAMPLE_VALUES:,} values "
            "each. Shrink large images with data.resize."
        )


def check_unpacked(unpacked: int, packed: int, origin: str) -> None:
    check(unpacked, UNPACKED_BYTES, "bytes when unpacked", origin)
    if unpacked > max(FREE_BYTES, EXPANSION * packed):
        raise UserError(
            f"{origin} grows from {packed:,} to at least {unpacked:,} bytes when unpacked, past the limit "
            f"of {EXPANSION} times. If that is right, store it uncompressed."
        )

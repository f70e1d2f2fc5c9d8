"""Reading a user's file: in blocks, through its compression, and with any failure blamed on it."""

import bz2
import contextlib
import errno
import gzip
import lzma
import re
from collections.abc import Iterator
from types import ModuleType
from typing import IO

from lipnets.errors import UserError

READ_BYTES = 2**22
_CODECS: dict[bytes, ModuleType] = {rb"\x1f\x8b": gzip, rb"BZh[1-9]1AY&SY": bz2, rb"\xfd7zXZ": lzma}


@contextlib.contextmanager
def reading(origin: str) -> Iterator[None]:
    """Blames `origin` for a failure. Decoders raise nearly every exception type on damaged input."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise
        if isinstance(error, PermissionError | FileNotFoundError):
            raise UserError(f"{origin} cannot be opened: {error.strerror}.") from None
        if isinstance(error, MemoryError):
            raise UserError(f"{origin} is damaged, or too large for this machine's memory.") from None
        cause = str(error)[:200] or type(error).__name__
        raise UserError(f"{origin} is damaged or cut short ({cause}). Replace or remove it.") from error


def blocks(count: int, row_bytes: int) -> Iterator[slice]:
    """Cuts `count` rows into slices of about READ_BYTES."""
    step = max(1, READ_BYTES // max(1, row_bytes))
    return (slice(start, min(start + step, count)) for start in range(0, count, step))


def unpacked(file: IO[bytes]) -> IO[bytes]:
    """`file`, or its content if it is compressed. Browsers unpack without renaming, so no suffix tells."""
    start = file.read(10)
    file.seek(0)
    return next((codec.open(file) for magic, codec in _CODECS.items() if re.match(magic, start)), file)

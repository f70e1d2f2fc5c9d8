"""Writing to the cache folder, which may be full, read-only or in use by another process."""

import contextlib
import logging
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

import filelock

from lipnets.errors import UserError
from lipnets.io.files import cache_folder

log = logging.getLogger(__name__)


@contextlib.contextmanager
def storing(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UserError(
            f"Cannot write to {folder}: {error.strerror or error}. Free some space there, or set "
            "LIPNETS_CACHE to another folder."
        ) from None


@contextlib.contextmanager
def locked(path: Path) -> Iterator[None]:
    """Holds a lock that dies with its process."""
    lock = filelock.FileLock(path)
    try:
        lock.acquire(timeout=1)
    except filelock.Timeout:
        log.info("Waiting for another process that is preparing the same data.")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def is_writable(folder: Path) -> bool:
    """Creates `folder` if it can, and says whether files can be made in it."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError:
        return False
    return os.access(folder, os.W_OK)


def scratch_folder() -> Path:
    """A place for large temporary files. The system's own is often small, or held in memory."""
    folder = cache_folder() / "decoded"
    return folder if is_writable(folder) else Path(tempfile.gettempdir())

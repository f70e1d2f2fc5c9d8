"""Decodes each source once, however many processes ask for it at the same time."""

import contextlib
import hashlib
import logging
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import filelock

from lipnets.data.dataset import Decoded
from lipnets.data.io import decoded
from lipnets.errors import UserError
from lipnets.io.files import cache_folder

log = logging.getLogger(__name__)

# Raise these when a reader's output changes, so that older entries are decoded again. The published sets
# have their own, since they take long to decode and their readers rarely change.
DECODER_VERSION, PUBLISHED_VERSION = 3, 1


def _key(*values: object) -> str:
    return hashlib.blake2b(ascii(values).encode(), digest_size=10).hexdigest()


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


def uncached(decode: Callable[[Path], None]) -> Decoded:
    """Decodes into files that last only as long as their memory maps."""
    scratch = scratch_folder()
    with storing(scratch), tempfile.TemporaryDirectory(dir=scratch, ignore_cleanup_errors=True) as folder:
        decode(Path(folder))
        return decoded.read(Path(folder))


def _intact(entry: Path) -> Decoded | None:
    try:
        return decoded.read(entry)
    except (OSError, ValueError, KeyError, TypeError):
        return None


def cached(
    path: Path,
    files: dict[str, os.stat_result],
    options: tuple,
    decode: Callable[[Path], None],
    published: bool = False,
) -> Decoded:
    """The entry for `path` and `options`. `decode(folder)` makes it anew once any of `files` has changed."""
    # ctime notices an edit even where a copying tool has put the old mtime back.
    state = sorted((name, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for name, s in files.items())
    home = cache_folder() / "decoded" / _key(str(path.resolve()), options)
    entry = home / _key(PUBLISHED_VERSION if published else DECODER_VERSION, state)
    if found := _intact(entry):
        return found
    if not is_writable(home):
        log.warning(
            "Cannot write to %s, so the data is decoded on every run. Set LIPNETS_CACHE.", home.parent
        )
        return uncached(decode)
    with storing(home.parent), locked(home / "lock"):
        if found := _intact(entry):
            return found
        # Outdated entries, and what a killed process left. Maps that are open on them stay valid.
        for old in home.iterdir():
            if old.is_dir():
                shutil.rmtree(old, ignore_errors=True)
        partial = home / f"partial-{os.getpid()}"
        try:
            partial.mkdir()
            decode(partial)
            partial.rename(entry)
        finally:
            shutil.rmtree(partial, ignore_errors=True)
        return decoded.read(entry)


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

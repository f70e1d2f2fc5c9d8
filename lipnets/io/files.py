"""Paths as users give them, and the one way to write a file: whole or not at all, and never over a user's."""

import contextlib
import errno
import json
import os
import shutil
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import platformdirs

from lipnets.errors import UserError
from lipnets.io import ownership

FORMAT_VERSION = 3
PARTIAL = ".partial-"  # starts the name of whatever is still being written


class WriteError(OSError, UserError):
    """A failed write, under the name that the user gave. Handlers of either base class catch it."""

    def __str__(self) -> str:
        full = self.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        mend = "Free some space and try again" if full else "Mend that, or choose another place"
        return f"Cannot write {self.filename}: {self.strerror}. {mend}."


class LaterFormatError(UserError):
    """A file that is whole, but from a later release."""


def user_path(given: Any, what: str) -> Path:
    """Expands `~` as a shell does. An empty path is an unset variable more often than the current folder."""
    if not isinstance(given, str | os.PathLike) or not os.fspath(given):
        raise UserError(f"{what} must be a path; got {given!r:.80}.")
    return Path(os.path.expanduser(given))


def cache_folder() -> Path:
    """LIPNETS_CACHE, or `lipnets` in the user's cache directory."""
    chosen = os.environ.get("LIPNETS_CACHE") or platformdirs.user_cache_dir("lipnets")
    return Path(os.path.expanduser(chosen)).absolute()


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    """Blames `path` for a failure of the system, which would name a scratch file or none."""
    try:
        yield
    except OSError as error:
        raise WriteError(error.errno, error.strerror or str(error), str(path)) from None


def _scratch_name() -> str:
    return PARTIAL + uuid.uuid4().hex[:8]


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a scratch path beside `path`, and renames it into place if the block succeeds.

    This and `replacing_set` write every output, and refuse to replace a file that is not ours.
    """
    scratch = path.with_name(_scratch_name() + path.suffix)
    try:
        with writing(path):
            yield scratch
            with scratch.open("rb+") as file:
                os.fsync(file.fileno())
            ownership.check_against(path, scratch)
            scratch.replace(path)
    finally:
        with contextlib.suppress(OSError):
            scratch.unlink()


@contextlib.contextmanager
def replacing_set(folder: Path, names: Sequence[str] = ()) -> Iterator[Path]:
    """Yields a scratch folder. If the block succeeds its files replace those in `folder`, all or none.

    Our old files among `names` go even if they have no successor. The last of `names` leaves first and
    arrives last, so it marks a whole set, and not even a kill leaves old files beside new ones.
    """
    scratch = folder / _scratch_name()
    new, old = scratch / "new", scratch / "old"
    try:
        with writing(folder):
            new.mkdir(parents=True)
            old.mkdir()
        try:
            yield new
        except WriteError as error:
            error.filename = str(folder / Path(error.filename).name)
            raise
        names = [*sorted(set(os.listdir(new)).difference(names)), *names]
        arriving = [name for name in names if (new / name).exists()]
        for name in arriving:
            ownership.check_against(folder / name, new / name)
        present = (name for name in reversed(names) if (folder / name).is_file())
        moves = [(name, folder, old) for name in present if name in arriving or ownership.kind(folder / name)]
        moves += [(name, new, folder) for name in arriving]
        with contextlib.ExitStack() as undo:
            for name, source, target in moves:
                with writing(folder / name):
                    (source / name).replace(target / name)
                undo.callback((target / name).replace, source / name)
            undo.pop_all()
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def remove_partial(folder: Path) -> None:
    """Removes what killed writers left. The caller holds the folder's lock."""
    for leftover in folder.glob(f"{PARTIAL}*"):
        if leftover.is_dir():
            shutil.rmtree(leftover)
        else:
            leftover.unlink()


def write_text(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8", newline="")


def write_figure(path: Path, figure: Any) -> None:
    """Writes a Matplotlib figure as a PNG."""
    with replacing(path) as scratch:
        figure.savefig(scratch, dpi=110, metadata={"Software": ownership.MARK})


def write_json(path: Path, record: dict[str, Any]) -> None:
    """Writes `record` under the current format version."""
    write_text(path, json.dumps({"format_version": FORMAT_VERSION, **record}, indent=2) + "\n")


def parse_json(text: str | bytes, source: Path) -> dict[str, Any]:
    """Parses a record that `source` holds, refusing a damaged one or one from a later release."""
    try:
        record = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise UserError(f"{source} is damaged: {error}.") from None
    if not isinstance(record, dict) or not isinstance(record.get("format_version"), int):
        raise UserError(f"{source} has no format version, so lipnets did not write it.")
    if record["format_version"] > FORMAT_VERSION:
        raise LaterFormatError(
            f"{source} has format version {record['format_version']}, and this lipnets reads up to "
            f"{FORMAT_VERSION}. Upgrade lipnets."
        )
    return record


def read_json(path: Path) -> dict[str, Any]:
    return parse_json(path.read_bytes(), path)

"""One view of a folder, an archive or a single file. No archive member is ever written under its name.

`shutil.unpack_archive` would write a second copy of the data, under names that the archive chooses. Neither
it nor fsspec limits how far an archive grows.
"""

import contextlib
import functools
import logging
import os
import re
import stat
import tarfile
import tempfile
import unicodedata
import zipfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path, PurePosixPath
from typing import IO, cast

from lipnets.errors import UserError
from lipnets.io import limits, text_lines
from lipnets.io.cache import scratch_folder
from lipnets.io.files import cache_folder, user_path
from lipnets.io.streams import READ_BYTES, reading, unpacked

log = logging.getLogger(__name__)

_NOTES = re.compile(r"(^|/)(read_?me|licen[cs]e|citation)(\.(txt|md|rst|html|pdf|cff))?$", re.IGNORECASE)
_LITTER = ("__macosx", "thumbs.db", "desktop.ini", "@eadir", "lost+found")
ARCHIVE = re.compile(r"\.(zip|tar|tgz|tbz2|txz|tar\.(gz|bz2|xz))$", re.IGNORECASE)

Opener = Callable[[], IO[bytes]]


def is_litter(name: str) -> bool:
    return name.startswith(".") or name.lower() in _LITTER


def existing(given: str | os.PathLike, what: str) -> Path:
    path = user_path(given, what)
    if not os.path.exists(path):
        raise UserError(f"{what} is {path}, which does not exist. Check the path.")
    return path


def list_files(path: Path) -> dict[str, os.stat_result]:
    """Every regular file under `path`, following links, by its name relative to `path`."""
    with reading(str(path)):
        if not path.is_dir():
            if not path.is_file():
                raise UserError(f"{path} is neither a folder nor a regular file.")
            return {path.name: path.stat()}
    files = {}
    own_cache = os.path.realpath(cache_folder() / "decoded")
    pending: list[tuple[str, tuple[str, ...]]] = [("", (os.path.realpath(path), own_cache))]
    while pending:
        prefix, above = pending.pop()
        with reading(str(path / prefix)):
            entries = [entry for entry in os.scandir(path / prefix) if not is_litter(entry.name)]
        for entry in entries:
            with reading(entry.path):
                info = entry.stat()
            if stat.S_ISREG(info.st_mode):
                files[prefix + entry.name] = info
            elif stat.S_ISDIR(info.st_mode) and (real := os.path.realpath(entry)) not in above:
                pending.append((f"{prefix}{entry.name}/", (*above, real)))
        limits.check(len(files), limits.FILES, "files or more", str(path))
    return files


class Tree(contextlib.ExitStack):
    """Files by their relative names, in NFC and with forward slashes. Use it in a `with` block."""

    def __init__(self, path: Path, files: dict[str, os.stat_result]) -> None:
        super().__init__()
        self.path = path
        self.is_folder = path.is_dir()
        self.sizes: dict[str, int] = {}
        self.warnings: list[str] = []
        self._openers: dict[str, Opener] = {}
        self._accounted: set[str] = set()  # opened, or skipped for a reason
        root = str(path if self.is_folder else path.parent)
        for name, info in files.items():
            self._add(name, info.st_size, cast(Opener, functools.partial(open, f"{root}/{name}", "rb")))

    def _add(self, name: str, size: int, opener: Opener) -> None:
        readable = name.encode("utf-8", "surrogateescape").decode("utf-8", "backslashreplace")
        name = unicodedata.normalize("NFC", readable)
        if name in self.sizes:
            raise UserError(f"{self.path} holds two files named {name}. Remove or rename one.")
        self.sizes[name], self._openers[name] = size, opener

    def origin(self, name: str) -> str:
        """How a message names the file."""
        alone = not self.is_folder and name == unicodedata.normalize("NFC", self.path.name)
        return str(self.path) if alone else f"{self.path}/{name}"

    def warn(self, message: str) -> None:
        """Logs a warning and keeps it, so that a cache can repeat it."""
        log.warning("warning: %s", message)
        self.warnings.append(message)

    def mark_spare(self, names: Iterable[str]) -> None:
        """Marks files that belong to a format, but that its reader has no need of."""
        self._accounted.update(names)

    def skip(self, names: Iterable[str], reason: str) -> None:
        """Counts files in a warning, each only once. A README or a licence holds no data."""
        skipped = sorted(name for name in names if name not in self._accounted and not _NOTES.search(name))
        self._accounted.update(skipped)
        if skipped:
            first = ", ".join(map(repr, skipped[:3])) + ", ..." * (len(skipped) > 3)
            self.warn(f"Skipping {len(skipped):,} file(s) of {self.path} {reason}: {first}.")

    @contextlib.contextmanager
    def open(self, name: str) -> Iterator[IO[bytes]]:
        """Opens a file. Any failure inside the block is reported as damage to it."""
        self._accounted.add(name)
        with reading(self.origin(name)), self._openers[name]() as file:
            yield file

    @contextlib.contextmanager
    def open_seekable(self, name: str) -> Iterator[IO[bytes]]:
        """Like `open`, for readers that jump about: a zip member seeks by decompressing from its start."""
        with self.open(name) as file:
            if isinstance(file, zipfile.ZipExtFile):
                with _spooled(file, file, self.origin(name)) as copy:
                    yield copy
            else:
                yield file

    def read(self, name: str) -> bytes:
        limits.check(self.sizes[name], limits.WHOLE_FILE_BYTES, "bytes", self.origin(name))
        with self.open(name) as file:
            return file.read()

    def lines(self, name: str) -> list[str]:
        """A text file's lines, stripped and without the blank ones, as any editor may have saved them."""
        limits.check(self.sizes[name], limits.TEXT_BYTES, "bytes", self.origin(name))
        with self.open(name) as file:
            return [line.strip() for line in text_lines.read(file, self.origin(name)) if line.strip()]

    def find(self, pattern: str) -> str | None:
        """The least nested file whose own name matches. Two equally nested folders are ambiguous."""
        matches = re.compile(rf"(?:^|/)(?:{pattern})$", re.IGNORECASE).search
        found = sorted(filter(matches, self.sizes), key=lambda name: (name.count("/"), name))
        for other in found[1:]:
            first, second = PurePosixPath(found[0]), PurePosixPath(other)
            if len(first.parts) == len(second.parts) and first.parent != second.parent:
                raise UserError(f"{self.path} holds both {first} and {second}. Name the folder of one.")
        return found[0] if found else None

    def archives(self) -> list[str]:
        return sorted(name for name in self.sizes if ARCHIVE.search(name))

    def mount(self, name: str, prefix: str) -> None:
        """Replaces the archive `name` by its members, under `prefix`."""
        origin, packed = self.origin(name), self.sizes.pop(name)
        limits.check(packed, limits.UNPACKED_BYTES, "bytes", origin)
        with reading(origin):
            file = self.enter_context(self._openers.pop(name)())
            is_zip = file.read(2) == b"PK"
            file.seek(0)
            members = self._zip_members(file, origin) if is_zip else self._tar_members(file, origin)
            total = 0
            for count, (member, size, opener) in enumerate(members, 1):
                total += size
                limits.check(count, limits.FILES, "files or more", origin)
                limits.check_unpacked(total, packed, origin)
                parts = [part for part in member.replace("\\", "/").split("/") if part not in ("", ".")]
                if ".." in parts:
                    raise UserError(f"{origin} holds {member}, which points outside it. Pack it again.")
                if parts and not any(map(is_litter, parts)):
                    self._add(prefix + "/".join(parts), size, opener)

    def _zip_members(self, file: IO[bytes], origin: str) -> Iterator[tuple[str, int, Opener]]:
        archive = self.enter_context(zipfile.ZipFile(file))
        for info in archive.infolist():
            name = info.filename
            if info.flag_bits & 1:
                raise UserError(f"{origin} is encrypted. Unpack it, and name the folder.")
            if not info.flag_bits & 0x800:
                # macOS and Info-ZIP write UTF-8 without setting the flag that says so.
                with contextlib.suppress(UnicodeError):
                    name = name.encode("cp437").decode("utf-8")
            if not name.endswith(("/", "\\")):
                yield name, info.file_size, functools.partial(archive.open, info)

    def _tar_members(self, file: IO[bytes], origin: str) -> Iterator[tuple[str, int, Opener]]:
        if (stream := unpacked(file)) is not file:
            # Members are read in our order, and a compressed stream cannot seek backwards.
            file = self.enter_context(_spooled(stream, file, origin))
        archive = self.enter_context(tarfile.TarFile(fileobj=file, encoding="utf-8"))
        for count, info in enumerate(archive):
            limits.check(count, limits.FILES, "entries or more", origin)
            if info.size < 0:
                raise ValueError(f"{info.name} has a negative size")
            if info.isfile() or info.islnk():
                yield info.name, info.size, cast(Opener, functools.partial(archive.extractfile, info))
            elif info.issym():
                raise UserError(f"{origin} holds the link {info.name}. Pack it again with tar --dereference.")
        # tarfile takes a missing or damaged header for the end of the archive.
        file.seek(archive.offset)
        if file.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise EOFError("the end marker is missing")


@contextlib.contextmanager
def _spooled(stream: IO[bytes], packed: IO[bytes], origin: str) -> Iterator[IO[bytes]]:
    """Copies `stream` to a nameless file. Comparing with what it has read of `packed` stops a bomb early."""
    with tempfile.TemporaryFile(dir=scratch_folder()) as copy:
        while data := stream.read(READ_BYTES):
            limits.check_unpacked(copy.tell() + len(data), packed.tell(), origin)
            copy.write(data)
        copy.seek(0)
        yield copy

"""Recognises the files that lipnets wrote by their content, so that no other file is ever replaced."""

import contextlib
import contextvars
import os
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path

from lipnets.errors import UserError

MARK = "Written by lipnets."  # in each file whose format has room for it

# The start of each kind of file, in every release. A table is known by its header.
_STARTS = {
    "record": rb'\{\s*"format_version": \d+,',
    "page": rb"\s*<!doctype html>.*Content-Security-Policy.*img-src data:; style-src 'unsafe-inline'",
    "ONNX": rb"\x08.\x12\x07lipnets",
    "property": rb"; unsat means that output ",
    "instances": rb'"?\.\./[^\n]*\.onnx"?,0\.vnnlib,\d+\r?\n',
    "examples": rb"(index,file,(label,prediction,radius,status,broken_by|target,prediction,lower,upper)"
    rb"|(node|graph),label,prediction,flips)[a-z_,]*\r?\n",
    "summary": rb"[^\n]*metric,runs,best,median,mean,std,worst,best_run\r?\n",
}
_forced = contextvars.ContextVar("forced", default=False)


def kind(path: Path) -> str | None:
    """What lipnets wrote there. For any other file it is None."""
    with path.open("rb") as file:
        start = file.read(4096)
        file.seek(max(0, path.stat().st_size - 64))
        end = file.read(64)
    if start.startswith(b"PK"):
        with (
            contextlib.suppress(Exception),
            zipfile.ZipFile(path) as archive,
            archive.open("header.npy") as header,
        ):
            return "model" if b'{"format_version"' in header.read(256) else None
    if MARK.encode() in start[:256] + end:
        return "marked"
    return next((name for name, pattern in _STARTS.items() if re.match(pattern, start, re.DOTALL)), None)


def check(path: Path, expected: str | None = None, header: bytes = b"") -> None:
    """Refuses unless `path` is free, or holds one of our files of this kind, or a table with this header."""
    if os.path.exists(path) and not os.path.isfile(path):
        what = "a folder" if os.path.isdir(path) else "a device or a pipe"
        raise UserError(f"{path} is {what}, so no file can be written there. Choose another name.")
    if _forced.get() or not os.path.isfile(path) or not path.stat().st_size:
        return
    if (expected and kind(path) == expected) or (header and _header(path) == header):
        return
    raise UserError(
        f"{path} exists, and lipnets did not write it as such an output. Move it away, or choose another "
        "place for the output (on the command line with --out, or add --force where a command has it)."
    )


def check_against(path: Path, new: Path) -> None:
    """The same, for the file that is about to replace it."""
    found = kind(new)
    check(path, found, b"" if found else _header(new))


def _header(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.readline(2**20).rstrip(b"\r\n")


@contextlib.contextmanager
def forced(force: bool = True) -> Iterator[None]:
    """Replaces any file within the block: the user said so, or the folder is ours."""
    token = _forced.set(force)
    try:
        yield
    finally:
        _forced.reset(token)

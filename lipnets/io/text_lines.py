"""The lines of a user's text file, in whichever encoding and compression it was saved."""

import codecs
import io
import json
import logging
import re
from collections.abc import Iterator
from typing import IO

from lipnets.errors import UserError
from lipnets.io import limits, workbook
from lipnets.io.streams import READ_BYTES, unpacked

log = logging.getLogger(__name__)

_HINT = re.compile(r'"?sep=.?"?[\s,;]*|```\w*\s*')  # a first line that is meant for Excel, or for Markdown
_SPARE_LINES = 200  # for a header and comments


def read(
    file: IO[bytes], origin: str, encoding: str = "auto", most_lines: int | None = None, mend: str = ""
) -> Iterator[str]:
    """Each line with its ending. A workbook's rows come as lines of CSV.

    most_lines: for a file that will be held in memory, whose size is then limited too.
    mend: ends the message about a wrong encoding.
    """
    if file.seekable():
        is_workbook = file.read(4) == b"PK\3\4"
        file.seek(0)
        if is_workbook:
            yield from workbook.lines(file, origin)
            return
        stream = unpacked(file)
        found = _scan(stream, file, origin, most_lines)
    else:
        stream = pipe = io.BufferedReader(file)  # type: ignore[type-var]
        found = json.detect_encoding(pipe.peek(4))
    if encoding == "auto" and found == "cp1252":
        log.info("%s is not UTF-8, so it is read as Windows-1252.", origin)
    encoding, is_fenced = found if encoding == "auto" else encoding, False
    try:
        with io.TextIOWrapper(stream, encoding, newline="") as text:
            for number, line in enumerate(iter(lambda: text.readline(limits.TEXT_BYTES + 1), ""), 1):
                if len(line) > limits.TEXT_BYTES:
                    limits.check(len(line), limits.TEXT_BYTES, f"characters or more in line {number}", origin)
                line = line.lstrip("\ufeff").rstrip("\x1a\0")  # of joined files, and of DOS
                if number == 1 and "\0" in line:
                    raise UnicodeError("it is not text")
                is_fenced = line.startswith("```") if number == 1 else is_fenced
                is_hint = (number == 1 or is_fenced) and _HINT.fullmatch(line)
                yield "\n" if is_hint else line
    except (UnicodeError, LookupError) as error:
        raise UserError(
            f"{origin} cannot be read as {encoding} ({error}). Save it as CSV in UTF-8, or as .xlsx{mend}."
        ) from None


def _scan(stream: IO[bytes], packed: IO[bytes], origin: str, most_lines: int | None) -> str:
    """Checks the limits before any line is parsed, and returns the encoding.

    Only a whole file shows that it is not UTF-8. charset_normalizer would take some valid UTF-8 for
    Windows-1252, and refuses many short tables in that.
    """
    encoding, decoder, size, lines = "", codecs.getincrementaldecoder("utf-8")(), 0, 0
    while block := stream.read(READ_BYTES):
        encoding, size = encoding or json.detect_encoding(block), size + len(block)
        limits.check_unpacked(size, packed.tell(), origin)
        if most_lines is not None:
            limits.check(size, limits.WHOLE_FILE_BYTES, "bytes or more when unpacked", origin)
            lines += block.count(b"\n") or block.count(b"\r")
        try:
            if encoding == "utf-8":
                decoder.decode(block)
        except UnicodeDecodeError:
            encoding = "cp1252"
    if most_lines is not None and lines > most_lines + _SPARE_LINES:
        limits.check(lines, most_lines, "lines", origin)
    stream.seek(0)
    return "cp1252" if encoding == "utf-8" and decoder.getstate()[0] else encoding or "utf-8"

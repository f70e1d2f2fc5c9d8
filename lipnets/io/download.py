"""Downloads that retry, resume and change to a mirror, and that end quickly when offline.

A file gets its name only once its checksum is right, so no host needs to be trusted. Pooch would do that
much, but it cannot resume, which a set of several hundred megabytes needs on a poor line.
"""

import concurrent.futures
import hashlib
import http.client
import logging
import os
import re
import threading
import time
import urllib.error
import urllib.request
from collections.abc import Sequence
from pathlib import Path
from typing import IO, NamedTuple

from tqdm import tqdm

from lipnets.errors import UserError
from lipnets.io import cache, files

log = logging.getLogger(__name__)

CONNECT_SECONDS = 8.0
STALL_SECONDS = 30.0
PAUSES: tuple[float, ...] = (1, 4, 15)  # seconds before each further round, while none brings new bytes
SLOW_BYTES, SLOW_SECONDS = 5_000_000, 20.0  # a host that sends less in that time gives way to an untried one


class Download(NamedTuple):
    url: str
    size: int
    sha256: str
    mirrors: tuple[str, ...] = ()  # addresses of other folders that hold a file of this name

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]

    @property
    def urls(self) -> list[str]:
        return [self.url, *(folder + self.name for folder in self.mirrors)]


class DownloadError(Exception):
    """The server or the network failed, as opposed to the disk."""


class NoAnswer(DownloadError):
    """The host is down, or this machine is offline."""


class NotThere(DownloadError):
    """The host lacks the file or has another, so asking again is of no use."""


def connect(url: str, start: int = 0) -> http.client.HTTPResponse:
    """Asks for the bytes from `start` on. Returns or raises DownloadError within CONNECT_SECONDS."""
    if os.environ.get("LIPNETS_OFFLINE", "0") not in ("", "0"):
        raise NoAnswer("LIPNETS_OFFLINE is set")
    headers = {"User-Agent": "lipnets"} | ({"Range": f"bytes={start}-"} if start else {})
    request = urllib.request.Request(url, headers=headers)
    response: concurrent.futures.Future = concurrent.futures.Future()

    def attempt() -> None:
        try:
            response.set_result(urllib.request.urlopen(request, timeout=STALL_SECONDS))
        except Exception as error:
            response.set_exception(error)

    # A socket's time-out does not cover the name look-up, and starts again for each of the host's addresses.
    threading.Thread(target=attempt, daemon=True).start()
    try:
        return response.result(CONNECT_SECONDS)
    except TimeoutError:
        raise NoAnswer(f"no answer in {CONNECT_SECONDS:g} seconds") from None
    except urllib.error.HTTPError as error:
        error.close()
        passing = error.code >= 500 or error.code in (408, 429)
        raise (DownloadError if passing else NotThere)(str(error)) from None
    except (ConnectionResetError, http.client.HTTPException) as error:
        raise DownloadError(f"the host hung up: {error}") from None
    except OSError as error:
        raise NoAnswer(str(error)) from None


def check_reachable(url: str) -> None:
    """Raises DownloadError unless the server answers, if only with an error page."""
    try:
        connect(url).close()
    except NoAnswer:
        raise
    except DownloadError:
        pass


def _partial(item: Download, folder: Path) -> Path:
    return folder / (files.PARTIAL + item.name)


def _held(item: Download, folder: Path) -> int:
    try:
        return _partial(item, folder).stat().st_size
    except OSError:
        return 0


def _first_byte(response: http.client.HTTPResponse, item: Download) -> int:
    """Where the response starts, since a host may ignore a range."""
    start, size = 0, response.length
    if response.status == 206:
        if not (match := re.fullmatch(r"bytes (\d+)-\d+/(\d+|\*)", response.headers["Content-Range"] or "")):
            raise NotThere("it sends a part of the file without saying which")
        start, size = int(match[1]), None if match[2] == "*" else int(match[2])
    if size not in (None, item.size):
        raise NotThere(f"it offers {size:,} bytes instead of {item.size:,}")
    return start


def _append(
    response: http.client.HTTPResponse, position: int, file: IO[bytes], item: Download, patient: bool
) -> None:
    """Completes `file` from a response that starts at `position`."""
    if position > file.tell():
        raise DownloadError(f"it starts at byte {position:,} instead of {file.tell():,}")
    since, mark = time.monotonic(), position
    progress = tqdm(
        desc=item.name, total=item.size, initial=position, unit="B", unit_scale=True, disable=None
    )
    with progress:
        while file.tell() < item.size:
            if position - mark >= SLOW_BYTES:
                since, mark = time.monotonic(), position
            elif not patient and time.monotonic() - since > SLOW_SECONDS:
                raise DownloadError(f"it sent under {SLOW_BYTES / 1e6:g} MB in {SLOW_SECONDS:g} seconds")
            try:
                data = response.read1(min(2**16, item.size - position))
            except (OSError, http.client.HTTPException) as error:
                raise DownloadError(f"the transfer broke off: {error}") from None
            if not data:
                raise DownloadError(f"the transfer broke off after {position:,} of {item.size:,} bytes")
            file.write(data[file.tell() - position :])
            position += len(data)
            progress.update(len(data))


def _transfer(url: str, item: Download, folder: Path, patient: bool) -> None:
    """Has one host send what is missing of the file, and puts that in place if its checksum is right."""
    partial, start = _partial(item, folder), min(_held(item, folder), item.size - 1)  # no range is empty
    # Connecting comes before the lock, so that offline processes do not fail one after another.
    with connect(url, start) as response, cache.storing(folder):
        start = _first_byte(response, item)
        folder.mkdir(parents=True, exist_ok=True)
        with cache.locked(folder / ".lock"):
            if (folder / item.name).exists():
                return
            with partial.open("ab+") as file:
                resumed = f", from {file.tell() / 1e6:.0f} MB on" if file.tell() else ""
                log.info("Downloading %s (%.0f MB) to %s%s.", url, item.size / 1e6, folder, resumed)
                _append(response, start, file, item, patient)
                file.seek(0)
                os.fsync(file.fileno())
                found = hashlib.file_digest(file, "sha256").hexdigest()
            if found == item.sha256:
                partial.replace(folder / item.name)
                return
            partial.unlink()
    if not resumed:
        raise NotThere(f"its sha256 checksum is {found} instead of {item.sha256}")
    log.warning("warning: The resumed %s has the wrong checksum, so it starts again.", item.name)
    _transfer(url, item, folder, patient)


def _try_hosts(item: Download, folder: Path) -> dict[str, DownloadError]:
    """Goes round the file's addresses. Returns how each of them last failed, or nothing on success."""
    failures: dict[str, DownloadError] = {}
    urls, pauses, most = item.urls, list(PAUSES), _held(item, folder)
    answered = False
    while True:
        for url in urls:
            if (folder / item.name).exists():  # perhaps by now, from another process
                return {}
            try:
                _transfer(url, item, folder, patient=url in failures or url == urls[-1])
                return {}
            except DownloadError as error:
                log.info("%s failed: %s.", url, error)
                failures[url], answered = error, answered or not isinstance(error, NoAnswer)
        if (held := _held(item, folder)) > most:
            pauses, most = list(PAUSES), held
        urls = [url for url in urls if not isinstance(failures[url], NotThere)]
        if not (answered and urls and pauses):
            return failures
        time.sleep(pauses.pop(0))


def fetch(items: Sequence[Download], folder: Path) -> None:
    """Downloads those of `items` that `folder` lacks."""
    for item in items:
        if failures := _try_hosts(item, folder):
            causes = "".join(f"\n  {url}: {error}" for url, error in failures.items())
            urls = "".join(f"\n  {other.url}" for other in items if not (folder / other.name).exists())
            kept = f" It goes on from the {held:,} bytes so far." if (held := _held(item, folder)) else ""
            raise UserError(
                f"Could not download {item.name}:{causes}\nTry the same command later.{kept} Or set data.dir "
                f"to where the data is, or put the following in {folder}:{urls}"
            )

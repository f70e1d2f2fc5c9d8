"""Downloads, from a server on loopback that stands in for every publisher."""

import concurrent.futures
import dataclasses
import hashlib
import http.server
import shutil
import socket
import threading
from pathlib import Path

import datasets
import pytest

from lipnets import data
from lipnets.data import catalog
from lipnets.errors import UserError
from lipnets.io import download

DIGITS = datasets.examples(30, (8, 8, 1)), datasets.examples(6, (8, 8, 1), seed=1)
CIFAR = datasets.examples(5, (32, 32, 3)), datasets.examples(2, (32, 32, 3))


class Handler(http.server.BaseHTTPRequestHandler):
    """Each request takes the next of the server's `faults`, and then its lasting `fault`."""

    def do_GET(self):
        server = self.server
        fault = server.faults.pop(0) if server.faults else server.fault
        body, start = (
            server.files[self.path.rpartition("/")[2]],
            int(self.headers.get("Range", "bytes=0-")[6:-1]),
        )
        server.requests.append(self.path[1:])
        server.starts.append(start)
        if fault == "silent":
            server.finished.wait()
        elif fault in ("gone", "busy"):
            self.send_error(404 if fault == "gone" else 503)
        elif fault == "moved":
            self.send_response(302)
            self.send_header("Location", "/moved" + self.path)
            self.end_headers()
        elif fault != "hung up":
            body = {"altered": body[::-1], "long": body * 2, "page": b"<p>Log in"}.get(fault, body)
            start = 0 if fault in ("no ranges", "page") else start
            self.send_response(206 if start else 200)
            if start:
                self.send_header("Content-Range", f"bytes {start}-{len(body) - 1}/{len(body)}")
            if fault != "page":
                self.send_header("Content-Length", str(len(body) - start))
            self.end_headers()
            self.wfile.write(body[start:][: 10 if fault in ("cut", "stalled") else None])
            if fault == "stalled":
                server.finished.wait()

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("LIPNETS_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "tfds"))
    monkeypatch.setenv("no_proxy", "*")
    for name, published in catalog.PUBLISHED.items():
        monkeypatch.setitem(catalog.PUBLISHED, name, dataclasses.replace(published, downloads=()))
    monkeypatch.delenv("LIPNETS_OFFLINE", raising=False)
    monkeypatch.setattr(download, "PAUSES", (0, 0))
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.fault, server.files, server.requests, server.finished = None, {}, [], threading.Event()
        server.faults, server.starts = [], []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.finished.set()
        server.shutdown()


def publish(server, name, paths, port=None):
    """Offers files as the downloads of the set `name`. The fixture puts the catalogue back."""
    server.files = {path.name: path.read_bytes() for path in sorted(paths)}
    items = [
        download.Download(
            f"http://127.0.0.1:{port or server.server_port}/{file}",
            len(body),
            hashlib.sha256(body).hexdigest(),
        )
        for file, body in server.files.items()
    ]
    catalog.PUBLISHED[name] = dataclasses.replace(catalog.PUBLISHED[name], downloads=tuple(items))


@pytest.fixture
def digits(tmp_path):
    return list(datasets.write_idx(tmp_path / "digits", *DIGITS, gzipped=True).iterdir())


def test_only_missing_files_are_downloaded(server, digits, tmp_path):
    publish(server, "mnist", digits)
    assert data.load("mnist").fingerprint == data.load("mnist", tmp_path / "digits").fingerprint
    (tmp_path / "cache/mnist/t10k-images-idx3-ubyte.gz").unlink()
    data.load("mnist")
    data.load("mnist")
    assert server.requests == [*server.files, "t10k-images-idx3-ubyte.gz"]


def test_an_archive_is_downloaded_and_read_unopened(server, tmp_path):
    folder = datasets.write_cifar(tmp_path / "set", *CIFAR)
    publish(
        server, "cifar10", [Path(shutil.make_archive(tmp_path / "cifar-10-binary", "gztar", folder.parent))]
    )
    assert data.load("cifar10").fingerprint == data.load("cifar10", folder).fingerprint
    assert server.requests == ["cifar-10-binary.tar.gz"]


@pytest.mark.parametrize("place", ["cache", "cache/cifar10"])
def test_files_put_in_the_cache_need_no_download(server, digits, tmp_path, place):
    publish(server, "cifar10", digits)
    datasets.write_cifar(tmp_path / place, *CIFAR, python=True)
    assert (len(data.load("cifar10").train), server.requests) == (5, [])


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("refused", "refused"),
        ("offline", "LIPNETS_OFFLINE"),
        ("silent", "no answer in 0.2 seconds"),
        ("gone", "404"),
        ("busy", "503"),
        ("hung up", "hung up"),
        ("long", "bytes instead of"),
        ("altered", "checksum is"),
    ],
)
def test_a_failed_download_says_what_to_put_where(server, digits, tmp_path, monkeypatch, fault, message):
    server.fault = fault
    if fault == "silent":
        monkeypatch.setattr(download, "CONNECT_SECONDS", 0.2)
    if fault == "offline":
        monkeypatch.setenv("LIPNETS_OFFLINE", "1")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))  # ours, but not listening
        publish(server, "mnist", digits, closed.getsockname()[1] if fault == "refused" else None)
        with pytest.raises(UserError, match=message) as caught:
            data.load("mnist")
    for part in (str(tmp_path / "cache/mnist"), *server.files):
        assert part in str(caught.value)
    assert {path.name for path in tmp_path.glob("cache/mnist/*")} <= {".lock"}
    assert len(server.requests) == {"refused": 0, "offline": 0, "busy": 3, "hung up": 3}.get(fault, 1)


BODY = bytes(range(75))


@pytest.fixture
def fetch(server, tmp_path):
    """Downloads BODY, which the hosts a/ and b/ offer, and checks that nothing else is left."""
    server.files, host = {"file": BODY}, f"http://127.0.0.1:{server.server_port}/"
    checksum = hashlib.sha256(BODY).hexdigest()

    def run(first=host + "a/file"):
        download.fetch([download.Download(first, len(BODY), checksum, (host + "b/",))], tmp_path / "set")
        assert (tmp_path / "set/file").read_bytes() == BODY
        assert {path.name for path in tmp_path.glob("set/*")} <= {"file", ".lock"}
        return " ".join(
            f"{path[0]}{start}" for path, start in zip(server.requests, server.starts, strict=False)
        )

    return run


@pytest.mark.parametrize(
    ("faults", "requests"),
    [
        ("busy,hung up,busy", "a0 b0 a0 b0"),
        ("gone,busy,busy", "a0 b0 b0 b0"),
        ("altered", "a0 b0"),
        ("cut", "a0 b10"),
        ("stalled", "a0 b10"),
        ("cut,moved", "a0 b10 m10"),
        ("cut,no ranges", "a0 b10"),
        ("cut,long", "a0 b10 a10"),
        ("cut,page", "a0 b10 a10"),
        ("page", "a0 b9 b0"),
        ("cut,altered,altered", "a0 b10 b0 a0"),
        ("cut," * 8, "a0 b10 a20 b30 a40 b50 a60 b70"),
    ],
)
def test_a_download_retries_resumes_and_changes_hosts(server, fetch, monkeypatch, faults, requests):
    server.faults = faults.split(",")
    if faults == "stalled":
        monkeypatch.setattr(download, "STALL_SECONDS", 0.5)
    assert fetch() == requests


def test_a_mirror_stands_in_for_a_host_that_is_down(fetch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        assert fetch(f"http://127.0.0.1:{closed.getsockname()[1]}/file") == "b0"


def test_a_slow_host_gives_way_only_to_an_untried_one(server, fetch, monkeypatch):
    monkeypatch.setattr(download, "SLOW_SECONDS", -1)
    server.faults = [None, "gone"]
    assert fetch() == "a0 b0 a0"


def test_the_next_command_goes_on_where_this_one_failed(server, digits, tmp_path):
    publish(server, "mnist", digits)
    server.faults, server.fault = [None, "cut"], "busy"
    with pytest.raises(UserError, match="goes on from the 10 bytes"):
        data.load("mnist")
    server.fault, server.starts = None, []
    assert data.load("mnist").fingerprint == data.load("mnist", tmp_path / "digits").fingerprint
    assert server.starts == [10, 0, 0]


@pytest.mark.parametrize(("left", "requests"), [(BODY, "a74"), (BODY * 2, "a74 a0"), (bytes(9), "a9 a0")])
def test_what_a_killed_process_left_is_checked(fetch, tmp_path, left, requests):
    (tmp_path / "set").mkdir()
    (tmp_path / "set/.partial-file").write_bytes(left)
    assert fetch() == requests


def test_downloads_at_the_same_time_share_the_file(server, fetch):
    server.fault = "cut"
    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        for future in [pool.submit(fetch) for _ in range(3)]:
            future.result()


def test_an_error_page_counts_as_reachable(server):
    server.fault, server.files = "gone", {"file": b""}
    download.check_reachable(f"http://127.0.0.1:{server.server_port}/file")
    assert server.requests == ["file"]


def test_imagenet64_needs_a_registration_or_tfds():
    with pytest.raises(UserError, match=r"registration.*Imagenet64_val_npz.zip in .*cache/imagenet64.*tfds:"):
        data.load("imagenet64")

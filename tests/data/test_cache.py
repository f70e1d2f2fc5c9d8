"""The decoded cache: reuse, invalidation, crashes and several processes."""

import errno
import os
import shutil
import subprocess
import sys

import datasets
import numpy as np
import pytest

from lipnets import data
from lipnets.data import decoded
from lipnets.errors import UserError
from lipnets.io.files import cache_folder

TRAIN, TEST = datasets.examples(30, (8, 8, 1)), datasets.examples(6, (8, 8, 1), seed=1)

# Reports each decoding, which lasts long enough to overlap with other processes or ends in a kill.
CHILD = """
import os, sys, time
from lipnets import data
write = data.decoded.write
def slow(*arguments):
    write(*arguments)
    print("decoded", flush=True)
    os.kill(os.getpid(), 9) if sys.argv[2] == "kill" else time.sleep(0.5)
data.decoded.write = slow
print(data.load("mnist", sys.argv[1]).fingerprint)
"""


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("LIPNETS_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def folder(tmp_path):
    return datasets.write_idx(tmp_path / "digits", TRAIN, TEST)


def start(folder, fate):
    return subprocess.Popen([sys.executable, "-c", CHILD, folder, fate], stdout=subprocess.PIPE, text=True)


def test_a_second_load_maps_the_cache_without_decoding(folder, monkeypatch):
    first = data.load("mnist", folder)
    monkeypatch.delattr(decoded, "write")
    monkeypatch.delattr(decoded, "digest_of")
    assert len(data.load("mnist", folder, validation=0.2).validation) == 6
    second = data.load("mnist", folder)
    assert isinstance(second.train.images, np.memmap)
    assert second.fingerprint == first.fingerprint


def test_moved_data_keeps_its_fingerprint(folder, tmp_path):
    before = data.load("mnist", folder).fingerprint
    assert data.load("mnist", shutil.move(folder, tmp_path / "moved")).fingerprint == before


def test_an_edit_replaces_the_entry_even_with_its_old_time(folder, cache):
    before = data.load("mnist", folder)
    path = folder / "train-images-idx3-ubyte"
    times = path.stat()
    path.write_bytes(path.read_bytes()[:-1] + b"\x63")
    os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns))
    after = data.load("mnist", folder)
    assert after.train.images[-1][-1, -1] == 0x63
    assert after.fingerprint != before.fingerprint
    assert len(list(cache.rglob("train.images"))) == 1
    np.testing.assert_array_equal(before.train.images, TRAIN[0])


@pytest.mark.parametrize("name", ["train.images", "test.labels", "index.json"])
def test_a_damaged_entry_is_decoded_again(folder, cache, name):
    data.load("mnist", folder)
    os.truncate(next(cache.rglob(name)), 8)
    loaded = data.load("mnist", folder)
    np.testing.assert_array_equal(loaded.train.images, TRAIN[0])
    np.testing.assert_array_equal(loaded.test.labels, TEST[1])


def test_processes_that_load_at_once_decode_once(folder):
    children = [start(folder, "wait") for _ in range(3)]
    lines = [line for child in children for line in child.communicate()[0].split()]
    assert sorted(lines) == sorted(["decoded"] + 3 * [data.load("mnist", folder).fingerprint])


def test_a_killed_process_leaves_no_entry_and_no_lock(folder, cache):
    assert start(folder, "kill").communicate()[0] == "decoded\n"
    assert [path.parent.name[:8] for path in cache.rglob("index.json")] == ["partial-"]
    np.testing.assert_array_equal(data.load("mnist", folder).train.images, TRAIN[0])
    assert not list(cache.rglob("partial-*"))


def test_a_full_disk_is_named_and_leaves_nothing(folder, cache, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(UserError, match=r"No space left.*LIPNETS_CACHE"):
        data.load("mnist", folder)
    assert not list(cache.rglob("*.images"))


def test_data_loads_without_a_cache_folder(folder, cache, caplog):
    cache.write_text("a file in the way")
    np.testing.assert_array_equal(data.load("mnist", folder).train.images, TRAIN[0])
    assert "decoded on every run" in caplog.text


def test_a_cache_inside_the_data_folder_is_not_data(folder, monkeypatch):
    monkeypatch.setenv("LIPNETS_CACHE", str(folder / "cache"))
    first = data.load("mnist", folder)
    monkeypatch.delattr(decoded, "write")
    assert data.load("mnist", folder).fingerprint == first.fingerprint


@pytest.mark.skipif(sys.platform != "linux", reason="other systems have other places")
def test_the_cache_folder_stays_where_earlier_releases_filled_it(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "xdg"))
    monkeypatch.setenv("LIPNETS_CACHE", "~/mine")
    assert cache_folder() == tmp_path / "mine"
    monkeypatch.setenv("LIPNETS_CACHE", "")
    assert cache_folder() == tmp_path / "xdg/lipnets"
    monkeypatch.delenv("XDG_CACHE_HOME")
    assert cache_folder() == tmp_path / ".cache/lipnets"

"""Archives of images that are damaged, too large or reach outside."""

import os
import shutil
import tarfile
import zipfile

import datasets
import pytest
from image_folders import COLOUR, TEST, TRAIN, whole

from lipnets.errors import UserError
from lipnets.io import limits


@pytest.mark.parametrize("kind", ["zip", "tar", "link"])
def test_an_archive_cannot_reach_outside(tmp_path, kind):
    png = datasets.write_image(tmp_path / "a.png", COLOUR)
    path = tmp_path / ("set.zip" if kind == "zip" else "set.tar")
    if kind == "zip":
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("../escaped.png", png.read_bytes())
    else:
        (tmp_path / "link").symlink_to(png)
        with tarfile.open(path, "w") as archive:
            archive.add(
                *((png, "cat/../../escaped.png") if kind == "tar" else (tmp_path / "link", "cat/a.png"))
            )
    with pytest.raises(UserError, match="holds the link" if kind == "link" else "points outside"):
        whole(path)
    assert not list(tmp_path.parent.glob("**/escaped.png"))


@pytest.mark.parametrize("kind", ["zip", "gztar", "tar"])
def test_an_archive_that_is_cut_short_is_refused(tmp_path, kind):
    path = shutil.make_archive(tmp_path / "set", kind, datasets.write_class_folders(tmp_path / "set", TRAIN))
    end = os.path.getsize(path) - 9
    if kind == "tar":
        with tarfile.open(path) as archive:
            end = archive.getmembers()[-1].offset  # tarfile takes this for a complete archive
    os.truncate(path, end)
    with pytest.raises(UserError, match="damaged or cut short"):
        whole(path)


@pytest.mark.parametrize("kind", ["zip", "gztar"])
def test_archives_past_the_limits_are_refused(tmp_path, kind, monkeypatch):
    (datasets.write_class_folders(tmp_path / "set", TEST) / "zeros").write_bytes(bytes(2**22))
    path = shutil.make_archive(tmp_path / "set", kind, tmp_path / "set")
    for limit, value, message in (
        ("FREE_BYTES", 2**20, "200 times"),
        ("UNPACKED_BYTES", 2**21, "bytes"),
        ("FILES", 3, "or more"),
    ):
        with monkeypatch.context() as patch:
            patch.setattr(limits, limit, value)
            with pytest.raises(UserError, match=message):
                whole(path)
    assert len(whole(path).train) == 6

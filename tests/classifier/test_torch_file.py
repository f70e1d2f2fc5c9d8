"""Files that PyTorch wrote, read without it."""

import os
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest

from lipnets import UserError
from lipnets.io import torch_file

FILES = Path(__file__).with_name("torch_files")
GRID = np.arange(12, dtype=np.float32).reshape(3, 4)


@pytest.mark.parametrize("name", ["zipped.pth", "legacy.pth"])
def test_tensors_of_every_type_and_layout(name, tmp_path):
    expected = dict.fromkeys(("weight", "half", "bfloat16", "double"), GRID) | {
        "view": GRID.T[1:],
        "count": 7,
    }
    np.testing.assert_equal(torch_file.read(FILES / name), expected | {"optimizer": [], "scheduler": []})
    content = (FILES / name).read_bytes()
    for size in [*range(0, len(content), 53), len(content) - 1]:
        (tmp_path / name).write_bytes(content[:size])
        with pytest.raises(UserError, match=f"{name} is damaged"):
            torch_file.read(tmp_path / name)


def rewritten(tmp_path, edit):
    with zipfile.ZipFile(FILES / "zipped.pth") as old, zipfile.ZipFile(tmp_path / "new.pth", "w") as new:
        for name in old.namelist():
            new.writestr(name, edit(old.read(name)) if name.endswith("data.pkl") else old.read(name))
    return tmp_path / "new.pth"


def test_nothing_in_a_file_is_run(tmp_path):
    class Call:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    (tmp_path / "bare.pth").write_bytes(pickle.dumps(Call()))
    for path in (tmp_path / "bare.pth", rewritten(tmp_path, lambda _: pickle.dumps({"note": Call()}))):
        with pytest.raises(UserError, match=r"objects other than tensors.*mkdir"):
            torch_file.read(path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "layout", [b"K\x01K\x03K\x04\x86", b"K\x00K\xffK\x04\x86", b"J\xff\xff\xff\xffK\x03K\x04\x86"]
)
def test_a_tensor_cannot_reach_outside_its_storage(tmp_path, layout):
    """The bytes are those of an offset and a shape."""
    with pytest.raises(UserError, match="damaged"):
        torch_file.read(rewritten(tmp_path, lambda data: data.replace(b"K\x00K\x03K\x04\x86", layout, 1)))

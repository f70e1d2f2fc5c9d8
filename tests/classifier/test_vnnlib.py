import re

import numpy as np
import pytest
from PIL import Image
from stored_images import first_pixel

from lipnets import InputSpec, UserError
from lipnets.testing import smallest_entry

X = np.full((3, 2), 0.5)


def first_box(path):
    return [float(end) for end in re.findall(r"= X_0 (.*?)\)", path.read_text())]


def test_a_second_call_replaces_all_of_the_first_and_nothing_else(tmp_path):
    model = smallest_entry(2)
    model.export_vnnlib(tmp_path, X, None, 0.1)
    (tmp_path / "3.vnnlib").write_text("; mine")
    [path] = model.export_vnnlib(tmp_path, X[:1], None, 0.25)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["0.vnnlib", "3.vnnlib"]
    assert "VNN-LIB 1.0" in path.read_text()
    for x, message in ((np.r_[X, X], "did not write"), (np.r_[X[:1], [[np.nan, 0]]], "NaN")):
        with pytest.raises(UserError, match=message):
            model.export_vnnlib(tmp_path, x, None, 0.1)
        assert (first_box(path), (tmp_path / "3.vnnlib").read_text()) == ([0.25, 0.75], "; mine")


def test_the_box_is_around_the_stored_values(tmp_path):
    seconds = smallest_entry(2).replace(inputs=InputSpec((2,), (0, np.inf)))
    for model, x, eps, box in [
        (seconds, [[1_700_000_001, 0]], 2, [1_699_999_999, 1_700_000_003]),
        (first_pixel(1), np.full((1, 2, 2), 51, np.uint8), 0, [0.2, 0.2]),
        (first_pixel(1), [Image.new("LA", (2, 2), (51, 255))], 0.05, [0.2 - 0.1, 0.2 + 0.1]),
    ]:
        assert first_box(model.export_vnnlib(tmp_path, x, None, eps)[0]) == box

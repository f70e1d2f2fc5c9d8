"""The tests hold the code to its shape annotations."""

import importlib
import sys

import numpy as np
import pytest
import shape_checks
from jaxtyping import TypeCheckError

SOURCE = """
import jax
from jaxtyping import Array, Float

@jax.jit
def row_sums(x: Float[Array, "rows columns"], axis: int) -> Float[Array, " rows"]:
    return x.sum(axis=0 if axis is None else 1)

class Layer:
    def ends(self, x: Float[Array, " n"] | None) -> tuple[Float[Array, " n"], Float[Array, " n"]]:
        if x.ndim > 1:
            raise ValueError("its own message")
        return x, x[:2]
"""


@pytest.fixture
def sample(tmp_path, monkeypatch):
    (tmp_path / "shaped_sample.py").write_text(SOURCE)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "meta_path", [shape_checks.Finder("shaped_sample"), *sys.meta_path])
    yield importlib.import_module("shaped_sample")
    del sys.modules["shaped_sample"]


def test_a_wrong_annotation_fails(sample):
    assert sample.row_sums(np.ones((2, 3)), 1).shape == (2,)
    assert len(sample.Layer().ends(np.ones(2))) == 2
    for wrong in (
        lambda: sample.row_sums(np.ones((2, 3)), None),
        lambda: sample.row_sums(np.ones((2, 3), int), 1),
        lambda: sample.Layer().ends(np.ones(3)),
    ):
        with pytest.raises(TypeCheckError):
            wrong()


def test_a_function_refuses_bad_input_by_itself(sample):
    with pytest.raises(ValueError, match="its own message"):
        sample.Layer().ends(np.ones((2, 2)))


@pytest.mark.parametrize("room", ["ops", "layers", "training", "constructions"])
def test_the_package_is_checked(room):
    package = importlib.import_module(f"lipnets.{room}")
    for name in package.__all__:
        getattr(package, name)
    assert [name for name in shape_checks.CHECKED if name.startswith(f"lipnets.{room}.")]

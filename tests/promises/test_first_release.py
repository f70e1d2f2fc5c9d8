"""The manual's examples and the certificates of commit 396b57a. tests/commands runs its `commands.txt`."""

import doctest
from pathlib import Path

import numpy as np
import pytest

import lipnets

HERE = Path(__file__).parent


# Where the search of crown ends depends on the last bits of the arithmetic, in that release too.
@pytest.mark.parametrize(("method", "within"), [("margin", 1e-3), ("interval", 1e-3), ("crown", 2e-2)])
@pytest.mark.parametrize("name", ["run", "mlp.npz"])
def test_a_stored_model_proves_the_same_radii(name, method, within):
    model = lipnets.load(HERE / "format1" / name)
    with (
        np.load(HERE / "format1" / "bars.npz") as bars,
        np.load(HERE / "first_release" / "radii.npz") as radii,
    ):
        np.testing.assert_allclose(
            model.radius(bars["x_test"], method), radii[f"{name} {method}"], rtol=within
        )


@pytest.mark.slow
@pytest.mark.parametrize("page", ["api", "models", "theory"])
def test_the_examples_still_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = HERE / "first_release" / f"{page}.txt"
    result = doctest.testfile(str(path), module_relative=False, optionflags=doctest.ELLIPSIS)
    assert result.attempted > 0
    assert result.failed == 0

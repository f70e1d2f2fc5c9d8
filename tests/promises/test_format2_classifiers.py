"""Sparse and nested classifiers of format version 2 must open in every release. Never write them again."""

import json
from pathlib import Path

import numpy as np
import pytest

import lipnets

HERE = Path(__file__).parent


def version(path):
    with np.load(path) as stored:
        return json.loads(stored["header"].tobytes())["format_version"]


@pytest.mark.parametrize("name", ["sparse.npz", "ensemble.npz"])
def test_a_stored_classifier_gives_the_same_answers(name, tmp_path):
    model = lipnets.load(HERE / "format2" / name)
    x = dict(np.load(HERE / "format1" / "bars.npz"))["x_test"]
    with np.load(HERE / "format2" / "classifier_outputs.npz") as outputs:
        for method in ("logits", "probabilities", "radius"):
            np.testing.assert_allclose(getattr(model, method)(x), outputs[f"{name} {method}"], 1e-3, 1e-5)
    model.save(tmp_path / name)
    assert (version(HERE / "format2" / name), version(tmp_path / name)) == (2, 3)

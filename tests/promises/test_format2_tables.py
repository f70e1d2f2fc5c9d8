"""Models of tables of format version 2 must open in every release. Never write them again."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import lipnets

HERE = Path(__file__).parent / "format2"
ROWS = pd.DataFrame(
    {
        "celsius": [5.0, 31.5, 44.0, 59.0],
        "pump": ["new", "old", "spare", "other"],
        "pascal": [9.1e4, 1e5, np.nan, 1.1e5],
        "night": [True, False, False, True],
    }
)


@pytest.mark.parametrize(
    ("name", "methods"),
    [("table_boxes", ("predict_proba", "radius")), ("table_regression", ("predict", "predict_interval"))],
)
def test_a_stored_estimator_gives_the_same_answers(name, methods):
    model = lipnets.load(HERE / f"{name}.npz")
    with np.load(HERE / "table_outputs.npz") as outputs:
        for method in methods:
            np.testing.assert_allclose(getattr(model, method)(ROWS), outputs[f"{name} {method}"], 1e-9)

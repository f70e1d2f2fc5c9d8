"""Small tables, and an oracle that shares no code with the estimators: exact rationals, and plain loops."""

import functools
import itertools
import json
from fractions import Fraction

import numpy as np
import pandas as pd

from lipnets import cli
from lipnets.estimators import CertifiedClassifier, CertifiedRegressor

EPS = {"celsius": 1.5, "pascal": 400.0}
RANGE = {"celsius": (0, 60)}


def plant(rows=300, seed=0):
    """Readings with a category, a boolean and gaps, and a stress that rises with both numbers."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "celsius": rng.uniform(0, 60, rows).round(2),
            "pump": rng.choice(["new", "old", "spare"], rows),
            "pascal": rng.normal(1e5, 8000, rows).round(),
            "night": rng.random(rows) < 0.3,
        }
    )
    stress = (frame.celsius / 30) ** 2 + (frame.pascal - 1e5) / 16000 + (frame.pump == "old")
    frame.loc[rng.random(rows) < 0.05, "pascal"] = np.nan
    return frame, (stress + rng.normal(0, 0.05, rows)).to_numpy()


def labels(stress, classes=2):
    cuts = [1.5] if classes == 2 else [0.9, 2.2]
    return np.array(["fine", "hot", "melting"])[np.searchsorted(cuts, stress)]


@functools.cache
def trained(family, classes=2, missing="exact"):
    """Shared among tests, which must not change it. 0 classes is a regression."""
    frame, stress = plant()
    settings = {"range": RANGE, "family": family, "missing": missing, "effort": 0.5, "random_state": 0}
    if classes:
        return CertifiedClassifier(EPS, **settings).fit(frame, labels(stress, classes))
    return CertifiedRegressor(EPS, **settings).fit(frame, stress)


def train(path, workdir, *flags, **fields):
    fields = {"target": "state", "eps": "celsius=1.5,pascal=400", "family": "boxes"} | fields
    flags += tuple(f"--config.table.{name}={value}" for name, value in fields.items())
    return cli.main(
        ["train", "--config", "table", f"--config.data.dir={path}", f"--workdir={workdir}", *flags]
    )


def report(folder):
    return json.loads((folder / "report.json").read_text())


def neighbours(frame, multiple=1.0):
    """Frames on a grid over each row's box, with its corners."""
    for shares in itertools.product(np.linspace(-1, 1, 5), repeat=2):
        moved = {
            name: frame[name] + s * multiple * eps for (name, eps), s in zip(EPS.items(), shares, strict=True)
        }
        yield frame.assign(celsius=moved["celsius"].clip(0, 60), pascal=moved["pascal"])


def exact_affine(layer, x):
    return [
        sum((Fraction(a) * Fraction(w) for a, w in zip(x, column, strict=True)), Fraction(bias))
        for column, bias in zip(layer.weight.T, layer.bias, strict=True)
    ]

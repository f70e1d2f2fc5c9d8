"""Writes an estimator's model file."""

import math
from collections.abc import Iterable, Mapping
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_classifier

from lipnets.errors import UserError
from lipnets.estimators.columns import Columns
from lipnets.estimators.networks import BoxNetwork, RuleLayer
from lipnets.io import model_file

KEY = "table"
VECTORS = ("centre", "scale", "eps", "monotonic")


def write(model: Any, path: Path) -> None:
    if path.suffix.lower() == ".onnx":
        raise UserError(f"{path} would not be an ONNX file. Use export_onnx, or the suffix .npz.")
    table, network = model.columns_, model.network_
    arrays = dict(zip(VECTORS, (table.centre, table.scale, model.eps_, model.monotonic_), strict=True))
    entry = {
        "params": {name: _plain(value) for name, value in model.get_params().items()},
        "names": table.names,
        "named": hasattr(model, "feature_names_in_"),
        "frame": model.named_,
        "categories": table.categories,
        "largest": table.largest,
        "logs": table.logs,
        "relative_eps": model.relative_eps_,
        "pooled": table.pooled,
        "flagged": table.flagged,
        "range": ends(table),
        "missing_is_any": table.missing_is_any,
        "importance": model.importance_,
        "family": model.family_,
        "validation": model.validation_,
    }
    known = {"seen": model.seen_, "held": model.held_}
    entry |= {name: rows.to_text() for name, rows in known.items() if rows is not None}
    if not isinstance(model.random_state, Integral):
        entry["params"]["random_state"] = None
    if is_classifier(model):
        if model.classes_.dtype.kind not in "biufUO":
            raise UserError(f"Labels of the type {model.classes_.dtype} cannot be stored. Make them text.")
        kind = "U" if model.classes_.dtype.kind == "U" else model.classes_.dtype.name
        entry |= {"classes": model.classes_, "label_type": kind, "positive": model.positive_}
        entry |= {"temperature": model.calibration_.temperatures, "offsets": model.calibration_.offsets}
        entry["calibrated"] = model.calibrated_
    else:
        entry["target"] = model.target_
    if isinstance(network, BoxNetwork):
        entry["boxes"] = {
            "shape": network.walls.shape,
            "saturation": network.saturation,
            "default": network.default,
        }
        arrays |= {"walls": network.walls, "offsets": network.offsets}
    else:
        arrays |= {"output_weight": network.output.weight, "output_bias": network.output.bias}
        if isinstance(hidden := network.hidden, RuleLayer):
            entry["rules"] = hidden.walls.shape
            arrays |= {"walls": hidden.walls, "thresholds": hidden.thresholds}
        else:
            entry["hidden"] = len(hidden.bias)
            arrays |= {"hidden_weight": hidden.weight, "hidden_bias": hidden.bias}
    header = {"config": model.config, KEY: entry}
    model_file.write(path, KEY, header, {name: np.asarray(array, "<f8") for name, array in arrays.items()})


def ends(table: Columns) -> list[list[float | None]]:
    """The ranges for JSON, which has no infinity."""
    return [
        [end if math.isfinite(end) else None for end in pair]
        for pair in np.c_[table.low, table.high].tolist()
    ]


def _plain(setting: Any) -> Any:
    """JSON's keys are text, and a column may be a number. So a dict is stored as its pairs."""
    if isinstance(setting, Mapping | pd.Series):
        return {"pairs": [(k if isinstance(k, Integral) else str(k), v) for k, v in setting.items()]}
    if isinstance(setting, Iterable) and not isinstance(setting, str | np.ndarray):
        return sorted(setting, key=str) if isinstance(setting, set | frozenset) else list(setting)
    return setting

"""An estimator's file: a model file of format version 2 whose header has the key "table"."""

import dataclasses
import math
from collections.abc import Iterable, Mapping
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from lipnets.classifier import model_file
from lipnets.errors import UserError
from lipnets.estimators import frames, networks, selection
from lipnets.estimators.calibration import Calibration
from lipnets.estimators.classifier import CertifiedClassifier
from lipnets.estimators.columns import Columns
from lipnets.estimators.networks import Affine, BoxNetwork, ReluNetwork
from lipnets.estimators.regressor import CertifiedRegressor
from lipnets.seen import Seen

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
        "pooled": table.pooled,
        "flagged": table.flagged,
        "range": ends(table),
        "missing_is_any": table.missing_is_any,
        "family": model.family_,
        "validation": model.validation_,
    }
    known = {"seen": model.seen_, "held": model.held_}
    entry |= {name: rows.to_text() for name, rows in known.items() if rows is not None}
    if not isinstance(model.random_state, Integral):
        entry["params"]["random_state"] = None
    if isinstance(model, CertifiedClassifier):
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
        entry["hidden"] = len(network.hidden.bias)
        for name, layer in (("hidden", network.hidden), ("output", network.output)):
            arrays |= {f"{name}_{part}": array for part, array in dataclasses.asdict(layer).items()}
    header = {"config": model.config, KEY: entry}
    model_file.write(path, header, {name: np.asarray(array, "<f8") for name, array in arrays.items()})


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


def read(path: Path) -> CertifiedClassifier | CertifiedRegressor:
    with model_file.opened(path) as stored:
        entry = stored.header[KEY]
        params: dict[str, Any] = {
            k: dict(v["pairs"]) if isinstance(v, dict) else v for k, v in entry["params"].items()
        }
        model: Any = (CertifiedClassifier if "classes" in entry else CertifiedRegressor)(**params)
        names, outputs = tuple(map(str, entry["names"])), len(entry.get("classes", [0]))
        categories = tuple(None if kinds is None else tuple(map(str, kinds)) for kinds in entry["categories"])
        flagged = np.array(entry["flagged"], bool)
        features = int(sum(1 if kinds is None else len(kinds) for kinds in categories) + flagged.sum())
        shapes = dict.fromkeys(VECTORS, (len(names),)) | _shapes(entry, features, outputs)
        arrays = stored.arrays(shapes, dict.fromkeys(shapes, "<f8"))
        low, high = np.array(entry["range"], float).T
        low, high = np.where(np.isnan(low), -np.inf, low), np.where(np.isnan(high), np.inf, high)
        table = Columns(
            names,
            categories,
            arrays["centre"],
            arrays["scale"],
            flagged,
            np.array(entry.get("pooled", [True] * len(names)), bool),
            low,
            high,
            bool(entry["missing_is_any"]),
        )
        model.columns_, model.eps_, model.monotonic_ = table, arrays["eps"], arrays["monotonic"].astype(int)
        model.network_, model.family_ = _network(entry, arrays, features), entry["family"]
        model.validation_, model.config_ = dict(entry["validation"]), stored.header["config"]
        model.n_features_in_ = len(names)
        model.named_ = bool(entry.get("frame", not frames.numbered(names)))
        model.seen_, model.held_ = (
            Seen.from_text(entry[k]) if k in entry else None for k in ("seen", "held")
        )
        if entry["named"]:
            model.feature_names_in_ = np.array(names, object)
        if "classes" in entry:
            whole, scale = _read_classes(model, entry), model.calibration_.temperatures.min()
        else:
            model.target_ = centre, scale = tuple(map(float, entry["target"]))
            whole = math.isfinite(centre)
        if not (
            whole and 0 < scale < math.inf and model.eps_.min() >= 0 and model.family_ in selection.FAMILIES
        ):
            raise ValueError("its settings are malformed")
        networks.check_monotone(model.network_, table.for_features(model.monotonic_))
    return model


def _read_classes(model: Any, entry: dict[str, Any]) -> bool:
    """Returns whether they are well formed."""
    model.classes_ = classes = np.array(entry["classes"], entry["label_type"])
    parts = np.array(
        [np.broadcast_to(entry.get(k, 0), len(classes)) for k in ("temperature", "offsets")], float
    )
    model.calibration_, model.calibrated_ = Calibration(*parts), bool(entry.get("calibrated"))
    model.positive_ = entry.get("positive", 1)
    if "positive" not in entry and model.monotonic_.any():  # those files meant the second class
        model.positive_class = classes.tolist()[1]
    shaped = classes.ndim == 1 and len(classes) > 1 and model.positive_ in (None, *range(len(classes)))
    return shaped and bool(np.isfinite(parts).all())


def _shapes(entry: dict[str, Any], features: int, outputs: int) -> dict[str, Any]:
    if "boxes" in entry:
        _, votes, boxes, walls = entry["boxes"]["shape"]
        return dict.fromkeys(("walls", "offsets"), (outputs - 1, votes, boxes, walls))
    hidden = entry["hidden"]
    return {
        "hidden_weight": (features, hidden),
        "hidden_bias": (hidden,),
        "output_weight": (features + hidden, outputs),
        "output_bias": (outputs,),
    }


def _network(entry: dict[str, Any], arrays: dict[str, np.ndarray], features: int) -> networks.Network:
    if boxes := entry.get("boxes"):
        walls = arrays["walls"].astype(int)
        return BoxNetwork(walls, arrays["offsets"], boxes["saturation"], int(boxes["default"]), features)
    return ReluNetwork(
        *(Affine(arrays[f"{name}_weight"], arrays[f"{name}_bias"]) for name in ("hidden", "output"))
    )

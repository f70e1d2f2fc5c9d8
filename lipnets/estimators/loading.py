"""Reads an estimator from the file that `storage` writes."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from lipnets.estimators import frames, networks, selection
from lipnets.estimators.calibration import Calibration
from lipnets.estimators.classifier import CertifiedClassifier
from lipnets.estimators.columns import Columns
from lipnets.estimators.networks import BoxNetwork, ExactLayer, ReluNetwork, RuleLayer
from lipnets.estimators.regressor import CertifiedRegressor
from lipnets.estimators.storage import KEY, VECTORS
from lipnets.io import model_file
from lipnets.seen import Seen


def read(path: Path) -> CertifiedClassifier | CertifiedRegressor:
    with model_file.opened(path) as stored:
        entry = stored.header[KEY]
        params: dict[str, Any] = {
            k: dict(v["pairs"]) if isinstance(v, dict) else v for k, v in entry["params"].items()
        }
        model = (CertifiedClassifier if "classes" in entry else CertifiedRegressor)(**params)
        names, outputs = tuple(map(str, entry["names"])), len(entry.get("classes", [0]))
        categories = tuple(None if kinds is None else tuple(map(str, kinds)) for kinds in entry["categories"])
        flagged = np.array(entry["flagged"], bool)
        features = int(sum(1 if kinds is None else len(kinds) for kinds in categories) + flagged.sum())
        logs = np.array(entry.get("logs", np.zeros((len(names), 3))), float).reshape(len(names), 3)
        features += int((logs[:, 0] > 0).sum())
        shapes = dict.fromkeys(VECTORS, (len(names),)) | _shapes(entry, features, outputs)
        arrays = stored.arrays(shapes, dict.fromkeys(shapes, "<f8"))
        low, high = np.array(entry["range"], float).T
        low, high = np.where(np.isnan(low), -np.inf, low), np.where(np.isnan(high), np.inf, high)
        table = Columns(
            names,
            categories,
            arrays["centre"],
            arrays["scale"],
            np.array(entry.get("largest", np.abs(arrays["centre"]) + 4 * arrays["scale"]), float),
            flagged,
            np.array(entry.get("pooled", [True] * len(names)), bool),
            low,
            high,
            bool(entry["missing_is_any"]),
            logs,
        )
        shares = np.array(entry.get("relative_eps", np.zeros(len(names))), float).reshape(len(names))
        if not (np.isfinite(shares).all() and shares.min() >= 0 and len(table.sources) == features):
            raise ValueError("its tolerances or logarithms are malformed")
        model.relative_eps_, model.importance_ = shares, None
        if entry.get("importance") is not None:
            model.importance_ = np.array(entry["importance"], float).reshape(len(names))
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


def _read_classes(model: CertifiedClassifier, entry: dict[str, Any]) -> bool:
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
    if "rules" in entry:
        hidden, walls = entry["rules"]
        first: dict[str, Any] = dict.fromkeys(("walls", "thresholds"), (hidden, walls))
    else:
        hidden = entry["hidden"]
        first = {"hidden_weight": (features, hidden), "hidden_bias": (hidden,)}
    return first | {"output_weight": (features + hidden, outputs), "output_bias": (outputs,)}


def _network(entry: dict[str, Any], arrays: dict[str, np.ndarray], features: int) -> networks.TableNetwork:
    if boxes := entry.get("boxes"):
        walls = arrays["walls"].astype(int)
        return BoxNetwork(walls, arrays["offsets"], boxes["saturation"], int(boxes["default"]), features)
    output = ExactLayer(arrays["output_weight"], arrays["output_bias"])
    if "rules" in entry:
        return ReluNetwork(RuleLayer(arrays["walls"].astype(int), arrays["thresholds"], features), output)
    return ReluNetwork(ExactLayer(arrays["hidden_weight"], arrays["hidden_bias"]), output)

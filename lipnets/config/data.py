"""The config fields that say which data is read, and how it is split and augmented."""

from typing import Any

DEFAULTS: dict[str, Any] = {
    "data": {
        "name": "mnist",
        "dir": "",
        "labels": "",
        "label_column": "",
        "groups": "",
        "resize": 0,
        "validation": 0.0,
        "holdout": 0.2,
        "crop": 1,
        "flip": False,
        "warp": 0.0,
        "light": 0.0,
        "rules": 2,
    },
}

EARLIER: dict[str, Any] = {"data.rules": 1}

RULES = {
    "at least 0": "data.resize data.crop",
    "at least 1": "data.rules",
    "in [0, 1)": "data.validation data.holdout",
    "in [0, 1]": "data.warp data.light",
}

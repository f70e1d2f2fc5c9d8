"""A trained model as users hold it."""

import importlib
from typing import Any

from lipnets.classifier.classifier import Classifier

__all__ = ["Classifier", "GraphModel"]


def __getattr__(name: str) -> Any:
    if name == "GraphModel":  # an earlier import path
        return importlib.import_module("lipnets.graphs").GraphModel
    raise AttributeError(f"module 'lipnets.classifier' has no attribute {name!r}")

"""Run folders: training in them, and loading from them."""

import importlib
from types import ModuleType


def __getattr__(name: str) -> ModuleType:
    if name == "flips":  # an earlier import path
        return importlib.import_module("lipnets.evaluation.nodes")
    raise AttributeError(f"module 'lipnets.runs' has no attribute {name!r}")

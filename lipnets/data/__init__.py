"""Image data sets: the publishers' files, TFDS, users' folders and arrays."""

import importlib
from types import ModuleType

from lipnets.data.dataset import Dataset, Split
from lipnets.data.examples import read_examples
from lipnets.data.in_memory import from_arrays
from lipnets.data.loading import load

__all__ = ["Dataset", "Split", "from_arrays", "load", "read_examples"]


def __getattr__(name: str) -> ModuleType:
    # Importing the graph readers with the rest would cost every user SciPy's start-up.
    if name == "graphs":
        return importlib.import_module("lipnets.data.graphs")
    raise AttributeError(f"module 'lipnets.data' has no attribute {name!r}")

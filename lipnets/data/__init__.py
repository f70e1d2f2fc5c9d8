"""Image data sets: the publishers' files, TFDS, users' folders and arrays."""

from lipnets.data.dataset import Dataset, Split
from lipnets.data.examples import read_examples
from lipnets.data.in_memory import from_arrays
from lipnets.data.loading import load

__all__ = ["Dataset", "Split", "from_arrays", "load", "read_examples"]

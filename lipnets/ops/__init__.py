"""Distances between the rows of two matrices, and their bounds: where nearly all the time goes."""

from lipnets.ops.dispatch import default_backend
from lipnets.ops.distances import (
    lp_distance,
    sort_distance,
    sort_distance_bounds,
    sparse_lp_distance,
    sparse_sort_distance,
    sparse_sort_distance_bounds,
)
from lipnets.ops.interval import Interval
from lipnets.ops.rounding import sort_rounding as sort_rounding

__all__ = [
    "Interval",
    "default_backend",
    "lp_distance",
    "sort_distance",
    "sort_distance_bounds",
    "sparse_lp_distance",
    "sparse_sort_distance",
    "sparse_sort_distance_bounds",
]

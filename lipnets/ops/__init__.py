"""Distances between the rows of two matrices, and their bounds: where nearly all the time goes.

They work under all of JAX's transformations, and a sharded batch stays split. Gradients come from the
kernels. Forward mode and second derivatives come from the plain definition, which is many times slower.
Under `vmap` a kernel is called once for each element, so prefer one large batch. On every back end:

- Arguments are converted to float32 first, and the bounds are about the converted numbers.
- In a mask, a repeated index counts once. One out of range is an error, or selects nothing if it is traced.
- A NaN or an inf spoils its own row, even at a dropped input, and no other. A traced p below 1 gives NaN.
- From 2^24 on, p counts as inf. Powers are scaled, so they neither overflow nor underflow, but at a finite p
  a distance above 2^126 may give NaN or inf. Denormals may be read and written as 0.
- A row's `sort_distance` and bounds do not depend on the rest of the batch. Its Lp distance may, in the last
  bits. Back ends and instruction sets also differ in the last bits.
"""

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

"""Sparse rows in arrays of a fixed size, so that one compiled step serves every batch."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from flax import struct
from jax import Array


@struct.dataclass
class SparseRows:
    """A matrix of `shape` by its entries, sorted by row and padded with zero values."""

    rows: Array
    columns: Array
    values: Array
    shape: tuple[int, int] = struct.field(pytree_node=False)

    def __matmul__(self, w: Array) -> Array:
        terms = self.values[:, None] * w[self.columns]
        return jax.ops.segment_sum(terms, self.rows, self.shape[0], indices_are_sorted=True)


def stack(matrices: Sequence[Any], rows: int, entries: int) -> SparseRows:
    """SciPy CSR matrices, one for each device, each padded to `rows` rows and `entries` entries."""

    def padded(parts: Any, fill: int, dtype: Any) -> Any:
        out = np.full((len(matrices), entries), fill, dtype)
        for line, part in zip(out, parts, strict=True):
            line[: len(part)] = part
        return out

    return SparseRows(
        padded((np.repeat(np.arange(m.shape[0]), np.diff(m.indptr)) for m in matrices), rows - 1, np.int32),
        padded((m.indices for m in matrices), 0, np.int32),
        padded((m.data for m in matrices), 0, np.float32),
        (rows, matrices[0].shape[1]),
    )

"""Turns a .mat file on standard input into an .npz of coordinates on standard output.

It runs as a process of its own, since SciPy's reader can crash on a damaged file.
"""

import contextlib
import io
import sys
from typing import Any

MEMORY = 8 * 2**30
SKIPPED = " (skipped)"  # ends the name of an empty array that stands for text, a cell array or a struct


def main() -> None:
    import numpy as np
    import scipy.io
    from scipy import sparse

    with contextlib.suppress(ImportError, ValueError, OSError):  # not every system has this limit
        import resource

        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY, MEMORY))
    arrays: dict[str, Any] = {}
    for key, value in scipy.io.loadmat(io.BytesIO(sys.stdin.buffer.read())).items():
        if getattr(value, "ndim", 0) == 2 and value.dtype.kind in "biuf":
            if sparse.issparse(value) and value.format == "csc":
                value.check_format(full_check=True)
            entries = sparse.coo_array(value.astype(float) if value.dtype.itemsize > 1 else value)
            parts = {"row": entries.row, "col": entries.col, "data": entries.data, "shape": entries.shape}
            arrays |= {f"{key}_{part}": array for part, array in parts.items()}
        elif not key.startswith("__"):
            arrays[key + SKIPPED] = np.zeros(0)
    out = io.BytesIO()
    np.savez(out, **arrays)
    sys.stdout.buffer.write(out.getvalue())


if __name__ == "__main__":
    main()

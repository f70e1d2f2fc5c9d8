"""From what users hold (tables, tensors, PIL images, lists, sparse matrices) to NumPy arrays.

None of pandas, Polars and PyTorch is imported: each is known by the methods that it has.
"""

import numbers
import os
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

from lipnets.data import pixels
from lipnets.data.arrays import some
from lipnets.errors import UserError


def opened(x: Any, origin: str, columns: Sequence[str] = (), decode: bool = True) -> Any:
    """Examples as something with a `shape` and rows to slice, or else as a list of batches of one.

    columns: the names that a table must have, in the order wanted.
    decode: read PIL images as their files would be read, and not as the numbers that they store.
    """
    if isinstance(x, str | os.PathLike):
        raise UserError("Pass an array of examples, not a path. lipnets.data.read_examples reads files.")
    if isinstance(x, Image.Image):
        raise UserError("Pass a list of images. For one example, that is [image].")
    if names := column_names(x):
        return _table(x, names, columns or names, origin)
    if hasattr(x, "tocsr"):
        return x.tocsr()
    if isinstance(getattr(x, "dtype", None), np.dtypes.ObjectDType) and x.ndim == 1:
        x = list(x)
    if isinstance(x, list | tuple) and x and not isinstance(x[0], numbers.Number):
        if any(isinstance(item, Image.Image) for item in x):
            return [_image(item, f"{origin}[{i}]", decode)[None] for i, item in enumerate(x)]
        items = [to_numpy(item, origin) for item in x]
        # A narrow type states its pixels' scale, which stacking it with another would lose.
        alike = len({(item.shape, item.dtype if item.itemsize <= 2 else "") for item in items}) == 1
        return np.stack(items) if alike else [item[None] for item in items]
    return x if hasattr(x, "shape") else to_numpy(x, origin)  # it may live on disk


def to_numpy(x: Any, origin: str) -> np.ndarray:
    if hasattr(x, "toarray"):
        x = x.toarray()
    elif hasattr(x, "detach"):
        x = x.detach().cpu()
        x = x.float() if x.is_floating_point() and x.element_size() < 4 else x  # NumPy lacks bfloat16
    elif np.ma.isMaskedArray(x) and np.ma.is_masked(x):
        raise UserError(f"{origin} has masked values. Remove or fill those examples.")
    try:
        array = np.asarray(x)
    except (TypeError, ValueError) as error:
        raise UserError(f"{origin} must be an array whose rows have one shape: {error}") from None
    if array.dtype.kind == "V" and np.can_cast(array.dtype, np.float32):  # such as bfloat16
        return array.astype(np.float32)
    if array.dtype == object and array.ndim > 1 and all(map(_is_number, array.flat)):
        return array.astype(float)
    return array


def column_names(x: Any) -> tuple[str, ...]:
    """The names of the columns of a data frame, an Arrow table or a structured array."""
    if isinstance(x, np.ndarray):
        return (x.dtype.names or ()) if x.ndim == 1 else ()
    return tuple(map(str, getattr(x, "column_names", x.columns))) if hasattr(x, "columns") else ()


def _image(item: Any, origin: str, decode: bool) -> np.ndarray:
    return (
        pixels.from_image(item, origin)
        if decode and isinstance(item, Image.Image)
        else to_numpy(item, origin)
    )


def _is_number(value: Any) -> bool:
    return isinstance(value, numbers.Number | np.bool_) and not isinstance(
        value, complex | np.complex64 | np.timedelta64
    )


def _table(x: Any, names: Sequence[str], wanted: Sequence[str], origin: str) -> np.ndarray:
    order = _column_order(names, wanted, origin)
    if isinstance(x, np.ndarray):
        columns = [x[name] for name in names]
    else:
        columns = list(map(np.asarray, x.columns) if hasattr(x, "column_names") else np.asarray(x).T)
    table = np.empty((len(columns[0]), len(order)))
    for place, index in enumerate(order):
        name, column = names[index], columns[index]
        if column.ndim != 1 or not (column.dtype.kind in "biuf" or all(map(_is_number, column))):
            odd = next((value for value in column if not _is_number(value)), column)
            raise UserError(
                f"The column {name!r} of {origin} must hold numbers; it holds {odd!r:.40}. Encode it, fill "
                "it or drop it."
            )
        table[:, place] = column
        if not np.isfinite(table[:, place]).all():
            raise UserError(
                f"The column {name!r} of {origin} holds NaN or infinity. Remove or fill those examples."
            )
    return table


def _column_order(names: Sequence[str], wanted: Sequence[str], origin: str) -> Sequence[int]:
    """Where each wanted column is. Columns that are only numbered in order have no names to compare."""
    if len(set(names)) == len(wanted) and sorted(names) == sorted(wanted):
        place = {name: index for index, name in enumerate(names)}
        return [place[name] for name in wanted]
    numbered = tuple(map(str, range(len(names))))
    if names == wanted or numbered in (names, wanted):
        return range(len(names))
    lacking, extra = (sorted(set(a) - set(b)) for a, b in ((wanted, names), (names, wanted)))
    found = [
        f"{what} {some([*map(repr, odd)])}" for what, odd in (("lacks", lacking), ("adds", extra)) if odd
    ]
    raise UserError(
        f"{origin} must have the columns that the model was trained on, but "
        f"{' and '.join(found) or 'repeats one'}. Select or rename them, or pass an array in their order."
    )

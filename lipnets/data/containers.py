"""From what users hold (tables, tensors, PIL images, lists, sparse matrices) to NumPy arrays.

None of pandas, Polars and PyTorch is imported: each is known by the methods that it has.
"""

import numbers
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image

from lipnets.data.arrays import class_name, is_one_hot, match_classes, numerals, some
from lipnets.data.readers import pixels
from lipnets.data.sensitivity import Converted
from lipnets.errors import UserError
from lipnets.io.streams import reading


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
    if hasattr(x, "to_dense"):
        x = x.to_dense()
    if isinstance(getattr(x, "dtype", None), np.dtypes.ObjectDType) and x.ndim == 1:
        x = list(x)
    if isinstance(x, list | tuple) and x and not isinstance(x[0], numbers.Number):
        if isinstance(x[0], str | os.PathLike):
            raise UserError(f"{origin} lists text, not examples. lipnets.data.read_examples reads files.")
        if columns and _record(x[0]):
            raise UserError(f"{origin} has rows that differ in their columns. Give each {some(columns)}.")
        if any(isinstance(item, Image.Image) for item in x):
            return [_image(item, f"{origin}[{i}]", decode)[None] for i, item in enumerate(x)]
        items = [to_numpy(item, origin) for item in x]
        alike = len({_form(item) for item in items}) == 1 and not isinstance(items[0], Converted)
        return np.stack(items) if alike else [item[None] for item in items]
    array = x if hasattr(x, "shape") else to_numpy(x, origin)  # it may live on disk
    if not array.shape:
        raise UserError(f"{origin} must be an array, a table or a list of examples; got {type(x).__name__}.")
    return array


def _form(item: np.ndarray) -> tuple[Any, ...]:
    """An image's type states its pixels' scale, which stacking it with another would lose."""
    scale = item.dtype if item.itemsize <= 2 else item.dtype.kind
    return item.shape, type(item), scale if item.ndim > 1 else ""


def labels(y: Any, origin: str, classes: Sequence[str] = ()) -> np.ndarray:
    """Labels as an array. One-hot columns that name some of `classes` are put in their places."""
    if isinstance(y, list | tuple):
        if any(isinstance(label, float) and np.isnan(label) for label in y):  # among text it becomes "nan"
            raise UserError(f"{origin} holds NaN. Remove or label those examples.")
        if len({len(label) for label in y if isinstance(label, list | tuple)}) > 1:
            raise UserError("The labels differ in shape. Give one label for each example.")
    array, names = to_numpy(y, origin), tuple(map(class_name, column_names(y)))
    if not is_one_hot(array) or names == numerals(len(names)):
        return array
    if set(names) <= set(map(class_name, classes)):
        return match_classes(names, classes, origin)[array.argmax(axis=1), None] == np.arange(len(classes))
    if tuple(classes) not in ((), numerals(len(names))):
        raise UserError(
            f"{origin} has the one-hot columns {some([*map(repr, names)], 5)}, but the classes are "
            f"{some(classes, 5)}. Rename the columns, or pass an array with them in the classes' order."
        )
    return array


def to_numpy(x: Any, origin: str) -> np.ndarray:
    if isinstance(x, Converted):
        return x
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
        if type(error).__name__ == "TracerArrayConversionError":  # by name, since readers import no JAX
            raise UserError(
                f"{origin} is being traced by jax.grad, jit or vmap. Only a classifier's logits can be, as "
                "in jax.grad(lambda x: classifier.logits(x).sum())."
            ) from None
        raise UserError(f"{origin} must be an array whose rows have one shape: {error}") from None
    if array.dtype.kind == "V" and np.can_cast(array.dtype, np.float32):  # such as bfloat16
        return array.astype(np.float32)
    if array.dtype == object and array.ndim > 1 and all(map(_is_number, array.flat)):
        return array.astype(float)
    return array


def column_names(x: Any) -> tuple[str, ...]:
    """The names of the columns of a data frame, an Arrow table, a structured array, a dict or named rows."""
    if isinstance(x, Mapping):
        return tuple(map(str, x))
    if isinstance(x, list | tuple):
        first = _record(x[0]).keys() if x else ()
        return tuple(first) if first and all(_record(row).keys() == first for row in x) else ()
    if isinstance(x, np.ndarray):
        return (x.dtype.names or ()) if x.ndim == 1 else ()
    return tuple(map(str, getattr(x, "column_names", x.columns))) if hasattr(x, "columns") else ()


def _record(row: Any) -> dict[str, Any]:
    """The values of a row that names them: a dict, a named tuple or a row of a table."""
    if isinstance(row, np.void | np.ma.mvoid):
        return {name: row[name] for name in row.dtype.names or ()}
    values = row._asdict() if hasattr(row, "_asdict") else dict(row.items()) if hasattr(row, "items") else {}
    named = all(isinstance(name, str | numbers.Integral) for name in values)
    return {str(name): value for name, value in values.items()} if named else {}


def _image(item: Any, origin: str, decode: bool) -> np.ndarray:
    read = pixels.from_image if decode and isinstance(item, Image.Image) else to_numpy
    with reading(origin):  # Pillow reads an opened file only now
        return read(item, origin)


def _is_number(value: object) -> bool:
    return isinstance(value, numbers.Number | np.bool_) and not isinstance(
        value, complex | np.complex64 | np.timedelta64
    )


def _columns(x: Any, names: Sequence[str]) -> list[Any]:
    if isinstance(x, np.ndarray):
        return [x[name] for name in names]
    if isinstance(x, Mapping):
        return list(x.values())
    if isinstance(x, list | tuple):
        rows = list(map(_record, x))
        return [[row[name] for row in rows] for name in names]
    return list(x.columns if hasattr(x, "column_names") else np.asarray(x).T)


def _table(x: Any, names: Sequence[str], wanted: Sequence[str], origin: str) -> np.ndarray:
    order, columns = column_order(names, wanted, origin), _columns(x, names)
    read: list[np.ndarray] = []
    for index in order:
        column, its = to_numpy(columns[index], origin), f"its column {names[index]!r}"
        if column.ndim != 1 or (read and len(column) != len(read[0])):
            raise UserError(
                f"{origin} needs one number per example, but {its} has shape {list(column.shape)}."
            )
        if column.dtype.kind not in "biuf" and (odd := [v for v in column if not _is_number(v)]):
            raise UserError(
                f"{origin} must hold numbers, but {its} holds {odd[0]!r:.40}. Encode it, fill it or drop it."
            )
        read.append(column.astype(float))
        if not np.isfinite(read[-1]).all():
            raise UserError(f"{origin} holds NaN or infinity in {its}. Remove or fill those examples.")
    return np.stack(read, axis=1)


def column_order(names: Sequence[str], wanted: Sequence[str], origin: str) -> Sequence[int]:
    """Where each wanted column is. Columns that are only numbered in order have no names to compare."""
    if len(set(names)) == len(wanted) and sorted(names) == sorted(wanted):
        place = {name: index for index, name in enumerate(names)}
        return [place[name] for name in wanted]
    if names == wanted or numerals(len(names)) in (names, wanted):
        return range(len(names))
    lacking, extra = (sorted(set(a) - set(b)) for a, b in ((wanted, names), (names, wanted)))
    found = [
        f"{what} {some([*map(repr, odd)])}" for what, odd in (("lacks", lacking), ("adds", extra)) if odd
    ]
    raise UserError(
        f"{origin} must have the columns that the model was trained on, but "
        f"{' and '.join(found) or 'repeats one'}. Select or rename them, or pass an array in their order."
    )

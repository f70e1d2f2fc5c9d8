"""The rows of a CSV, TSV or Parquet file, for a classifier of feature vectors."""

import csv
import io
import itertools
import logging
import math
from collections.abc import Iterator, Sequence
from typing import Any

from lipnets.data.arrays import numerals, some
from lipnets.errors import UserError
from lipnets.inputs import InputSpec
from lipnets.io.streams import encoding_of, reading

log = logging.getLogger(__name__)

SUFFIXES = (".csv", ".tsv", ".parquet")
DELIMITERS = ",;\t|"


def read(path: str, spec: InputSpec) -> Iterator[list[float] | str]:
    """For each row, the model's features or what is wrong with it."""
    with reading(path):
        rows = _parquet(path) if path.lower().endswith(".parquet") else _text(path)
        if (first := next(rows, None)) is None:
            return
        header = [name.strip() for name in first]
        if not _is_header(header, spec, path):
            rows, header = itertools.chain([first], rows), list(numerals(len(first)))
        places, blank = _places(header, spec, path), 0
        for row in rows:
            if all(cell == "" for cell in row):  # spreadsheets leave such rows below a table
                blank += 1
                continue
            yield from itertools.repeat("is empty. Fill or remove it.", blank)
            yield _features(row, header, places)
            blank = 0


def _features(row: Sequence[Any], header: Sequence[str], places: Sequence[int]) -> list[float] | str:
    if len(row) < len(header) or any(row[len(header) :]):
        return f"has {len(row)} cells, but the first line has {len(header)}. Mend the row."
    values = [_number(row[place]) for place in places]
    for place, value in zip(places, values, strict=True):
        if not math.isfinite(value):
            return (
                f"has {row[place]!r:.40} in the column {header[place]!r}. Write a finite number there, "
                "with a decimal point and no separators."
            )
    return values


def _text(path: str) -> Iterator[Sequence[Any]]:
    with open(path, "rb") as raw:
        file = io.TextIOWrapper(raw, encoding_of(raw.peek(4)), "replace", newline="")
        first = next((line for line in file if line.strip()), "")
        delimiter = max(DELIMITERS, key=lambda mark: len(next(csv.reader([first], delimiter=mark))))
        # Strictly, or one stray quote would swallow the rows after it.
        rows = csv.reader(
            itertools.chain([first], file), delimiter=delimiter, skipinitialspace=True, strict=True
        )
        yield from (row for row in rows if len(row) > 1 or "".join(row).strip())


def _parquet(path: str) -> Iterator[Sequence[Any]]:
    try:
        from pyarrow import parquet
    except ImportError:
        raise UserError(f"Reading {path} needs pyarrow: pip install '.[tables]'") from None
    with parquet.ParquetFile(path) as file:
        yield file.schema_arrow.names
        for batch in file.iter_batches(1024):
            yield from zip(*(column.to_pylist() for column in batch.columns), strict=True)


def _number(cell: Any) -> float:
    try:
        return float({"true": 1, "false": 0}.get(str(cell).strip().lower(), cell))
    except (TypeError, ValueError):
        return math.nan


def _is_header(first: Sequence[str], spec: InputSpec, path: str) -> bool:
    """Names hold no number, unless they are the model's own or merely count the columns, as pandas does."""
    named = tuple(filter(None, first))
    if set(named) & set(spec.columns) and set(named) >= set(spec.columns):
        return True
    if named == numerals(spec.shape[0]):
        log.warning("warning: The first line of %s is read as the columns' numbers, not as an example.", path)
        return True
    return path.lower().endswith(".parquet") or not any(math.isfinite(_number(name)) for name in named)


def _places(header: list[str], spec: InputSpec, path: str) -> Sequence[int]:
    """Where the model's features are: by name if both have names, or else in order."""
    # A column without a name is a data frame's index, or what a trailing comma leaves.
    places, wanted = [i for i, name in enumerate(header) if name], [name.strip() for name in spec.columns]
    counted = tuple(header[i] for i in places) == numerals(len(places))
    if wanted and (not counted or set(wanted) <= set(header)):
        if not set(wanted) <= set(header) and len({name.casefold() for name in wanted}) == len(wanted):
            header, wanted = ([name.casefold() for name in names] for names in (header, wanted))
        if odd := [repr(name) for name in wanted if header.count(name) != 1]:
            raise UserError(
                f"{path} lacks or repeats the columns {some(odd)}. Its first line must name each once, but "
                f"names {some([f'{name!r:.40}' for name in header])}."
            )
        if unused := [repr(header[i]) for i in places if header[i] not in wanted]:
            log.warning("warning: The model does not use these columns of %s: %s.", path, some(unused))
        return [header.index(name) for name in wanted]
    if len(places) != spec.shape[0]:
        raise UserError(
            f"{path} has {len(places)} columns, but the model takes {spec.shape[0]}. Keep only the features, "
            "in the order of training."
        )
    return places

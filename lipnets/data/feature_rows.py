"""The rows of a text table, a workbook or a Parquet file, for a classifier of feature vectors."""

import logging
import math
from collections.abc import Iterator, Sequence

from lipnets.data.arrays import numerals, some
from lipnets.errors import UserError
from lipnets.inputs import InputSpec
from lipnets.io import cell_numbers, delimited
from lipnets.io.streams import reading

log = logging.getLogger(__name__)

SUFFIXES = (".csv", ".tsv", ".csv.gz", ".tsv.gz", ".xlsx", ".parquet")


def read(path: str, spec: InputSpec) -> Iterator[list[float] | str]:
    """For each row, the model's features or what is wrong with it."""
    with reading(path):
        yield from (_parquet if path.lower().endswith(".parquet") else _text)(path, spec)


def _text(path: str, spec: InputSpec) -> Iterator[list[float] | str]:
    with open(path, "rb") as file:
        sheet = delimited.Sheet(file, path, spec.columns)
        if not sheet.header and sheet.first[spec.shape[0] :] == [""]:  # each line ends in a separator
            sheet.width -= 1
        places = _places(sheet.header, sheet.width, spec, path)
        names = [(sheet.header or numerals(sheet.width, 1))[place] for place in places]
        reader = cell_numbers.NumberReader(assumed=delimited.assumed_mark(sheet.separator))
        for batch in delimited.batches(sheet.records, sheet.width):
            rows = [sheet.fault(cells) or [cells[place] for place in places] for _, cells in batch]
            reader.learn([cell for row in rows if isinstance(row, list) for cell in row])
            yield from (row if isinstance(row, str) else _features(row, names, reader) for row in rows)


def _parquet(path: str, spec: InputSpec) -> Iterator[list[float] | str]:
    try:
        from pyarrow import parquet
    except ImportError:
        raise UserError(f"Reading {path} needs pyarrow: pip install '.[tables]'") from None
    with parquet.ParquetFile(path) as file:
        header, reader = [name.strip() for name in file.schema_arrow.names], cell_numbers.NumberReader()
        places = _places(header, len(header), spec, path)
        names = [header[place] for place in places]
        for batch in file.iter_batches(1024):
            for row in zip(*(batch.column(place).to_pylist() for place in places), strict=True):
                yield _features([str(cell).strip() for cell in row], names, reader)


def _features(
    cells: Sequence[str], names: Sequence[str], reader: cell_numbers.NumberReader
) -> list[float] | str:
    values = reader.read_row(cells)
    for cell, name, value in zip(cells, names, values, strict=True):
        if not math.isfinite(value):
            return f"has {cell!r:.40} in the column {name!r}. {cell_numbers.advice(cell)}"
    return values


def _places(header: list[str], width: int, spec: InputSpec, path: str) -> Sequence[int]:
    """Where the model's features are: by name if both have names, or else in order."""
    # A column without a name is a data frame's index, or what a trailing comma leaves.
    places = [i for i in range(width) if not header or header[i]]
    wanted = [name.strip() for name in spec.columns]
    counted = not header or tuple(header[i] for i in places) == numerals(len(places))
    if wanted and (not counted or set(wanted) <= set(header)):
        if not set(wanted) <= set(header) and len({*map(delimited.folded, wanted)}) == len(wanted):
            header, wanted = ([*map(delimited.folded, names)] for names in (header, wanted))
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

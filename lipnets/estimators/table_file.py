"""A text table, a workbook or a Parquet file as frames, read as the `table` fields of a config say."""

import contextlib
import csv
import dataclasses
import itertools
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow
from pyarrow import parquet

from lipnets.data.arrays import numerals, some
from lipnets.errors import UserError
from lipnets.io import cell_numbers, delimited
from lipnets.io.streams import reading

TEXT = "string[pyarrow]"


class FramePart(NamedTuple):
    """Rows by their line, or for Parquet their number from 1. `faults` has those of a wrong length."""

    frame: pd.DataFrame
    faults: dict[int, str]


@dataclasses.dataclass(frozen=True)
class Expected:
    """What is known of a file beforehand.

    names: columns that it must have. target: one that it may have. Their letter case does not count.
    words: by column, a model's categories, which are never taken for missing.
    unnamed: the lists of columns that a file without a header may hold. By default they count from 1.
    mark: the decimal mark to take until a number shows it, where that is not the file's usual one.
    """

    names: Sequence[str] = ()
    target: str = ""
    words: Mapping[str, Collection[str]] = dataclasses.field(default_factory=dict)
    unnamed: Sequence[Sequence[str]] = ()
    mark: str | None = None


class TableFile:
    """`settings` has dotted fields. `reader` and `is_headed` are known once the first part is read."""

    def __init__(self, path: Path, settings: Mapping[str, Any], expected: Expected) -> None:
        usual = "\t" if path.suffix.lower() in (".tsv", ".tab") else ","
        separator, decimal = settings["table.separator"], settings["table.decimal"]
        separator = {"": usual, "tab": "\t", "\\t": "\t", "space": " "}.get(separator, separator)
        if separator != "auto" and (len(separator) != 1 or separator in '"\r\n'):
            raise UserError(f"table.separator must be auto, one character, tab or space; got {separator!r}.")
        if decimal not in ("auto", ".", ","):
            raise UserError(f"table.decimal must be auto, a point or a comma; got {decimal!r}.")
        if (header := settings["table.header"].lower()) not in ("auto", "true", "false"):
            raise UserError(f"table.header must be auto, true or false; got {header!r}.")
        if not path.exists() or path.is_dir():
            found = "is a folder" if path.exists() else "does not exist"
            raise UserError(f"{path} {found}. Name a CSV, TSV, Excel or Parquet file.")
        self.path, self.expected, self.is_headed = path, expected, True
        self.is_parquet = path.suffix.lower() in (".parquet", ".pq")
        encoding, skip_rows = settings["table.encoding"], settings["table.skip_rows"]
        self._declared = delimited.Declared(separator, encoding, skip_rows, header, "table")
        self._missing = {"", *listed(settings["table.missing_values"])}
        self.reader = cell_numbers.NumberReader("" if self.is_parquet or decimal == "auto" else decimal)

    def place(self, line: int) -> str:
        return f"{'Row' if self.is_parquet else 'Line'} {line} of {self.path}"

    def parts(self) -> Iterator[FramePart]:
        """At least one. Text is stripped of spaces, and what counts as missing is NA."""
        return self._parquet() if self.is_parquet else self._text()

    def whole(self) -> pd.DataFrame:
        frames = []
        for frame, faults in self.parts():
            if faults:
                raise UserError(f"{self.place(min(faults))} {faults[min(faults)]}")
            frames.append(frame)
        if not (frame := pd.concat(frames)).shape[0]:
            raise UserError(f"{self.path} has no rows below its header.")
        return frame

    def learn_decimal_mark(self, columns: Iterable[pd.Series]) -> None:
        """From the columns that hold numbers, before any of them is read."""
        for column in columns:
            if column.dtype.kind not in "iuf":
                self.reader.learn(as_text(column).dropna().tolist())

    def numbers(self, column: pd.Series) -> tuple[np.ndarray, np.ndarray]:
        """The column's numbers, and where it holds something else. Those places are NaN."""
        if column.dtype.kind in "iuf":
            numbers = column.to_numpy(float, na_value=np.nan)
        else:
            text = as_text(column).str.strip()
            column = text.mask(text.isin([""]))
            # Arrow reads the plain numbers, and the reader each of the other cells once.
            fraction = rf"([{self.reader.mark}][0-9]+)?" if self.reader.mark else ""
            is_plain = text.str.fullmatch(rf"-?[0-9]+{fraction}").fillna(False)
            plain = text.where(is_plain).str.replace(",", ".").astype("float64[pyarrow]")
            codes, cells = pd.factorize(column.mask(is_plain))
            others = np.array([*map(self.reader.read, cells.tolist()), np.nan])[codes]
            numbers = np.where(is_plain, plain.to_numpy(float, na_value=np.nan), others)
        stray = column.notna().to_numpy() & ~np.isfinite(numbers)
        return np.where(stray, np.nan, numbers), stray

    def number_fault(self, cell: object, name: object) -> str:
        mend = "Write a plain number there or, if it means unknown, add it to table.missing_values."
        if cell_numbers.is_ambiguous(str(cell)):
            mend = "Its mark may be for decimals or thousands. Name the decimal mark with table.decimal."
        elif self.reader.given and cell_numbers.readings(str(cell)):
            mend = f"The decimal mark is {self.reader.given!r}. Mend the number, or change table.decimal."
        return f"has {str(cell)!r:.40} in the column {name!r}, which holds numbers. {mend}"

    def no_number(self, strays: pd.Series, other_mend: str = "") -> UserError:
        fault = self.number_fault(strays.iloc[0], strays.name)
        return UserError(f"{self.place(strays.index[0])} {fault} {other_mend}".strip())

    def lacks(self, wanted: Sequence[str], header: Sequence[str], what: str) -> UserError:
        """The error for columns that are not there, with the likely cause."""
        found = f"Its header names {some([f'{name!r:.60}' for name in header])}."
        if not self.is_headed:
            found = f"It seems to have no header, so its columns are named 1 to {len(header)}."
        hint = "If that is misread, set table.header, table.separator or table.skip_rows."
        return UserError(
            f"{self.path} lacks {what} {some([repr(name) for name in wanted])}. {found} "
            f"{'' if self.is_parquet else hint}".strip()
        )

    def _text(self) -> Iterator[FramePart]:
        with reading(str(self.path)), self.path.open("rb") as file:
            sheet = delimited.Sheet(file, str(self.path), self.expected.names, self._declared)
            if not self.reader.given:
                mark = self.expected.mark
                self.reader.mark = delimited.assumed_mark(sheet.separator) if mark is None else mark
            self.is_headed = bool(sheet.header)
            header = self._named(sheet.header or self._unnamed(sheet.width))
            batches = delimited.batches(sheet.records, sheet.width)
            for batch in itertools.chain([next(batches, [])], batches):
                faults = {line: fault for line, cells in batch if (fault := sheet.fault(cells))}
                rows = [
                    [""] * sheet.width if line in faults else cells[: sheet.width] for line, cells in batch
                ]
                frame = pd.DataFrame(rows, [line for line, _ in batch], header, TEXT)
                for name, column in frame.items():
                    frame[name] = column.mask(
                        column.isin(self._missing - {*self.expected.words.get(name, ())})
                    )
                yield FramePart(frame, faults)

    def _parquet(self) -> Iterator[FramePart]:
        try:
            with contextlib.closing(parquet.ParquetFile(self.path)) as file:
                header, start = self._named(file.schema_arrow.names), 1
                for batch in (
                    file.iter_batches(delimited.BATCH_ROWS) if file.metadata.num_rows else [file.read()]
                ):
                    frame = batch.to_pandas(ignore_metadata=True).set_axis(header, axis=1)
                    for name, cells in zip(header, batch.columns, strict=True):
                        # A gap turns integers into floats, which do not hold the largest ones.
                        if (
                            pyarrow.types.is_integer(cells.type)
                            and cells.null_count
                            and (frame[name].abs() >= 2**53).any()
                        ):
                            frame[name] = pd.Series(cells.to_pylist(), dtype=object)
                    yield FramePart(frame.set_axis(range(start, start + len(frame))), {})
                    start += len(frame)
        except pyarrow.ArrowException as error:
            raise UserError(f"{self.path} is not a Parquet file that can be read: {error}") from None

    def _unnamed(self, width: int) -> Sequence[str]:
        known = self.expected.unnamed or [numerals(width, 1)]
        if fitting := [names for names in known if len(names) == width]:
            return fitting[0]
        raise UserError(
            f"{self.path} has {width} columns and no header, but the model takes "
            f"{' or '.join(str(len(names)) for names in known)}. Give those of training, in order."
        )

    def _named(self, header: Sequence[str]) -> list[str]:
        """Expected columns get the expected spelling, and unnamed ones the name that pandas gives them."""
        names = [name or f"Unnamed: {i}" for i, name in enumerate(header)]
        if len(set(names)) < len(names):
            raise UserError(
                f"The header of {self.path} names {max(names, key=names.count)!r} twice. Name each column "
                "once. If that line is no header, set table.header=false, or table.skip_rows for a title."
            )
        wanted, plain = {*self.expected.names, self.expected.target}, [*map(delimited.folded, names)]
        for name in sorted(wanted.difference(names)):
            alike = [i for i, other in enumerate(plain) if other == delimited.folded(name)]
            if len(alike) == 1 and names[alike[0]] not in wanted:
                names[alike[0]] = name
        return names


def as_text(column: pd.Series) -> pd.Series:
    try:
        return column.astype(TEXT)
    except (ValueError, TypeError):  # Parquet's lists, records and bytes
        return column.astype(object).map(repr, na_action="ignore").astype(TEXT)


def listed(text: str) -> list[str]:
    """The entries of a field such as `a,b`. One that holds a comma is written in double quotes."""
    return [entry.strip() for row in csv.reader(text.splitlines(), skipinitialspace=True) for entry in row]

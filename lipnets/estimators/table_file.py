"""Reads a CSV, TSV or Parquet file as the `table` fields of a config say. Its form is not guessed."""

import contextlib
import csv
import dataclasses
import itertools
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from lipnets.data.arrays import some
from lipnets.errors import UserError

CHUNK_ROWS, TEXT = 8192, "string[pyarrow]"
SEPARATORS = {",": ",", ";": "';'", "\t": "tab", "|": "'|'"}  # and how a shell spells each
HOW_TO_READ = ("separator", "decimal", "encoding", "skip_rows", "missing_values")


@dataclasses.dataclass(frozen=True)
class Chunk:
    """Rows by their line, or for Parquet their number from 1. `faults` has those of a wrong length."""

    frame: pd.DataFrame
    faults: dict[int, str]


@dataclasses.dataclass(frozen=True)
class TableFile:
    path: Path
    separator: str
    decimal: str
    encoding: str
    skip_rows: int
    missing_values: str
    known: Mapping[str, Collection[str]]  # by column: a model's categories, which are never taken for missing

    @classmethod
    def of(cls, path: Path, settings: Mapping[str, Any], known: Mapping[str, Collection[str]]) -> "TableFile":
        """`settings` has dotted fields."""
        given = {name: settings[f"table.{name}"] for name in HOW_TO_READ}
        usual = "\t" if path.suffix.lower() in (".tsv", ".tab") else ","
        spelled = {"": usual, "tab": "\t", "\\t": "\t", "space": " "}
        given["separator"] = spelled.get(given["separator"], given["separator"])
        if len(given["separator"]) != 1 or given["separator"] in '"\r\n':
            raise UserError(
                f"table.separator must be one character, tab or space; got {given['separator']!r}."
            )
        if given["decimal"] not in (".", ","):
            raise UserError(f"table.decimal must be a point or a comma; got {given['decimal']!r}.")
        if not path.exists() or path.is_dir():
            found = "is a folder" if path.exists() else "does not exist"
            raise UserError(f"{path} {found}. Name a CSV, TSV or Parquet file.")
        if path.suffix.lower() in (".xlsx", ".xls", ".ods", ".npz", ".npy", ".gz", ".zip", ".png", ".jpg"):
            raise UserError(f"{path} is not a CSV, TSV or Parquet file. Save the table as one of those.")
        return cls(path, **given, known=known)

    @property
    def is_parquet(self) -> bool:
        return self.path.suffix.lower() in (".parquet", ".pq")

    def place(self, line: Any) -> str:
        return f"{'Row' if self.is_parquet else 'Line'} {line} of {self.path}"

    def chunks(self) -> Iterator[Chunk]:
        """At least one. Text is stripped of spaces, and what counts as missing is NA."""
        return self._parquet() if self.is_parquet else self._text()

    def whole(self) -> pd.DataFrame:
        frames = []
        for chunk in self.chunks():
            if chunk.faults:
                raise UserError(f"{self.place(min(chunk.faults))} {chunk.faults[min(chunk.faults)]}")
            frames.append(chunk.frame)
        if not (frame := pd.concat(frames)).shape[0]:
            raise UserError(f"{self.path} has no rows below its header.")
        return frame

    def numbers(self, column: pd.Series) -> tuple[np.ndarray, np.ndarray]:
        """The column's numbers, and where it holds something else. Those places are NaN."""
        if column.dtype.kind in "iuf":
            numbers = column.to_numpy(float, na_value=np.nan)
        else:
            text, mark = as_text(column).str.strip(), "." if self.is_parquet else self.decimal
            column = text.mask(text.isin([""]))
            pattern = rf"[-+]?([0-9]+[{mark}]?[0-9]*|[{mark}][0-9]+)([eE][-+]?[0-9]+)?"
            good = text.where(text.str.fullmatch(pattern).fillna(False)).str.replace(",", ".")
            numbers = good.astype("float64[pyarrow]").to_numpy(float, na_value=np.nan)
        stray = column.notna().to_numpy() & ~np.isfinite(numbers)
        return np.where(stray, np.nan, numbers), stray

    def number_fault(self, cell: Any, name: str) -> str:
        other = "," if self.decimal == "." else "."
        mend = "Write a plain number there or, if it means unknown, add it to table.missing_values."
        if re.fullmatch(rf"[-+]?\d*[{other}]\d+([eE][-+]?\d+)?", str(cell)):
            mend = (
                f"If {other!r} is the decimal mark, add --config.table.decimal={other} and if it separates "
                "thousands, remove it."
            )
        return f"has {str(cell)!r:.40} in the column {name!r}, which holds numbers. {mend}"

    def lacks(self, wanted: Sequence[str], header: Sequence[str], what: str) -> UserError:
        """The error for columns that are not there, with the likely cause."""
        hint = "If a title stands above the header, set table.skip_rows."
        marks = [mark for mark in SEPARATORS if mark != self.separator and mark in "".join(header)]
        if len(header) == 1 and not self.is_parquet:
            example = f", as in --config.table.separator={SEPARATORS[marks[0]]}" if marks else ""
            hint = f"The file came out as one column: set table.separator{example}. {hint}"
        if alike := [name for name in header if name.casefold() in map(str.casefold, wanted)]:
            hint = f"Capitals count, as in {alike[0]!r}."
        return UserError(
            f"{self.path} lacks {what} {some([repr(name) for name in wanted])}. Its header names "
            f"{some([f'{name!r:.60}' for name in header])}. {'' if self.is_parquet else hint}".strip()
        )

    def _text(self) -> Iterator[Chunk]:
        missing = {"", *listed(self.missing_values)}
        rows = self._rows()
        _, header = next(rows, (0, None))
        if header is None:
            raise UserError(f"{self.path} is empty{' below table.skip_rows' * (self.skip_rows > 0)}.")
        header = self._checked([name.strip() for name in header])
        for number in itertools.count():
            part, faults = dict(itertools.islice(rows, CHUNK_ROWS)), {}
            if number and not part:
                return
            for line, cells in part.items():
                if len(cells) < len(header) or "".join(cells[len(header) :]).strip():
                    faults[line] = (
                        f"has {len(cells)} cells, but the header has {len(header)}. Mend it, or check "
                        "table.separator, and table.skip_rows if a title stands above the header."
                    )
                if len(cells) != len(header):
                    part[line] = [""] * len(header) if line in faults else cells[: len(header)]
            frame = pd.DataFrame(list(part.values()), list(part), header, TEXT)
            stripped = {name: column.str.strip() for name, column in frame.items()}
            gaps = {
                name: column.isin(missing - {*self.known.get(name, ())}) for name, column in stripped.items()
            }
            yield Chunk(pd.DataFrame({k: v.mask(gaps[k]) for k, v in stripped.items()}), faults)

    def _rows(self) -> Iterator[tuple[int, list[str]]]:
        """Each row that is not blank, with its line."""
        try:
            with self.path.open(encoding=self.encoding, newline="") as file:
                lines = itertools.islice(file, self.skip_rows, None)
                first = next(lines, "").removeprefix("\ufeff")
                # Strictly, or one stray quote would swallow the rows after it.
                reader = csv.reader(
                    itertools.chain([first], lines),
                    delimiter=self.separator,
                    skipinitialspace=True,
                    strict=True,
                )
                yield from ((reader.line_num + self.skip_rows, row) for row in reader if "".join(row).strip())
        except (UnicodeError, LookupError) as error:
            raise UserError(
                f"{self.path} cannot be read as {self.encoding} ({error}). Set table.encoding, as in "
                "--config.table.encoding=cp1252 or utf-16."
            ) from None
        except csv.Error as error:
            place = self.place(reader.line_num + self.skip_rows)
            raise UserError(
                f"{place} is malformed ({error}). Check its quotes, and table.separator."
            ) from None

    def _parquet(self) -> Iterator[Chunk]:
        import pyarrow
        from pyarrow import parquet

        try:
            with contextlib.closing(parquet.ParquetFile(self.path)) as file:
                header, start = self._checked(file.schema_arrow.names), 1
                for batch in file.iter_batches(CHUNK_ROWS) if file.metadata.num_rows else [file.read()]:
                    frame = batch.to_pandas(ignore_metadata=True).set_axis(header, axis=1)
                    for name, cells in zip(header, batch.columns, strict=True):
                        # A gap turns integers into floats, which do not hold the largest ones.
                        if (
                            pyarrow.types.is_integer(cells.type)
                            and cells.null_count
                            and (frame[name].abs() >= 2**53).any()
                        ):
                            frame[name] = pd.Series(cells.to_pylist(), dtype=object)
                    yield Chunk(frame.set_axis(range(start, start + len(frame))), {})
                    start += len(frame)
        except pyarrow.ArrowException as error:
            raise UserError(f"{self.path} is not a Parquet file that can be read: {error}") from None

    def _checked(self, header: list[str]) -> list[str]:
        """Columns without a name get the one that pandas gives them."""
        if "\0" in "".join(header):
            raise UserError(
                f"{self.path} is not {self.encoding} text. Set table.encoding, perhaps to utf-16-le."
            )
        names = pd.Index([name or f"Unnamed: {i}" for i, name in enumerate(header)])
        if names.has_duplicates:
            name = names[names.duplicated()][0]
            raise UserError(
                f"The header of {self.path} names {name!r} twice. Its first line must name each column once; "
                "if that is further down, set table.skip_rows."
            )
        return list(names)


def as_text(column: pd.Series) -> pd.Series:
    try:
        return column.astype(TEXT)
    except (ValueError, TypeError):  # Parquet's lists, records and bytes
        return column.astype(object).map(repr, na_action="ignore").astype(TEXT)


def listed(text: str) -> list[str]:
    """The entries of a field such as `a,b`. One that holds a comma is written in double quotes."""
    return [entry.strip() for row in csv.reader(text.splitlines(), skipinitialspace=True) for entry in row]

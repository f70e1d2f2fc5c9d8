"""An Excel workbook as lines of CSV, so that it is read by the same rules as text."""

import datetime
import decimal
import logging
import re
import warnings
import zipfile
from collections.abc import Iterator
from typing import IO

from lipnets.errors import UserError
from lipnets.io import limits

log = logging.getLogger(__name__)


def lines(file: IO[bytes], origin: str) -> Iterator[str]:
    """One for each row of the first visible sheet with several columns, or else with any cells."""
    import openpyxl

    with zipfile.ZipFile(file) as archive:
        if "xl/workbook.xml" not in archive.namelist():
            raise UserError(f"{origin} is an archive, but no .xlsx workbook. Unpack it, or save it as CSV.")
        parts = archive.infolist()
    limits.check_unpacked(sum(p.file_size for p in parts), sum(p.compress_size for p in parts), origin)
    with warnings.catch_warnings(action="ignore"):  # about styles and other parts that it would not save
        book = openpyxl.load_workbook(file, read_only=True, data_only=True)
    sheets = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
    for sheet in sheets:
        sheet.reset_dimensions()  # some programs state too few rows
    if not (sheets := [sheet for sheet in sheets if any(map(any, sheet.values))]):
        return
    sheet = next((sheet for sheet in sheets if any(any(row[1:]) for row in sheet.values)), sheets[0])
    if len(sheets) > 1:
        log.warning("warning: Of the sheets in %s, only %.80r is read.", origin, sheet.title)
    width = max(map(len, sheet.values))  # a row's last cells are not stored if they are empty
    for row in sheet.iter_rows(max_col=width):
        cells = (_text(cell.value, cell.number_format or "").replace('"', '""') for cell in row)
        yield ",".join(f'"{cell}"' for cell in cells) + "\n"


def _text(value: object, number_format: str) -> str:
    """With all its digits, but in the units that the sheet shows: 0.3 as a percentage is 30%."""
    if type(value) in (int, float) and "%" in re.sub(r'"[^"]*"|[\\_*].', "", number_format):
        return f"{decimal.Decimal(str(value)).scaleb(2):f}%"
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    return "" if value is None else str(value)

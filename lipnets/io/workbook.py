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
    """One for each row of the first visible sheet that has any cells."""
    import openpyxl

    with zipfile.ZipFile(file) as archive:
        if "xl/workbook.xml" not in archive.namelist():
            raise UserError(f"{origin} is an archive, but no .xlsx workbook. Unpack it, or save it as CSV.")
        parts = archive.infolist()
    limits.check_unpacked(sum(p.file_size for p in parts), sum(p.compress_size for p in parts), origin)
    with warnings.catch_warnings(action="ignore"):  # about styles and other parts that it would not save
        book = openpyxl.load_workbook(file, read_only=True, data_only=True)
    sheets = []
    for sheet in book.worksheets:
        sheet.reset_dimensions()  # some programs state too few rows
        if sheet.sheet_state == "visible" and any(map(any, sheet.values)):
            sheets.append(sheet)
    if len(sheets) > 1:
        log.warning("warning: Of the sheets in %s, only the first is read: %.80r.", origin, sheets[0].title)
    if not sheets:
        return
    width = max(map(len, sheets[0].values))  # a row's last cells are not stored if they are empty
    for row in sheets[0].iter_rows(max_col=width):
        cells = (_text(cell.value, cell.number_format or "").replace('"', '""') for cell in row)
        yield ",".join(f'"{cell}"' for cell in cells) + "\n"


def _text(value: object, number_format: str) -> str:
    """With all its digits, but in the units that the sheet shows: 0.3 as a percentage is 30%."""
    if type(value) in (int, float) and "%" in re.sub(r'"[^"]*"|[\\_*].', "", number_format):
        return f"{decimal.Decimal(str(value)).scaleb(2):f}%"
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    return "" if value is None else str(value)

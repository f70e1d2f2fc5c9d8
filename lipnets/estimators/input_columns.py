"""Which columns of a file a model learns from. Where that would be a guess, the user must say."""

import logging
import re
from collections.abc import Collection

import numpy as np
import pandas as pd

from lipnets.errors import UserError
from lipnets.estimators import categories, columns
from lipnets.reports.text import visible

log = logging.getLogger(__name__)

PANDAS_INDEX = re.compile(r"Unnamed: 0|__index_level_\d+__")
ID_NAME = re.compile(rf"(?i:(.*[\W_])?id)|.*[a-z](Id|ID)|{PANDAS_INDEX.pattern}")
# These also end the names of measurements, such as "heat index".
NUMBERING_NAME = re.compile(r"(?i:(.*[\W_])?(index|idx|row|key|no\.?|nr\.?|#))|Unnamed: \d+")
FEWEST_ROWS = 10  # below this, a pattern may well be chance


def is_useless(column: pd.Series, numbers: np.ndarray | None) -> bool:
    """Whether a column can teach nothing about new rows. `numbers` are its cells, if they all are numbers."""
    if reason := _reason(column, numbers):
        log.info("%s", visible(f"The column {column.name!r} is left out: {reason}. table.keep keeps it."))
    return bool(reason)


def _reason(column: pd.Series, numbers: np.ndarray | None) -> str:
    name, counts = str(column.name), column.value_counts()
    count, different = counts.sum(), np.count_nonzero(counts)
    if not count:
        return "it is empty"
    unique = different > 0.9 * count and (count >= FEWEST_ROWS or PANDAS_INDEX.fullmatch(name))
    if numbers is None:
        rare = counts.max() < columns.RARE_ROWS and different > columns.FEW_CATEGORIES
        return (
            "it holds no numbers, and no value repeats often enough to be learned"
            if rare or (unique and counts.max() < 3)
            else ""
        )
    whole = (numbers[~np.isnan(numbers)] % 1 == 0).all()
    if not whole:
        return ""
    counting = different == len(column) >= FEWEST_ROWS and np.ptp(numbers) == count - 1
    if (unique and ID_NAME.fullmatch(name)) or (counting and NUMBERING_NAME.fullmatch(name)):
        return "it is an id"
    if counting or (unique and NUMBERING_NAME.fullmatch(name)) or PANDAS_INDEX.fullmatch(name):
        raise _undecided(name, "may be a measurement, or a row number that gives away a sorted target")
    return ""


def refuse_copies(
    inputs: pd.DataFrame, targets: np.ndarray, regression: bool, wanted: Collection[str]
) -> None:
    """A column that spells the target in other words or units would make every figure perfect."""
    for name, column in inputs.items():
        if name not in wanted and _is_copy(column.dropna(), targets[column.notna()], regression):
            raise _undecided(str(name), "seems to be a copy of the target, which new rows would not have")


def _is_copy(column: pd.Series, targets: np.ndarray, regression: bool) -> bool:
    different = len(pd.unique(targets))
    if len(column) < 2 * FEWEST_ROWS or different < 2:
        return False
    if regression and column.dtype.kind == "f":
        with np.errstate(all="ignore"):
            return bool(abs(np.corrcoef(column, targets)[0, 1]) > 1 - 1e-9)
    if 2 * different > len(column):
        return False
    cells = column if column.dtype.kind == "f" else categories.codes(column, categories.found_in(column))
    pairs = pd.DataFrame({"cell": np.asarray(cells), "target": targets}).drop_duplicates()
    return len(pairs) == different == pairs.cell.nunique()


def _undecided(name: str, doubt: str) -> UserError:
    return UserError(
        f"The column {name!r} {doubt}. Name it in table.drop to leave it out, or in table.keep to learn "
        "from it."
    )

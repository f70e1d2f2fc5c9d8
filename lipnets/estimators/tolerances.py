"""How far each column may be off: by an amount in its own units, or by a share of the recorded value."""

import dataclasses
import decimal
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from lipnets.errors import UserError
from lipnets.estimators import per_column
from lipnets.inputs import parse_number

# A share is taken of the value plus this, and is this much wider than asked. That covers the rounding of the
# share, of the value and of their product, and a product too small for float64.
FLOOR, WIDER = 2.0**-800, 1 + 2.0**-50
LEAST_PERCENT, MOST_PERCENT = 1e-30, 1e6


@dataclasses.dataclass(frozen=True)
class Tolerances:
    """Each array has an entry for each column, and at least one of a column's two is 0."""

    amounts: np.ndarray
    shares: np.ndarray

    @classmethod
    def none(cls, columns: int) -> "Tolerances":
        return cls(np.zeros(columns), np.zeros(columns))

    def outer(self, values: np.ndarray) -> np.ndarray:
        """Each cell's tolerance in its column's units, for a proof. It is never too small."""
        if not self.shares.any():
            return np.broadcast_to(self.amounts, values.shape)
        with np.errstate(over="ignore"):
            return (np.abs(np.nan_to_num(values)) + FLOOR) * (self.shares * WIDER) + self.amounts

    def inner(self, values: np.ndarray) -> np.ndarray:
        """The same for an attack. It is never too large."""
        with np.errstate(over="ignore"):
            return np.abs(np.nan_to_num(values)) * (self.shares / WIDER) + self.amounts

    def spelled(self, names: Sequence[str]) -> dict[str, float | str]:
        """As a user writes them."""
        each = zip(names, self.amounts.tolist(), self.shares.tolist(), strict=True)
        return {name: _percent(share) if share else amount for name, amount, share in each}

    def changed(self, eps: Any, names: Sequence[str], numeric: np.ndarray) -> "Tolerances":
        """One tolerance is for every numeric column. Columns that `eps` does not reach keep theirs."""
        found = np.c_[self.amounts, self.shares]
        if not (isinstance(eps, Mapping) or per_column.is_vector(eps)):
            found[numeric] = _parsed(eps, "eps")
            return Tolerances(*found.T)
        for j, value in per_column.entries(eps, names, "eps"):
            found[j] = amount, share = _parsed(value, f"eps of {names[j]!r}")
            if not numeric[j] and (share or amount not in (0, 1)):
                raise UserError(
                    f"The column {names[j]!r} is categorical, so its eps is 0 (exact) or 1 (it may become "
                    f"any category); got {value}."
                )
        return Tolerances(*found.T)


def _parsed(value: Any, name: str) -> tuple[float, float]:
    """An amount and a share."""
    if not (isinstance(value, str) and value.strip().endswith("%")):
        if not 0 <= (amount := parse_number(value, name)) <= 1e150:
            raise UserError(f"{name} must be at least 0 and at most 1e150; got {value}.")
        return amount, 0.0
    percent = parse_number(value.strip()[:-1], f"The percentage in {name}")
    if percent and not LEAST_PERCENT <= percent <= MOST_PERCENT:
        raise UserError(f"{name} must be 0%, or from {LEAST_PERCENT:g}% to {MOST_PERCENT:g}%; got {value}.")
    return 0.0, float(decimal.Decimal(repr(percent)).scaleb(-2, decimal.Context()))


def _percent(share: float) -> str:
    return f"{decimal.Decimal(repr(share)).scaleb(2, decimal.Context()):f}%"

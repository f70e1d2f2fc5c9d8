"""The record of a search for a model: what was tried, how it scored, and what that says about eps."""

from collections.abc import Iterable, Mapping
from typing import Any

from lipnets.errors import UserError
from lipnets.reports import text

CONSTANT, LINEAR = "constant", "linear"
SHOWN = ("pool", "crop", "flip", "warp", "light", "overshoot")
_TYPES = {"model": str, "eps": float, "examples": int, "chosen": bool} | dict.fromkeys(
    ("clean_accuracy", "certified_accuracy"), float
)
CLEAR_GAIN = 0.1  # the share of the constant answer's errors that a model must mend to be of use


class Selection(list[dict[str, Any]]):
    """A row for each model that was tried, the constant answer first. `pandas.DataFrame` takes it as it is.

    A row has the `model`, its settings, the `eps` that it was trained and scored at, its `clean_accuracy` and
    `certified_accuracy` on so many validation `examples`, and whether it was `chosen`. Trials are short, so
    the final model usually scores higher.
    """

    def __init__(self, rows: Iterable[Mapping[str, Any]] = ()) -> None:
        try:
            super().__init__(map(dict, rows))
            whole = all(isinstance(row[key], kind) for row in self for key, kind in _TYPES.items())
        except (TypeError, ValueError, KeyError):
            whole = False
        if not whole:
            raise UserError(f"selection must be that of another classifier; got {rows!r:.80}.")

    def __repr__(self) -> str:
        return (
            "\n".join([text.aligned(self.table()), *self.sentences()])
            if self
            else "No model was searched for."
        )

    def table(self) -> list[list[str]]:
        header = ["model tried", "settings", "eps", "validated on", "clean", "certified", ""]
        return [header] + [
            [
                text.visible(row["model"]),
                settings_text(row),
                text.eps_text(row["eps"]),
                f"{row['examples']:,}",
                *(f"{row[key]:.1%}" for key in ("clean_accuracy", "certified_accuracy")),
                "chosen" * row["chosen"],
            ]
            for row in self
        ]

    def sentences(self) -> list[str]:
        """The chosen model beside its rivals, and any warning."""
        chosen, linear, constant = (self._best(key, value) for key, value in _ROLES)
        if not (chosen and linear and constant):
            return []
        said = (
            f"In short trials on validation data, the chosen model certified "
            f"{chosen['certified_accuracy']:.1%}, the linear model {linear['certified_accuracy']:.1%} and "
            f"the constant answer {constant['certified_accuracy']:.1%}."
        )
        return [said, *filter(None, [self.warning()])]

    def warning(self) -> str | None:
        """Says so if eps is too large for the data. Smaller ones are tried only after a poor result."""
        chosen, _, constant = (self._best(key, value) for key, value in _ROLES)
        smaller = [row for row in self if chosen and row["eps"] < chosen["eps"]]
        if not (smaller and chosen and constant):
            return None
        eps, floor = text.eps_text(chosen["eps"]), constant["certified_accuracy"]
        verdict = (
            f"eps {eps} is too large for this data"
            if any(is_of_use(row["certified_accuracy"], floor) for row in smaller)
            else f"At eps {eps} and below, no trial learned much from this data"
        )
        found = ", ".join(
            f"{row['certified_accuracy']:.1%} at {text.eps_text(row['eps'])}" for row in smaller
        )
        return (
            f"{verdict}: the best trial certified {chosen['certified_accuracy']:.1%}, and the constant "
            f"answer {floor:.1%}. Trained for a smaller eps, it certified {found}."
        )

    def _best(self, key: str, value: Any) -> dict[str, Any] | None:
        """Among the rows with this value, at the eps that was asked for."""
        rows = (row for row in self if row[key] == value and row["eps"] == self[0]["eps"])
        return max(rows, key=lambda row: row["certified_accuracy"], default=None)


_ROLES = (("chosen", True), ("model", LINEAR), ("model", CONSTANT))


def is_of_use(certified: float, constant: float) -> bool:
    return certified >= constant + CLEAR_GAIN * (1 - constant)


def settings_text(row: Mapping[str, Any]) -> str:
    used = [name for name in SHOWN if row.get(name) and (name, row[name]) != ("pool", 1)]
    return text.visible(", ".join(name if row[name] is True else f"{name} {row[name]}" for name in used))

"""What `certify` and `attack` return: scores under the same keys for every model, and a line an example."""

import html
import itertools
import math
import statistics
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from lipnets.errors import UserError

if TYPE_CHECKING:
    import pandas as pd

ACCURACIES = ("clean_accuracy", "attacked_accuracy", "certified_accuracy")
SHOWN = 10  # examples in a notebook

Columns = Mapping[str, Sequence[Any] | np.ndarray]


class Result:
    """A subclass writes `_scores`, `_columns`, and a `__repr__` of one line."""

    def _scores(self) -> dict[str, Any]:
        raise NotImplementedError

    def _columns(self) -> Columns:
        raise NotImplementedError

    @property
    def scores(self) -> dict[str, Any]:
        """The totals as `report.json` has them, with `intervals_95`. Without labels an accuracy is None."""
        found = self._scores()
        return found | {"intervals_95": intervals(found)}

    def to_frame(self) -> "pd.DataFrame":
        """A pandas frame with a row for each example."""
        try:
            import pandas as pd
        except ImportError:
            raise UserError("to_frame needs pandas: pip install pandas") from None
        return pd.DataFrame(self._columns())

    def _figures(self) -> list[tuple[str, str, str]]:
        scores, rows = self.scores, []
        for key, value in scores.items():
            if isinstance(value, float) and key != "eps":
                shown = ("{:.2%}" if key.endswith("accuracy") else "{:.4g}").format
                interval = " to ".join(map(shown, scores["intervals_95"].get(key) or ()))
                rows.append((key, shown(value), interval and f"95% interval: {interval}"))
        return rows

    def __str__(self) -> str:
        rows = self._figures()
        width = max((len(key) for key, *_ in rows), default=0)
        return "\n".join([repr(self), *(f"  {k:<{width}}  {v:>7}  {note}".rstrip() for k, v, note in rows)])

    def _repr_html_(self) -> str:
        columns = self._columns()
        first = itertools.islice(zip(*columns.values(), strict=True), SHOWN)
        rest = len(next(iter(columns.values()))) - SHOWN
        more = f"<p>and {rest:,} more, which to_frame() has</p>" * (rest > 0)
        tables = _table(self._figures()) + _table([*first], [*columns])
        return f"<p><b>{html.escape(repr(self))}</b></p>{tables}{more}"


class _Judged(Result):
    """Of a classifier. The accuracies are over the labelled examples, or over all if none has a label."""

    predicted: np.ndarray
    correct: np.ndarray
    labelled: Any  # whether each has a label, or None if all have

    def _share(self, good: np.ndarray) -> float:
        some = self.labelled is not None and self.labelled.any()
        return float((good[self.labelled] if some else good).mean())

    @property
    def clean_accuracy(self) -> float:
        return self._share(self.correct)


class Proved(_Judged):
    certified: np.ndarray

    @property
    def certified_accuracy(self) -> float:
        return self._share(self.certified)

    def _scores(self) -> dict[str, Any]:
        return accuracies(self.labelled, clean=self.correct, certified=self.certified)

    def _columns(self) -> Columns:
        return {"prediction": self.predicted, "correct": self.correct, "certified": self.certified}


class Attacked(_Judged):
    broken_by: np.ndarray

    @property
    def broken(self) -> np.ndarray:
        return self.broken_by != ""

    @property
    def attacked_accuracy(self) -> float:
        return self._share(self.correct & ~self.broken)

    def _scores(self) -> dict[str, Any]:
        return accuracies(self.labelled, clean=self.correct, attacked=self.correct & ~self.broken)

    def _columns(self) -> Columns:
        found = {"broken": self.broken, "broken_by": self.broken_by}
        return {"prediction": self.predicted, "correct": self.correct, **found}


def _table(rows: Sequence[Sequence[Any]], header: Sequence[str] = ()) -> str:
    def line(tag: str, cells: Sequence[Any]) -> str:
        return "<tr>" + "".join(f"<{tag}>{html.escape(str(cell))}</{tag}>" for cell in cells) + "</tr>"

    # A notebook would set text between two dollar signs as a formula.
    body = line("th", header) + "".join(line("td", row) for row in rows)
    return f'<table class="tex2jax_ignore mathjax_ignore">{body}</table>'


def accuracies(labelled: np.ndarray | None, **good: np.ndarray) -> dict[str, Any]:
    """The counts, and for `clean=correct` its `clean_accuracy` and so on. None says that all have a label."""
    examples = len(next(iter(good.values())))
    among = np.ones(examples, bool) if labelled is None else labelled
    shares = {f"{k}_accuracy": float(v[among].mean()) if among.any() else None for k, v in good.items()}
    return {"examples": examples, "labelled_examples": int(among.sum()), **shares}


def intervals(scores: Mapping[str, Any]) -> dict[str, list[float] | None]:
    """Wilson's 95% interval for each of the `ACCURACIES` in `scores`, and any intervals that it brings."""

    def wilson(share: float | None) -> list[float] | None:
        if share is None:
            return None
        trials = scores.get("labelled_examples", scores.get("examples"))
        # Written out, since importing scipy.stats would add half a second to every command.
        right, z = round(share * trials), statistics.NormalDist().inv_cdf(0.975)
        middle, half = right + z**2 / 2, z * math.sqrt(right * (trials - right) / trials + z**2 / 4)
        low, high = ((middle + side * half) / (trials + z**2) for side in (-1, 1))
        return [low if right else 0.0, high if right < trials else 1.0]

    return {key: wilson(scores[key]) for key in ACCURACIES if key in scores} | scores.get("intervals_95", {})

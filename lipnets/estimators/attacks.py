"""Searches the tolerances for rows that a model answers worse. They check the proofs, and share no bounds.

They move the user's own columns, categories and gaps included, and only ever ask the model for answers.
"""

from collections.abc import Callable

import numpy as np

from lipnets.attacks.suite import Plan
from lipnets.estimators.categories import OTHER
from lipnets.estimators.columns import Columns
from lipnets.estimators.networks import LIMIT, chunks

STEPS = (1, 1, 0.5, 0.25, 0.125)  # of PGD, as shares of a box's width

# From rows of values and the examples that they stand for, to a score. At 0 or below, the search has won.
Objective = Callable[[np.ndarray, np.ndarray], np.ndarray]

Outputs = Callable[[np.ndarray], np.ndarray]  # a model's, for rows of values


class _Search:
    def __init__(self, table: Columns, values: np.ndarray, eps: np.ndarray, objective: Objective) -> None:
        self.objective, self.given, self.numeric = objective, values, table.numeric
        self.free = table.free(values, eps)  # eps: like `values`
        far = np.where(self.free, LIMIT * table.scale, eps)
        middle = np.where(self.free, table.centre, values)
        with np.errstate(over="ignore"):  # rounding must not leave the box
            low, high = np.nextafter(middle - far, middle), np.nextafter(middle + far, middle)
        self.low, self.high = np.maximum(low, table.low), np.minimum(high, table.high)
        self.kinds = np.array([len(kinds or ()) for kinds in table.categories])
        self.movable = np.flatnonzero((self.free | (table.numeric & (eps > 0))).any(axis=0))
        self.best, self.scores = values.copy(), objective(values, np.arange(len(values)))
        self.found_by = np.full(len(values), "", object)

    def open_rows(self) -> np.ndarray:
        return np.flatnonzero(self.scores > 0)

    def offer(self, x: np.ndarray, rows: np.ndarray, name: str) -> np.ndarray:
        scores = self.objective(x, rows)
        better = scores <= self.scores[rows]  # equal ones too, to cross plateaus
        self.found_by[rows[scores < self.scores[rows]]] = name
        self.best[rows[better]], self.scores[rows[better]] = x[better], scores[better]
        return scores

    def draw(self, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Mostly corners. A network's worst point may lie inside, so some entries do."""
        low, high = self.low[rows], self.high[rows]
        numbers = np.clip(low + rng.uniform(-3, 4, low.shape) * (high - low), low, high)
        codes = np.where(self.free[rows], rng.integers(int(OTHER), self.kinds, low.shape), self.given[rows])
        return np.where(self.numeric, numbers, codes)

    def pgd(self, restart: int, rng: np.random.Generator) -> None:
        """Steps against the slope between each column's two ends, which a flat spot does not hide."""
        if not len(rows := self.open_rows()):
            return
        low, high = self.low[rows], self.high[rows]
        x = self.draw(rows, rng) if restart else np.where(self.numeric, (low + high) / 2, self.given[rows])
        for step in STEPS:
            signs = np.zeros(x.shape)
            for j in self.movable[self.numeric[self.movable]]:
                for side, end in ((-1, low), (1, high)):
                    trial = x.copy()
                    trial[:, j] = end[:, j]
                    signs[:, j] += side * self.offer(trial, rows, "pgd")
            x = np.where(self.numeric, np.clip(x - step * np.sign(signs) * (high - low), low, high), x)
            self.offer(x, rows, "pgd")

    def square(self, queries: int, rng: np.random.Generator) -> None:
        """Draws fewer and fewer columns anew, and keeps what does no harm."""
        for query in range(queries):
            if not len(rows := self.open_rows()):
                return
            share = max(1 / len(self.movable), 0.8 * (1 - query / queries) ** 2)
            changed = rng.random(self.best[rows].shape) < share
            self.offer(np.where(changed, self.draw(rows, rng), self.best[rows]), rows, "square")


def against_classes(
    table: Columns, outputs: Outputs, values: np.ndarray, eps: np.ndarray, chosen: np.ndarray, plan: Plan
) -> tuple[np.ndarray, np.ndarray]:
    """The rows with the changes that alter the `chosen` ones' answers, and the searches that found them."""
    predicted = outputs(values).argmax(axis=1)

    def lead(x: np.ndarray, rows: np.ndarray) -> np.ndarray:
        scores = outputs(x)
        own = predicted[rows, None] == np.arange(scores.shape[1])
        gap = scores[own] - np.where(own, -np.inf, scores).max(axis=1)
        return np.where(scores.argmax(axis=1) == predicted[rows], gap + 2.0**-60, gap)  # a tie may hold

    found, searches = _search(table, values, eps, np.flatnonzero(chosen), lead, plan)
    broken = outputs(found).argmax(axis=1) != predicted
    found[~broken] = values[~broken]
    for j, column in enumerate(moved(values, found).T):  # what is left names the columns that were needed
        if len(rows := np.flatnonzero(column)):
            trial = found[rows]
            trial[:, j] = values[rows, j]
            still = lead(trial, rows) <= 0
            found[rows[still]] = trial[still]
    return found, np.where(broken, searches, "")


def against_numbers(
    table: Columns, outputs: Outputs, values: np.ndarray, eps: np.ndarray, plan: Plan
) -> list[np.ndarray]:
    """The changed rows with a regression's lowest answers, and those with its highest."""

    def height(sign: int) -> Objective:
        """It stays above 0, so the search goes as far as it can."""
        return lambda x, _: np.exp(np.arcsinh(sign * outputs(x)[:, 0]))

    return [_search(table, values, eps, np.arange(len(values)), height(s), plan)[0] for s in (1, -1)]


def moved(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    return np.asarray((before != after) & ~(np.isnan(before) & np.isnan(after)))


def changes(table: Columns, before: np.ndarray, after: np.ndarray) -> list[str]:
    """What differs in each row, in words."""
    found = [""] * len(before)
    for i, j in np.argwhere(moved(before, after)):
        change = f"{table.names[j]}: {table.cell(j, before[i, j])} -> {table.cell(j, after[i, j])}"
        found[i] += ", " * bool(found[i]) + change
    return found


def _search(
    table: Columns, values: np.ndarray, eps: np.ndarray, chosen: np.ndarray, score: Objective, plan: Plan
) -> tuple[np.ndarray, np.ndarray]:
    """The worst row that was found for each, and the name of the search that found it."""
    found, searches = values.copy(), np.full(len(values), "", object)
    for rows in (chosen[part] for part in chunks(len(chosen), values.shape[1])):

        def objective(x: np.ndarray, which: np.ndarray, rows: np.ndarray = rows) -> np.ndarray:
            return score(x, rows[which])

        state, rng = _Search(table, values[rows], eps[rows], objective), np.random.default_rng(plan.seed)
        if len(state.movable) and plan.method != "square":
            for restart in range(1 + plan.restarts):
                state.pgd(restart, rng)
        if len(state.movable) and plan.method != "pgd":
            state.square(plan.queries, rng)
        found[rows], searches[rows] = state.best, state.found_by
    return found, searches

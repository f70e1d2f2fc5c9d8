"""What a model does, in the user's columns and units."""

import dataclasses
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from lipnets.estimators import logarithm
from lipnets.estimators.columns import Columns
from lipnets.estimators.networks import BoxNetwork, ReluNetwork, RuleLayer
from lipnets.reports import text

READABLE, STRONGEST = 40, 10  # of more lines than the first, only the second number is printed


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Explanation:
    """What `explain()` returns. Print it.

    Attributes:
        summary: how the model answers, in words.
        importance: by column, largest first: its share of how far the answers move when one column is
            shuffled among training rows. A file of an earlier release has None.
        terms: a frame of all rules or weights, whose numbers are rounded. The family "relu" has None.

    Example:
        >>> model = lipnets.estimators.CertifiedClassifier(eps=1, family="boxes")
        >>> model.fit([[0], [1], [8], [9]], ["low", "low", "high", "high"]).explain().importance.tolist()
        [1.0]
    """

    summary: str
    importance: pd.Series | None
    terms: pd.DataFrame | None = None

    def grid(self) -> list[list[str]]:
        """A header and the terms that are worth printing; nothing if there are none."""
        if self.terms is None or self.terms.empty:
            return []
        terms = self.terms if len(self.terms) <= READABLE else self.terms[:STRONGEST]
        rows = [
            [f"{c:.5g}" if isinstance(c, float) else str(c) for c in row] for row in terms.to_numpy(object)
        ]
        if rest := len(self.terms) - len(terms):
            rows.append([f"and {rest:,} more, which explain().terms has", *[""] * (terms.shape[1] - 1)])
        return [list(terms.columns), *rows]

    def __repr__(self) -> str:
        parts = [text.visible(self.summary), text.aligned(self.grid())]
        if self.importance is not None:
            used = self.importance[self.importance > 0][:READABLE]
            rows = [[str(name), f"{share:.1%}"] for name, share in used.items()]
            parts.append(text.aligned([["column", "importance"], *rows]) if rows else "")
        return "\n\n".join(filter(None, parts))


def of(model: Any) -> Explanation:
    """The estimator is typed as Any because its base class imports this module."""
    table, network, importance = model.columns_, model.network_, None
    classes = getattr(model, "classes_", np.zeros(0)).tolist()
    if model.importance_ is not None:
        importance = pd.Series(model.importance_, table.names, name="importance")
        importance = importance.sort_values(ascending=False, kind="stable")
    if model.family_ == "constant":
        return Explanation(f"The model always answers {model._usual_answer()}.", importance)
    if isinstance(network, BoxNetwork):
        summary, terms = _votes(table, network, classes)
    elif model.family_ == "relu":
        size = len(network.hidden.bias)
        return Explanation(f"The model is a network of {size} ReLU neurons, too many to read.", importance)
    else:
        summary, terms = _sums(table, network, classes, model)
    gaps = [
        f"{table.centre[j]:.6g} in {table.names[j]}" for j in np.flatnonzero(table.flagged & table.numeric)
    ]
    summary += f" A missing number counts as {', '.join(gaps)}." * bool(gaps)
    return Explanation(summary, importance, terms)


def _votes(table: Columns, network: BoxNetwork, classes: Sequence[object]) -> tuple[str, pd.DataFrame]:
    others, rows = [name for k, name in enumerate(classes) if k != network.default], []
    for c, vote, box in np.ndindex(network.walls.shape[:3]):
        if rule := _rule(table, network.walls[c, vote, box], -network.offsets[c, vote, box]):
            rows.append((rule, others[c], vote + 1))
    summary = (
        f"A voter is for a class where one of its rules holds. The answer is the class that most of the "
        f"{network.walls.shape[1]} voters are for, or {classes[network.default]!r} if none has a majority."
    )
    return summary, pd.DataFrame(rows, columns=["rule", "class", "voter"]).drop_duplicates(ignore_index=True)


def _sums(
    table: Columns, network: ReluNetwork, classes: Sequence[Any], model: Any
) -> tuple[str, pd.DataFrame]:
    weight, bias = network.output.weight, network.output.bias
    if not classes:
        (centre, scale), heads, answer = model.target_, ["weight"], "The prediction is the sum"
        weight, bias = weight * scale, bias * scale + centre
    elif len(classes) == 2:
        k, heads = int(model.positive_ != 0), ["weight"]
        weight, bias = weight[:, [k]] - weight[:, [1 - k]], bias[[k]] - bias[[1 - k]]
        answer = f"The answer is {classes[k]!r} if the sum is above 0, and else {classes[1 - k]!r}"
    else:
        heads, answer = (
            [f"weight for {name}" for name in classes],
            "The class with the largest sum is the answer",
        )
    if isinstance(hidden := network.hidden, RuleLayer):
        how, weight = "Add the weights of the rules that hold", weight[len(table.sources) :]
        names = [_rule(table, *walls) for walls in zip(hidden.walls, hidden.thresholds, strict=True)]
        strength = np.abs(weight).sum(axis=1)
    else:
        how = "Multiply each term by its weight and add them, where a statement is 1 if it holds"
        names, centres, scales = map(list, zip(*(_term(table, f) for f in range(len(weight))), strict=True))
        strength, weight = np.abs(weight).sum(axis=1), weight / np.array(scales)[:, None]
        bias = bias - np.array(centres) @ weight
    order = [i for i in np.argsort(-strength, kind="stable") if strength[i] and names[i]]
    terms = pd.DataFrame(np.r_[bias[None], weight[order]], columns=heads)
    terms.insert(
        0, "rule" if isinstance(hidden, RuleLayer) else "term", ["always", *(names[i] for i in order)]
    )
    return f"{how}. {answer}.", terms


def _term(table: Columns, feature: int) -> tuple[str, float, float]:
    """A feature is `(term - centre) / scale`."""
    j, numbers = table.sources[feature], table.numeric.sum()
    if feature < numbers:
        return table.names[j], table.centre[j], table.scale[j]
    if feature < numbers + table.wide.sum():
        name, (knee, centre, scale) = table.names[j], table.logs[j]
        return f"sign({name}) * ln(1 + |{name}| / {knee:.6g})", centre, scale
    return _statement(table, feature, "is"), 0.0, 1.0


def _statement(table: Columns, feature: int, verb: str) -> str:
    j, code = table.sources[feature], table.switches[1][feature - len(table.sources)]
    return f"{table.names[j]} {verb} {'missing' if np.isnan(code) else table.cell(j, code)}"


def _rule(table: Columns, walls: Iterable[int], thresholds: Iterable[float]) -> str:
    """Where every side is above its threshold, in words. It is empty if that is nowhere."""
    features, numbers = len(table.sources), table.numeric.sum()
    limits: dict[tuple[int, int], float] = {}
    statements = []
    for side, threshold in zip(walls, thresholds, strict=True):
        feature, sign = side % features, 1 if side < features else -1
        if side == 2 * features:  # this side is always 0
            if threshold >= 0:
                return ""
        elif feature >= numbers + table.wide.sum():
            if threshold >= max(sign, 0):
                return ""
            statements += [_statement(table, feature, "is" if sign > 0 else "is not")] * int(
                threshold >= min(sign, 0)
            )
        else:
            j, (_, centre, scale) = table.sources[feature], _term(table, feature)
            limit = centre + sign * threshold * scale
            if feature >= numbers:
                limit = logarithm.inverse(limit, table.logs[j, 0])
                scale = min(abs(limit) + table.logs[j, 0], 1e300)
            limit = round(float(limit), 3 - math.floor(math.log10(scale)))
            limits[j, -sign] = sign * max(sign * limit, sign * limits.get((j, -sign), limit))
    bounds = [f"{table.names[j]} {'<' if s > 0 else '>'} {x:.15g}" for (j, s), x in sorted(limits.items())]
    return " and ".join([*bounds, *dict.fromkeys(statements)]) or "always"

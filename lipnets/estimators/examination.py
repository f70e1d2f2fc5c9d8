"""Certifies and attacks rows of a table, and totals what was found, for `train` and `certify`."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from lipnets.attacks import suite
from lipnets.attacks.suite import Plan
from lipnets.estimators import attacks, networks, storage
from lipnets.estimators.base import TableModel
from lipnets.estimators.categories import OTHER
from lipnets.estimators.classifier import CertifiedClassifier
from lipnets.estimators.columns import Columns
from lipnets.estimators.regressor import CertifiedRegressor, furthest
from lipnets.reports.findings import Exhibit, Findings
from lipnets.reports.verdicts import Reach, Verdicts

FIGURES = (
    "r2",
    "attacked_r2",
    "certified_r2",
    "constant_r2",
    "root_mean_squared_error",
    "mean_interval_width",
)
REACH = Reach(1.0, "times the tolerances", "within the tolerances", "table")
EXHIBITS = 12  # of the weakest rows, and of the wrong ones


@dataclasses.dataclass(frozen=True)
class ScoredRows:
    """targets: a class's number or -1; for a regression, the target or NaN."""

    values: np.ndarray
    targets: np.ndarray
    places: Sequence[str]


def description(model: TableModel, eps: np.ndarray) -> dict[str, Any]:
    table, signs, about = model.columns_, model.monotonic_, {}
    if isinstance(model, CertifiedClassifier):
        about["calibrated"] = model.calibrated_
        if signs.any():  # which are about the second class
            signs = signs if model.positive_ else -signs
            about["positive_class"] = model.classes_.tolist()[model.positive_]
    each = zip(table.names, table.numeric, eps.tolist(), storage.ends(table), signs.tolist(), strict=True)
    return about | {
        "task": "table",
        "kind": "classification" if isinstance(model, CertifiedClassifier) else "regression",
        "family": model.family_,
        "validation": model.validation_,
        "eps": dict(zip(table.names, eps.tolist(), strict=True)),
        "columns": [
            {
                "name": name,
                "kind": "number" if numeric else "category",
                "eps": e,
                "range": ends,
                "monotonic": sign,
            }
            for name, numeric, e, ends, sign in each
        ],
        "missing": "any" if table.missing_is_any else "exact",
        "method": "interval",
        "backend": "numpy",
    }


def column_rows(report: dict[str, Any]) -> list[list[str]]:
    """A header, and what is proved about each column."""
    rows = [["column", "kind", "tolerance", "range", "monotonic"]]
    for column in report["columns"]:
        low, high = ("" if end is None else f"{end:g}" for end in column["range"])
        tolerance = f"{column['eps']:g}" if column["kind"] == "number" else "any"
        span = f"{low} to {high}" if low and high else f"from {low}" if low else high and f"up to {high}"
        sign = ("", "rising", "falling")[column["monotonic"]]
        if sign and "positive_class" in report:
            sign = f"{report['positive_class']} {sign}"
        rows.append([column["name"], column["kind"], tolerance if column["eps"] else "exact", span, sign])
        if "changed_by_attacks" in column:
            rows[-1].append(f"{column['changed_by_attacks']:,}")
    rows[0] += ["changed by attacks"][: len(rows[1]) - len(rows[0])]
    return rows


def examine(
    model: TableModel,
    rows: ScoredRows,
    eps: np.ndarray,
    plan: Plan | None = None,
    audit: bool = False,
    radii: bool = True,
) -> Findings:
    if isinstance(model, CertifiedClassifier):
        found, attacked = _classification(model, rows, eps, plan, audit, radii)
    else:
        found, attacked = _regression(model, rows, eps, plan)
    facts: dict[str, Any] = description(model, eps) | {
        "examples": len(rows.values),
        "audit": audit,
        **suite.facts(plan),
    }
    moved = _moved(rows.values, attacked)
    for column, count in zip(facts["columns"], moved.sum(axis=0).tolist(), strict=True):
        column |= {"changed_by_attacks": count} if plan else {}
    changes = [""] * len(moved)
    for i in np.flatnonzero(moved.any(axis=1)):
        changes[i] = _changes(model.columns_, rows.values[i], attacked[i])
    columns, tables = {**(found.examples or {}), "attack": changes}, {"Columns": column_rows(facts)}
    return dataclasses.replace(found, scores=facts | found.scores, columns=columns, tables=tables)


def _classification(
    model: CertifiedClassifier, rows: ScoredRows, eps: np.ndarray, plan: Plan | None, audit: bool, radii: bool
) -> tuple[Findings, np.ndarray]:
    values, table = rows.values, model.columns_
    predicted = model._outputs(values).argmax(axis=1)
    proved = ((predicted == rows.targets) | (rows.targets < 0)) & model._proved(values, predicted, eps)
    names = [str(label) for label in model.classes_.tolist()]
    verdicts = Verdicts(REACH, "interval", names, rows.places, rows.targets, predicted, {"interval": proved})
    verdicts.radius = model._radius(values, predicted, eps) if radii else None
    attacked = values.copy()

    def lead(x: np.ndarray, which: np.ndarray) -> np.ndarray:
        outputs, own = model._outputs(x), predicted[which, None] == np.arange(len(names))
        gap = outputs[own] - np.where(own, -np.inf, outputs).max(axis=1)
        return np.where(outputs.argmax(axis=1) == predicted[which], gap + 2.0**-60, gap)  # a tie may hold

    if plan:
        chosen = np.flatnonzero(verdicts.correct & (audit | ~proved))
        found, searches = _attack(table, values, chosen, eps, lead, plan)
        broken = model._outputs(found).argmax(axis=1) != predicted
        attacked[broken], verdicts.broken_by = found[broken], np.where(broken, searches, "")
        _undo_needless_changes(values, attacked, lead)
    strength = lead(values, np.arange(len(values))) if verdicts.radius is None else verdicts.radius
    order, exhibits = np.argsort(strength, kind="stable"), []
    for i in [*order[verdicts.correct[order]][:EXHIBITS], *order[~verdicts.correct[order]][::-1][:EXHIBITS]]:
        note = ", ".join(f"{name}={_cell(table, j, values[i, j])}" for j, name in enumerate(table.names))
        rival = -1
        if verdicts.broken[i]:
            rival, note = int(model._outputs(attacked[[i]]).argmax()), _changes(table, values[i], attacked[i])
        exhibits.append(Exhibit(int(i), rival, note=note))
    return Findings(REACH, {}, verdicts, exhibits=exhibits), attacked


def _regression(
    model: CertifiedRegressor, rows: ScoredRows, eps: np.ndarray, plan: Plan | None
) -> tuple[Findings, np.ndarray]:
    values, y, known = rows.values, rows.targets, ~np.isnan(rows.targets)
    predicted, (lower, upper) = model._predicted(values), model._interval(values, eps)
    answers = {
        "r2": predicted,
        "certified_r2": furthest(lower, upper, y),
        "constant_r2": 0 * y + model.target_[0],
    }
    report: dict[str, Any] = {"labelled_examples": int(known.sum())}
    attacked = values
    if plan:
        reached = []
        for sign in (1, -1):  # the score stays above 0, so the search goes as far as it can

            def height(x: np.ndarray, which: np.ndarray, sign: int = sign) -> np.ndarray:
                outputs = sign * model._outputs(x)[:, 0]
                return np.exp(np.arcsinh(outputs))

            reached.append(_attack(model.columns_, values, np.arange(len(y)), eps, height, plan)[0])
        low, high = map(model._predicted, reached)
        answers["attacked_r2"] = furthest(low, high, np.where(known, y, predicted))
        is_low = (low < lower) | ((answers["attacked_r2"] == low) & (high <= upper))
        attacked = np.where(is_low[:, None], *reached)
        report["broken_certificates"] = np.flatnonzero((low < lower) | (high > upper)).tolist()
    if known.any():
        errors = {name: np.mean((answer - y)[known] ** 2) for name, answer in answers.items()}
        report["root_mean_squared_error"] = float(np.sqrt(errors["r2"]))
        if spread := y[known].var():
            report |= {name: float(1 - error / spread) for name, error in errors.items()}
            report["beats_constant"] = report["certified_r2"] > report["constant_r2"]
            if not report["beats_constant"]:
                report["warning"] = (
                    "The model does not beat the constant answer. Always answering {centre:.6g} has an "
                    "R^2 of {constant_r2:.3f} under any attack; the model certifies {certified_r2:.3f}."
                ).format(centre=model.target_[0], **report)
    report["mean_interval_width"] = float(np.mean(upper - lower))
    numbers = {
        "target": np.where(known, y.astype(object), ""),
        "prediction": predicted,
        "lower": lower,
        "upper": upper,
    }
    columns = {"index": range(len(y)), "file": rows.places} | {k: v.tolist() for k, v in numbers.items()}
    return Findings(REACH, report, figures=FIGURES, columns=columns), attacked


def _attack(
    table: Columns,
    values: np.ndarray,
    chosen: np.ndarray,
    eps: np.ndarray,
    score: attacks.Objective,
    plan: Plan,
) -> tuple[np.ndarray, np.ndarray]:
    found, searches = values.copy(), np.full(len(values), "", object)
    for part in networks.chunks(len(chosen), values.shape[1]):
        rows = chosen[part]

        def objective(x: np.ndarray, which: np.ndarray, rows: np.ndarray = rows) -> np.ndarray:
            return score(x, rows[which])

        found[rows], searches[rows] = attacks.search(table, values[rows], eps, objective, plan)
    return found, searches


def _undo_needless_changes(values: np.ndarray, attacked: np.ndarray, lead: attacks.Objective) -> None:
    """What is left names the columns that the attack needed."""
    for j, moved in enumerate(_moved(values, attacked).T):
        if len(rows := np.flatnonzero(moved)):
            trial = attacked[rows]
            trial[:, j] = values[rows, j]
            still = lead(trial, rows) <= 0
            attacked[rows[still]] = trial[still]


def _moved(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    return np.asarray((before != after) & ~(np.isnan(before) & np.isnan(after)))


def _changes(table: Columns, before: np.ndarray, after: np.ndarray) -> str:
    return ", ".join(
        f"{table.names[j]}: {_cell(table, j, before[j])} -> {_cell(table, j, after[j])}"
        for j in np.flatnonzero(_moved(before, after))
    )


def _cell(table: Columns, j: int | np.integer, value: float) -> str:
    if np.isnan(value):
        return "(missing)"
    if (kinds := table.categories[j]) is None:
        return f"{value:.15g}"
    return "(other)" if value == OTHER else kinds[int(value)]

"""Certifies and attacks rows of a table, and totals what was found, for the reports."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from lipnets.attacks import suite
from lipnets.attacks.suite import Plan
from lipnets.errors import UserError
from lipnets.estimators import attacks, blame, repeats, scores, storage
from lipnets.estimators.base import TableModel
from lipnets.estimators.classifier import CertifiedClassifier
from lipnets.estimators.tolerances import Tolerances
from lipnets.reports import text
from lipnets.reports.findings import Exhibit, Findings, examined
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
MULTIPLES = [k / 4 for k in range(1, 17)]  # of the tolerances, for a regression's curve


@dataclasses.dataclass(frozen=True)
class ScoredRows:
    """targets: a class's number or -1; for a regression, the target or NaN."""

    values: np.ndarray
    targets: np.ndarray
    places: Sequence[str]


def description(model: TableModel, eps: Tolerances) -> dict[str, Any]:
    table, signs, about = model.columns_, model.monotonic_, dict[str, Any]()
    if isinstance(model, CertifiedClassifier):
        about["calibrated"] = model.calibrated_
        is_decided = model.threshold is not None or model.recall is not None
        if signs.any() or is_decided:
            signs = signs if model.positive_ else -signs  # they are stored for the second class
            about["positive_class"] = model.classes_.tolist()[model.positive_]
        if is_decided:
            about["threshold"] = model.threshold_
    spelled = eps.spelled(table.names)
    shares = [None] * len(signs) if model.importance_ is None else model.importance_.tolist()
    each = zip(spelled.items(), table.numeric, storage.ends(table), signs.tolist(), shares, strict=True)
    return about | {
        "task": "table",
        "kind": "classification" if isinstance(model, CertifiedClassifier) else "regression",
        "family": model.family_,
        "validation": model.validation_,
        "eps": spelled,
        "columns": [
            {
                "name": name,
                "kind": "number" if numeric else "category",
                "eps": e,
                "range": ends,
                "monotonic": sign,
                "importance": share,
            }
            for (name, e), numeric, ends, sign, share in each
        ],
        "missing": "any" if table.missing_is_any else "exact",
        "method": "interval",
        "backend": "numpy",
    }


def column_rows(report: dict[str, Any]) -> list[list[str]]:
    """A header, and what is proved about each column."""
    counts = [key for key in ("blamed", "changed_by_attacks") if key in report["columns"][0]]
    rows = [
        ["column", "kind", "tolerance", "range", "monotonic", "importance", *map(text.figure_name, counts)]
    ]
    for column in report["columns"]:
        low, high = ("" if end is None else f"{end:g}" for end in column["range"])
        tolerance = column["eps"] if isinstance(column["eps"], str) else f"{column['eps']:g}"
        tolerance = tolerance if column["kind"] == "number" else "any"
        span = f"{low} to {high}" if low and high else f"from {low}" if low else high and f"up to {high}"
        sign = ("", "rising", "falling")[column["monotonic"]]
        if sign and "positive_class" in report:
            sign = f"{report['positive_class']} {sign}"
        rows.append([column["name"], column["kind"], tolerance if column["eps"] else "exact", span, sign])
        rows[-1].append("" if column.get("importance") is None else f"{column['importance']:.1%}")
        rows[-1] += [f"{column[key]:,}" for key in counts]
    return rows


@examined.register
def findings(
    model: TableModel, x: Any, y: Any, *, eps: Any = None, attack: str = "none", seed: int = 0
) -> Findings:
    """For `lipnets.report` and `lipnets.plot`."""
    asked, split = model._question(x, eps, y), "unverified"
    if isinstance(model, CertifiedClassifier) and (unknown := asked.labelled & (asked.targets < 0)).any():
        raise UserError(f"Row {unknown.argmax()} has a class that the model lacks. Mend it, or leave it out.")
    kept = np.ones(len(asked.values), bool)
    if model.seen_ is not None:
        kept, split = repeats.untrained(model.seen_.holds(repeats.digests(asked.values)), asked.labelled)
    rows = ScoredRows(asked.values[kept], asked.targets[kept], [f"row {name}" for name in asked.rows[kept]])
    found = examine(model, rows, asked.eps, None if attack == "none" else Plan(attack, seed=seed))
    found.scores |= {"data": "the given rows", "split": split, "left_out": int((~kept).sum())}
    return found


def examine(
    model: TableModel,
    rows: ScoredRows,
    eps: Tolerances,
    plan: Plan | None = None,
    audit: bool = False,
    radii: bool = True,
) -> Findings:
    """Without `radii` there is no curve, and no column is blamed."""
    if isinstance(model, CertifiedClassifier):
        found, attacked, blamed = _classification(model, rows, eps, plan, audit, radii)
    else:
        found, attacked, blamed = _regression(model, rows, eps, plan, radii)
    facts = description(model, eps)
    facts |= {"examples": len(rows.values), "audit": audit, **suite.facts(plan)}
    for j, column in enumerate(facts["columns"]):
        column |= {"blamed": int(blamed[:, j].sum())} if radii else {}
        column |= (
            {"changed_by_attacks": int(attacks.moved(rows.values[:, j], attacked[:, j]).sum())}
            if plan
            else {}
        )
    table, explained = model.columns_, model.explain()
    columns = {"attack": attacks.changes(table, rows.values, attacked), "blame": blame.named(table, blamed)}
    tables = {"Columns": column_rows(facts), "How the model answers": explained.grid()}
    return dataclasses.replace(
        found,
        scores=facts | found.scores,
        columns={**(found.examples or {}), **columns},
        tables={**found.tables, **{title: grid for title, grid in tables.items() if grid}},
        remarks=[explained.summary, *found.remarks],
    )


def _classification(
    model: CertifiedClassifier, rows: ScoredRows, eps: Tolerances, plan: Plan | None, audit: bool, radii: bool
) -> tuple[Findings, np.ndarray, np.ndarray]:
    values, table, outputs = rows.values, model.columns_, model._outputs(rows.values)
    predicted, names = outputs.argmax(axis=1), [str(label) for label in model.classes_.tolist()]
    possible = model._possible(values, predicted, eps)
    stable = possible.sum(axis=1) == 1
    proved = ((predicted == rows.targets) | (rows.targets < 0)) & stable
    verdicts = Verdicts(REACH, "interval", names, rows.places, rows.targets, predicted, {"interval": proved})
    verdicts.radius = model._radius(values, predicted, eps) if radii else None
    attacked, blamed = values, model._blamed(values, predicted, eps, verdicts.correct & ~stable & radii)
    if plan:
        attacked, verdicts.broken_by = model._attacked(
            values, eps, verdicts.correct & (audit | ~proved), plan
        )
    strength = np.diff(np.sort(outputs)[:, -2:])[:, 0] if verdicts.radius is None else verdicts.radius
    order, exhibits = np.argsort(strength, kind="stable"), []
    for i in [*order[verdicts.correct[order]][:EXHIBITS], *order[~verdicts.correct[order]][::-1][:EXHIBITS]]:
        note = ", ".join(f"{name}={table.cell(j, values[i, j])}" for j, name in enumerate(table.names))
        rival = -1
        if verdicts.broken[i]:
            rival = int(model._outputs(attacked[[i]]).argmax())
            [note] = attacks.changes(table, values[[i]], attacked[[i]])
        if blamed[i].any():
            note = f"To blame: {blame.named(table, blamed[[i]])[0]}. {note}"
        exhibits.append(Exhibit(int(i), rival, note=note))
    report = model._class_scores(rows.targets, rows.targets >= 0, outputs, possible)()
    report["classes"] = [a | b for a, b in zip(verdicts.totals()["classes"], report["classes"], strict=True)]
    return (
        Findings(REACH, report, verdicts, tables=_class_tables(report), exhibits=exhibits),
        attacked,
        blamed,
    )


def _class_tables(report: dict[str, Any]) -> dict[str, list[list[str]]]:
    def shown(share: float | None) -> str:
        return "" if share is None else f"{share:.3f}"

    tables, keys = {}, ("recall", "certified_recall", "precision", "certified_precision")
    if report["classes"]:
        rows = [[each["name"], *(shown(each[key]) for key in keys)] for each in report["classes"]]
        tables["Recall and precision"] = [["class", *map(text.figure_name, keys)], *rows]
    if intervals := report["intervals_95"]:
        about = f"of {report['ranked_class']}" if "ranked_class" in report else "mean of the classes"
        names = {"auc": "AUC", "average_precision": "average precision"}
        rows = [[names[k], shown(report[k]), " to ".join(map(shown, ends))] for k, ends in intervals.items()]
        tables["Ranking"] = [["score", about, "95% interval"], *rows]
    return tables


def _regression(
    model: Any, rows: ScoredRows, eps: Tolerances, plan: Plan | None, radii: bool
) -> tuple[Findings, np.ndarray, np.ndarray]:
    values, y, attacked = rows.values, rows.targets, rows.values
    predicted, (lower, upper) = model._predicted(values), model._interval(values, eps)
    answers = {
        "r2": predicted,
        "certified_r2": scores.furthest(lower, upper, y),
        "constant_r2": np.full(len(y), model.target_[0]),
    }
    report: dict[str, Any] = {"mean_interval_width": float(np.mean(upper - lower))}
    if plan:
        low, high, attacked = model._attacked(values, eps, y, plan)
        answers["attacked_r2"] = scores.furthest(low, high, y)
        report["broken_certificates"] = np.flatnonzero((low < lower) | (high > upper)).tolist()
    report |= scores.of_numbers(y, answers)
    numbers = {"target": np.where(np.isnan(y), "", y.astype(object)), "prediction": predicted}
    numbers |= {"lower": lower, "upper": upper}
    columns = {"index": range(len(y)), "file": rows.places} | {k: v.tolist() for k, v in numbers.items()}
    found = Findings(REACH, report, figures=FIGURES, columns=columns, measure="R²")
    if report["r2"] is None:
        found.remarks = ["R² needs known targets that differ."]
    else:
        report["beats_constant"] = report["certified_r2"] > report["constant_r2"]
        if not report["beats_constant"]:
            report["warning"] = (
                "The model does not beat the constant answer. Always answering {centre:.6g} has an "
                "R^2 of {constant_r2:.3f} under any attack; the model certifies {certified_r2:.3f}."
            ).format(centre=model.target_[0], **report)
        if radii:
            ends = ((m, model._interval(values, eps, m)) for m in MULTIPLES)
            worst = ((m, scores.furthest(low, high, y)) for m, (low, high) in ends)
            found.curves = {"certified": {m: scores.of_numbers(y, {"r2": end})["r2"] for m, end in worst}}
    return found, attacked, model._blamed(values, eps) if radii else np.zeros(values.shape, bool)

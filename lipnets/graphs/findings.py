"""A graph task's report as `Findings`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lipnets.errors import UserError
from lipnets.graphs.results import flips_text
from lipnets.reports import text
from lipnets.reports.findings import Findings, Grid
from lipnets.reports.verdicts import Reach, Verdicts
from lipnets.results import ACCURACIES

CONTROLS = {"memorised_accuracy": "memorised", "graph_free_accuracy": "graph-free"}
FIGURES = (*ACCURACIES, "dunn", "nmi", "hits_at_1", "hits_at_10")
ATTACK_COLUMNS = ("attack_flips", "attack_prediction", "added", "removed")


def check_attack(name: str, known: Sequence[str]) -> None:
    if name not in ("none", "all", *known):
        raise UserError(f"For this model, attack takes {', '.join(known)} or all; got {name!r}.")


def splits(scored: Sequence[bool], labels: list[str], report: dict[str, Any]) -> list[str]:
    """The column that tells the examples of the accuracies from those that training knew."""
    return [
        report["split"] if counts else "left out" * bool(y) for counts, y in zip(scored, labels, strict=True)
    ]


def _by_flips(report: dict[str, Any]) -> Grid:
    """The certified accuracy for each number of flips, beside the attack's and the controls'."""
    if report.get("clean_accuracy") is None or "certified_by_flips" not in report:
        return []
    curves = {"correct and certified": report["certified_by_flips"]}
    if "attacked_by_flips" in report:
        curves["under attack"] = report["attacked_by_flips"]
    controls = {f"{name} control": report[key] for key, name in CONTROLS.items() if key in report}
    rows = [
        ("flips", *curves, *controls),
        ("clean", f"{report['clean_accuracy']:.2%}", *[""] * (len(curves) - 1 + len(controls))),
    ]
    for k in report["certified_by_flips"]:
        shares = [*(curve.get(k) for curve in curves.values()), *controls.values()]
        name = f"{k} and eps" if report.get("eps") else k
        rows.append((name, *("" if share is None else f"{share:.2%}" for share in shares)))
    return rows


def _by_attack(report: dict[str, Any]) -> Grid:
    """The scores under each attack on the whole graph."""
    scores = report.get("scores_by_attack")
    if report.get("clean_accuracy") is not None and "graph_attacks" in report:
        shares = {"none": report["clean_accuracy"], **report["graph_attacks"]}
        scores = {name: {"accuracy": share} for name, share in shares.items()}
    if not scores:
        return []
    names = [key.replace("_", " ") for key in scores["none"]]
    head = (f"attack on {report['attack_rate'] * 100:g}% of the edges", *names)
    return [head, *((name, *map(text.figure_text, row, row.values())) for name, row in scores.items())]


def of(
    report: dict[str, Any], verdicts: Verdicts | None = None, columns: dict[str, Sequence[Any]] | None = None
) -> Findings:
    tables = {"Accuracy against flips": _by_flips(report), "Attacks on the whole graph": _by_attack(report)}
    controls = {
        f"{name} control": report[key] for key, name in CONTROLS.items() if report.get(key) is not None
    }
    remarks = list(report.get("covers", ()))
    if len(controls) == len(CONTROLS):
        remarks.append(
            "No flip moves the controls. The graph-free one reads no edge. The memorised one repeats this "
            "model's clean answers where training saw the example, and is the graph-free one elsewhere."
        )
    if report.get("broken_certificates") == []:
        remarks.append("Audit: certified examples were attacked too, and no certificate broke.")
    curves = {
        name: {int(flips): share for flips, share in report[f"{name}_by_flips"].items()}
        for name in ("certified", "attacked")
        if _by_flips(report) and f"{name}_by_flips" in report
    }
    shown = {title: rows for title, rows in tables.items() if rows}
    return Findings(reach(report), report, verdicts, FIGURES, columns, shown, remarks, controls, curves)


def reach(report: dict[str, Any]) -> Reach:
    flips = report.get("flips", 0)
    phrase = f"against {flips_text(flips)}{' and eps' * bool(report.get('eps'))}"
    return Reach(
        flips, "flips", phrase if "certified_by_flips" in report else "under attack", "flips", whole=True
    )


def verdicts(
    report: dict[str, Any],
    class_names: Sequence[str],
    columns: dict[str, Any],
    labels: np.ndarray,
    predicted: np.ndarray,
    fewest: np.ndarray,
) -> Verdicts | None:
    """labels: -1 where an example is not scored. fewest: the flips with which an attack changed its class."""
    if report["method"] == "none":
        return None
    names, survived, asked = next(iter(columns.values())), np.array(columns["flips"], int), reach(report)
    proved = {"flips": ((predicted == labels) | (labels < 0)) & (survived >= asked.value)}
    broken_by = None if report["attack"] == "none" else np.where(fewest <= asked.value, report["attack"], "")
    hidden = np.array(columns["split"]) == "left out"
    classes = [*class_names, "(several)"]
    return Verdicts(
        asked, "flips", classes, names, labels, predicted, proved, survived, broken_by, left_out=hidden
    )

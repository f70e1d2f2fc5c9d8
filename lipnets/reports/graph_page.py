"""A graph task's report as tables, and as `report.html`: one page that needs no other file."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from lipnets import files
from lipnets.reports import baseline, page, tables

NAME = "report.html"
CONTROLS = {"memorised_accuracy": "memorised", "graph_free_accuracy": "graph-free"}
HEADLINES = ("accuracy", "certified_accuracy", "attacked_accuracy", "dunn", "nmi", "hits_at_1", "hits_at_10")

Rows = list[tuple[str, ...]]


def by_flips(report: dict[str, Any]) -> Rows:
    """The certified accuracy for each number of flips, beside the attack's and the controls'."""
    if report.get("accuracy") is None or "certified_by_flips" not in report:
        return []
    curves = {"correct and certified": report["certified_by_flips"]}
    if "attacked_by_flips" in report:
        curves["under attack"] = report["attacked_by_flips"]
    controls = {f"{name} control": report[key] for key, name in CONTROLS.items() if key in report}
    rows = [
        ("flips", *curves, *controls),
        ("clean", f"{report['accuracy']:.2%}", *[""] * (len(curves) - 1 + len(controls))),
    ]
    for k in report["certified_by_flips"]:
        shares = [*(curve.get(k) for curve in curves.values()), *controls.values()]
        name = f"{k} and eps" if report.get("eps") else k
        rows.append((name, *("" if share is None else f"{share:.2%}" for share in shares)))
    return rows


def by_attack(report: dict[str, Any]) -> Rows:
    """The scores under each attack on the whole graph."""
    scores = report.get("scores_by_attack")
    if report.get("accuracy") is not None and "graph_attacks" in report:
        shares = {"none": report["accuracy"], **report["graph_attacks"]}
        scores = {name: {"accuracy": share} for name, share in shares.items()}
    if not scores:
        return []
    names = [key.replace("_", " ") for key in scores["none"]]
    head = (f"attack on {report['attack_rate'] * 100:g}% of the edges", *names)
    return [head, *((name, *map(tables.figure_text, row, row.values())) for name, row in scores.items())]


def remarks(report: dict[str, Any]) -> list[str]:
    """What the certificates cover, and what the controls are."""
    lines = list(report.get("covers", ()))
    if count := report.get("left_out"):
        lines.append(f"The accuracies leave out {count:,} example(s) whose labels training knew.")
    if all(report.get(key) is not None for key in CONTROLS):
        lines.append(
            "No flip moves the controls. The graph-free one reads no edge. The memorised one repeats this "
            "model's clean answers where training saw the example, and is the graph-free one elsewhere."
        )
    if report.get("broken_certificates") == []:
        lines.append("Audit: certified examples were attacked too, and no certificate broke.")
    return lines


def write(path: Path, report: dict[str, Any], history: Sequence[dict[str, Any]] = ()) -> None:
    """`history` holds a run's metrics, a row for each epoch."""
    hidden = ("format_version", "task", *baseline.KEYS)
    entries = {
        key: (key.replace("_", " ").replace("graph free", "graph-free"), tables.figure_text(key, value))
        for key, value in report.items()
        if key not in hidden and isinstance(value, str | int | float)
    }
    html = page.template("graph_page.html").render(
        report=report,
        headlines=[entries[key] for key in (*HEADLINES, *CONTROLS) if key in entries],
        entries=[entry for key, entry in entries.items() if key not in (*HEADLINES, *CONTROLS)],
        tables=[rows for rows in (by_flips(report), by_attack(report)) if rows],
        remarks=[*remarks(report), *baseline.sentences(report)],
        cautions=tables.cautions(report),
        curve=_curve(report) if by_flips(report) else None,
        losses=_losses(history) if history else None,
    )
    files.write_text(path, html)


def _curve(report: dict[str, Any]) -> str:
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    axes = figure.subplots()
    axes.plot(0, report["accuracy"], "s", color="#555", label="clean")
    for name, marker, colour in (("certified", "o", "#1b7f5c"), ("attacked", "v", "#c2410c")):
        if shares := report.get(f"{name}_by_flips"):
            # No line joins the points, since flips are whole and nothing was measured between them.
            axes.plot(list(map(float, shares)), list(shares.values()), marker, color=colour, label=name)
    for (key, name), style in zip(CONTROLS.items(), (":", "--"), strict=True):
        if report.get(key) is not None:
            axes.axhline(report[key], color="#555", linestyle=style, lw=1, label=f"{name} control")
    axes.set(xlabel="flips", ylabel="accuracy", ylim=(0, 1.02))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.legend(frameon=False)
    return _finished(figure)


def _losses(history: Sequence[dict[str, Any]]) -> str:
    figure = Figure(figsize=(9, 2.6), layout="constrained")
    axes = figure.subplots()
    axes.plot([row["epoch"] for row in history], [row["loss"] for row in history], ".-", color="#555")
    axes.set(xlabel="epoch", ylabel="loss")
    return _finished(figure)


def _finished(figure: Figure) -> str:
    (axes,) = figure.axes
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    return page.svg(figure)

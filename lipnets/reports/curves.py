"""The reports' plots: accuracy against the radius, and a run's metrics."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from lipnets.reports import text
from lipnets.reports.findings import Findings

GREEN, ORANGE, GREY = "#1b7f5c", "#c2410c", "#555"


def accuracy(findings: Findings) -> Figure | None:
    """None if there are no radii."""
    report, reach = findings.report, findings.reach
    if "curve" not in report and not findings.curves:
        return None
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    axes, controls = figure.subplots(), dict(findings.controls)
    if findings.curves:
        # No line joins the points, since nothing lies between whole radii.
        for name, marker, colour in ("certified", "o", GREEN), ("attacked", "v", ORANGE):
            if shares := findings.curves.get(name):
                axes.plot(list(shares), list(shares.values()), marker, color=colour, label=name)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    else:
        unit = text.denominator(reach.value)
        grid, heights = unit * np.array(report["curve"]["eps"]), report["curve"]["certified"]
        # A share holds for every smaller eps, so the steps never claim more than was proved.
        axes.step(grid, heights, where="pre", color=GREEN, label="certified")
        axes.fill_between(grid, heights, step="pre", color=GREEN, alpha=0.12, linewidth=0)
        axes.axvline(unit * reach.value, color=GREY, linestyle=":", label=reach.phrase)
        if report.get("attacked_accuracy") is not None:
            axes.plot(
                unit * reach.value, report["attacked_accuracy"], "v", color=ORANGE, label="under attack"
            )
        if unit != 1:
            axes.xaxis.set_major_formatter(f"{{x:g}}/{unit}")
        axes.set_xlim(0, grid[-1])
    if report.get("constant_accuracy") is not None:
        controls = {"constant answer": report["constant_accuracy"]} | controls
    for (name, share), style in zip(controls.items(), ("--", ":", "-."), strict=False):
        axes.axhline(share, color=GREY, linestyle=style, lw=1, label=name)
    name = "accuracy" if report.get("labelled_examples") else "share of predictions"
    axes.set(xlabel=reach.unit, ylabel=name, ylim=(0, 1.02))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    axes.legend(frameon=False)
    return figure


def training(history: Sequence[Mapping[str, Any]]) -> Figure:
    """The loss and, beside it, every other score against the epoch."""
    figure = Figure(figsize=(10, 3.8))
    left, right = figure.subplots(
        1, 2, gridspec_kw={"left": 0.06, "right": 0.98, "bottom": 0.13, "top": 0.96}
    )
    for name in dict.fromkeys(name for row in history for name in row):
        if name not in ("epoch", "step", "seconds", "time"):
            epochs, values = zip(*((row["epoch"], row[name]) for row in history if name in row), strict=True)
            axes = left if name == "loss" else right
            axes.plot(epochs, values, marker="." if len(epochs) < 60 else None, label=name.replace("_", " "))
    for axes in (left, right):
        axes.set_xlabel("epoch")
        axes.locator_params(axis="x", integer=True)
        axes.grid(alpha=0.3)
        if axes.lines:
            axes.legend()
    return figure

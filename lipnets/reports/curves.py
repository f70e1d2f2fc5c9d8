"""The reports' plots: accuracy against the radius, and a run's metrics."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from lipnets.errors import UserError
from lipnets.reports import text
from lipnets.reports.findings import Findings

GREEN, ORANGE, GREY = "#1b7f5c", "#c2410c", "#555"


class Picture(Figure):
    """A figure that a notebook shows by itself, without pyplot and its global state."""

    def _repr_png_(self) -> bytes:
        buffer = io.BytesIO()
        self.savefig(buffer, format="png")
        return buffer.getvalue()


def plain(name: object) -> str:
    """Keeps Matplotlib from reading a name as a formula."""
    return text.visible(str(name)).replace("$", r"\$")


def compared(named: Mapping[str, Findings]) -> Figure:
    """Each model's certified curve. One model alone also gets its controls."""
    first, figure = next(iter(named.values())), Picture(figsize=(6, 3.8), layout="constrained")
    if len({(found.reach.unit, found.measure) for found in named.values()}) > 1:
        raise UserError("These models' radii or scores have different units. Plot each on its own.")
    axes = figure.subplots()
    for found in named.values():
        # A score holds for every smaller radius, and nothing lies between whole ones.
        if shares := found.curves.get("certified"):
            axes.step(list(shares), list(shares.values()), "o" if found.reach.whole else "-", where="pre")
        elif (verdicts := found.verdicts) and verdicts.radius is not None:
            counted = (verdicts.labels >= 0) | (verdicts.labels < 0).all()
            radii = np.sort(verdicts.radius[counted & verdicts.correct & (verdicts.radius >= 0)])
            axes.step(np.r_[0, radii], np.arange(len(radii), -1, -1) / counted.sum(), where="post")
        else:
            raise UserError("There is no certified curve to plot. " + " ".join(found.remarks))
    names = [plain(name) or "certified" for name in named]
    if len(named) == 1:
        names += _controls(axes, first.controls)
    if names != ["certified"]:
        axes.legend(axes.lines, names)
    _dress(axes, first, f"certified {first.measure}" if first.report["labelled_examples"] else "certified")
    if not first.reach.whole:
        axes.set_xlim(left=0)
    return figure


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
    _controls(axes, controls)
    _dress(axes, findings, findings.measure if report.get("labelled_examples") else "share of predictions")
    axes.legend(frameon=False)
    return figure


def _controls(axes: Axes, controls: Mapping[str, float]) -> list[str]:
    for (name, share), style in zip(controls.items(), ("--", ":", "-."), strict=False):
        axes.axhline(share, color=GREY, linestyle=style, lw=1, label=name)
    return list(controls)


def _dress(axes: Axes, findings: Findings, ylabel: str) -> None:
    axes.set(xlabel=findings.reach.unit, ylabel=ylabel)
    if findings.measure == "accuracy":
        axes.set_ylim(0, 1.02)
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    if findings.reach.whole:
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)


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

"""The comparison of runs that differ only in their seed: a table, a CSV file and a plot."""

import dataclasses
import statistics
import textwrap
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from lipnets.io import files
from lipnets.reports import text

FIGURES = ("best", "median", "mean", "std", "worst")


@dataclasses.dataclass(frozen=True)
class Group:
    """settings: what tells this group from the others. scores: by metric, then by run; higher is better."""

    settings: dict[str, Any]
    scores: dict[str, dict[str, float]]

    @property
    def title(self) -> str:
        return text.visible(" ".join(f"{field}={value}" for field, value in self.settings.items()))


def figures(scores: dict[str, float]) -> list[float | None]:
    """The values of FIGURES. The sample standard deviation needs two runs."""
    values = list(scores.values())
    deviation = statistics.stdev(values) if len(values) > 1 else None
    return [max(values), statistics.median(values), statistics.fmean(values), deviation, min(values)]


def terminal(groups: Sequence[Group]) -> str:
    blocks = []
    for group in groups:
        rows = [["", "runs", *FIGURES]]
        for metric, scores in group.scores.items():
            texts = ("-" if value is None else text.figure_text(metric, value) for value in figures(scores))
            rows.append([metric.replace("_", " "), str(len(scores)), *texts])
        metric, scores = next(iter(group.scores.items()))
        best = f"best {metric.replace('_', ' ')}: {text.visible(_best_run(scores))}"
        blocks.append(f"{group.title}\n" + textwrap.indent(f"{text.aligned(rows)}\n{best}", "  "))
    return "\n\n".join(blocks)


def write_csv(path: Path, groups: Sequence[Group]) -> None:
    fields = list(dict.fromkeys(field for group in groups for field in group.settings))
    rows = (
        [*map(group.settings.get, fields), metric, len(scores), *figures(scores), _best_run(scores)]
        for group in groups
        for metric, scores in group.scores.items()
    )
    text.write_csv(path, [*fields, "metric", "runs", *FIGURES, "best_run"], rows)


def write_plot(path: Path, groups: Sequence[Group]) -> None:
    """A panel for each metric, with a dot for each run and a bar at each group's median."""
    metrics = list(dict.fromkeys(metric for group in groups for metric in group.scores))
    labels = [textwrap.fill(group.title, 44, max_lines=4) for group in groups]
    row_height = 0.25 + 0.15 * max(label.count("\n") + 1 for label in labels)
    size = (3.5 + 3 * len(metrics), min(1.3 + row_height * len(groups), 200))
    figure = Figure(figsize=size, layout="constrained")
    panels = figure.subplots(1, len(metrics), sharey=True, squeeze=False)[0]
    for axes, metric in zip(panels, metrics, strict=True):
        for row, group in enumerate(groups):
            if values := list(group.scores.get(metric, {}).values()):
                axes.plot(values, [row] * len(values), "o-", color="C0", alpha=0.6, linewidth=1)
                axes.plot(statistics.median(values), row, "|", color="black", markersize=16)
        axes.set_xlabel(metric.replace("_", " "), parse_math=False)
        axes.locator_params(axis="x", nbins=4)
        axes.ticklabel_format(axis="x", useOffset=False)
        axes.grid(alpha=0.3)
    panels[0].set_yticks(range(len(groups)), labels, fontsize=8, parse_math=False)
    panels[0].set_ylim(len(groups) - 0.5, -0.5)
    figure.suptitle("Runs (dots) and their median (bar)", fontsize=10)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        files.write_figure(path, figure)


def _best_run(scores: dict[str, float]) -> str:
    return max(scores, key=scores.__getitem__)

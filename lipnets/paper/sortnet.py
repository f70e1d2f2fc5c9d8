"""The SortNet paper's tables and its Figure 1, from whichever runs are finished."""

import statistics
from collections.abc import Mapping
from functools import partial
from pathlib import Path

from matplotlib.figure import Figure

from lipnets import config as configs
from lipnets.io import files
from lipnets.paper import cost, quoted
from lipnets.paper.plan import DATA_SETS, Campaign, Experiment, Result
from lipnets.reports.typeset import Table
from lipnets.runs import compare, folder

CLEAN, PGD, CERTIFIED = "paper_clean_accuracy", "paper_attacked_accuracy", "paper_certified_accuracy"
SECONDS = "training_seconds"
SOURCE = "Quoted figures are from Zhang et al. (2022)."


def _scores(plan: Campaign, experiment: Experiment) -> list[dict[str, float]]:
    """Each scored run's figures in percent and its seconds an epoch, the best certified first."""
    paths = [run.workdir for run in plan.runs([experiment]) if run.is_scored]
    if not paths:
        return []
    group = compare.one_group(paths)
    epochs = plan.config(experiment).train.epochs
    runs = [
        {metric: 100 * group.scores[metric][str(path)] for metric in (CLEAN, PGD, CERTIFIED)}
        | {SECONDS: files.read_json(path / folder.REPORT)[SECONDS] / epochs}
        for path in paths
    ]
    return sorted(runs, key=lambda run: -run[CERTIFIED])


def _median(runs: list[dict[str, float]], metric: str) -> float | None:
    return statistics.median(run[metric] for run in runs) if runs else None


def _compared(name: str) -> list[Experiment]:
    return [
        Experiment(row.config) for rows in quoted.COMPARISONS[name].values() for row in rows if row.config
    ]


def _comparison(name: str, plan: Campaign) -> Table:
    figures = ["Clean", "PGD", "Certified", "Median certified", "Seconds"]
    header = ["Data", "eps", "Method", "Runs", *figures, *(f"{figure} (quoted)" for figure in figures)]
    rows: list[list[object]] = []
    for setting, methods in quoted.COMPARISONS[name].items():
        guess = 100 / DATA_SETS[plan.config(Experiment(methods[-1].config)).data.name].classes
        rows.append([*setting, "Guessing", None, *[guess] * 4, *[None] * 6])
        for row in methods:
            runs = _scores(plan, Experiment(row.config)) if row.config else []
            best = [runs[0][metric] if runs else None for metric in (CLEAN, PGD, CERTIFIED)]
            theirs = row.clean, row.pgd, row.certified, quoted.CERTIFIED.get(row.config, [None])[-1]
            medians = _median(runs, CERTIFIED), _median(runs, SECONDS)
            count = len(runs) if row.config else None
            rows.append(
                [*setting, row.method, count, *best, *medians, *theirs, row.seconds and float(row.seconds)]
            )
    note = (
        "Accuracy in percent. Clean, PGD and Certified belong to the run that certifies most. "
        "Seconds are for an epoch, the quoted ones on an RTX 3090. "
        f"{SOURCE} Numbers in brackets are its references."
    )
    return Table(f"Table {name[-1]}: comparison with other methods", header, rows, note)


def _sizes(plan: Campaign) -> Table:
    figures = ["Operations", "Parameters", "Neurons"]
    rows: list[list[object]] = []
    for name, theirs in quoted.SIZES.items():
        (data, _, row), ours = quoted.ROWS[name], cost.size(plan.config(Experiment(name)))
        rows.append([data, row.method, ours.operations, ours.parameters, ours.neurons, *theirs])
    note = f"An operation is a weight meeting an input in a forward pass. Only hidden neurons count. {SOURCE}"
    header = ["Data", "Model", *figures, *(f"{figure} (quoted)" for figure in figures)]
    return Table("Table 6: the models' sizes", header, rows, note)


def _repeated() -> list[Experiment]:
    return [Experiment(name) for name, (*_, row) in quoted.ROWS.items() if row.method != quoted.DISTANCE_2]


def _every_run(title: str, metric: str, theirs: Mapping[str, tuple[float, ...]], plan: Campaign) -> Table:
    places, rows = max(8, len(plan.seeds)), []

    def line(source: str, values: list[float], median: float | None) -> list[object]:
        return [data, eps, row.method, source, *values, *[None] * (places - len(values)), median]

    for experiment in _repeated():
        (data, eps, row), runs = quoted.ROWS[experiment.config], _scores(plan, experiment)
        rows.append(line("ours", sorted((run[metric] for run in runs), reverse=True), _median(runs, metric)))
        if values := theirs.get(experiment.config):
            rows.append(line("quoted", list(values[:-1]), values[-1]))
    header = ["Data", "eps", "Model", "Source", *map(str, range(1, places + 1)), "Median"]
    return Table(
        title, header, rows, f"Accuracy in percent, best first. {SOURCE} None are quoted for ImageNet."
    )


def _swept() -> list[Experiment]:
    owns = {name: configs.load(name).model.rho for name in quoted.SWEPT}
    return [
        Experiment(name, () if rho == own else (("model.rho", rho),))
        for name, own in owns.items()
        for rho in sorted({own, *quoted.RHOS})
    ]


def _sweep(plan: Campaign) -> Table:
    rows: list[list[object]] = []
    for experiment in _swept():
        (_, eps, row), runs = quoted.ROWS[experiment.config], _scores(plan, experiment)
        rows.append([eps, row.method, plan.config(experiment).model.rho, len(runs)])
        for metric, theirs in (CLEAN, quoted.CLEAN), (CERTIFIED, quoted.CERTIFIED):
            values = [run[metric] for run in runs]
            rows[-1] += [min(values, default=None), _median(runs, metric), max(values, default=None)]
            rows[-1].append(theirs[experiment.config][-1] if not experiment.fields else None)
    figures = ("worst", "median", "best", "median (quoted)")
    header = ["eps", "Model", "rho", "Runs", *(f"{a} {b}" for a in ("Clean", "Certified") for b in figures)]
    note = f"Accuracy in percent. {SOURCE} Its figure prints no numbers, so they come from Tables 9 and 10."
    return Table("Figure 1: the effect of rho on CIFAR-10", header, rows, note)


def _plot_sweep(path: Path, table: Table) -> None:
    figure = Figure(figsize=(13, 6), layout="constrained")
    panels = figure.subplots(2, len(quoted.SWEPT), sharex=True)
    for column, name in zip(panels.T, quoted.SWEPT, strict=True):
        _, eps, model = quoted.ROWS[name]
        column[0].set_title(f"{model.method}, eps {eps}")
        column[1].set_xlabel("rho")
        for axes, first in zip(column, (4, 8), strict=True):
            for row in (row for row in table.rows if row[:2] == [eps, model.method]):
                worst, median, best, theirs = row[first : first + 4]
                if median is not None:
                    axes.errorbar(row[2], median, [[median - worst], [best - median]], fmt="sC0", ecolor="C1")
                if theirs is not None:
                    axes.plot(row[2], theirs, "xk")
            axes.grid(alpha=0.3)
    panels[0, 0].set_ylabel("clean accuracy (%)")
    panels[1, 0].set_ylabel("certified accuracy (%)")
    key = "Squares are our medians, bars span our runs, and crosses are the quoted medians."
    figure.suptitle(f"{table.title}\n{key}\n{table.caveat}".strip(), fontsize=10, parse_math=False, wrap=True)
    files.write_figure(path, figure)


RESULTS = {
    **{name: Result(partial(_compared, name), partial(_comparison, name)) for name in quoted.COMPARISONS},
    "table6": Result(list, _sizes),
    "table9": Result(
        _repeated, partial(_every_run, "Table 9: each run's clean accuracy", CLEAN, quoted.CLEAN)
    ),
    "table10": Result(
        _repeated, partial(_every_run, "Table 10: each run's certified accuracy", CERTIFIED, quoted.CERTIFIED)
    ),
    "figure1": Result(_swept, _sweep, _plot_sweep),
}

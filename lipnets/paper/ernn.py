"""Tables 7 to 9 and Figure 7 of the supplement of ERNN's paper, from whichever runs are finished."""

import statistics
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from matplotlib.figure import Figure

from lipnets.io import files
from lipnets.paper.plan import RIVALS, Campaign, Experiment, Result
from lipnets.reports.typeset import Table
from lipnets.runs import folder

SOURCE = "Quoted figures are from the supplement of Zhao et al. (2021)."
READING = "We had only that supplement, so the activation, the ablations and the attacks are our reading."
DATA = {"cora": "Cora", "citeseer": "Citeseer", "blogcatalog": "BlogCatalog"}
PAIRS = ("acm-dblp", "foursquare-twitter", "phone-email")
ATTACKS = {"none": "clean", "rnd": "RND", "gc_rwcs": "GC-RWCS", "nea": "NEA"}
VARIANTS: dict[str, dict[str, Any]] = {
    "ERNN": {},
    "ERNN, adjacency rows": {"graph.rows": "adjacency"},
    "ERNN-1": {"ernn.slopes": "1"},
    "ERNN-R": {"model.activation": "relu"},
    "ERNN-N": {"ernn.constraint": "none"},
    "GroupSort": {"model.activation": "maxmin"},
}
NOT_RUN = ("Pro-GNN", "GRAND", "BCOP", "DWNS", "GIB")


class Comparison(NamedTuple):
    """quoted: by model, the figures for each data set and each attack in turn, if the paper has them."""

    title: str
    config: str
    data: tuple[str, str]
    attacks: tuple[str, ...]
    metrics: tuple[str, ...]
    quoted: dict[str, tuple[float, ...]]
    note: str


_ERNN = (59.2, 57.6, 58.5, 66.9, 61.5, 64.0)
_NODES = "ernn_nodes", ("cora", "blogcatalog"), ("none", "rnd", "gc_rwcs"), ("accuracy",)
_ACCURACY = (
    "Accuracy in percent. Our networks read diffused rows unless they say otherwise. On BlogCatalog we ask "
    "whether the likeliest class is among a node's labels; the paper does not say how it scored."
)
COMPARISONS = {
    "ernn-table7": Comparison(
        "Table 7: node classification",
        *_NODES,
        {
            "Label propagation": (),
            "GCN": (),
            "GCN-Jaccard": (35.6, 33.1, 19.9, 32.7, 29.3, 22.6),
            "GCN-SVD": (36.2, 33.6, 25.9, 30.6, 12.5, 28.3),
            "Pro-GNN": (32.3, 29.2, 31.9, 31.9, 17.6, 17.6),
            "GRAND": (31.9, 30.4, 30.1, 23.0, 23.0, 23.1),
            "GroupSort": (56.6, 55.8, 55.9, 47.2, 29.4, 29.3),
            "BCOP": (58.9, 54.9, 58.1, 46.9, 29.6, 29.2),
            "ERNN, adjacency rows": (),
            "ERNN": _ERNN,
        },
        _ACCURACY,
    ),
    "ernn-table8": Comparison(
        "Table 8: node classification by ERNN's variants",
        *_NODES,
        {
            "ERNN-1": (56.9, 54.9, 55.2, 63.9, 57.2, 59.8),
            "ERNN-R": (52.1, 50.2, 52.0, 59.1, 55.8, 56.2),
            "ERNN-N": (48.6, 45.9, 48.2, 55.1, 53.9, 52.1),
            "ERNN": _ERNN,
        },
        f"ERNN-1 has K = 1, ERNN-R has ReLU, and ERNN-N has no norm constraint. {_ACCURACY}",
    ),
    "ernn-table9": Comparison(
        "Table 9: clusters of embedded nodes",
        "ernn_embedding",
        ("cora", "citeseer"),
        ("rnd", "nea"),
        ("dunn", "nmi"),
        {
            "GCN-SVD": (30.6, 33.0, 30.1, 28.9),
            "DWNS": (52.3, 60.3, 60.0, 65.3),
            "GIB": (55.0, 63.5, 56.6, 62.6),
            "GroupSort": (49.5, 45.9, 43.8, 45.0),
            "ERNN-1": (61.8, 61.0, 61.3, 54.9),
            "ERNN-R": (58.2, 59.6, 58.9, 55.7),
            "ERNN-N": (55.1, 55.2, 55.1, 50.4),
            "ERNN": (64.1, 64.2, 63.6, 69.3),
        },
        "Dunn's index is equation 35. The paper gives no scale for it, so its figures do not compare "
        "with ours. NMI is the clusters' agreement with the labels, in percent.",
    ),
}
NAMES = {"accuracy": "Accuracy", "dunn": "Dunn", "nmi": "NMI"}

# Figure 7's panels: the field, its values, and what the paper's text says of the curve.
_GRID = (0.01, 0.05, 0.1, 0.5, 1.0)
SWEEPS: dict[str, tuple[str, tuple[float, ...], str]] = {
    "(a) error budget": ("ernn.error_budget", (5, 10, 15, 20, 25, 30), "stable, then drops"),
    "(b) shape alpha": ("ernn.alpha", _GRID, "concave"),
    "(c) shift mu": ("ernn.shift", _GRID, "stable"),
    "(d) terms T": ("ernn.terms", (1, 5, 10, 15), "rises"),
    "(e) dimensions": ("ernn.outputs", (8, 16, 32, 64, 128, 256), "rises, then levels off"),
    "(f) learning rate": ("train.lr", (0.0001, 0.0005, 0.001, 0.005, 0.01), "concave"),
    "(g) epochs of 50 steps": ("train.epochs", (1, 2, 4, 10), "converges in 100 steps"),
}


def _experiment(config: str, data: str, fields: dict[str, Any]) -> Experiment:
    return Experiment(config, (("data.name", data), *fields.items()))


def _compared(table: Comparison) -> list[Experiment]:
    """The rivals belong to the plain ERNN's run."""
    return [
        _experiment(table.config, d, VARIANTS.get(model, {})) for d in table.data for model in table.quoted
    ]


def _scores(plan: Campaign, experiment: Experiment, rival: str = "") -> list[dict[str, dict[str, Any]]]:
    """Each scored run's figures, by attack and by metric."""
    found = []
    for run in (run for run in plan.runs([experiment]) if run.is_scored):
        report = files.read_json(run.workdir / folder.PAPER / folder.REPORT)
        if rival:
            found.append(files.read_json(run.workdir / RIVALS)["scores"][rival])
        elif "scores_by_attack" in report:
            found.append(report["scores_by_attack"])
        else:
            shares = {"none": report["clean_accuracy"], **report["graph_attacks"]}
            found.append({attack: {"accuracy": share} for attack, share in shares.items()})
    return found


def _figures(runs: Sequence[dict[str, dict[str, Any]]], metric: str, attacks: Sequence[str]) -> list[Any]:
    """The mean under each attack, and then the largest standard deviation among them."""
    scale = 1 if metric == "dunn" else 100
    columns = [[scale * v for run in runs if (v := run[a].get(metric)) is not None] for a in attacks]
    spread = max((statistics.stdev(values) for values in columns if len(values) > 1), default=None)
    return [*(statistics.fmean(values) if values else None for values in columns), spread]


def _comparison(table: Comparison, plan: Campaign) -> Table:
    rows, count = list[list[Any]](), len(table.attacks)
    for place, data in enumerate(table.data):
        for model, theirs in table.quoted.items():
            experiment = _experiment(table.config, data, VARIANTS.get(model, {}))
            runs = [] if model in NOT_RUN else _scores(plan, experiment, "" if model in VARIANTS else model)
            ours = [value for metric in table.metrics for value in _figures(runs, metric, table.attacks)]
            quoted = theirs[place * count :][:count] or [None] * count
            rows.append([DATA[data], model, None if model in NOT_RUN else len(runs), *ours, *quoted])
    attacks = [ATTACKS[name] for name in table.attacks]
    header = ["Data", "Model", "Runs"]
    header += [f"{NAMES[metric]}, {name}" for metric in table.metrics for name in (*attacks, "deviation")]
    header += [f"{NAMES[table.metrics[0]]}, {name} (quoted)" for name in attacks]
    note = (
        f"Means over the runs. Attacks flip 10% of the edges after training. {table.note} {SOURCE} {READING}"
    )
    return Table(f"ERNN's {table.title}", header, rows, note)


def _points() -> list[tuple[str, str, float, Experiment]]:
    return [
        (data, panel, value, _experiment("ernn_matching", data, {field: value}))
        for data in PAIRS
        for panel, (field, values, _) in SWEEPS.items()
        for value in values
    ]


def _sweep(plan: Campaign) -> Table:
    rows = []
    for data, panel, value, experiment in _points():
        runs = _scores(plan, experiment)
        ours = _figures(runs, "hits_at_1", ("none", "rnd"))
        rows.append([data, panel, f"{value:g}", len(runs), *ours, SWEEPS[panel][2]])
    begun = {row[0] for row in rows if row[3]} or PAIRS
    rows = [row for row in rows if row[0] in begun]
    header = [
        "Data",
        "Panel",
        "Value",
        "Runs",
        "Hits@1, clean",
        "Hits@1, RND",
        "Deviation",
        "The paper's curve",
    ]
    note = (
        "Means over the runs, in percent. RND flips 10% of the edges after training. Zhao et al. (2021) used "
        "the graphs AS and CAIDA, which we lack, and their text gives only each curve's shape. Alpha and mu "
        f"are learned, except in their own panels. {READING}"
    )
    return Table("ERNN's Figure 7: matching under varying parameters", header, rows, note)


def _plot_sweep(path: Path, table: Table) -> None:
    figure = Figure(figsize=(13, 6.5), layout="constrained")
    *panels, key = figure.subplots(2, 4, sharey=True).flat
    for axes, (panel, (_, values, _)) in zip(panels, SWEEPS.items(), strict=True):
        for colour, data in enumerate(PAIRS):
            rows = [row for row in table.rows if row[:2] == [data, panel]]
            for column, style, name in [(4, "o-", data), (5, "v--", f"{data}, RND")] * bool(rows):
                heights = [float("nan") if row[column] is None else row[column] for row in rows]
                axes.plot(heights, style, color=f"C{colour}", label=name)
        axes.set_xticks(range(len(values)), [f"{value:g}" for value in values])
        axes.set(xlabel=panel, ylabel="Hits@1 (%)")
        axes.grid(alpha=0.3)
    key.set_ylim(bottom=0)
    key.legend(*panels[0].get_legend_handles_labels(), loc="center", frameon=False)
    key.set_axis_off()
    figure.suptitle(f"{table.title}\n{table.caveat}".strip(), fontsize=10, parse_math=False, wrap=True)
    files.write_figure(path, figure)


RESULTS = {
    **{name: Result(partial(_compared, t), partial(_comparison, t)) for name, t in COMPARISONS.items()},
    "ernn-figure7": Result(lambda: [point[-1] for point in _points()], _sweep, _plot_sweep),
}

"""Certified accuracy of node classifiers, beside an attack, the two controls and two rivals.

python benchmarks/graph_votes.py PATH [--name cora] [--only unseen rows] [--eps 0.001] [--set FIELD=VALUE ...]

With --validation it scores the validation split, for tuning. For Jin et al.'s poisoned Cora, set
graph.poison=true, graph.largest_component=true, graph.attacked_file and graph.split_file.
"""

import argparse
import collections

import numpy as np

from lipnets import config as configs
from lipnets.graphs import controls
from lipnets.graphs.kinds import shared
from lipnets.graphs.tasks.nodes import label_scores
from lipnets.paper import gcn, rivals
from lipnets.training import loop

FLIPS = (1, 2, 5)
SETTINGS = {
    "unseen": ("ernn_votes", {"graph.attributes": True, "graph.inductive": True}),
    "attributes": ("ernn_votes", {"graph.attributes": True}),
    "structure": ("ernn_votes", {}),
    "rows": ("ernn_certified", {}),
}


def figures(task, model, nodes: np.ndarray, eps: float) -> dict[str, float]:
    graph, truth = task.data, controls.Truth(task.data, nodes, model.class_names)
    predicted, survived, report = model._examine(graph, nodes, 1, eps)
    found = model._breaks(graph, nodes, max(FLIPS), eps)
    if broken := [node for node, change in found.items() if change.flips <= survived[node]]:
        raise SystemExit(f"The attack broke {len(broken)} certificates.")
    unbroken = np.array([node not in found or found[node].flips > 1 for node in nodes])
    return {
        "clean": report["clean_accuracy"],
        **{f"certified at {k}": report["certified_by_flips"][str(k)] for k in FLIPS},
        "attacked at 1": truth.share(truth.right(predicted[nodes]) & unbroken),
        "memorised": report["memorised_accuracy"],
        "graph-free": report["graph_free_accuracy"],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", nargs="?", default="", help="by default a small generated graph")
    parser.add_argument("--name", default="auto")
    parser.add_argument("--only", nargs="+", choices=SETTINGS, default=list(SETTINGS))
    parser.add_argument("--eps", type=float, nargs="*", default=[], help="adds rows for attributes that move")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--set", nargs="+", default=[], metavar="FIELD=VALUE")
    parser.add_argument("--validation", action="store_true")
    args = parser.parse_args()
    fields = {"data.dir": args.data, "data.name": args.name} | dict(item.split("=", 1) for item in args.set)
    role = "validation" if args.validation else "test"
    results = collections.defaultdict(lambda: collections.defaultdict(list))
    for name in args.only:
        for seed in range(args.seeds):
            preset, setting = SETTINGS[name]
            task = shared.create(configs.load(preset, setting | fields | {"seed": seed}))
            steps = range(task.steps_per_epoch * task.config.train.epochs)
            state, _ = collections.deque(loop.run(task, loop.start(task), steps), maxlen=1)[0]
            model = task.snapshot(state, final=True)
            for eps in [0.0, *(args.eps if task.config.graph.attributes else ())]:
                for column, share in figures(task, model, task.split[role], eps).items():
                    results[f"{name}, eps {eps:g}" if eps else name][column].append(100 * share)
            others = {"GCN": rivals.classifier(task, gcn.plain), "propagation": rivals.propagation(task)}
            for rival, logits in others.items():
                scores = label_scores(logits(task.data), task.data, task.split[role])
                results[f"{name}, {rival}"]["clean"].append(100 * scores["accuracy"])
    columns = list(next(iter(results.values())))
    print("| Model |", " | ".join(columns), "|")
    for name, row in results.items():
        cells = (f"{np.mean(row[c]):.1f} ± {np.std(row[c]):.1f}" if row[c] else "" for c in columns)
        print(f"| {name} |", " | ".join(cells), "|")


if __name__ == "__main__":
    main()

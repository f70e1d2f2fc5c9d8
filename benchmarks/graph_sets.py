"""The tables of docs/graph_sets.md: each attack against RND at the same budget, and the certificates.

python benchmarks/graph_sets.py PRESET [PATH] [--seeds 3] [--set graph.attributes=true ...]

Without a path it uses the preset's generated data.
"""

import argparse
import collections
import time

import numpy as np

from lipnets import config as configs
from lipnets.graphs.kinds import shared
from lipnets.training import loop

FLIPS = (1, 2, 3)


def matching(task, model, _):
    attacked = {"clean": task.data, "RND": task.attack("rnd"), "GMA": task.attack_model(model)}
    return {
        f"{metric}, {name}": value
        for name, pair in attacked.items()
        for metric, value in task.scores(model, pair, "test").items()
    }


def classification(task, models, episodes):
    examiner = task.examiner(models, task.data)
    predicted, survived = examiner.logits().argmax(axis=1), examiner.flips()
    report = examiner.report(predicted, survived, 1)
    row = {"clean": report["clean_accuracy"]}
    row |= {f"certified at {k}": report["certified_by_flips"][str(k)] for k in FLIPS}
    attacked = {
        "RND": task.attack("rnd"),
        "random search": task.attack_model(models, episodes=episodes, learn=False),
        "RL-S2V": task.attack_model(models, episodes=episodes),
    }
    for name, graphs in attacked.items():
        now = task.predict(models, graphs)
        changed = abs(graphs.union.adjacency - task.data.union.adjacency).sum(axis=1)
        if ((now != predicted) & (np.bincount(graphs.owner, changed) / 2 <= survived)).any():
            raise SystemExit(f"{name} broke a certificate.")
        row[name] = examiner.share(now)
    return row | {name: report[f"{name}_accuracy"] for name in ("graph_free", "memorised", "constant")}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("preset", choices=("ernn_graphs", "ernn_graphs_certified", "ernn_matching"))
    parser.add_argument("data", nargs="?", default="")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--episodes", type=int, default=50, help="of RL-S2V and the random search")
    parser.add_argument("--set", nargs="+", default=[], metavar="FIELD=VALUE")
    args = parser.parse_args()
    fields = {"data.dir": args.data} | dict(item.split("=", 1) for item in args.set)
    measure, rows = matching if args.preset == "ernn_matching" else classification, []
    for seed in range(args.seeds):
        task = shared.create(configs.load(args.preset, {"seed": seed} | fields))
        steps = range(task.steps_per_epoch * task.config.train.epochs)
        state, _ = collections.deque(loop.run(task, loop.start(task), steps), maxlen=1)[0]
        rows.append(measure(task, task.snapshot(state, final=True), args.episodes))
    for name in rows[0]:
        values = [100 * row[name] for row in rows]
        print(f"{name:<20}{np.mean(values):.1f} ± {np.std(values):.1f}")
    print(f"{task.facts()}; {time.process_time():.0f} processor seconds")


if __name__ == "__main__":
    main()

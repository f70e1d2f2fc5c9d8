"""The tables of docs/graphs.md: each model on each split, clean and under each attack.

python benchmarks/graphs.py nodes PATH [--name cora] [--only ERNN GCN] [--set graph.poison=true ...]

With --validation it scores the validation split, for tuning.
"""

import argparse
import collections
import resource
import time

import gcn
import jax.numpy as jnp
import numpy as np
import optax

from lipnets import config as configs
from lipnets import tasks
from lipnets.graphs.tasks.embedding import cluster_scores, negative_sampling
from lipnets.graphs.tasks.nodes import label_scores
from lipnets.training import loop

ATTACKS = {"nodes": ("rnd", "gc_rwcs"), "embedding": ("rnd", "nea"), "matching": ("rnd",), "graphs": ("rnd",)}
VARIANTS = {
    "ERNN": {},
    "ERNN, adjacency rows": {"graph.rows": "adjacency"},
    "ERNN-1": {"ernn.slopes": "1"},
    "ERNN-R": {"model.activation": "relu"},
    "ERNN-N": {"ernn.constraint": "none"},
    "GroupSort": {"model.activation": "maxmin"},
}


def train_ernn(task):
    """Returns the function that scores the trained model on a graph."""
    steps = range(task.steps_per_epoch * task.config.train.epochs)
    state, _ = collections.deque(loop.run(task, loop.start(task), steps), maxlen=1)[0]
    model = task.snapshot(state, final=True)
    return lambda data, role: task.scores(model, data, role)


def train_gcn(task, smoother, decay):
    """The same, for a GCN on the task's own split or samples."""
    graph, common = task.data, {"seed": task.seed, "decay": decay}
    if task.config.task == "embedding":

        def loss(z, examples):
            node, neighbour, stranger = z[examples.T]
            return negative_sampling(
                (node * neighbour).sum(axis=1), node @ stranger.T, task.config.graph.negatives
            )

        embed = gcn.train(smoother(graph), len(graph), task.outputs, loss, task.draw, **common)
        return lambda data, role: cluster_scores(z := embed(smoother(data)), task.cluster(z), data)

    nodes = task.split["train"]
    targets = jnp.asarray(graph.labels[nodes].toarray())
    each = (
        optax.losses.sigmoid_binary_cross_entropy if task.multilabel else optax.losses.softmax_cross_entropy
    )
    logits = gcn.train(
        smoother(graph),
        len(graph),
        task.outputs,
        lambda z, _: each(z[nodes], targets).sum() / len(nodes),
        int,
        **common,
    )
    return lambda data, role: label_scores(logits(smoother(data)), data, task.split[role])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("task", choices=ATTACKS)
    parser.add_argument("data")
    parser.add_argument("--name", default="auto")
    parser.add_argument(
        "--only", nargs="+", choices=[*VARIANTS, *gcn.FILTERS], default=[*VARIANTS, *gcn.FILTERS]
    )
    parser.add_argument("--attacks", nargs="*")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--set", nargs="+", default=[], metavar="FIELD=VALUE")
    parser.add_argument("--gcn-decay", type=float, default=5e-4)
    parser.add_argument("--validation", action="store_true")
    args = parser.parse_args()
    fields = {"data.dir": args.data, "data.name": args.name} | dict(item.split("=", 1) for item in args.set)
    role, data, began = "validation" if args.validation else "test", None, time.monotonic()
    results = collections.defaultdict(lambda: collections.defaultdict(list))
    for seed in range(args.seeds):
        graphs = {}
        for name in args.only:
            if name in gcn.FILTERS and args.task not in ("nodes", "embedding"):
                continue
            config = configs.load(f"ernn_{args.task}", fields | VARIANTS.get(name, {}) | {"seed": seed})
            task = tasks.TASKS[args.task](config, data)
            if not config.graph.poison:
                data = task.data
            if not graphs:
                attacks = ATTACKS[args.task] if args.attacks is None else args.attacks
                graphs = {"": task.data} | {attack: task.attack(attack) for attack in attacks}
            score = (
                train_gcn(task, gcn.FILTERS[name], args.gcn_decay)
                if name in gcn.FILTERS
                else train_ernn(task)
            )
            for attack, graph in graphs.items():
                for metric, value in score(graph, role).items():
                    results[name][metric, attack].append(value * (1 if metric == "dunn" else 100))

    columns = sorted(next(iter(results.values())), key=lambda column: column[0])
    print("| Model |", " | ".join(" ".join(column).strip() for column in columns), "|")
    for name, row in results.items():
        cells = (f"{np.mean(row[c]):.1f} ± {np.std(row[c]):.1f}" for c in columns)
        print(f"| {name} |", " | ".join(cells), "|")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"{task.facts()}; {time.monotonic() - began:.0f} s; peak memory {peak:.2f} GB")


if __name__ == "__main__":
    main()

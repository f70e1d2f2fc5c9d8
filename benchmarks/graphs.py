"""Accuracy on graphs: each model on each split, clean and under each attack.

python benchmarks/graphs.py nodes PATH [--name cora] [--only ERNN GCN] [--set graph.poison=true ...]

With graph.attributes=true the GCNs read the attributes too. With --validation it scores the validation
split, for tuning. The GCNs have 64 hidden units, and one-hot inputs where there are no attributes. For
BlogCatalog, which takes 1.9 GB, and for embeddings, docs/graph_reference.md uses --gcn-decay 0. Its poisoned
columns set graph.poison=true with graph.attack=rnd, or with Jin et al.'s graph.attacked_file and
graph.split_file and graph.largest_component=true. With 2,000 labels of Cora (data.holdout=0.2
data.validation=0.06) and attributes, Votes had 88.5 and the GCN 88.0.

Quoted from the paper's Tables 7 to 9, for the models that docs/graph_reference.md does not quote. Pro-GNN,
GRAND, BCOP, DWNS and GIB are not run here.

             Accuracy: clean, RND, GC-RWCS       Dunn: RND, NEA
             Cora             BlogCatalog        Cora        Citeseer
ERNN-1       56.9 54.9 55.2   63.9 57.2 59.8     61.8 61.0   61.3 54.9
ERNN-R       52.1 50.2 52.0   59.1 55.8 56.2     58.2 59.6   58.9 55.7
ERNN-N       48.6 45.9 48.2   55.1 53.9 52.1     55.1 55.2   55.1 50.4
GroupSort    56.6 55.8 55.9   47.2 29.4 29.3     49.5 45.9   43.8 45.0
GCN-Jaccard  35.6 33.1 19.9   32.7 29.3 22.6
GCN-SVD      36.2 33.6 25.9   30.6 12.5 28.3     30.6 33.0   30.1 28.9
Pro-GNN      32.3 29.2 31.9   31.9 17.6 17.6
GRAND        31.9 30.4 30.1   23.0 23.0 23.1
BCOP         58.9 54.9 58.1   46.9 29.6 29.2
DWNS                                             52.3 60.3   60.0 65.3
GIB                                              55.0 63.5   56.6 62.6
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
from lipnets.graphs.features import scaled
from lipnets.graphs.graph import subgraph
from lipnets.graphs.kinds import shared
from lipnets.graphs.tasks.embedding import cluster_scores, negative_sampling
from lipnets.graphs.tasks.nodes import label_scores
from lipnets.training import loop

ATTACKS = {"nodes": ("rnd", "gc_rwcs"), "embedding": ("rnd", "nea")}
VARIANTS = {
    "ERNN": {},
    "ERNN, adjacency rows": {"graph.rows": "adjacency"},
    "ERNN-1": {"ernn.slopes": "1"},
    "ERNN-R": {"model.activation": "relu"},
    "ERNN-N": {"ernn.constraint": "none"},
    "GroupSort": {"model.activation": "maxmin"},
}
VOTES, PROPAGATION = "Votes", "Label propagation"
MODELS = [*VARIANTS, *gcn.FILTERS, PROPAGATION, VOTES]


def trained(task):
    steps = range(task.steps_per_epoch * task.config.train.epochs)
    state, _ = collections.deque(loop.run(task, loop.start(task), steps), maxlen=1)[0]
    return task.snapshot(state, final=True)


def train_ernn(task):
    """Returns the function that scores the trained model on a graph."""
    model = trained(task)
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

    def inputs(data):
        if not task.config.graph.attributes:
            return ()
        # Each row sums to 1, as Kipf and Welling have it. Unit length did worse on validation nodes.
        return (scaled(data.attributes, 1 / np.maximum(abs(data.attributes).sum(axis=1), 1e-30)),)

    nodes = task.split["train"]
    if task.config.graph.inductive:
        graph, nodes = subgraph(graph, task.seen), np.searchsorted(task.seen, nodes)
    targets = jnp.asarray(graph.labels[nodes].toarray())
    each = (
        optax.losses.sigmoid_binary_cross_entropy if task.multilabel else optax.losses.softmax_cross_entropy
    )
    logits = gcn.train(
        smoother(graph),
        *(inputs(graph) or [len(graph)]),
        task.outputs,
        lambda z, _: each(z[nodes], targets).sum() / len(nodes),
        int,
        **common,
    )
    return lambda data, role: label_scores(logits(smoother(data), *inputs(data)), data, task.split[role])


def train_propagation(task):
    """The same, for label propagation. It learns nothing, and runs anew on each graph."""
    nodes = task.split["train"]

    def score(data, role):
        evidence = gcn.propagate(gcn.plain(data), len(data), nodes, task.data.labels[nodes].toarray())
        return {"accuracy": label_scores(evidence, data, task.split[role])["accuracy"]}

    return score


def print_table(results, columns) -> None:
    """`results[model][column]` has a figure for each seed."""
    print("| Model |", " | ".join(columns), "|")
    for name, row in results.items():
        cells = (f"{np.mean(row[c]):.1f} ± {np.std(row[c]):.1f}" if row[c] else "" for c in columns)
        print(f"| {name} |", " | ".join(cells), "|")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("task", choices=ATTACKS)
    parser.add_argument("data")
    parser.add_argument("--name", default="auto")
    parser.add_argument(
        "--only", nargs="+", choices=MODELS, default=MODELS[:-1], help="Votes needs one label a node"
    )
    parser.add_argument("--attacks", nargs="*")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--set", nargs="+", default=[], metavar="FIELD=VALUE")
    parser.add_argument("--gcn-decay", type=float, default=gcn.DECAY)
    parser.add_argument("--validation", action="store_true")
    args = parser.parse_args()
    fields = {"data.dir": args.data, "data.name": args.name} | dict(item.split("=", 1) for item in args.set)
    role, data, began = "validation" if args.validation else "test", None, time.monotonic()
    results = collections.defaultdict(lambda: collections.defaultdict(list))
    for seed in range(args.seeds):
        graphs = {}
        for name in args.only:
            if name in (VOTES, PROPAGATION) and args.task != "nodes":
                continue
            kind = "votes" if name == VOTES else args.task
            config = configs.load(f"ernn_{kind}", fields | VARIANTS.get(name, {}) | {"seed": seed})
            task = shared.TASKS[kind](config, data)
            if not config.graph.poison:
                data = task.data
            if not graphs:
                attacks = ATTACKS[args.task] if args.attacks is None else args.attacks
                graphs = {"": task.data} | {attack: task.attack(attack) for attack in attacks}
            if name in gcn.FILTERS:
                score = train_gcn(task, gcn.FILTERS[name], args.gcn_decay)
            else:
                score = train_propagation(task) if name == PROPAGATION else train_ernn(task)
            for attack, graph in graphs.items():
                for metric, value in score(graph, role).items():
                    results[name][f"{metric} {attack}".strip()].append(
                        value * (1 if metric == "dunn" else 100)
                    )

    print_table(
        results, sorted({column: 0 for row in results.values() for column in row}, key=lambda c: c.split()[0])
    )
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"{task.facts()}; {time.monotonic() - began:.0f} s; peak memory {peak:.2f} GB")


if __name__ == "__main__":
    main()

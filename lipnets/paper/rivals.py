"""ERNN's rivals, trained on the split of one of its runs and scored on the same attacked graphs."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from scipy import sparse

from lipnets import kinds
from lipnets.errors import UserError
from lipnets.graphs.attacks import ATTACKS
from lipnets.graphs.features import scaled
from lipnets.graphs.graph import Graph, subgraph
from lipnets.graphs.kinds import shared
from lipnets.graphs.tasks.embedding import EmbeddingTask, cluster_scores, negative_sampling
from lipnets.graphs.tasks.nodes import NodesTask, label_scores
from lipnets.io import files
from lipnets.paper import gcn
from lipnets.paper.plan import RIVALS
from lipnets.runs.kind import Request

PROPAGATION = "Label propagation"
PAPERS_ATTACKS = {"nodes": ("rnd", "gc_rwcs"), "embedding": ("rnd", "nea")}

Filter = Callable[[Graph], gcn.Smoother]
Classify = Callable[[Graph], np.ndarray]


def score(run: Path, request: Request) -> None:
    """Writes each rival's scores by attack into the run folder."""
    _, stored = kinds.opened(run, request)
    if not run.is_dir() or stored.settings.get("task") not in PAPERS_ATTACKS:
        raise UserError(f"{run} is no run of the task nodes or embedding, so it has no rivals.")
    task = shared.stored_task(stored, request)
    if task.fingerprint != stored.fingerprint:
        raise UserError(f"The data of {run} has changed, so rivals would not compare with it.")
    graphs = {"none": task.data}
    for name in PAPERS_ATTACKS[task.config.task]:  # each as `certify --seed` draws it
        rng, rate = np.random.default_rng(task.seed), task.config.graph.attack_rate
        is_embedding = isinstance(task, EmbeddingTask)
        graphs[name] = (
            task.attack(name)
            if is_embedding
            else task.data.rewired(ATTACKS[name](task.data.adjacency, rate, rng))
        )
    found: dict[str, dict[str, Any]] = {}
    if isinstance(task, EmbeddingTask):
        embed = embedder(task, gcn.svd)
        points = {name: embed(graph) for name, graph in graphs.items()}
        found["GCN-SVD"] = {name: cluster_scores(z, task.cluster(z), task.data) for name, z in points.items()}
    else:
        models = {name: classifier(task, each) for name, each in gcn.FILTERS.items()}
        for model, logits in (models | {PROPAGATION: propagation(task)}).items():
            found[model] = {k: label_scores(logits(g), g, task.split["test"]) for k, g in graphs.items()}
    files.write_json(run / RIVALS, {"scores": found})


def embedder(task: EmbeddingTask, smoother: Filter) -> Classify:
    """A GCN with the task's own loss and samples."""

    def loss(z: Array, examples: np.ndarray) -> Array:
        node, neighbour, stranger = z[examples.T]
        positive = (node * neighbour).sum(axis=1)
        return negative_sampling(positive, node @ stranger.T, task.config.graph.negatives)

    inputs = len(task.data)
    embed = gcn.train(smoother(task.data), inputs, task.outputs, loss, task.draw, task.seed, 0, _steps(task))
    return lambda graph: embed(smoother(graph), None)


def classifier(task: NodesTask, smoother: Filter) -> Classify:
    """A GCN on the nodes that the task sees, and on the attributes if it reads them."""

    def attributes(graph: Graph) -> sparse.csr_array | None:
        if not task.config.graph.attributes or graph.attributes is None:
            return None
        # Each row sums to 1, as Kipf and Welling have it. Unit length did worse on validation nodes.
        return scaled(graph.attributes, 1 / np.maximum(abs(graph.attributes).sum(axis=1), 1e-30))

    seen = getattr(task, "seen", np.arange(len(task.data)))
    graph, nodes = subgraph(task.data, seen), np.searchsorted(seen, task.split["train"])
    targets, x = jnp.asarray(task.data.labels[task.split["train"]].toarray()), attributes(graph)
    losses = optax.losses

    def loss(z: Array, _: object) -> Array:
        each = losses.sigmoid_binary_cross_entropy if task.multilabel else losses.softmax_cross_entropy
        return each(z[nodes], targets).sum() / len(nodes)

    settings = task.seed, 0 if task.multilabel else gcn.DECAY, _steps(task)
    logits = gcn.train(smoother(graph), len(graph) if x is None else x, task.outputs, loss, int, *settings)
    return lambda graph: logits(smoother(graph), attributes(graph))


def propagation(task: NodesTask) -> Classify:
    """It learns nothing, and runs anew on each graph."""
    nodes = task.split["train"]
    return lambda graph: gcn.propagate(gcn.plain(graph), len(graph), nodes, task.data.labels[nodes].toarray())


def _steps(task: NodesTask | EmbeddingTask) -> int:
    """No more than the run's own, so that a shrunk run shrinks its rivals."""
    return min(gcn.STEPS, task.steps_per_epoch * task.config.train.epochs)

"""Node embeddings by negative sampling, clustered by k-means."""

import warnings
from pathlib import Path
from typing import Any

import flax.linen as nn
import numpy as np
from jax import Array, lax
from scipy import stats
from scipy.cluster import vq
from scipy.spatial import distance

from lipnets.errors import UserError
from lipnets.graphs.graph import Graph
from lipnets.graphs.graph_model import GraphModel
from lipnets.graphs.tasks.base import CLUSTER, DRAW, GraphTask, Params
from lipnets.ops.sparse_rows import SparseRows
from lipnets.reports import text
from lipnets.training.loop import AXIS

EMBEDDINGS = "embeddings.csv"
CLUSTERS = 8  # where neither the config nor labels give a number
STARTS, ITERATIONS = 5, 30  # of k-means


def negative_sampling(positive: Array, negative: Array, negatives: int) -> Array:
    """Equation 37 as a cross-entropy: its own negative term has no lower bound."""
    return -(nn.log_sigmoid(positive).mean() + negatives * nn.log_sigmoid(-negative).mean())


def kmeans(points: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Each point's cluster, from the best of several starts."""
    count, tries = min(count, len(np.unique(points, axis=0))), []
    with warnings.catch_warnings(action="ignore"):  # about a cluster that ran empty
        for _ in range(STARTS):
            centres, clusters = vq.kmeans2(points, count, ITERATIONS, minit="++", seed=rng)
            tries.append((np.square(points - centres[clusters]).sum(), clusters))
    return np.unique(min(tries, key=lambda found: found[0])[1], return_inverse=True)[1]


def dunn(points: np.ndarray, clusters: np.ndarray) -> float | None:
    """Equation 35: Y times the least squared distance between centres, over the largest cluster variance."""
    members = [points[clusters == cluster] for cluster in np.unique(clusters)]
    widest = max(part.var(axis=0).sum() for part in members)
    if len(members) < 2 or widest == 0:
        return None
    nearest = distance.pdist([part.mean(axis=0) for part in members], "sqeuclidean").min()
    return float(len(members) * nearest / widest)


def nmi(first: np.ndarray, second: np.ndarray) -> float:
    """Mutual information over the mean of the two entropies."""
    own = sum(stats.entropy(np.unique(labels, return_counts=True)[1]) for labels in (first, second))
    joint = stats.entropy(np.unique([first, second], axis=1, return_counts=True)[1])
    return float(2 * (own - joint) / own) if own else 1.0


def cluster_scores(points: np.ndarray, clusters: np.ndarray, graph: Graph) -> dict[str, float | None]:
    """Dunn's index and, over the nodes that have exactly one label, NMI."""
    single = graph.label_counts == 1
    return {"dunn": dunn(points, clusters)} | (
        {"nmi": nmi(clusters[single], graph.classes[single])} if single.any() else {}
    )


class EmbeddingTask(GraphTask):
    def prepare(self) -> None:
        super().prepare()
        if self.config.graph.clusters == 1:
            raise UserError("graph.clusters must be at least 2, or 0 for the number of classes.")
        self.edges = np.stack(self.data.adjacency.nonzero(), axis=1)
        weights = np.cumsum(np.diff(self.data.adjacency.indptr) ** 0.75)  # as in word2vec
        self.noise = weights / weights[-1]

    def draw(self, step: int) -> np.ndarray:
        """Each example is an edge's two ends and a random node."""
        rng, size = self.random(DRAW, step), self.config.train.batch_size
        strangers = np.searchsorted(self.noise, rng.random(size), side="right")
        return np.c_[self.edges[rng.integers(len(self.edges), size=size)], strangers]

    def objective(self, params: Params, rows: SparseRows, targets: Array) -> dict[str, Array]:
        node, neighbour, stranger = self.apply(params, rows).reshape(len(targets), 3, -1).swapaxes(0, 1)
        # Every edge meets all of the batch's random nodes, which costs one small product.
        scaled, strangers = self.config.ernn.sharpness * node, lax.all_gather(stranger, AXIS, tiled=True)
        loss = negative_sampling(
            (scaled * neighbour).sum(axis=1), scaled @ strangers.T, self.config.graph.negatives
        )
        return {"loss": loss}

    def cluster(self, points: np.ndarray) -> np.ndarray:
        classes = len(self.data.class_names)
        count = self.config.graph.clusters or (classes if classes > 1 else CLUSTERS)
        return kmeans(points, count, self.random(CLUSTER))

    def scores(self, model: GraphModel, data: Graph, role: str) -> dict[str, Any]:
        if role != "test":  # nothing is held out
            return {}
        points = model.outputs(data)
        return cluster_scores(points, self.cluster(points), data)

    def write_results(self, model: GraphModel, folder: Path) -> None:
        points = model.outputs(self.data)
        lines = zip(self.data.ids, self.cluster(points).tolist(), points.astype(np.float32), strict=True)
        header = ("node", "cluster", *(f"x{i}" for i in range(self.outputs)))
        text.write_csv(folder / EMBEDDINGS, header, ((name, cluster, *x) for name, cluster, x in lines))

"""Node embeddings by negative sampling, clustered by k-means."""

from pathlib import Path
from typing import Any

import flax.linen as nn
import numpy as np
from jax import Array, lax

from lipnets.errors import UserError
from lipnets.graphs.graph import Graph
from lipnets.graphs.graph_model import GraphModel
from lipnets.graphs.tasks import clusters
from lipnets.graphs.tasks.base import CLUSTER, DRAW, GraphTask
from lipnets.ops.sparse_rows import SparseRows
from lipnets.reports import tables
from lipnets.training.loop import AXIS

EMBEDDINGS = "embeddings.csv"
CLUSTERS = 8  # where neither the config nor labels give a number


def negative_sampling(positive: Array, negative: Array, negatives: int) -> Array:
    """Equation 37 as a cross-entropy: its own negative term has no lower bound."""
    return -(nn.log_sigmoid(positive).mean() + negatives * nn.log_sigmoid(-negative).mean())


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

    def objective(self, params: Any, rows: SparseRows, targets: Array) -> dict[str, Array]:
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
        return clusters.kmeans(points, count, self.random(CLUSTER))

    def scores(self, model: GraphModel, data: Graph, role: str) -> dict[str, Any]:
        if role != "test":  # nothing is held out
            return {}
        points = model.outputs(data)
        return clusters.scores(points, self.cluster(points), data)

    def write_results(self, model: GraphModel, folder: Path) -> None:
        points = model.outputs(self.data)
        lines = zip(self.data.ids, self.cluster(points).tolist(), points.astype(np.float32), strict=True)
        header = ("node", "cluster", *(f"x{i}" for i in range(self.outputs)))
        tables.write_csv(folder / EMBEDDINGS, header, ((name, cluster, *x) for name, cluster, x in lines))

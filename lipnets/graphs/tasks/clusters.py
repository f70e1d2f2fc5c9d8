"""k-means, and the scores of a clustering."""

import warnings

import numpy as np
from scipy import stats
from scipy.cluster import vq
from scipy.spatial import distance

from lipnets.graphs.graph import Graph

RESTARTS, ITERATIONS = 5, 30


def kmeans(points: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Each point's cluster, from the best of several starts."""
    count, tries = min(count, len(np.unique(points, axis=0))), []
    with warnings.catch_warnings(action="ignore"):  # about a cluster that ran empty
        for _ in range(RESTARTS):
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


def scores(points: np.ndarray, clusters: np.ndarray, graph: Graph) -> dict[str, float | None]:
    """Dunn's index and, over the nodes that have exactly one label, NMI."""
    single = graph.label_counts == 1
    return {"dunn": dunn(points, clusters)} | (
        {"nmi": nmi(clusters[single], graph.classes[single])} if single.any() else {}
    )

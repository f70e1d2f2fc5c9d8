"""Diffusion, the attacks and the cluster scores against dense or hand-made answers."""

import numpy as np
import pytest
import scipy.linalg
from scipy import sparse

from lipnets.graphs import attacks, features, generated, spectrum
from lipnets.graphs.graph import undirected
from lipnets.graphs.tasks import embedding

GRAPH = generated.communities(300, degree=6)


def test_diffused_rows_are_personalised_pagerank(monkeypatch):
    graph = generated.communities(300, degree=3)
    looped = graph.adjacency.toarray() + np.eye(300)
    degrees = looped.sum(axis=1)
    exact = np.linalg.inv(np.eye(300) - 0.7 * looped / degrees[:, None]) - np.eye(300)
    cut = features.diffused(graph, 0.3, 20).power(2)
    assert np.diff(cut.indptr).max() == 20
    assert (features.unit_length(cut).toarray() * exact / np.linalg.norm(exact, axis=1)[:, None]).sum(
        axis=1
    ).min() > 0.97
    monkeypatch.setattr(features, "TOLERANCE", 0)
    np.testing.assert_allclose(features.diffused(graph, 0.3, 300).toarray() ** 2, exact, atol=1e-4)


@pytest.mark.parametrize(("name", "removed_share"), [("rnd", 0.5), ("gc_rwcs", 0), ("nea", 0.5)])
def test_an_attack_flips_its_budget_and_leaves_a_simple_graph(name, removed_share):
    before, budget = GRAPH.adjacency.toarray(), round(0.1 * GRAPH.adjacency.nnz / 2)
    after = attacks.ATTACKS[name](GRAPH.adjacency, 0.1, np.random.default_rng(0)).toarray()
    assert (after == after.T).all()
    assert (set(after.ravel()), np.trace(after)) == ({0, 1}, 0)
    assert ((after != before).sum() // 2, (after < before).sum() // 2) == (
        budget,
        int(removed_share * budget),
    )


@pytest.mark.parametrize("name", attacks.ATTACKS)
@pytest.mark.parametrize("nodes", [2, 5])
def test_an_attack_ends_on_a_complete_graph(name, nodes):
    complete = undirected(*np.triu_indices(nodes, 1), nodes)
    assert attacks.ATTACKS[name](complete, 0.5, np.random.default_rng(0)).nnz <= complete.nnz


def test_random_edges_stay_inside_their_graph():
    trees = generated.trees()
    sources, targets = attacks.rnd(
        trees.union.adjacency, 0.5, np.random.default_rng(0), trees.owner
    ).nonzero()
    assert (trees.owner[sources] == trees.owner[targets]).all()


def test_influential_nodes_are_no_hubs_and_no_neighbours():
    chosen, degrees = (
        attacks.influential_nodes(GRAPH.adjacency, 10, np.random.default_rng(0)),
        GRAPH.adjacency.sum(axis=1),
    )
    assert (len(set(chosen)), GRAPH.adjacency[chosen][:, chosen].nnz) == (10, 0)
    assert degrees.mean() < degrees[chosen[0]] <= degrees[chosen].max() <= np.quantile(degrees, 0.9)


@pytest.mark.parametrize(("sparse_cost", "dense_nodes"), [(0, 0), (0, 300), (32, 0), (10**6, 0)])
def test_influential_nodes_are_the_greedy_cover_of_the_dense_walks(sparse_cost, dense_nodes, monkeypatch):
    monkeypatch.setattr(attacks, "DENSE_NODES", dense_nodes)
    monkeypatch.setattr(attacks, "SPARSE_COST", sparse_cost)
    adjacency = generated.communities(300, degree=14).adjacency
    looped = adjacency.toarray() + np.eye(300)
    degrees = looped.sum(axis=1)
    mass = np.linalg.matrix_power(looped / degrees[:, None], attacks.WALK)
    ends = mass >= np.sort(mass)[:, [-attacks.STRONGEST]]
    allowed, expected = degrees <= np.quantile(degrees, attacks.DEGREE_LIMIT), []
    while allowed.any():
        expected.append(node := np.where(allowed, ends.sum(axis=0), -1).argmax())
        ends, allowed = ends[~ends[:, node]], allowed & (looped[node] == 0)
    assert attacks.influential_nodes(adjacency, 300, np.random.default_rng(0)).tolist() == expected


@pytest.mark.parametrize(
    ("shape", "spare", "filtered"),
    [("random", 1.5, [True]), ("path", 1.5, [True]), ("random", 0.1, [True, False]), ("star", 1.5, [False])],
)
def test_the_filtered_spectrum_is_the_dense_one(shape, spare, filtered, monkeypatch):
    others, calls, eigsh = np.arange(1, 400), [], spectrum.linalg.eigsh
    adjacency = {
        "random": generated.communities(400, degree=20).adjacency,
        "path": undirected(others - 1, others, 400),
        "star": undirected(0 * others, others, 400),
    }[shape].astype(float)
    root = sparse.diags_array(adjacency.sum(axis=1) ** -0.5)
    matrix = (root @ adjacency @ root).tocsr()
    monkeypatch.setattr(spectrum, "FILTERED_FROM", 0)
    monkeypatch.setattr(spectrum, "SPARE", spare)
    monkeypatch.setattr(
        spectrum.linalg,
        "eigsh",
        lambda a, *k, **options: calls.append(a is not matrix) or eigsh(a, *k, **options),
    )
    values, vectors = spectrum.leading(matrix, 32, np.random.default_rng(0).normal(size=400))
    np.testing.assert_allclose(np.sort(values), np.linalg.eigvalsh(matrix.toarray())[-32:], atol=1e-9)
    np.testing.assert_allclose(matrix @ vectors, vectors * values, atol=1e-7)
    assert calls == filtered


def test_neas_estimate_is_the_eigenvalues_derivative():
    a, change = GRAPH.largest_component().adjacency.toarray().astype(float), 1e-6
    values, vectors = scipy.linalg.eigh(a, np.diag(a.sum(axis=1)))
    a[[3, 8], [8, 3]] += change
    moved = scipy.linalg.eigvalsh(a, np.diag(a.sum(axis=1)))
    estimate = attacks.shifted_spectrum(values, vectors, np.array([[3, 8]]), 1)[0]
    np.testing.assert_allclose((estimate - values)[-20:], (moved - values)[-20:] / change, atol=1e-6)


def test_cluster_scores_by_hand():
    points = np.array([[0.0], [2], [10], [14], [100], [100]])
    found = embedding.kmeans(points, 3, np.random.default_rng(0))
    assert embedding.dunn(points, found) == pytest.approx(3 * 11**2 / 4)
    assert embedding.nmi(found, np.array([5, 5, 1, 1, 0, 0])) == pytest.approx(1)
    assert embedding.nmi(found, np.array([0, 1, 0, 1, 0, 1])) == pytest.approx(0)
    assert embedding.nmi(np.array([0, 0, 1, 1]), np.arange(4)) == pytest.approx(2 / 3)
    assert (
        embedding.dunn(np.zeros((4, 1)), embedding.kmeans(np.zeros((4, 1)), 3, np.random.default_rng(0)))
        is None
    )

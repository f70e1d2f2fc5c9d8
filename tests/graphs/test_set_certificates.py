"""Certificates of whole graphs against brute force: every graph on the same few nodes."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lipnets import UserError
from lipnets.graphs import GraphClassifier
from lipnets.graphs.sets import certificate
from lipnets.models.ernn import FrozenERNN

CONFIG = {"task": "graphs", "graph": {"rows": "adjacency"}}
SHAPES = [(1, "relu"), (2, "relu"), (2, "weibull"), (2, "maxmin"), (3, "maxmin")]


def random_network(rng, inputs, depth, activation):
    sizes, weibull = [inputs, *[2] * (depth - 1), 3], activation == "weibull"
    weights = [np.float32(rng.normal(size=shape)) for shape in itertools.pairwise(sizes)]
    biases = [np.float32(rng.normal(size=size)) for size in sizes[1:]]
    terms = [np.float32([[1, 0.9], [4, 3], rng.normal(-3, 1, 2)]) for _ in range((depth - 1) * weibull)]
    return FrozenERNN(weights, biases, activation, (2.5 if weibull else 1,) * (depth - 1), terms)


def certified_and_true(seed, nodes, kinds, depth, activation):
    """For a few graphs, the flips that are certified, and the most that brute force finds harmless."""
    rng, pairs = np.random.default_rng(seed), list(itertools.combinations(range(nodes), 2))
    states = np.array(list(itertools.product(range(kinds + 1), repeat=len(pairs))))  # 0 is no edge
    matrices, (low, high) = np.zeros((len(states), nodes, nodes), int), np.transpose(pairs)
    matrices[:, low, high] = matrices[:, high, low] = states
    marks, network = rng.integers(2, size=nodes), random_network(rng, 2 * (1 + kinds), depth, activation)
    own = np.broadcast_to(np.eye(2)[marks], (len(states), nodes, 2))
    rows = np.concatenate([own, *((matrices == kind) @ own for kind in range(1, kinds + 1))], axis=2)
    sums = network(rows.reshape(-1, rows.shape[2])).reshape(len(states), nodes, 3).sum(axis=1)
    offset = rng.normal(size=3) * sums.std(axis=0) - sums.mean(axis=0)  # so that the classes compete
    winners, chosen = (sums + offset).argmax(axis=1), rng.choice(len(states), 6)

    names = {"node_labels": ("0", "1"), "edge_labels": ("1", "2")[:kinds]}
    model = GraphClassifier(network, CONFIG, (), ("a", "b", "c"), offset=tuple(offset), **names)
    graphs, labelled = list(matrices[chosen]), [dict(zip(pairs, states[i], strict=True)) for i in chosen]
    parts = {"node_labels": [marks] * 6, "edge_labels": [{p: k for p, k in e.items() if k} for e in labelled]}
    np.testing.assert_allclose(model.logits(graphs, **parts), (sums + offset)[chosen], atol=1e-9)
    true = []
    for graph in chosen:
        others = states[winners != winners[graph]]
        # Another label on an edge takes a removal and an addition.
        distances = ((others != states[graph]) * (1 + (others * states[graph] > 0))).sum(axis=1)
        true.append(distances.min(initial=certificate.MOST_FLIPS + 1) - 1)
    return model.flips(graphs, **parts), np.array(true)


@settings(max_examples=40)
@given(
    st.integers(0, 2**32 - 1),
    st.sampled_from([(5, 1), (4, 2)]),
    st.sampled_from(SHAPES),
    st.sampled_from([0, 1, 2, 5]),
)
def test_no_graph_within_the_certified_flips_has_another_class(seed, size, shape, enumerated):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(certificate, "MOST_ENUMERATED", enumerated)  # the Lipschitz bound does the rest
        certified, true = certified_and_true(seed, *size, *shape)
    assert (certified <= true).all()


def test_many_certificates_are_the_best_possible():
    certified, true = np.hstack([certified_and_true(seed, 5, 1, 2, "relu") for seed in range(8)])
    robust = (true > 0) & (true < 10)
    assert robust.sum() >= 10
    assert (certified == true)[robust].mean() > 0.3


@given(st.integers(0, 2**32 - 1), st.integers(1, 3))
def test_the_knapsack_finds_the_worst_share_of_the_moves(seed, flips):
    losses = np.random.default_rng(seed).random((4, flips + 1, 2)).cumsum(axis=1)
    losses -= losses[:, :1]
    shares = (s for s in itertools.product(range(flips + 1), repeat=4) if sum(s) <= 2 * flips)
    worst = np.max([losses[range(4), share].sum(axis=0) for share in shares], axis=0)
    np.testing.assert_allclose(certificate.worst_share(losses, flips), worst)


def edge_counter(**fields):
    """The logits are the number of edges and of nodes."""
    network = FrozenERNN((np.float32([[0, 1], [0.5, 0]]),), (np.float32([0, 0]),), "relu", (), ())
    return GraphClassifier(network, CONFIG, (), ("dense", "sparse")).replace(**fields)


@pytest.mark.parametrize("dense_entries", [0, certificate.DENSE_ENTRIES])
def test_a_tie_is_never_certified(dense_entries, monkeypatch):
    monkeypatch.setattr(certificate, "DENSE_ENTRIES", dense_entries)
    graphs = [1 - np.eye(3), np.eye(4, k=1), np.zeros((3, 3)), 1 - np.eye(8)]
    assert edge_counter().flips(graphs).tolist() == [-1, 0, 2, 19]


def test_diffused_rows_get_no_certificate():
    network = FrozenERNN((np.ones((3, 2), np.float32),), (np.float32([0, 1]),), "relu", (), ())
    model = edge_counter(network=network, config={"graph": {"rows": "diffused"}})
    assert model.predict([1 - np.eye(3)]) == ["sparse"]
    with pytest.raises(UserError, match=r"needs graph.rows=adjacency"):
        model.certify([1 - np.eye(3)])

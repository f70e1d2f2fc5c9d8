"""Flip certificates against brute force."""

import dataclasses
import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lipnets import UserError, config
from lipnets.graphs import Graph, GraphModel, certificates
from lipnets.graphs.graph import undirected
from lipnets.graphs.node_attacks import against_rows
from lipnets.models.ernn import FrozenERNN

NODES = 9
ROWS = np.array(list(itertools.product((0.0, 1.0), repeat=NODES)))
APART = np.abs(ROWS[:, None] - ROWS[None]).sum(axis=2)
CONFIG = config.load("ernn_certified").to_dict()


def random_model(seed, depth, activation):
    """Weights of any norm, aligned enough that the bound is often reached."""
    rng, sizes = np.random.default_rng(seed), [NODES, *[2] * (depth - 1), 3]
    weights = [
        np.float32(np.outer(rng.choice([-1, 1], a), rng.normal(size=b)) + 0.1 * rng.normal(size=(a, b)))
        for a, b in itertools.pairwise(sizes)
    ]
    biases = [np.float32(rng.normal(size=size)) for size in sizes[1:]]
    weibull = activation == "weibull"
    terms = [np.float32([[1, 0.9], [4, 3], rng.normal(-3, 1, 2)]) for _ in range((depth - 1) * weibull)]
    return GraphModel(
        FrozenERNN(weights, biases, activation, (2.5 if weibull else 1,) * (depth - 1), terms), CONFIG
    )


def truly_survived(model):
    """For every possible row, one less than its distance to a row with another winner."""
    winners = model.outputs(ROWS).argmax(axis=1)
    return np.where(winners[:, None] != winners[None], APART, NODES + 1).min(axis=1) - 1


@pytest.mark.parametrize("activation", ["weibull", "relu", "maxmin"])
@given(seed=st.integers(0, 2**32 - 1), depth=st.integers(1, 3))
def test_no_set_of_flips_breaks_a_certificate(activation, seed, depth):
    model = random_model(seed, depth, activation)
    assert (model.flips(ROWS) <= truly_survived(model)).all()


def test_brute_force_notices_a_bound_that_is_too_small(monkeypatch):
    monkeypatch.setattr(certificates, "NORM_SLACK", 0.6)
    models = [random_model(seed, 2, "weibull") for seed in range(10)]
    assert any((model.flips(ROWS) > truly_survived(model)).any() for model in models)


def test_a_vote_is_certified_exactly_and_a_tie_never():
    votes = np.float32(np.outer(np.ones(NODES), [1, -1]))
    for threshold, expected in ((4.5, [4, 3, 2, 1, 0, 0, 1, 2, 3, 4]), (4, [3, 2, 1, 0, -1, 0, 1, 2, 3, 4])):
        network = FrozenERNN((votes,), (np.float32([-threshold, threshold]),), "relu", (), ())
        assert GraphModel(network, CONFIG).flips(np.tri(NODES + 1, NODES, -1)).tolist() == expected


@pytest.mark.parametrize(
    "change",
    [
        {"graph.rows": "diffused"},
        {"ernn.constraint": "inf"},
        {"ernn.constraint": "none"},
        {"graph.attributes": True},
        {"task": "embedding"},
    ],
)
def test_other_models_are_refused(change):
    model = dataclasses.replace(
        random_model(0, 2, "relu"), config=config.load("ernn_certified", change).to_dict()
    )
    with pytest.raises(UserError, match=f"cannot be certified: {next(iter(change))}"):
        model.flips(ROWS)


def test_several_labels_and_other_rows_are_refused():
    model = random_model(0, 2, "relu")
    with pytest.raises(UserError, match="several labels"):
        dataclasses.replace(model, multilabel=True).flips(ROWS)
    with pytest.raises(UserError, match="0 and 1"):
        model.flips(ROWS / 2)
    with pytest.raises(UserError, match="rows of 9 entries"):
        model.flips(ROWS[:, 1:])


@pytest.mark.parametrize(("depth", "activation"), [(1, "relu"), (2, "weibull"), (3, "maxmin")])
def test_the_attack_is_real_and_mostly_as_short_as_brute_force(depth, activation):
    shortest = []
    for seed in range(8):
        model = random_model(seed, depth, activation).replace(node_ids=tuple("abcdefghi"))
        graph = Graph(
            undirected(*np.random.default_rng(seed).integers(NODES, size=(2, 12)), NODES), model.node_ids
        )
        rows, found = (
            graph.adjacency.toarray() + np.eye(NODES),
            against_rows(model.network, graph, np.arange(NODES), 8),
        )
        for node, row in enumerate(rows):
            others = ROWS[
                (ROWS[:, node] == 1) & (model.outputs(ROWS).argmax(axis=1) != model.outputs([row]).argmax())
            ]
            if len(others):
                shortest.append(node in found and found[node].flips == np.abs(others - row).sum(axis=1).min())
            if change := found.get(node):
                row[change.added] += 1
                row[change.removed] -= 1
                assert (others == row).all(axis=1).any()
    assert np.mean(shortest) > 0.7

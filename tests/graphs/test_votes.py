"""Certificates of vote models against brute force: every graph on five nodes, and every corner of a box."""

import dataclasses
import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse, special

import lipnets
from lipnets import UserError
from lipnets.graphs import Graph, VoteModel, teacher, votes
from lipnets.models.ernn import FrozenERNN

NODES, CLASSES = 5, ("a", "b", "c")
PAIRS = np.array(list(itertools.combinations(range(NODES), 2)))
EDGE_SETS = np.array(list(itertools.product((0, 1), repeat=len(PAIRS))))
GRAPHS = np.zeros((len(EDGE_SETS), NODES, NODES))
GRAPHS[:, PAIRS[:, 0], PAIRS[:, 1]] = GRAPHS[:, PAIRS[:, 1], PAIRS[:, 0]] = EDGE_SETS
CORNERS = np.array(list(itertools.product((-1, 0, 1), repeat=2)))
SEEDS = st.integers(0, 2**32 - 1)


def random_case(seed, depth=1, activation="relu"):
    rng, sizes = np.random.default_rng(seed), [2, *[2] * (depth - 1), 3]
    weights = [np.float32(rng.normal(size=shape)) for shape in itertools.pairwise(sizes)]
    biases = [np.float32(0.3 * rng.normal(size=size)) for size in sizes[1:]]
    weibull = activation == "weibull"
    terms = [np.float32([[1, 0.9], [4, 3], rng.normal(-3, 1, 2)]) for _ in range((depth - 1) * weibull)]
    network = FrozenERNN(weights, biases, activation, (2.5 if weibull else 1,) * (depth - 1), terms)
    model = VoteModel(
        network, {}, CLASSES, own_vote=rng.choice([0, 1, 1.5, 3]), sharpness=rng.choice([1, 50])
    )
    return model, rng.integers(len(GRAPHS)), np.float32(rng.normal(size=(NODES, 2)))


def all_winners(model, x):
    """[graphs, nodes], from the model itself on the disjoint union of every graph."""
    union = sparse.block_diag(GRAPHS, format="csr")
    return model.outputs(union, attributes=np.tile(x, (len(GRAPHS), 1))).argmax(axis=1).reshape(-1, NODES)


def truly_survived(model, graph, x):
    """One less than the fewest flips, anywhere in the graph, that change each node's class."""
    winners, apart = all_winners(model, x), np.abs(EDGE_SETS - EDGE_SETS[graph]).sum(axis=1)
    return np.where(winners != winners[graph], apart[:, None], 99).min(axis=0) - 1


def truly_survived_with(model, graph, x, eps):
    """The same, while each node's attributes take any of nine places in their box. Plain NumPy."""
    scores = model.network((x[:, None] + eps * CORNERS).reshape(-1, 2)).reshape(NODES, len(CORNERS), -1)
    own = model.own_vote * special.softmax(model.sharpness * scores, axis=2)
    winners, found = model.outputs(GRAPHS[graph], attributes=x).argmax(axis=1), np.full(NODES, 99)
    for node in range(NODES):
        others = np.delete(np.arange(NODES), node)
        # Each other node is no neighbour (-1), or one that votes for a class that it can reach.
        for cast in itertools.product(*([-1, *set(scores[other].argmax(axis=1))] for other in others)):
            cast = np.array(cast)
            logits = own[node] + np.bincount(cast[cast >= 0], minlength=3)
            if (logits.argmax(axis=1) != winners[node]).any():
                found[node] = min(found[node], np.abs((cast >= 0) - GRAPHS[graph, node, others]).sum() - 1)
    return found


@settings(max_examples=15)
@given(seed=SEEDS)
def test_no_set_of_flips_anywhere_breaks_a_certificate_and_the_attack_is_optimal(seed):
    model, graph, x = random_case(seed)
    truth = truly_survived(model, graph, x)
    assert (model.flips(GRAPHS[graph], attributes=x) <= truth).all()
    found = model.attack(GRAPHS[graph], attributes=x, flips=NODES)
    assert {node: change.flips - 1 for node, change in found.items()} == {
        node: flips for node, flips in enumerate(truth) if flips < NODES
    }


@pytest.mark.parametrize(("depth", "activation"), [(1, "relu"), (2, "weibull"), (2, "maxmin"), (3, "relu")])
@settings(max_examples=25)
@given(seed=SEEDS, eps=st.sampled_from([0.01, 0.1, 0.5]))
def test_flips_and_attributes_together_break_no_certificate(depth, activation, seed, eps):
    model, graph, x = random_case(seed, depth, activation)
    flips = model.flips(GRAPHS[graph], attributes=x, eps=eps)
    assert (flips <= truly_survived_with(model, graph, x, eps)).all()


@pytest.mark.parametrize("fault", [{"NORM_SLACK": 0.5}, {"SUM_SLACK": -0.1}])
def test_brute_force_notices_a_bound_that_is_too_small(fault, monkeypatch):
    monkeypatch.setattr(votes, *next(iter(fault.items())))
    cases = map(random_case, range(40))
    assert any(
        (m.flips(GRAPHS[g], attributes=x, eps=0.3) > truly_survived_with(m, g, x, 0.3)).any()
        for m, g, x in cases
    )


@settings(max_examples=10)
@given(seed=SEEDS, depth=st.integers(1, 2))
def test_an_attack_does_what_it_says_within_its_budget(seed, depth):
    model, graph, x = random_case(seed, depth)
    before = model.certify(GRAPHS[graph], attributes=x, eps=0.4)
    for node, change in model.attack(GRAPHS[graph], attributes=x, flips=2, eps=0.4).items():
        edges = GRAPHS[graph].copy()
        assert not edges[node, change.added].any()
        assert edges[node, change.removed].all()
        for end in change.added + change.removed:
            edges[node, end] = edges[end, node] = 1 - edges[node, end]
        assert before.flips[node] < change.flips <= 2
        assert np.abs(change.shift).max() <= 0.4
        assert model.predict(edges, attributes=x + change.shift)[node] == change.prediction
        assert change.prediction != before.predicted[node]


def sign_model(threshold=0.0, **fields):
    return VoteModel(
        teacher.linear(np.array([[-1, 1]]), np.array([threshold, -threshold])), {}, (0, 1), **fields
    )


STAR = np.array([[0, 0, 0], [1, 2, 3]])


def test_a_tie_is_never_certified():
    x = [1, 1, 1, 1]
    assert sign_model(own_vote=0).flips(STAR, attributes=x).tolist() == [2, 0, 0, 0]
    assert sign_model(own_vote=1, sharpness=1000).flips(STAR, attributes=x).tolist() == [3, 1, 1, 1]
    assert sign_model(own_vote=0).flips(STAR[:, :2], attributes=[1, 1, -1, 1]).tolist() == [-1, 0, 0, -1]
    # A neighbour whose own scores tie may vote either way.
    assert sign_model(own_vote=0).flips(STAR, attributes=[1, 1, 1, 0])[0] == 0


def test_the_rounding_of_changed_attributes_is_covered():
    """1000 + 0.6 ulp is within eps of 1000, and is rounded to the threshold, where the first class wins."""
    ulp = float(np.spacing(np.float32(1000)))
    model, edges = sign_model(1000, own_vote=0), np.array([[0], [1]])
    x, eps = np.full(2, 1000 + ulp), 0.6 * ulp
    assert model.predict(edges, attributes=x) == {0: 1, 1: 1}
    assert model.predict(edges, attributes=x - eps) == {0: 0, 1: 0}
    assert model.flips(edges, attributes=x).tolist() == [0, 0]
    assert model.flips(edges, attributes=x, eps=eps).tolist() == [-1, -1]


def test_weights_and_loops_of_a_hand_made_graph_count_as_plain_edges():
    heavy = sparse.csr_array(np.array([[5.0, 9], [0, 0]]))
    graph = Graph(heavy, ("a", "b"), attributes=sparse.csr_array(np.ones((2, 1))))
    assert sign_model(own_vote=0).outputs(graph).tolist() == [[0, 1], [0, 1]]


def test_the_controls_are_memorising_and_ignoring_the_graph():
    """Node 0's attribute misleads, and its neighbours put it right."""
    x, labels = [-1, 1, 1, 1, -1, -1], [1, 1, 1, 1, 0, 0]
    model = sign_model(own_vote=1.5, edges_trained=False)
    report = model.certify(STAR, labels, attributes=x).report
    assert (report["clean_accuracy"], report["unseen_examples"], report["covers_poisoning"]) == (1, 6, True)
    assert report["certified_accuracy"] == 3 / 6
    assert report["graph_free_accuracy"] == report["memorised_accuracy"] == 5 / 6
    seen = dataclasses.replace(model, node_ids=("0",), edges_trained=True)
    report = seen.certify(STAR, labels, attributes=x).report
    assert (report["graph_free_accuracy"], report["memorised_accuracy"]) == (4 / 6, 4 / 6)
    assert "(poisoning) are not covered" in " ".join(report["covers"])
    assert "saw 1 of these 6" in report["covers"][-1]
    assert model.certify(STAR, labels, attributes=x, eps=2).report["graph_free_accuracy"] == 4 / 6


def test_a_wrong_prediction_is_not_certified_against_its_label():
    found = sign_model().certify(STAR, {0: 0, 1: 1}, attributes=[1, 1, 1, 1])
    assert found.certified == {0: False, 1: True, 2: True, 3: True}
    assert (found.report["examples"], found.report["clean_accuracy"]) == (2, 0.5)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"flips": -1}, "whole number"),
        ({"flips": 1.5}, "whole number"),
        ({"eps": -0.1}, "at least 0"),
        ({"eps": np.nan}, "finite"),
        ({"attributes": None}, "reads 1 attributes.*none"),
        ({"attributes": np.ones((4, 2))}, "reads 1 attributes.*2"),
        ({"attributes": [1, 1, 1, np.inf]}, "NaN or infinite"),
        ({"labels": {0: 7}}, "'7'"),
    ],
)
def test_bad_arguments_are_refused(arguments, cause):
    with pytest.raises(UserError, match=cause):
        sign_model().certify(STAR, **{"attributes": [1, 1, 1, 1]} | arguments)


def test_a_network_whose_slopes_or_weights_cannot_be_trusted_is_refused():
    model, _, x = random_case(0, 2)
    for change in ({"slopes": (0.1,)}, {"biases": (np.float32([np.nan, 0]), model.network.biases[1])}):
        network = dataclasses.replace(model.network, **change)
        with pytest.raises(UserError, match="cannot be certified"):
            dataclasses.replace(model, network=network).flips(GRAPHS[0], attributes=x)


def test_a_saved_model_is_the_same_model(tmp_path):
    model, graph, x = random_case(1, 2, "weibull")
    model = dataclasses.replace(model, control=random_case(2)[0].network, classes=(5, "b", -1))
    model.save(tmp_path / "votes.npz")
    again, labels = lipnets.load(tmp_path / "votes.npz"), [5, "b", 5, "b", 5]
    assert again.certify(GRAPHS[graph], labels, attributes=x) == model.certify(
        GRAPHS[graph], labels, attributes=x
    )
    assert again.probabilities(GRAPHS[graph], attributes=x) == model.probabilities(
        GRAPHS[graph], attributes=x
    )


def test_scaling_folds_into_the_first_layer():
    rng = np.random.default_rng(0)
    x = np.c_[rng.normal(2000, 5, 50), rng.random(50) < 0.1, np.full(50, 7), rng.normal(0, 1e-4, 50)]
    x, network = sparse.csr_array(np.float32(x)), teacher.linear(rng.normal(size=(4, 3)), rng.normal(size=3))
    scaling = teacher.Scaling(x)
    assert np.square(scaling(x).toarray()).sum(axis=1).mean() == pytest.approx(1)
    assert scaling(x)[:, [1, 2]].nnz == x[:, [1]].nnz
    np.testing.assert_allclose(scaling.folded(network)(x), network(scaling(x)), atol=1e-4)


def test_labels_spread_to_their_own_components_only():
    edges = lipnets.graphs.graph.undirected(np.array([0, 1, 3, 5]), np.array([1, 2, 4, 6]), 7)
    assert teacher.spread_labels(edges, np.array([0, 4]), np.eye(2), None, 0.1).tolist() == [
        0,
        0,
        0,
        1,
        1,
        -1,
        -1,
    ]

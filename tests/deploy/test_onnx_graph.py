"""What the graph for services computes, and that its radius is a certificate."""

import itertools
import math
from fractions import Fraction

import numpy as np
import onnx.reference
import oracles
import pytest
from families import family_oracles  # noqa: F401
from onnx_networks import broken_by_search, network, runner, toward

from lipnets import InputSpec, layers, models
from lipnets.images.onnx_export import for_services, forms, radius, self_check
from lipnets.images.onnx_export import network as walk
from lipnets.io.onnx import builder, runtime
from lipnets.io.onnx.builder import Builder
from lipnets.layers import Activation, Average, Concat, Dense, Residual, SortConv, SortDense, Tanh

IMAGE = InputSpec((4, 4, 2), mean=(0.4, 0.6), std=0.3)
FREE = InputSpec((5,), (-math.inf, math.inf))
ACTIVATIONS = ("identity", "abs", "relu", "tanh", "spline")
SINGLE = [
    *((Activation(name), (5,)) for name in ACTIVATIONS),
    *((layers.GeneralSortDense(features=3, activation=name), (5,)) for name in ("abs", "tanh", "spline")),
    (layers.AveragePool(2), (4, 2, 3)),
    (layers.Bias(), (2, 2, 3)),
    (Dense(3), (150,)),
    (layers.GroupSort(3), (2, 1, 6)),
    (layers.LinearHead(3), (3200,)),
    (layers.LipschitzDense(3), (7,)),
    (layers.MeanShift(), (5,)),
    (layers.Negate(), (5,)),
    (layers.Normalize((0.1, 0.7), 0.3), (2, 1, 2)),
    (SortConv(3, 0.3, 4, kernel=3, stride=2, padding=1), (4, 5, 2)),
    (SortConv(3, kernel=2), (4, 2)),
    (SortDense(3), (7,)),
    (SortDense(3, 0.6, 4), (7,)),
    (layers.SparseSort(3, 0.5, fan_in=3), (7,)),
    (layers.SparseSortConv(3, kernel=2, fan_in=3), (3, 3, 2)),
    (Tanh(), (5,)),
    (layers.Threshold(), (2, 1, 3)),
    (layers.Weibull(2.0), (5,)),
]


def head(classes=3):
    return [Dense(6), Tanh(), Dense(classes)]


# Lists of layers are made anew for each use, since Flax adopts them.
NETWORKS = {
    **{
        name: lambda name=name: models.create(
            name, 3, IMAGE, width=8, depth=2, head_width=70, kernel=3, stride=1
        )
        for name in models.MODELS
    },
    "signal": lambda: [SortConv(3, kernel=(3,), padding=1), SortConv(2, kernel=2, stride=2), SortDense(3)],
    "sparse": lambda: models.ConvSortNetMLP(
        3, 7, 2, head_width=4, kernel=3, stride=1, fan_in=4, inputs=IMAGE
    ),
    "ensemble": lambda: [Average([[SortDense(3, 0.3)], [SortDense(5), layers.LipschitzDense(3)]])],
    "ensemble of heads": lambda: [Average([[SortDense(5), *head()], [SortDense(3)], head()])],
    "nested": lambda: [
        Concat([[], SortConv(3, kernel=(3, 1), padding=(1, 0))]),
        layers.AveragePool(2),
        Residual([layers.Bias(), Activation("abs")], 0.3),
        SortDense(3, 0.3),
    ],
    "after a head": lambda: [
        Dense(4),
        Concat([layers.GroupSort(2), [layers.Negate(), Activation("relu")], SortDense(2)]),
        Residual(layers.Weibull()),
        layers.LipschitzDense(3),
        layers.Bias(),
    ],
}
QUICK = ("sortnet_mlp", "sortnet_linear", "signal", "ensemble of heads", "nested", "after a head")


def images(count=24):
    return np.random.default_rng(1).random((count, *IMAGE.shape), np.float32)


def test_every_certifiable_layer_has_a_form_and_a_test():
    ours = set(layers.LAYERS.values())
    assert ours == {*forms.FORMS, *walk.JOINS}
    assert ours == {*(type(layer) for layer, _ in SINGLE), *walk.JOINS}


@pytest.mark.parametrize(("layer", "shape"), SINGLE, ids=[type(layer).__name__ for layer, _ in SINGLE])
def test_a_form_errs_by_no_more_than_it_states(layer, shape):
    for seed, (scale, input_scale) in enumerate([(1, 1), (30, 1e-3), (1e-3, 1e4), (1e-39, 1e-39)]):
        tail = [SortDense(2)]  # a classifier needs logits
        bound = network([layer.clone(), *tail], shape, seed, scale).prover.layers[0]
        x = np.float32(input_scale * np.random.default_rng(seed).normal(size=(3, *shape)))
        path = []

        def traced(tensor):
            path[:], end = walk.trace([bound], walk.Activation(tensor, shape))  # noqa: B023
            return end.value

        for example, y in zip(x, self_check.evaluate(traced, x.reshape(3, -1)), strict=True):
            size, allowed, exact = float(np.abs(example).max()), 0, oracles.exact_layer(bound, example)
            for step in path:
                relative, fixed = radius.errors(step.form, step.after.gain)
                allowed = step.form.lipschitz * allowed + relative * size + fixed
                size = step.form.lipschitz * size + step.form.offset
            assert exact.shape == path[-1].after.shape
            assert abs(exact).max() <= size * (1 + 1e-6) + 1e-30
            assert abs(oracles.rational(y) - exact.ravel()).max() <= Fraction(allowed)


@pytest.mark.parametrize(
    "name", [name if name in QUICK else pytest.param(name, marks=pytest.mark.slow) for name in NETWORKS]
)
def test_the_graph_agrees_with_the_classifier_and_no_search_breaks_its_radius(name):
    classifier, x = network(NETWORKS[name](), IMAGE), images()
    run = runner(classifier)
    logits, found = run(x)
    np.testing.assert_allclose(logits, classifier.logits(x), atol=1e-4)
    assert (found > 0).mean() > 0.8
    assert not broken_by_search(run, x, found).any()
    if name in ("sortnet", "sortnet_mlp", "maxmin", "ensemble"):
        ours = classifier.radius(x, "margin")
        assert (found <= ours * 1.002).all()
        assert (found >= ours * 0.99 - 2e-5).all()


@pytest.mark.parametrize(("fan_in", "rho", "k"), [(9, 0.0, 10), (5, 0.9, 10), (37, 0.9, 10), (100, 0.9, 16)])
def test_a_wide_sparse_layer_picks_the_largest_distances_without_top_k(fan_in, rho, k, monkeypatch):
    monkeypatch.setattr(forms, "ENTRIES", 70 * fan_in)  # two blocks of neurons
    layer = layers.SparseSort(2 * forms.WIDE + 3, rho, k, fan_in=fan_in)
    bound = network([layer, SortDense(2)], (100,)).prover.layers[0]
    x, kinds = np.random.default_rng(0).normal(size=(3, 100)).astype(np.float32), set()

    def traced(tensor):
        y = walk.trace([bound], walk.Activation(tensor, (100,)))[1].value
        kinds.update(tensor.graph.kinds)
        return y

    falling = -np.sort(-np.abs(x[:, np.asarray(bound.wiring())] - forms.stored(bound, "weight")))[..., :k]
    weights = rho ** np.arange(falling.shape[-1])
    np.testing.assert_allclose(self_check.evaluate(traced, x), falling @ weights / weights.sum(), rtol=1e-6)
    assert "TopK" not in kinds


def tight(kind):
    """Networks of two inputs on which the radius is the true one, but for rounding."""
    offset = [layers.Normalize((0.3, 0.3), 0.7), layers.Bias()]
    shift = {"bias": np.full(2, 1000.3, np.float32)}
    difference = {"weight": np.float32([[1.3, -1.3], [-0.9, 0.9]]), "bias": np.zeros(2, np.float32)}
    distances = {"weight": np.float32([[-77.7, 1000], [1000, -77.7]])}
    tail, params = {
        "sort": ([SortDense(2)], {"layers_2": distances}),
        "dense": ([Dense(2)], {"layers_2": difference}),
        "tanh": ([Dense(2), Tanh(), Dense(2)], {"layers_2": difference, "layers_4": difference}),
        "box to ball": (
            [Dense(2), SortDense(2)],
            {"layers_2": difference | {"weight": np.eye(2)}, "layers_3": distances},
        ),
    }[kind]
    made = network([*offset, *tail], (2,))
    return made.replace(variables={"params": {"scale": 1.0, "layers_1": shift, **params}})


def broken_corners(classifier, x):
    """How many certified corners tie or lose, in rationals and in three float32 evaluations."""
    reference = onnx.reference.ReferenceEvaluator(for_services.build(classifier)[0])
    runs = [runner(classifier), runner(classifier, False), lambda x: reference.run(None, {"x": x})]
    broken, (logits, found) = 0, runs[0](x)
    labels, kept = logits.argmax(axis=1), np.flatnonzero(found > 0)
    for signs in itertools.product((-1, 1), repeat=2):
        outputs = [run(toward(x, found[:, None].astype(float) * signs))[0] for run in runs]
        broken += sum((y[kept, labels[kept]] <= y[kept, 1 - labels[kept]]).sum() for y in outputs)
        for i in kept[:8]:
            y = oracles.rational(x[i]) + Fraction(float(found[i])) * np.array(signs)
            for layer in classifier.prover.layers:
                y = oracles.exact_layer(layer, y)
            broken += y[labels[i]] <= y[1 - labels[i]]
    return broken, found


@pytest.mark.parametrize("kind", ["sort", "dense", "tanh", "box to ball"])
def test_the_radius_is_nearly_the_true_one_and_only_its_allowance_keeps_it_sound(kind, monkeypatch):
    classifier, x = tight(kind), np.random.default_rng(0).uniform(0.45, 0.55, (200, 2)).astype(np.float32)
    broken, found = broken_corners(classifier, x)
    assert broken == 0
    assert (found >= np.abs(x[:, 0] - x[:, 1]) / 2 - 0.01).all()
    monkeypatch.setattr(radius, "UNIT", 0.0)
    assert broken_corners(classifier, x)[0] > 0


@pytest.mark.parametrize("tail", [lambda: [SortDense(3, 0.3)], lambda: [SortDense(4), *head()]])
def test_an_input_that_is_not_finite_huge_or_out_of_range_proves_nothing(tail):
    x = np.random.default_rng(0).random((9, 5), np.float32)
    spoilt = x.copy()
    spoilt[np.arange(7), [0, 4, 2, 1, 3, 0, 4]] = np.nan, np.nan, np.inf, -np.inf, 3e38, 1.0000001, -1e-30
    for spec, refused in ((InputSpec((5,)), 7), (FREE, 5)):
        run = runner(network(tail(), spec))
        (logits, found), (clean_logits, clean) = run(spoilt), run(x)
        assert (found > 0).tolist() == [False] * refused + [True] * (9 - refused)
        assert not found[:refused].any()
        assert np.isnan(logits).all(axis=1).tolist() == [True] * 5 + [False] * 4
        assert np.array_equal(found[7:], clean[7:])
        assert np.array_equal(logits[7:], clean_logits[7:])


def test_a_tie_proves_nothing_and_a_constant_answer_the_whole_range():
    for tail in ([layers.LipschitzDense(2)], [Dense(2)]):
        made = network(tail, (3,), scale=0)
        assert runner(made)([[0.5] * 3])[1] == 0
        made.variables["params"]["layers_0"]["bias"] = np.float32([0, 1])
        assert 0.999 < runner(made)([[0.5] * 3])[1] <= 1


@pytest.mark.parametrize("name", ["signal", "sparse", "general_sortnet"])
def test_blocks_of_neurons_and_of_examples_change_nothing(name, monkeypatch):
    classifier, x = network(NETWORKS[name](), IMAGE), images(11)
    whole = runner(classifier)(x)
    for neurons, examples in ((1, 1), (70, 1000)):
        monkeypatch.setattr(forms, "ENTRIES", neurons)
        monkeypatch.setattr(for_services, "ENTRIES", examples)
        run = runner(classifier)
        for count in (0, 1, 11):
            logits, found = run(x[:count])
            assert (logits.shape, found.shape) == ((count, 3), (count,))
            np.testing.assert_allclose(logits, whole[0][:count], atol=1e-5)
            np.testing.assert_allclose(found, whole[1][:count], rtol=2e-3, atol=1e-6)


def test_weights_at_which_float32_could_overflow_are_refused():
    with pytest.raises(ValueError, match="could overflow"):
        for_services.build(network([Dense(3), Dense(3), Dense(2)], (3,), scale=1e11))


@pytest.mark.slow
@pytest.mark.parametrize("kind", self_check.FUNCTIONS)
def test_the_runtime_s_functions_are_as_exact_as_assumed(kind):
    """Tanh on every float32 from 2**-8 to 16, of both signs; the others on every 16th of their range."""
    exact, magnitude, _ = self_check.FUNCTIONS[kind]
    spans = {"Tanh": [(2**-8, 16, 1), (-(2**-8), -16, 1), (1e-45, 3e38, 499)], "Log": [(1, 3e38, 16)]}
    spans["Exp"] = [(1e-9, 16, 16), (-1e-9, -1e8, 16)]
    graph, worst = Builder(), 0.0
    model = graph.model({"x": ["n"]}, {"y": ["n"]}, [walk.Tensor(graph, "x").op(kind)], builder.OPSET)
    session = runtime.session(model.SerializeToString())
    for first, last, stride in spans[kind]:
        start, stop = np.float32([first, last]).view(np.uint32).tolist()
        for begin in range(start, stop, stride << 16):
            x = np.arange(begin, min(stop, begin + (stride << 16)), stride, np.uint32).view(np.float32)
            y = exact(x.astype(float))
            worst = np.maximum(
                worst, (np.abs(session.run(None, {"x": x})[0] - y) / (magnitude(y) + 2.0**-76)).max()
            )
    print(kind, worst * 2**24)
    assert worst <= forms.FUNCTION_STEPS * 2.0**-24

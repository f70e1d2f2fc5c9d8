import jax
import numpy as np
import pytest
from soundness import random_variables

import lipnets
from lipnets import Classifier, InputSpec, UserError, cli, layers, models
from lipnets.layers.sparse import SparseLayer

SPEC = InputSpec((4, 4, 1))
X = np.random.default_rng(0).random((20, *SPEC.shape), np.float32)


def decided_by_three(model, seed=0):
    """Three weights of each sort neuron lie so far out that no other input can win."""
    rng = np.random.default_rng(seed)
    variables = random_variables(model, SPEC.shape, rng, 0.1)
    variables["params"]["scale"] = 1.0
    for path, w in jax.tree.leaves_with_path(variables["params"]):
        if path[-1].key == "weight":
            for row in w:
                row[rng.permutation(len(row))[:3]] -= 30
    if "batch_stats" in variables:
        variables |= model.apply(variables, X, calibrate=True, mutable="batch_stats")[1]
    return Classifier(model, variables, SPEC)


def nested():
    block = layers.Residual([layers.SortDense(6, 0.3, k=3), layers.MeanShift()])
    first = layers.Concat([[layers.SortDense(3), layers.MeanShift()] for _ in range(2)])
    return layers.Sequential([first, block, layers.Average([layers.SortDense(2)])])


@pytest.mark.parametrize(
    ("model", "sparse_layers"),
    [
        (models.SortNet(5, width=5, depth=3, k=3, inputs=SPEC), 2),
        (models.ConvSortNetMLP(2, width=3, depth=2, k=3, head_width=3, kernel=3, stride=1, inputs=SPEC), 1),
        (models.DistanceNet(2, width=5, depth=2), 1),
        (nested(), 3),
    ],
)
def test_inputs_that_never_win_are_cut_without_a_change(model, sparse_layers, tmp_path):
    dense = decided_by_three(model)
    lipnets.compress(dense, X, fan_in=3, verbose=False).save(tmp_path / "m.npz")
    sparse = lipnets.load(tmp_path / "m.npz")
    inside = list(layers.sequence.descendants(sparse.model.bind(sparse.variables)))
    assert sum(isinstance(layer, SparseLayer) for layer in inside) == sparse_layers
    np.testing.assert_allclose(sparse.logits(X), dense.logits(X), rtol=1e-5, atol=1e-4)


def test_a_sparse_model_can_be_cut_again_and_is_certified_as_itself(capsys):
    dense = decided_by_three(models.SortNet(2, width=5, depth=2, k=1, inputs=SPEC))
    twice = lipnets.compress(lipnets.compress(dense, X, 8, verbose=False), X, 1, eps=0.01)
    once = lipnets.compress(dense, X, 1, verbose=False)
    assert np.array_equal(*(model.variables["constants"]["layers_1"]["index"] for model in (once, twice)))
    assert "predictions certified at eps 0.01" in capsys.readouterr().out
    lower, upper = twice.bounds(X, 0)
    assert ((lower <= twice.logits(X)) & (twice.logits(X) <= upper)).all()
    assert ((dense.logits(X) < lower) | (upper < dense.logits(X))).any()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fan_in": 0}, "whole number from 1"),
        ({"fan_in": 16}, "more than 16 inputs"),
        ({"epochs": 1, "eps": 0.1}, "a label for every example"),
        ({"images": X[:0]}, "needs examples"),
        ({"classifier": lipnets.testing.smallest_entry(2), "images": [[0, 1]]}, "this model has none"),
        ({"classifier": "m.npz"}, "takes a Classifier"),
    ],
)
def test_misuse(options, message):
    model = models.DistanceNet(2, width=5, depth=2)
    dense = Classifier(model, random_variables(model, SPEC.shape, np.random.default_rng(0)), SPEC)
    with pytest.raises(UserError, match=message):
        lipnets.compress(**{"classifier": dense, "images": X, "fan_in": 2} | options)


@pytest.mark.slow
def test_from_the_command_line_with_fine_tuning(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    small = ["--config.model.width=16", "--config.model.depth=2", "--config.train.epochs=1"]
    assert cli.main(["train", "--config", "quickstart", "--workdir", "run", *small]) == 0
    capsys.readouterr()
    assert cli.main(["compress", "run", "--fan-in", "8", "--epochs", "1"]) == 0
    said = "".join(capsys.readouterr())
    assert said.count("Read mnist") == 1
    assert all(
        words in said for words in ("the test split", "certified at eps 0.1", "times smaller", "as fast")
    )
    sparse, dense = lipnets.load("run_sparse.npz"), lipnets.load("run")
    assert (sparse.model.fan_in, sparse.config, sparse.inputs) == (8, dense.config, dense.inputs)
    index, w = (sparse.variables[c]["layers_1"][n] for c, n in (("constants", "index"), ("params", "weight")))
    moved = np.abs(
        w - np.take_along_axis(np.asarray(dense.variables["params"]["layers_1"]["weight"]), index, 1)
    )
    assert 0 < moved.max() < 1
    assert cli.main(["compress", "run"]) == 2, "the file exists"

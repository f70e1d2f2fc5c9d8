"""`lipnets.fit`, the plots and the Lipschitz estimate, as a notebook uses them."""

import json
import signal
import subprocess
import sys

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
import pytest

import lipnets
from lipnets import Classifier, InputSpec, UserError, constructions, layers, models
from lipnets.images.task import ImageTask

NAMES = np.array(["inside", "$outside^$"])


def blobs(count=256):
    """Two features far from [0, 1], in two squares 40 apart."""
    rng = np.random.default_rng(0)
    y = np.arange(count) % 2
    return rng.uniform(-10, 10, (count, 2)) + 60 * y[:, None] + [1000, -300], y


def own_network(width=4):
    normalize = layers.Normalize((1030.0, -270.0), 30.0)
    return layers.Sequential(
        [normalize, layers.LipschitzDense(width), layers.GroupSort(), layers.LipschitzDense(2)]
    )


@pytest.fixture(scope="module")
def fitted():
    x, y = blobs()
    return lipnets.fit(x, NAMES[y], eps=10, range=(-500, 1500), width=16, depth=2, epochs=30)


def test_features_are_certified_in_their_own_units_and_survive_a_file(fitted, tmp_path):
    x, y = blobs()
    assert (fitted.inputs.range, set(fitted.class_names)) == ((-500, 1500), set(NAMES))
    assert fitted.certify(x, NAMES[y], 10).certified_accuracy == 1
    assert fitted.certify(x, NAMES[y], 40).certified_accuracy == 0
    fitted.save(tmp_path / "model.npz")
    np.testing.assert_array_equal(lipnets.load(tmp_path / "model.npz").logits(x), fitted.logits(x))


def test_an_interrupted_fit_of_a_users_network_resumes_but_another_network_does_not(
    tmp_path, monkeypatch, capsys, caplog
):
    caplog.set_level("WARNING", "lipnets")  # as in a notebook
    x, y = blobs()
    batch = ImageTask.batch

    def interrupting(task, step):
        if step == 8:
            signal.raise_signal(signal.SIGINT)
        return batch(task, step)

    with monkeypatch.context() as patch:
        patch.setattr(ImageTask, "batch", interrupting)
        with pytest.raises(KeyboardInterrupt):
            lipnets.fit(x, y, eps=10, model=own_network(), epochs=40, workdir=tmp_path)
    assert capsys.readouterr().err.count("Read arrays: 256 training examples of 2 features. 2 classes") == 1
    assert not (tmp_path / "report.json").exists()
    classifier = lipnets.fit(x, y, eps=10, model=own_network(), epochs=40, workdir=tmp_path)
    assert classifier.certify(x, y, 10).certified_accuracy == 1
    assert [json.loads(line)["epoch"] for line in (tmp_path / "metrics.jsonl").open()] == list(range(40))
    with pytest.raises(UserError, match=r"holds another run.*features=4.*features=6"):
        lipnets.fit(x, y, eps=10, model=own_network(6), epochs=40, workdir=tmp_path)


class Tripled(nn.Module):
    @nn.compact
    def __call__(self, x):
        return 3 * layers.LipschitzDense(2)(x)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"widht": 3}, "no setting widht. Did you mean width"),
        ({"model": "maxmin", "rho": 0.1}, "'maxmin' has no setting rho"),
        ({"model": "resnet"}, "must be one of sortnet"),
        ({"model": Tripled()}, "Tripled cannot be certified"),
        ({"model": layers.Sequential([layers.Dense(4), nn.relu, layers.Dense(2)])}, "layer 1, relu"),
        ({"model": layers.Sequential([layers.Dense(3)])}, "2 classes, but the model's output"),
        ({"model": own_network(), "width": 8}, "already built has no setting width"),
        ({"model": models.SortNet}, "a name or a layers.Sequential"),
        ({"eps": 0}, "Give an eps above 0"),
        ({"epochs": 0}, "train.epochs must be at least 1"),
        ({"range": (0, 1), "eps": 0.1}, r"must lie in \[0, 1\]"),
    ],
)
def test_mistakes_are_refused_before_training(options, message, tmp_path):
    with pytest.raises(UserError, match=message):
        lipnets.fit(*blobs(), **{"eps": 10, "workdir": tmp_path / "run"} | options)
    assert not (tmp_path / "run").exists()


def test_the_accuracy_plot_shows_what_certify_proves(fitted):
    x, y = blobs(40)
    labels = NAMES[np.r_[1 - y[:10], y[10:]]]
    figure = lipnets.plot({"_a $^$": fitted}, x, labels)
    eps, accuracy = figure.axes[0].lines[0].get_data()
    assert (accuracy[0], accuracy[-1]) == (0.75, 0)
    gap = 1 + np.diff(eps[1:]).argmax()
    assert accuracy[gap] == fitted.certify(x, labels, eps[gap : gap + 2].mean()).certified_accuracy
    assert figure._repr_png_().startswith(b"\x89PNG")


def test_the_other_plots_draw_each_examples_radius(fitted):
    x, y = blobs(6)
    figure = lipnets.plot(fitted, x, NAMES[y], kind="regions")
    np.testing.assert_allclose(
        [square.get_width() / 2 for square in figure.axes[0].patches], fitted.radius(x)
    )
    assert figure._repr_png_()
    images = np.uint8([0, 255]).reshape(2, 1, 1, 1)
    nearest = Classifier(*constructions.nearest_neighbour(images, [0, 1]), class_names=NAMES)
    figure = lipnets.plot(nearest, images, [0, 0], kind="examples")
    first, second = (axes.get_title() for axes in figure.axes)
    assert first.startswith("inside\nradius 0.499")  # 0.5 would claim more than is proved
    assert second == "\\$outside^\\$\nis inside"
    assert figure._repr_png_()
    for model, data, kind in ((fitted, x, "examples"), (nearest, images, "regions"), (fitted, x, "pie")):
        with pytest.raises(UserError, match="kind"):
            lipnets.plot(model, data, kind=kind)


def test_the_estimate_finds_known_constants_and_its_pair_shows_them(fitted):
    rng = np.random.default_rng(0)
    w, x = np.float32(rng.normal(size=(3, 50))), rng.normal(size=(8, 50))
    estimate = lipnets.estimate_lipschitz(lambda x: jnp.sin(x @ w.T / 10), x)
    true = abs(w).sum(axis=1).max() / 10
    assert 0.97 * true < estimate.value < 1.001 * true
    rise = abs(np.sin(w @ estimate.first / 10) - np.sin(w @ estimate.second / 10)).max()
    assert estimate.value == pytest.approx(rise / abs(estimate.first - estimate.second).max(), rel=1e-3)
    assert float(lipnets.estimate_lipschitz(fitted, blobs(4)[0])) == pytest.approx(
        1 / fitted.inputs.std, rel=1e-3
    )


def test_the_estimate_is_not_fooled_by_a_tie_or_by_slopes_out_of_range():
    # This is the zero function, but its gradient at 0 comes out as -1.
    assert lipnets.estimate_lipschitz(lambda x: nn.relu(x) - nn.relu(-x) - x, np.zeros((1, 1))).value == 0
    model = layers.Sequential([layers.Activation("relu")])
    negative = constructions.Network(model, {"params": {"scale": 1.0}}, InputSpec((2,), (-1, 0)))
    assert lipnets.estimate_lipschitz(negative, [[0, -1]]).value == 0
    with pytest.raises(UserError, match="Give a Classifier"):
        lipnets.estimate_lipschitz(model, [[0, -1]])
    with pytest.raises(UserError, match="no finite outputs"):
        lipnets.estimate_lipschitz(lambda x: x * jnp.nan, [[0, -1]])


def test_importing_the_models_loads_no_heavy_library():
    code = "import sys, lipnets.models, lipnets.constructions; print(*{m.split('.')[0] for m in sys.modules})"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    ).stdout.split()
    assert "flax" in loaded
    assert not {"orbax", "tensorflow", "tensorflow_datasets", "matplotlib", "tensorboardX"} & set(loaded)


def test_a_callback_pauses_fit_and_the_same_call_resumes_it(tmp_path):
    x, y, epochs = np.float32([[0, 0], [1, 1]]), [0, 1], []

    def watch(row):
        epochs.append(row["epoch"])
        return row["epoch"] == 1

    for finished in False, True:
        lipnets.fit(x, y, eps=0.1, width=4, depth=1, epochs=4, workdir=tmp_path, callbacks=[watch])
        assert (tmp_path / "report.json").exists() == finished
    assert epochs == [0, 1, 2, 3]

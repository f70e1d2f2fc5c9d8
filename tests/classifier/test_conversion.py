"""The authors' own checkpoint, and synthetic ones against a channel-first forward pass in NumPy."""

import sys
from pathlib import Path

import numpy as np
import pytest
from datasets import write_image

import lipnets
from lipnets import InputSpec, UserError, cli
from lipnets.data.readers import imagenet
from lipnets.images import class_order, torch_import
from lipnets.io import files

SPEC = InputSpec((5, 7, 3), mean=(0.4, 0.5, 0.6), std=0.25)
MODEL = {"width": 6, "depth": 2, "rho": 0.3, "k": 10, "head_width": 5, "kernel": 3, "stride": 2}
AUTHORS = Path(__file__).with_name("authors")
NAMES = ("a", "b", "c")


def checkpoint(kind, first=(5 * 7 * 3,), classes=3):
    rng, last = np.random.default_rng(0), classes if kind == "sortnet" else 6
    shapes = {
        "scalar": (1,),
        "fc_dist.0.weight": (6, *((3, 3, 3) if kind == "conv_sortnet_mlp" else first)),
        "fc_dist.0.mean_shift.running_mean": (6,),
        "fc_dist.1.weight": (last, 6),
        "fc_dist.1.bias" if kind == "sortnet" else "fc_dist.1.mean_shift.running_mean": (last,),
    }
    if kind != "sortnet":
        features = 6 * 2 * 3 if kind == "conv_sortnet_mlp" else 6
        shapes |= {"fc_linear.0.weight": (5, features), "fc_linear.0.bias": (5,)}
        shapes |= {"fc_final.weight": (classes, 5), "fc_final.bias": (classes,)}
    state = {name: rng.normal(size=shape).astype(np.float32) for name, shape in shapes.items()}
    state["fc_dist.0.mean_shift.running_mean"] += 4  # near the true means, or tanh would hide everything
    return state


def channel_first_logits(state, image, spec=SPEC):
    x = ((image - np.reshape(spec.mean, (1, 1, -1))) / spec.std).transpose(2, 0, 1)
    w0, w1 = state["fc_dist.0.weight"], state["fc_dist.1.weight"]
    patches = [x[:, r : r + 3, c : c + 3] for r in (0, 2) for c in (0, 2, 4)] if w0.ndim == 4 else [x]
    weights = 0.7 * 0.3 ** np.arange(6) / (1 - 0.3**6)
    columns = []
    for patch in patches:
        hidden = np.abs(patch.ravel() - w0.reshape(6, -1)).max(axis=1)
        hidden -= state["fc_dist.0.mean_shift.running_mean"]
        columns.append(np.sort(np.abs(hidden - w1), axis=1)[:, ::-1] @ weights)
    if "fc_dist.1.bias" in state:
        return -(columns[0] + state["fc_dist.1.bias"])
    features = (np.stack(columns, axis=1) - state["fc_dist.1.mean_shift.running_mean"][:, None]).ravel()
    hidden = np.tanh(
        state["fc_linear.0.weight"] @ features / np.sqrt(features.size) + state["fc_linear.0.bias"]
    )
    return state["fc_final.weight"] @ hidden / np.sqrt(5) + state["fc_final.bias"]


def convert(state, kind, names=NAMES, **changes):
    return torch_import.convert(state, {"model": {"name": kind, **MODEL, **changes}}, SPEC, names)


@pytest.mark.parametrize("kind", ["sortnet", "sortnet_mlp", "conv_sortnet_mlp"])
def test_logits_match_a_channel_first_forward_pass(kind):
    state, images = checkpoint(kind), np.random.default_rng(1).random((4, *SPEC.shape))
    expected = np.stack([channel_first_logits(state, image) for image in images])
    assert expected.std(axis=0).min() > 1e-3
    model = convert({f"module.{name}": array for name, array in state.items()}, kind)
    np.testing.assert_allclose(model.logits(images), expected, atol=1e-5)
    assert model.variables["params"]["scale"] == state["scalar"][0]
    shuffled = class_order.applied(model.replace(class_names="cab"), "names")
    np.testing.assert_allclose(shuffled.logits(images), expected[:, [2, 0, 1]], atol=1e-5)


def test_a_checkpoint_of_another_model_is_refused():
    state = checkpoint("sortnet_mlp")
    for changed, kind, fields, message in [
        (state, "sortnet_mlp", {"depth": 3}, "2 sort layers, the config 3"),
        (state, "sortnet_mlp", {"width": 7}, r"fc_dist.0.weight is \[6, 105\], the config's \[7, 105\]"),
        (checkpoint("sortnet", classes=6), "sortnet_mlp", {}, "lacks fc_dist.1.mean_shift.running_mean"),
        (state | {"fc_dist.0.bias": np.ones(6)}, "sortnet_mlp", {}, "no place for .* fc_dist.0.bias"),
        (state | {"scalar": np.array(np.nan)}, "sortnet_mlp", {}, "scalar holds NaN"),
        ({"conv1.weight": np.ones(1)}, "sortnet", {}, "not a SortNet"),
    ]:
        with pytest.raises(UserError, match=message):
            convert(changed, kind, **fields)


def run_import(path, config, *more):
    sizes = [f"--config.model.{field}={MODEL[field]}" for field in ("width", "depth", "rho", "head_width")]
    return cli.main(["import", str(path), "--config", config, *sizes, *more])


@pytest.mark.parametrize(
    ("config", "kind", "shape", "classes", "std"),
    [
        ("mnist", "sortnet", (28, 28, 1), 10, 0.3081),
        ("cifar10_mlp", "sortnet_mlp", (32, 32, 3), 10, 0.2009),
        ("tinyimagenet", "sortnet_mlp", (64, 64, 3), 200, 0.2276),
        ("imagenet64", "sortnet_mlp", (64, 64, 3), 1000, 0.2128),
    ],
)
def test_the_papers_configs_import_without_their_data(
    tmp_path, monkeypatch, config, kind, shape, classes, std
):
    monkeypatch.setattr(
        torch_import, "read_checkpoint", lambda _: checkpoint(kind, (np.prod(shape),), classes)
    )
    monkeypatch.setattr("lipnets.data.load", lambda *_, **__: pytest.fail("the data was read"))
    assert run_import(tmp_path / "model.pth", config) == 0
    model = lipnets.load(tmp_path / "model.npz")
    assert (model.inputs.shape, model.inputs.std, len(model.class_names)) == (shape, std, classes)


def test_import_says_what_it_needs(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(torch_import, "read_checkpoint", lambda _: checkpoint("sortnet"))
    assert run_import(tmp_path / "model.pth", "custom") == 2
    assert "the data is needed" in capsys.readouterr().err


def import_authors(tmp_path, *more):
    flags = ["--config=mnist", "--config.model.width=16", f"--out={tmp_path / 'model.npz'}", "--force", *more]
    assert cli.main(["import", str(AUTHORS / "model.pth"), *flags]) == 0
    return lipnets.load(tmp_path / "model.npz")


def test_the_authors_checkpoint_gives_their_logits_and_certificates(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    model = import_authors(tmp_path)
    with np.load(AUTHORS / "expected.npz") as theirs:
        images = theirs["images"]
        assert model.variables["params"]["scale"] == theirs["scalar"]
        np.testing.assert_allclose(model.logits(images) * theirs["scalar"], theirs["logits"], atol=1e-5)
        for eps, certified in zip(theirs["eps"], theirs["prediction_certified"], strict=True):
            # Ours pay for rounding, so they need a slightly smaller eps.
            assert (model.certify(images, None, eps).certified <= certified).all()
            assert (model.certify(images, None, eps - 5e-5).certified >= certified).all()


def test_a_distance_net_is_recognised_and_the_scalar_may_be_absent(tmp_path, monkeypatch, capsys):
    state = torch_import.read_checkpoint(AUTHORS / "model.pth") | dict.fromkeys(
        ("optimizer", "epoch"), np.empty(0)
    )
    del state["scalar"]
    monkeypatch.setattr(torch_import, "read_checkpoint", lambda _: state)
    model = import_authors(tmp_path)
    assert (model.model.rho, model.config["model"]["rho"], model.variables["params"]["scale"]) == (0, 0, 1)
    said = capsys.readouterr().err
    assert "add --config.model.rho=0.3" in said
    assert "Skipping 2 key(s) of the checkpoint: 'optimizer', 'epoch'" in said
    assert import_authors(tmp_path, "--config.model.rho=0.3").model.rho == 0.3


def nearest_prototype(monkeypatch, classes):
    """A checkpoint whose output k wins on an image of the grey `k / classes`, and the flags to import it."""

    def read(_):
        greys = np.arange(classes)[:, None, None] / classes
        weight = (greys - np.reshape(inputs.mean, (3, 1))) / inputs.std
        return {"fc_dist.0.weight": weight.repeat(64 * 64, axis=2), "fc_dist.0.bias": np.zeros(classes)}

    name = "tinyimagenet" if classes == 200 else "imagenet64"
    mean, std = lipnets.data.catalog.PUBLISHED[name].statistics
    inputs = InputSpec((64, 64, 3), mean=mean, std=std)
    monkeypatch.setattr(torch_import, "read_checkpoint", read)
    return [f"--config={name}", "--config.model.name=sortnet", "--config.model.depth=1", "--force"]


def test_imagenets_class_order_is_given_measured_or_called_unknown(tmp_path, monkeypatch, capsys):
    command = ["import", str(tmp_path / "model.pth"), *nearest_prototype(monkeypatch, 1000)]
    names, outputs = imagenet.downsampled_classes(), np.arange(200, 1000, 100)
    images = np.ones((8, 64, 64, 3), np.float32) * np.float32(outputs / 1000).reshape(-1, 1, 1, 1)
    # The label of each output, had the classes' folders been named 0 to 999.
    labels = np.array(sorted(range(1000), key=str))[outputs]
    np.savez(tmp_path / "data.npz", x=images, y=np.array(names)[labels])

    def imported(*flags):
        assert cli.main([*command, *flags]) == 0
        model = lipnets.load(tmp_path / "model.npz")
        return [model.class_names[i] for i in model.predict(images)]

    assert imported("--class-order=names") == [sorted(names)[i] for i in outputs]
    assert imported(f"--config.data.dir={tmp_path / 'data.npz'}") == [names[i] for i in labels]
    assert "class order is 'from0'" in capsys.readouterr().err
    assert imported() == [f"unknown {i}" for i in outputs]
    assert cli.main(["certify", str(tmp_path / "model.npz"), f"--data={tmp_path / 'data.npz'}"]) == 2
    assert capsys.readouterr().err.count("class order is unknown") == 2


def test_no_order_is_chosen_without_evidence():
    model = convert(checkpoint("sortnet"), "sortnet", "cab")
    images = np.random.default_rng(0).random((30, *SPEC.shape), np.float32)
    assert class_order.by_accuracy(model, lipnets.data.Split(images, model.predict(images))) == "labels"
    assert class_order.by_accuracy(model, lipnets.data.Split(images[:3], model.predict(images[:3]))) is None


def test_tiny_imagenet_imported_without_data_certifies_it(tmp_path, monkeypatch, capsys):
    assert cli.main(["import", str(tmp_path / "model.pth"), *nearest_prototype(monkeypatch, 200)]) == 0
    greys = np.rint(np.arange(200) / 200 * 255).astype(np.uint8)
    for k, grey in enumerate(greys):
        write_image(tmp_path / f"val/n{7 * k:08}/a.png", np.full((64, 64, 3), grey))
    command = ["certify", str(tmp_path / "model.npz"), f"--data={tmp_path / 'val'}", "--eps=0", "--no-radii"]
    assert cli.main([*command, "--method=margin", f"--out={tmp_path / 'out'}"]) == 0
    assert files.read_json(tmp_path / "out" / "report.json")["clean_accuracy"] == 1
    assert "200 examples of shape [64, 64, 3], 200 of them labelled. 200 classes" in capsys.readouterr().err
    (tmp_path / "val/n00000000/a.png").unlink()
    assert cli.main(command) == 2
    assert "import it again with --config.data.dir" in capsys.readouterr().err

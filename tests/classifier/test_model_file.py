import json
import pickle
import zipfile

import jax
import numpy as np
import pytest
from soundness import random_variables
from tiny_classifier import CLASSES, SPEC, classifier, examples

import lipnets
from lipnets import Classifier, InputSpec, UserError, layers, models
from lipnets.io import model_file
from lipnets.seen import Seen, digests


@pytest.fixture
def path(tmp_path):
    classifier().save(tmp_path / "model.npz")
    return tmp_path / "model.npz"


def rewrite(path, edit=lambda header: None, save=np.savez, **replaced):
    with np.load(path) as archive:
        arrays = dict(archive)
    header = json.loads(arrays["header"].tobytes())
    edit(header)
    arrays["header"] = np.frombuffer(json.dumps(header).encode(), np.uint8)
    save(path, **{name: array for name, array in (arrays | replaced).items() if array is not None})


def test_a_long_record_of_examples_is_stored_but_a_header_that_only_unpacks_so_long_is_refused(
    path, monkeypatch
):
    monkeypatch.setattr(model_file, "MAX_HEADER_BYTES", 2**12)
    seen = Seen.of(digests(b"%d" % number for number in range(2**12)))
    sparse = lipnets.pretrained("cifar10").replace(seen=seen)  # its file is otherwise compressed
    sparse.save(path)
    assert lipnets.load(path).seen == seen
    rewrite(path, lambda header: header.update(padding=" " * 2**21), np.savez_compressed)
    with pytest.raises(UserError, match="header unpacks to more"):
        lipnets.load(path)


def assert_same(loaded, original):
    assert (loaded.model, loaded.inputs) == (original.model, original.inputs)
    assert (loaded.class_names, loaded.config) == (original.class_names, original.config)
    jax.tree.map(np.testing.assert_array_equal, loaded.variables, original.variables)


def test_a_model_comes_back_the_same_even_recompressed(path):
    rewrite(path, save=np.savez_compressed)
    loaded = lipnets.load(path)
    assert_same(loaded, classifier())
    np.testing.assert_array_equal(loaded.logits(examples()[0]), classifier().logits(examples()[0]))


def test_a_sequence_of_layers_comes_back_with_its_unbounded_range(tmp_path):
    model = layers.Sequential([layers.Normalize((1.0,), 2.0), layers.SortDense(2), layers.Negate()])
    params = {"scale": 1.0, "layers_1": {"weight": np.eye(2, 3)}}
    original = Classifier(model, {"params": params}, InputSpec((3,), range=(-np.inf, np.inf)), ["é", "猫"])
    original.save(tmp_path / "new folder" / "no suffix")
    assert_same(lipnets.load(tmp_path / "new folder" / "no suffix"), original)


def test_a_config_may_hold_paths_arrays_and_config_dicts(path):
    config = {"dir": path, "sizes": np.arange(2), "run": lipnets.config.defaults()}
    Classifier(classifier().model, classifier().variables, config=config).save(path)
    assert lipnets.load(path).config == {"dir": str(path), "sizes": [0, 1], "run": lipnets.config.DEFAULTS}


def test_every_truncation_is_refused(path):
    content = path.read_bytes()
    for size in range(0, len(content), 41):
        path.write_bytes(content[:size])
        with pytest.raises(UserError, match=r"model\.npz is damaged"):
            lipnets.load(path)


@pytest.mark.parametrize("step", [97, pytest.param(1, marks=pytest.mark.slow)])
def test_a_flipped_bit_is_refused_or_changes_nothing(path, step):
    content, refusals = path.read_bytes(), []
    for place in range(0, len(content), step):
        path.write_bytes(content[:place] + bytes([content[place] ^ 1 << place % 8]) + content[place + 1 :])
        try:
            assert_same(lipnets.load(path), classifier())
        except UserError as error:
            refusals.append(str(error))
    assert len(refusals) > len(content) / step / 2
    assert all(message.startswith(str(path)) for message in refusals)


def fields(**values):
    return lambda header: header["model"]["fields"].update(values)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda header: header.update(format_version=99), "version 99.*Upgrade lipnets"),
        (lambda header: header["model"].update(name="os.system"), "'os.system'.*Upgrade lipnets"),
        (fields(novelty=1), "'novelty'.*Upgrade lipnets"),
        (fields(depth=10**9), "larger model than it holds"),
        (fields(width=10**6), r"not float32 \(1000000"),
        (fields(width=10**30), "damaged"),
        (fields(rho=1.5), "rho"),
        (fields(k="ten"), "damaged"),
        (
            lambda header: header.update(model={"layers": [{"name": "Negate", "fields": {}}] * 10**4}),
            "layers",
        ),
        (lambda header: header.update(model=None), "damaged"),
        (lambda header: header.pop("inputs"), "lacks 'inputs'"),
        (lambda header: header["inputs"].update(std=0), "std"),
        (lambda header: header.update(class_names="abc"), "class names"),
        (lambda header: header.update(class_names=CLASSES[:2]), "3 logits but 2 class names"),
    ],
)
def test_a_newer_or_absurd_header_is_refused(path, edit, message):
    rewrite(path, edit)
    with pytest.raises(UserError, match=message):
        lipnets.load(path)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"params/scale": None}, "params/scale is missing"),
        ({"spare": np.zeros(1)}, "spare is unexpected"),
        ({"params/scale": np.float32("nan")}, "params/scale holds NaN"),
        ({"params/scale": np.array(SPEC, object)}, "params/scale is object"),
        ({"header": None}, "not a lipnets model"),
    ],
)
def test_wrong_arrays_are_refused(path, arrays, message):
    rewrite(path, **arrays)
    with pytest.raises(UserError, match=message):
        lipnets.load(path)


def test_a_file_that_unpacks_to_far_more_than_its_size_is_refused(path):
    rewrite(path, save=np.savez_compressed, **{"params/scale": np.zeros(80 * 2**20, np.uint8)})
    with pytest.raises(UserError, match="unpacks to far more"):
        lipnets.load(path)


def test_a_pytorch_file_is_sent_to_import(tmp_path):
    (tmp_path / "old.pth").write_bytes(pickle.dumps({}))
    with zipfile.ZipFile(tmp_path / "new.bin", "w") as archive:
        archive.writestr("archive/data.pkl", pickle.dumps({}))
    for name in ("old.pth", "new.bin"):
        with pytest.raises(UserError, match="lipnets import"):
            lipnets.load(tmp_path / name)


def test_a_pool_is_stored(tmp_path):
    model, x = models.SortNet(2, depth=1, inputs=SPEC, pool=2), examples()[0][:4]
    saved = Classifier(model, random_variables(model, SPEC.shape, np.random.default_rng(0)))
    saved.save(tmp_path / "m.npz")
    assert np.array_equal(lipnets.load(tmp_path / "m.npz").logits(x), saved.logits(x))


def test_a_failed_save_names_the_file(path):
    with pytest.raises(UserError, match=r"Cannot write .*inside\.npz"):
        classifier().save(path / "inside.npz")
    with pytest.raises(UserError, match="Cannot write"):
        classifier().save(path.with_name("a" * 300))

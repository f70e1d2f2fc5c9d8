"""Sets that the real TFDS prepares from local arrays. No builder here has a URL, except on loopback."""

import importlib.util
import json
import os
import socket
import struct
import sys
from types import SimpleNamespace

import datasets
import pytest

from lipnets import cli, data
from lipnets.data import decoded
from lipnets.errors import UserError

TRAIN, TEST = datasets.examples(12), datasets.examples(6, seed=1)


@pytest.fixture(autouse=True)
def private_folders(tmp_path, monkeypatch):
    monkeypatch.setenv("LIPNETS_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "tfds"))
    monkeypatch.setenv("LIPNETS_OFFLINE", "1")


def pretend_tensorflow(monkeypatch, installed):
    real = importlib.util.find_spec
    monkeypatch.setattr(
        importlib.util,
        "find_spec",
        lambda name, *a: (installed or None) if name == "tensorflow" else real(name, *a),
    )


def assert_holds(split, pair):
    """TFDS shuffles, so the order is not compared."""
    got = sorted((image.tobytes(), label) for image, label in zip(split.images[:], split.labels, strict=True))
    assert got == sorted((image.tobytes(), label) for image, label in zip(*pair, strict=True))


def test_a_prepared_set_is_decoded_once(tmp_path, monkeypatch):
    root = datasets.write_tfds(tmp_path / "tfds", {"train": TRAIN, "test": TEST}, name="cifar10")
    loaded = data.load("tfds:cifar10")
    assert_holds(loaded.train, TRAIN)
    assert_holds(loaded.test, TEST)
    assert (loaded.class_names, loaded.spec.std) == (("cat", "dog", "fox"), 0.2009)
    for name, path in (
        ("tfds:cifar10:3.0.2", root),
        ("tfds:cifar10", root / "cifar10/3.0.2"),
        ("auto", root),
    ):
        other = data.load(name, path)
        assert (other.fingerprint, other.spec) == (loaded.fingerprint, loaded.spec)
    assert_holds(data.read_examples(root, loaded.spec, loaded.class_names), TEST)
    with pytest.raises(UserError, match=r"holds the TFDS set cifar10 3\.0\.2, not mnist"):
        data.load("tfds:mnist", root / "cifar10/3.0.2")
    monkeypatch.delattr(decoded, "write")
    assert data.load("tfds:cifar10").fingerprint == loaded.fingerprint


def test_imagenet64_falls_back_on_tfds_and_tests_on_its_validation_split(tmp_path):
    splits = {
        "train": datasets.examples(3, (64, 64, 3)),
        "validation": datasets.examples(2, (64, 64, 3), seed=1),
    }
    datasets.write_tfds(tmp_path / "tfds", splits, name="imagenet_resized", config="64x64")
    for name in ("imagenet64", "tfds:imagenet_resized/64x64", "tfds:imagenet_resized"):
        loaded = data.load(name)
        assert_holds(loaded.test, splits["validation"])
        assert loaded.spec.std == 0.2128


def test_mixed_sizes_and_a_hidden_test_split(tmp_path):
    images = [image[: 5 + i % 3, :, :1] for i, image in enumerate(TRAIN[0])]
    root = datasets.write_tfds(tmp_path, {"train": (images, TRAIN[1]), "test": (images, [-1] * 12)})
    with pytest.raises(UserError, match=r"Example \d+ of the train split.*data.resize"):
        data.load("tfds:toy", root)
    loaded = data.load("tfds:toy", root, resize=4, holdout=0.25)
    assert (loaded.train.images.shape, sorted(loaded.test.labels)) == ((9, 4, 4, 1), [0, 1, 2])


def test_tfrecord_files_are_read_without_tensorflow(tmp_path):
    from array_record.python.array_record_module import ArrayRecordReader

    folder = datasets.write_tfds(tmp_path, {"train": TRAIN, "test": TEST}) / "toy/3.0.2"
    expected = data.load("tfds:toy", tmp_path).fingerprint
    # Writing TFRecord does need TensorFlow, so frame the same records by hand.
    for shard in list(folder.glob("*.array_record-*")):
        records = ArrayRecordReader(str(shard)).read_all()
        framed = b"".join(struct.pack("<Q4x", len(record)) + record + bytes(4) for record in records)
        shard.with_name(shard.name.replace("array_record", "tfrecord")).write_bytes(framed)
        shard.unlink()
    info = folder / "dataset_info.json"
    info.write_text(json.dumps(json.loads(info.read_text()) | {"fileFormat": "tfrecord"}))
    assert data.load("tfds:toy", tmp_path).fingerprint == expected
    os.truncate(next(folder.glob("*train.tfrecord-*")), 1000)
    with pytest.raises(UserError, match="damaged or cut short"):
        data.load("tfds:toy", tmp_path)


def test_a_damaged_shard_is_named(tmp_path):
    datasets.write_tfds(tmp_path, {"train": TRAIN})
    os.truncate(next(tmp_path.rglob("*.array_record-*")), 100)
    with pytest.raises(UserError, match=r"train split of .* is damaged"):
        data.load("tfds:toy", tmp_path)


def test_a_set_without_labels_is_refused(tmp_path):
    path = datasets.write_tfds(tmp_path, {"train": TRAIN}) / "toy/3.0.2/features.json"
    features = json.loads(path.read_text())
    del features["featuresDict"]["features"]["label"]
    path.write_text(json.dumps(features))
    with pytest.raises(UserError, match="not for image classification"):
        data.load("tfds:toy", tmp_path)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("tfds:toy", r"not prepared in .*\.\[tensorflow\]"),
        ("tfds:", "tfds:NAME"),
        ("tfds:a:b", "tfds:NAME"),
    ],
)
def test_what_is_missing_is_named(monkeypatch, name, message):
    pretend_tensorflow(monkeypatch, False)
    with pytest.raises(UserError, match=message):
        data.load(name)


def test_without_array_record_a_set_is_prepared_as_tfrecord(tmp_path, monkeypatch):
    import tensorflow_datasets as tfds

    def builder(file_format, **_):
        raise RuntimeError(f"asked for {file_format}")

    builder.url_infos, real = None, importlib.util.find_spec
    prepared = datasets.write_tfds(tmp_path / "from linux", {"train": TRAIN})
    monkeypatch.setattr(tfds.core.registered, "imported_builder_cls", lambda name: builder)
    found = {"tensorflow": True, "array_record": None}
    monkeypatch.setattr(
        importlib.util, "find_spec", lambda name: found[name] if name in found else real(name)
    )
    with pytest.raises(UserError, match="asked for tfrecord"):
        data.load("tfds:toy")
    with pytest.raises(UserError, match="whose reader is not installed"):
        data.load("tfds:toy", prepared)


def test_a_path_with_brackets_will_do(tmp_path):
    datasets.write_tfds(tmp_path / "plain", {"train": TRAIN, "test": TEST})
    assert_holds(data.load("tfds:toy", (tmp_path / "plain").rename(tmp_path / "sets [2026]")).test, TEST)


def test_preparing_checks_the_server_first(tmp_path, monkeypatch):
    import tensorflow_datasets as tfds

    builder = datasets.tfds_builder({"train": TRAIN, "test": TEST}, "toy", None, ["a", "b", "c"])
    monkeypatch.setattr(tfds.core.registered, "imported_builder_cls", {"toy": builder}.__getitem__)
    pretend_tensorflow(monkeypatch, True)
    monkeypatch.delenv("LIPNETS_OFFLINE")
    monkeypatch.setenv("no_proxy", "*")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        builder.url_infos = {f"http://127.0.0.1:{closed.getsockname()[1]}/toy.zip": None}
        with pytest.raises(UserError, match=r"(?s)refused.*copy its folder to .*cache/tfds/toy"):
            data.load("tfds:toy")
    builder.url_infos = None
    assert_holds(data.load("tfds:toy").train, TRAIN)
    assert len(list(tmp_path.glob("cache/tfds/toy/3.0.2/*.array_record-*"))) == 2


@pytest.mark.slow
def test_a_run_prepares_its_set_with_the_gpus_hidden_from_tensorflow(tmp_path, monkeypatch):
    import tensorflow_datasets as tfds

    builder, calls = datasets.tfds_builder({"train": TRAIN, "test": TEST}, "toy", None, ["a", "b", "c"]), []

    def hide(*arguments):
        calls.append(arguments)
        del sys.modules["tensorflow"]  # TFDS must not meet this stand-in

    def find_builder(name):
        calls.append(name)
        return builder

    monkeypatch.setattr(tfds.core.registered, "imported_builder_cls", find_builder)
    pretend_tensorflow(monkeypatch, True)
    stand_in = SimpleNamespace(config=SimpleNamespace(set_visible_devices=hide), __spec__=None)
    monkeypatch.setitem(sys.modules, "tensorflow", stand_in)
    fields = {"data.name": "tfds:toy", "model.width": 8, "train.epochs": 2, "train.batch_size": 4}
    flags = [f"--config.{field}={value}" for field, value in fields.items()]
    assert cli.main(["train", "--config", "custom", "--workdir", str(tmp_path / "run"), *flags]) == 0
    assert calls[:2] == [([], "GPU"), "toy"]
    assert json.loads((tmp_path / "run" / "report.json").read_text())["examples"] == 6

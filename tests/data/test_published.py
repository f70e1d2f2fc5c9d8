"""The publishers' formats, as folders and as archives."""

import gzip
import os
import pickle
import shutil
import struct
import subprocess
import sys
from pathlib import Path

import datasets
import numpy as np
import pytest

from lipnets import data
from lipnets.errors import UserError
from lipnets.io import limits

DIGITS = datasets.examples(30, (28, 28, 1), 10), datasets.examples(12, (28, 28, 1), 10, seed=1)
CIFAR = datasets.examples(20, (32, 32, 3), 10), datasets.examples(12, (32, 32, 3), 10, seed=1)
SMALL = datasets.examples(12, (64, 64, 3)), datasets.examples(12, (64, 64, 3), seed=1)

WRITERS = {
    "mnist": lambda path: datasets.write_idx(path, *DIGITS),
    "mnist gzipped": lambda path: datasets.write_idx(path / "MNIST/raw", *DIGITS, gzipped=True),
    "fashion_mnist": lambda path: datasets.write_idx(path, *DIGITS),
    "cifar10": lambda path: datasets.write_cifar(path, *CIFAR),
    "cifar10 python": lambda path: datasets.write_cifar(path, *CIFAR, python=True),
    "cifar10 protocol 5": lambda path: datasets.write_cifar(path, *CIFAR, python=True, protocol=5),
    "cifar100": lambda path: datasets.write_cifar(path, *CIFAR, classes=100),
    "cifar100 python": lambda path: datasets.write_cifar(path, *CIFAR, classes=100, python=True),
    "tinyimagenet": lambda path: datasets.write_tiny_imagenet(path, *SMALL),
    "tinyimagenet sorted": lambda path: datasets.write_tiny_imagenet(path, *SMALL, sorted_val=True),
    "imagenet64": lambda path: datasets.write_imagenet64(path, *SMALL),
}
EXPECTED = {  # content, classes, and the published mean and std
    "mnist": (DIGITS, 10, ((0.1307,), 0.3081)),
    "fashion_mnist": (DIGITS, 10, None),
    "cifar10": (CIFAR, 10, ((0.4914, 0.4822, 0.4465), 0.2009)),
    "cifar100": (CIFAR, 100, None),
    "tinyimagenet": (SMALL, 3, ((0.4802, 0.4481, 0.3975), 0.2276)),
    "imagenet64": (SMALL, 1000, ((0.4815, 0.4578, 0.4082), 0.2128)),
}


@pytest.mark.parametrize("layout", WRITERS)
def test_every_layout_gives_its_content_by_name_by_auto_and_from_archives(tmp_path, layout):
    name, folder = layout.split()[0], tmp_path / "data"
    WRITERS[layout](folder)
    (train, test), classes, statistics = EXPECTED[name]
    loaded = data.load(name, folder)

    order = np.argsort(train[1], kind="stable") if name == "tinyimagenet" else np.arange(len(train[1]))
    np.testing.assert_array_equal(loaded.train.images, train[0][order], strict=True)
    np.testing.assert_array_equal(loaded.train.labels, train[1][order].astype(np.int32), strict=True)
    np.testing.assert_array_equal(loaded.test.images, test[0])
    np.testing.assert_array_equal(loaded.test.labels, test[1])
    assert len(loaded.class_names) == classes
    if statistics:
        assert (loaded.spec.mean, loaded.spec.std) == statistics
    else:
        np.testing.assert_allclose(loaded.spec.mean, train[0].mean(axis=(0, 1, 2)) / 255)

    for kind in ("zip", "gztar"):
        assert data.load(name, shutil.make_archive(tmp_path / "packed", kind, folder)).fingerprint == (
            loaded.fingerprint
        )
    recognised = data.load("auto", folder)
    np.testing.assert_array_equal(recognised.train.images, loaded.train.images)
    if "mnist" not in name:  # made-up digits are rightly not taken for either set
        assert (recognised.name, recognised.spec) == (name, loaded.spec)
    examples = data.read_examples(folder, recognised.spec, recognised.class_names)
    np.testing.assert_array_equal(examples.images, test[0])
    np.testing.assert_array_equal(examples.labels, test[1])


@pytest.mark.parametrize("other", ["cifar10 python", "cifar100 python", "tinyimagenet sorted"])
def test_two_layouts_of_one_set_have_one_fingerprint(tmp_path, other):
    name = other.split()[0]
    first, second = WRITERS[name](tmp_path / "a"), WRITERS[other](tmp_path / "b")
    assert data.load(name, first).fingerprint == data.load(name, second).fingerprint


def test_the_shipped_sample_is_the_start_of_mnist():
    sample = data.load("mnist_sample")
    assert (sample.train.images.shape, sample.test.images.shape) == ((10000, 28, 28, 1), (2000, 28, 28, 1))
    assert sample.train.labels[:5].tolist() == [5, 0, 4, 1, 9]
    assert sample.test.labels[:5].tolist() == [7, 2, 1, 0, 4]
    assert abs(sample.train.images[:].mean() / 255 - sample.spec.mean[0]) < 0.001


def test_the_sample_gives_way_to_a_folder(tmp_path):
    assert len(data.load("mnist_sample", datasets.write_idx(tmp_path, *DIGITS)).train) == 30


def test_mnist_and_fashion_mnist_are_told_apart_by_content(tmp_path):
    real = data.load("auto", Path(data.__file__).with_name("mnist_sample"))
    assert (real.name, real.spec.std) == ("mnist", 0.3081)
    fashion = (DIGITS[0][0][:10], np.array([9, 0, 0, 3, 0, 2, 7, 2, 5, 5]))
    datasets.write_idx(tmp_path, fashion, DIGITS[1])
    assert data.load("auto", tmp_path).class_names[9] == "Ankle boot"
    with pytest.raises(UserError, match="fashion_mnist"):
        data.load("mnist", tmp_path)


def test_a_name_picks_its_set_from_a_folder_of_many(tmp_path):
    datasets.write_idx(tmp_path / "MNIST/raw", *DIGITS)
    datasets.write_idx(tmp_path / "FashionMNIST/raw", DIGITS[1], DIGITS[0])
    assert [len(data.load(name, tmp_path).train) for name in ("mnist", "fashion_mnist")] == [30, 12]
    with pytest.raises(UserError, match="holds both"):
        data.load("auto", tmp_path)


def test_imagenet64_is_read_from_its_three_zip_files(tmp_path):
    whole = datasets.write_imagenet64(tmp_path / "whole", *SMALL)
    expected = data.load("imagenet64", whole)
    for stem, pattern in (("train_part1", "*_[1-5].npz"), ("train_part2", "train*"), ("val", "val*")):
        (tmp_path / stem).mkdir()
        for path in list(whole.glob(pattern)):
            shutil.move(path, tmp_path / stem)
        shutil.make_archive(tmp_path / f"zips/Imagenet64_{stem}_npz", "zip", tmp_path, stem)
    assert data.load("imagenet64", tmp_path / "zips").fingerprint == expected.fingerprint
    assert expected.class_names[0] == "n02119789"


def test_a_pickle_of_python_2_is_read(tmp_path):
    images, labels = CIFAR[1][0][:1], [7]
    raw = images.transpose(0, 3, 1, 2).tobytes()
    (datasets.write_cifar(tmp_path, *CIFAR, python=True) / "test_batch").write_bytes(
        b"\x80\x02}(U\x04datacnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b\x87R"
        b"(K\x01K\x01M\x00\x0c\x86cnumpy\ndtype\nU\x02u1K\x00K\x01\x87R(K\x03U\x01|NNNJ\xff\xff\xff\xff"
        b"J\xff\xff\xff\xffK\x00tb\x89T" + struct.pack("<I", len(raw)) + raw + b"tbU\x06labels]K\x07au."
    )
    test = data.load("cifar10", tmp_path).test
    np.testing.assert_array_equal(test.images, images)
    assert test.labels.tolist() == labels


def test_a_pickle_cannot_run_code(tmp_path):
    class Maker:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    (datasets.write_cifar(tmp_path, *CIFAR, python=True) / "test_batch").write_bytes(pickle.dumps(Maker()))
    with pytest.raises(UserError, match=r"test_batch is a pickle that calls \w+\.mkdir"):
        data.load("cifar10", tmp_path)
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    ("layout", "file", "damage", "message"),
    [
        ("mnist", "train-images*", lambda b: b[:-5], "train-images.* is truncated: it holds 29 of the 30"),
        ("mnist", "t10k-labels*", lambda b: b[:6], "t10k-labels.* is truncated"),
        ("mnist", "train-images*", lambda b: b + b"x", "longer than its header"),
        ("mnist", "train-images*", lambda b: b"<!DOCTYPE html><html>", "not an IDX file"),
        ("mnist", "train-labels*", lambda b: b[:-1] + b"\x0a", "train-labels.* has the label 10"),
        ("mnist", "train-labels*", lambda b: b[:7] + b"\x1d" + b[8:-1], "30 images, but there are 29 labels"),
        ("mnist", "train-images*", lambda b: b[:8] + b"\xff" * 8 + b[16:], "past the limit"),
        ("mnist", "train-labels*", None, "needs train-labels-idx1-ubyte"),
        ("mnist", "t10k*", None, "holds only a train split"),
        ("mnist gzipped", "train-images*", lambda b: b[:-99], "train-images.* is truncated"),
        ("mnist gzipped", "train-images*", lambda b: b[:-8] + bytes(4) + b[-4:], "train-images.*CRC"),
        ("cifar10", "data_batch_2.bin", lambda b: b[:-1], "data_batch_2.bin is truncated"),
        ("cifar10", "data_batch_3.bin", None, "lacks data_batch_3.bin"),
        ("cifar10", "test_batch.bin", lambda b: b"\x0b" + b[1:], "test_batch.bin has the label 11"),
        ("cifar10 python", "test_batch", lambda b: b[:-9], "test_batch is damaged"),
        ("cifar10 python", "test_batch", lambda b: b"\x80\x02}r\xff\xff\xff\x7f.", "points past the end"),
        ("cifar10 python", "test_batch", lambda b: pickle.dumps({"data": np.array([None])}), "type O8"),
        ("cifar100", "fine*", lambda b: b[6:], "must name 100 classes"),
        (
            "tinyimagenet",
            "val_annotations.txt",
            lambda b: b[20:],
            "val_0.JPEG has no class folder and no line",
        ),
        ("tinyimagenet", "val_annotations.txt", lambda b: b.replace(b"n0", b"n9"), "unknown class 'n9"),
        ("tinyimagenet", "val_3.JPEG", lambda b: b[:200], "val_3.JPEG is damaged"),
        ("imagenet64", "val_data.npz", lambda b: b[:-30], "val_data.npz is damaged"),
    ],
)
def test_damage_is_named(tmp_path, layout, file, damage, message):
    WRITERS[layout](tmp_path)
    for path in list(tmp_path.rglob(file)):
        path.write_bytes(damage(path.read_bytes())) if damage else path.unlink()
    with pytest.raises(UserError, match=message):
        data.load(layout.split()[0], tmp_path)


def test_idx_files_are_found_as_browsers_and_mirrors_name_them(tmp_path):
    expected = data.load("mnist", datasets.write_idx(tmp_path, *DIGITS)).fingerprint
    (tmp_path / "train-images-idx3-ubyte").rename(tmp_path / "train-images.idx3-ubyte")
    (tmp_path / "train-labels-idx1-ubyte").rename(tmp_path / "train-labels-idx1-ubyte.gz")
    plain = tmp_path / "t10k-images-idx3-ubyte"
    plain.with_suffix(".gz").write_bytes(gzip.compress(plain.read_bytes()))
    assert data.load("mnist", tmp_path).fingerprint == expected


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: ("file,class\n\n" + text.replace("\t", ",")).encode(),
        lambda text: "".join(reversed(text.splitlines(keepends=True))).replace("\t", "  ").encode(),
    ],
)
def test_annotations_are_read_however_they_were_saved(tmp_path, save):
    path = datasets.write_tiny_imagenet(tmp_path, *SMALL) / "val/val_annotations.txt"
    path.write_bytes(save(path.read_text()))
    loaded = data.load("tinyimagenet", tmp_path)
    np.testing.assert_array_equal(loaded.test.labels, SMALL[1][1])
    alone = data.read_examples(path.parent, loaded.spec, loaded.class_names)
    np.testing.assert_array_equal(alone.labels, SMALL[1][1])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"name": "minst"}, "Choose one of mnist_sample, mnist"),
        ({"name": "auto"}, "needs data.dir"),
        ({"name": "mnist", "dir": "no/such/folder"}, "no/such/folder, which does not exist"),
        ({"name": "cifar10", "dir": Path(data.__file__).with_name("mnist_sample")}, "needs data_batch_1"),
        ({"name": "mnist_sample", "validation": 1}, "validation is a fraction"),
        ({"name": "mnist_sample", "holdout": float("nan")}, "holdout is a fraction"),
        ({"name": "mnist_sample", "resize": -1}, "resize is a side length"),
        ({"name": "mnist_sample", "resize": 200}, "Decoded.*past the limit"),
    ],
)
def test_bad_arguments_are_named(arguments, message, monkeypatch):
    monkeypatch.setattr(limits, "UNPACKED_BYTES", 10**7)
    with pytest.raises(UserError, match=message):
        data.load(**arguments)


def test_importing_the_package_leaves_the_heavy_libraries_alone():
    code = "import sys, lipnets.data; print({'jax', 'matplotlib', 'tensorflow_datasets'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"

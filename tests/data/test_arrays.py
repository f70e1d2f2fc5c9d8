"""`from_arrays`, `.npz` files and hold-outs."""

import math
import zipfile

import datasets
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lipnets import data
from lipnets.data import dataset
from lipnets.errors import UserError
from lipnets.io import streams

(X, Y), TEST = datasets.examples(30), datasets.examples(6, seed=1)
NAMES = np.array(["cat", "dog", "fox"])
FEATURES = np.random.default_rng(0).normal(5, 3, (30, 4))


@pytest.fixture(params=["arrays", "npz"])
def make(request, tmp_path, monkeypatch):
    """Makes a data set from arrays, directly or through a file that is read in several chunks."""
    monkeypatch.setattr(streams, "READ_BYTES", 1000)

    def through_a_file(x, y, **extra):
        np.savez_compressed(tmp_path / "set.npz", x=x, y=y, **extra)
        return data.load("auto", tmp_path / "set.npz", holdout=0)

    return data.from_arrays if request.param == "arrays" else through_a_file


@pytest.mark.parametrize(
    ("x", "expected"),
    [
        (X, X),
        (X.astype(np.int64), X),
        (np.asfortranarray(X), X),
        (X[..., 0], X[..., :1]),
        (X > 99, (X > 99).astype(np.uint8) * 255),
        (X / 255, (X / 255).astype(np.float32)),
        ((X / 255).astype(">f4"), (X / 255).astype(np.float32)),
        (X.astype(np.uint16) * 257, X / np.float32(255)),
    ],
)
def test_images_of_every_type(make, x, expected):
    made = make(x, Y)
    np.testing.assert_array_equal(np.asarray(made.train.images), expected, strict=True)
    assert made.spec.pixels
    assert made.test is made.validation is None


@pytest.mark.parametrize(
    ("y", "names"),
    [
        (Y[:, None], "012"),
        (Y.astype(np.float32), "012"),
        (np.eye(3)[Y], "012"),
        (NAMES[Y], NAMES),
        (NAMES.astype(bytes)[Y], NAMES),
        (Y - 1, ["-1", "0", "1"]),
        (Y + 9, ["9", "10", "11"]),
        (Y * 1000, ["0", "1000", "2000"]),
    ],
)
def test_labels_of_every_kind(make, y, names):
    made = make(X, y)
    np.testing.assert_array_equal(made.train.labels, Y.astype(np.int32), strict=True)
    assert made.class_names == tuple(names)


def test_labels_keep_their_numbers_when_a_class_is_absent(make):
    assert make(X[:3], [0, 3, 1]).train.labels.tolist() == [0, 3, 1]


def test_class_names_name_numbers_and_order_strings(make):
    assert make(X, Y, class_names=["z", "y", "x", "w"]).class_names == ("z", "y", "x", "w")
    np.testing.assert_array_equal(make(X, NAMES[Y], class_names=NAMES[::-1]).train.labels, 2 - Y)


def test_features_and_ranges(make):
    made = make(FEATURES, Y)
    assert (made.spec.shape, made.spec.range) == ((4,), (-math.inf, math.inf))
    np.testing.assert_allclose(made.spec.mean, FEATURES.mean(axis=0), rtol=1e-6)
    assert made.spec.std == pytest.approx((FEATURES - FEATURES.mean(axis=0)).std())
    raw = make(X, Y, range=(0, 255))
    np.testing.assert_array_equal(np.asarray(raw.train.images), X.astype(np.float32), strict=True)
    assert raw.spec.range == (0, 255)
    assert make(np.ones((30, 2)), Y).spec.std == 1


@pytest.mark.parametrize(
    ("x", "y", "extra", "message"),
    [
        (X, Y[:-1], {}, "30 examples but 29 labels"),
        (X[:0], Y[:0], {}, "at least one example"),
        (Y, Y, {}, r"has shape \[30\]"),
        (X.transpose(0, 3, 1, 2), Y, {}, "Channels go last"),
        (X * 1.0, Y, {}, "divide by 255"),
        (X.astype(int) - 1000, Y, {}, "whole numbers from"),
        (np.where(FEATURES[-1, 0] == FEATURES, np.nan, FEATURES), Y, {}, "NaN"),
        (FEATURES * 1e300, Y, {}, "infinity"),
        (FEATURES.astype(str), Y, {}, "must hold numbers"),
        (FEATURES, Y, {"range": (0, 1)}, r"must lie in \[0, 1\]"),
        (FEATURES, Y, {"range": (1, 0)}, "low < high"),
        (X, Y / 2, {}, "label 0.5"),
        (X, np.where(Y, Y, np.nan), {}, "label nan"),
        (X, np.ones((30, 3)), {}, "one number or class name per example"),
        (X, Y * 0, {}, "two classes"),
        (X, Y, {"class_names": ["a", "b"]}, "has the label 2"),
        (X, Y, {"class_names": ["a", "b", "a"]}, "'a' 2 times"),
        (X, NAMES[Y], {"class_names": ["cat", "dog"]}, "unknown class 'fox'"),
    ],
)
def test_bad_arrays_are_named(make, x, y, extra, message):
    with pytest.raises(UserError, match=message):
        make(x, y, **extra)


def test_mistakes_that_only_python_allows():
    with pytest.raises(UserError, match="rows have one shape"):
        data.from_arrays([[1, 2], [3]], [0, 1])
    with pytest.raises(UserError, match="none missing"):
        data.from_arrays(X[:2], np.array(["cat", None]))
    with pytest.raises(UserError, match="mix numbers and class names"):
        data.from_arrays(X, Y, test=(X, NAMES[Y]))
    with pytest.raises(UserError, match=r"test examples \[4, 8, 3\]"):
        data.from_arrays(X, Y, test=(X[:, :4], Y))
    assert data.from_arrays(X, NAMES[Y].astype(object)).class_names == tuple(NAMES)


@pytest.mark.parametrize(
    "keys",
    ["x_train y_train x_test y_test", "train_images train_labels val_images val_labels", "X Y X_test Y_test"],
)
def test_the_usual_keys_of_splits(tmp_path, keys):
    np.savez(tmp_path / "set.npz", **dict(zip(keys.split(), (X, Y, *TEST), strict=True)))
    assert data.load("auto", tmp_path).fingerprint == data.from_arrays(X, Y, test=TEST).fingerprint


def test_a_file_per_split(tmp_path):
    np.savez(tmp_path / "train.npz", X, Y)
    np.savez(tmp_path / "test.npz", images=TEST[0], labels=TEST[1])
    assert data.load("auto", tmp_path).fingerprint == data.from_arrays(X, Y, test=TEST).fingerprint
    np.savez(tmp_path / "more.npz", X, Y)
    with pytest.raises(UserError, match=r"3 \.npz files"):
        data.load("auto", tmp_path)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"pictures": X, "kinds": Y}, "holds pictures, kinds. Name the arrays x and y"),
        ({"x": X}, "Name the arrays x and y"),
        ({"x": X, "images": X, "y": Y}, "both x and images"),
        ({"x": X, "y": NAMES[Y].astype(object)}, "y in .*set.npz is pickled"),
    ],
)
def test_bad_files_are_named(tmp_path, arrays, message):
    np.savez(tmp_path / "set.npz", **arrays)
    with pytest.raises(UserError, match=message):
        data.load("auto", tmp_path / "set.npz")


def test_a_header_cannot_ask_for_memory(tmp_path):
    with zipfile.ZipFile(tmp_path / "set.npz", "w") as archive:
        for key in "xy":
            with archive.open(f"{key}.npy", "w") as file:
                np.lib.format.write_array_header_1_0(
                    file, {"descr": "<f8", "fortran_order": False, "shape": (10**12,)}
                )
    with pytest.raises(UserError, match="does not match its size"):
        data.load("auto", tmp_path)


@given(st.lists(st.integers(2, 40), min_size=2, max_size=6), st.floats(0.01, 0.5))
def test_hold_outs_are_stratified_disjoint_and_complete(counts, fraction):
    y = np.repeat(np.arange(len(counts)), counts)
    made = data.from_arrays(np.arange(len(y))[:, None], y, holdout=fraction)
    rows = [np.asarray(split.images)[:, 0].astype(int) for split in (made.train, made.test)]
    assert sorted([*rows[0], *rows[1]]) == list(range(len(y)))
    np.testing.assert_array_equal(made.test.labels, y[rows[1]])
    assert len(made.test) == max(1, round(fraction * len(y)))
    assert (
        np.abs(np.bincount(made.test.labels, minlength=len(counts)) - fraction * np.array(counts)).max() < 2
    )
    assert np.bincount(made.train.labels, minlength=len(counts)).min() > 0
    assert made.spec.mean[0] == pytest.approx(rows[0].mean())


def test_the_hold_out_never_changes():
    # Resumed runs rely on it: another split would move test images into training.
    made = data.from_arrays(np.arange(30)[:, None], Y, holdout=0.2)
    assert np.asarray(made.test.images)[:, 0].tolist() == [2, 28, 24, 13, 26, 27]


def test_held_out_splits_are_views_of_a_memory_map(tmp_path):
    np.save(tmp_path / "x.npy", X)
    mapped = np.load(tmp_path / "x.npy", mmap_mode="r+")
    made = data.from_arrays(mapped, Y, holdout=0.2, validation=0.25)
    images, everything = made.train.images, np.asarray(made.train.images)
    assert (images.shape, images.dtype, len(images)) == ((18, 8, 8, 3), np.uint8, 18)
    for key in (3, -1, slice(2, 9, 3), np.array([5, 0, 5])):
        assert type(images[key]) is np.ndarray
        np.testing.assert_array_equal(images[key], everything[key])
    mapped[:] = 7
    assert all((np.asarray(split.images) == 7).all() for split in (made.train, made.validation, made.test))


def test_statistics_of_a_large_set_are_not_fooled_by_its_order(monkeypatch):
    monkeypatch.setattr(dataset, "STATISTICS_VALUES", 1000)
    y = np.arange(10000) % 2
    assert data.from_arrays(y[:, None], y).spec.mean[0] == pytest.approx(0.5, abs=0.06)


def test_the_fingerprint_follows_all_content():
    changed = X.copy()
    changed[-1, -1, -1, -1] ^= 1
    variants = [
        data.from_arrays(X, Y),
        data.from_arrays(changed, Y),
        data.from_arrays(X.reshape(30, 4, 16, 3), Y),
        data.from_arrays(X, Y[::-1]),
        data.from_arrays(X, NAMES[Y]),
        data.from_arrays(X, Y, test=TEST),
        data.from_arrays(X, Y, holdout=0.2),
        data.from_arrays(X, Y, validation=0.2),
    ]
    assert len({made.fingerprint for made in variants}) == len(variants)

"""Copies of an example stay on one side of a split, and runs of earlier releases keep their reading."""

import datasets
import numpy as np
import pytest
from PIL import Image

from lipnets import UserError, data
from lipnets.data import copies

X, Y = datasets.examples(30, (4, 4, 1))


def contents(split):
    return {np.asarray(image).tobytes() for image in split.images}


@pytest.mark.parametrize("x", [X, X.reshape(30, -1) / 7], ids=["images", "features"])
def test_copies_stay_together_whatever_their_labels(x):
    rows = np.random.default_rng(0).integers(0, 30, 150)
    labels = np.where(np.arange(150) % 10, Y[rows], 0)
    made = data.from_arrays(x[rows], labels, holdout=0.2, validation=0.25)
    splits = (made.train, made.validation, made.test)
    assert sum(map(len, splits)) == 150
    assert [len(contents(split)) for split in splits] == [18, 6, 6]
    assert len(set.union(*map(contents, splits))) == 30


def test_data_without_copies_is_split_as_before():
    new, old = (data.from_arrays(X, Y, holdout=0.2, validation=0.25, rules=rules) for rules in (2, 1))
    assert new.fingerprint == old.fingerprint
    for role in ("train", "validation", "test"):
        np.testing.assert_array_equal(getattr(new, role).images, getattr(old, role).images)


def test_nothing_but_copies_cannot_be_held_out():
    with pytest.raises(UserError, match="apart from copies"):
        data.from_arrays(np.repeat(X[:2], 9, axis=0), np.repeat([0, 1], 9), holdout=0.2)


def test_a_digest_depends_on_the_values_and_not_on_their_type():
    for same in (X / np.float32(255), X * np.float32(1 / 255)):
        np.testing.assert_array_equal(copies.digests(same), copies.digests(X))
    found = copies.digests(np.float32([[0, 7], [-0.0, 7], [1e-9, 7], [0, 1e-9], [0, 2e-9], [0, 0], [0, 1]]))
    assert (found[0] == found[1], len(set(found))) == (True, 6)
    # Stored models hold these: the start of the SHA-256 of 00 ff, and of the float32s 0 and 7.
    assert [found[i].hex() for i in (6, 0)] == ["06eb7d6a69ee", "9c91ec8ec5e8"]


def test_a_published_test_split_stays_whole(tmp_path):
    train, test = (datasets.examples(count, (28, 28, 1), 10, seed) for count, seed in ((20, 0), (10, 1)))
    test[0][:3] = train[0][:3]
    published = data.load("mnist", datasets.write_idx(tmp_path / "mnist", train, test))
    own = data.load("auto", datasets.write_class_folders(tmp_path / "own", train, test, names="abcdefghij"))
    for loaded, count in ((published, 0), (own, 3)):
        assert loaded.seen.holds(copies.digests(loaded.test.images)).sum() == count


def photos(folder):
    """Every reading that has changed: alpha, resizing, copies, and splits inside the classes."""
    for i in range(40):
        path = folder / "ab"[i % 2] / ("train", "test")[i // 30] / f"{i}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        values = (np.arange(140).reshape(5, 7, 4) * (i % 14 + 3) ** 2 % 256).astype(np.uint8)
        Image.fromarray(values[..., : 3 + i % 7 // 4]).save(path)
    return folder


def test_rules_1_give_what_the_second_release_trained_on(tmp_path):
    loaded = data.load("auto", photos(tmp_path), resize=4, validation=0.2, rules=1)
    assert (loaded.fingerprint, loaded.spec.std) == (
        "7f62872cb854777b92b0f5da031aba60",
        pytest.approx(0.21228468352130847, abs=1e-12),
    )
    assert loaded.rounded.dtype == np.uint8
    # What is scored is not rounded.
    exact = data.from_arrays(
        [Image.open(tmp_path / name) for name in loaded.test.names], loaded.test.labels, resize=4
    )
    np.testing.assert_array_equal(loaded.test.images, exact.train.images)

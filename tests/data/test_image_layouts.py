"""How users lay out their folders and archives of images."""

import itertools
import logging
import os
import shutil
import unicodedata
import zipfile

import datasets
import numpy as np
import pytest
from image_folders import COLOUR, TEST, TRAIN, whole

from lipnets import data
from lipnets.errors import UserError
from lipnets.inputs import InputSpec


def test_classes_shape_and_statistics_come_from_the_training_data(tmp_path):
    loaded = data.load("auto", datasets.write_class_folders(tmp_path, TRAIN, TEST))
    assert (loaded.class_names, loaded.spec.shape, loaded.validation) == (
        ("cat", "dog", "fox"),
        (8, 8, 3),
        None,
    )
    for split, (images, labels) in ((loaded.train, TRAIN), (loaded.test, TEST)):
        numbers = [int(name.split("/")[-1].removesuffix(".png")) for name in split.names]
        assert sorted(numbers) == list(range(len(labels)))
        np.testing.assert_array_equal(split.images, images[numbers])
        np.testing.assert_array_equal(split.labels, labels[numbers])
    mean = TRAIN[0].mean(axis=(0, 1, 2)) / 255
    np.testing.assert_allclose(loaded.spec.mean, mean)
    assert loaded.spec.std == pytest.approx((TRAIN[0] / 255 - mean).std())


def test_a_missing_test_split_is_held_out_and_announced(tmp_path, caplog):
    caplog.set_level(logging.INFO)
    loaded = data.load("auto", datasets.write_class_folders(tmp_path, TRAIN), validation=0.25)
    assert "holding out 6 of 30" in caplog.text
    splits = (loaded.train, loaded.validation, loaded.test)
    assert [np.bincount(split.labels).tolist() for split in splits] == [[6] * 3, [2] * 3, [2] * 3]
    assert len({name for split in splits for name in split.names}) == 30
    for split in splits:
        np.testing.assert_array_equal(split.images, TRAIN[0][[int(name[4:-4]) for name in split.names]])


@pytest.mark.parametrize("kind", ["folder", "zip", "tar", "gztar", "bztar", "xztar"])
def test_litter_wrapping_and_packing_change_nothing(tmp_path, kind):
    names = ("café", "собака", "猫")
    clean = whole(datasets.write_class_folders(tmp_path / "clean", TRAIN, names=names))
    decomposed = [unicodedata.normalize("NFD", name) for name in names]
    inner = datasets.write_class_folders(tmp_path / "messy/My photos", TRAIN, names=decomposed)
    (inner / "猫/2.png").rename(inner / "猫/2.PNG")
    for litter in (
        ".DS_Store",
        "猫/._5.png",
        "猫/Thumbs.db",
        "猫/notes.txt",
        "../__MACOSX/My photos/猫/5.png",
    ):
        (inner / litter).parent.mkdir(parents=True, exist_ok=True)
        (inner / litter).write_bytes(b"\0\5\x16\7")
    datasets.write_image(inner / ".ipynb_checkpoints/2-checkpoint.png", COLOUR)
    datasets.write_image(tmp_path / "messy/preview.png", COLOUR[:3])
    path = inner.parent if kind == "folder" else shutil.make_archive(tmp_path / "packed", kind, inner.parent)
    messy = whole(path)
    assert (messy.class_names, messy.fingerprint) == (names, clean.fingerprint)


def test_zip_names_from_macos_and_windows(tmp_path):
    png = datasets.write_image(tmp_path / "a.png", COLOUR).read_bytes()
    with zipfile.ZipFile(path := tmp_path / "set.zip", "w") as archive:
        archive.writestr("cafXX/1.png", png)
        archive.writestr("tea\\1.png", png)
    path.write_bytes(path.read_bytes().replace(b"cafXX", "café".encode()))  # UTF-8 without its flag
    assert whole(path).class_names == ("café", "tea")


def test_split_folders_under_their_usual_names(tmp_path):
    datasets.write_class_folders(tmp_path / "set/Training/Training", TRAIN)
    datasets.write_class_folders(tmp_path / "set/valid", TEST)
    datasets.write_image(tmp_path / "set/test/0.png", COLOUR)
    loaded = data.load("auto", tmp_path)
    assert (len(loaded.train), len(loaded.test), loaded.validation) == (30, 6, None)
    datasets.write_image(tmp_path / "set/test/fox/1.png", COLOUR)
    loaded = data.load("auto", tmp_path)
    assert (loaded.test.labels.tolist(), len(loaded.validation)) == ([2], 6)
    datasets.write_image(tmp_path / "set/test/owl/1.png", COLOUR)
    with pytest.raises(UserError, match=r"test split .* unknown class 'owl'"):
        data.load("auto", tmp_path)


def test_an_archive_per_split(tmp_path):
    folder = datasets.write_class_folders(tmp_path / "set", TRAIN, TEST)
    shutil.make_archive(tmp_path / "zips/train", "zip", folder, "train")
    shutil.make_archive(tmp_path / "zips/test", "gztar", folder / "test")
    assert whole(tmp_path / "zips").fingerprint == whole(folder).fingerprint


@pytest.mark.parametrize("test", [None, TEST])
def test_a_class_may_be_called_train(tmp_path, test):
    names = ("bus", "car", "train")
    loaded = whole(datasets.write_class_folders(tmp_path / "train", TRAIN, test, names=names))
    assert (loaded.class_names, len(loaded.train)) == (names, 30)
    examples = data.read_examples(tmp_path, loaded.spec, names)
    np.testing.assert_array_equal(examples.labels, (loaded.test or loaded.train).labels)


def test_classes_named_by_numbers_keep_them(tmp_path):
    names = tuple(map(str, range(12)))
    assert (
        whole(
            datasets.write_class_folders(tmp_path, datasets.examples(12, classes=12), names=names)
        ).class_names
        == names
    )


def test_folders_that_cannot_train_a_classifier(tmp_path):
    with pytest.raises(UserError, match="holds no data"):
        whole(tmp_path)
    datasets.write_image(tmp_path / "cat/0.png", COLOUR)
    with pytest.raises(UserError, match="two classes or more"):
        whole(tmp_path)
    datasets.write_image(tmp_path / "dog/0.png", COLOUR)
    with pytest.raises(UserError, match="Nothing can be held out"):
        data.load("auto", tmp_path)


def test_skipped_images_are_announced(tmp_path, caplog):
    (datasets.write_class_folders(tmp_path, TEST) / "cat/IMG_1.HEIC").write_bytes(b"")
    datasets.write_image(tmp_path / "loose.png", COLOUR)
    assert len(whole(tmp_path).train) == 6
    assert "IMG_1.HEIC" in caplog.text
    assert "loose.png" in caplog.text


def test_every_skipped_file_and_key_is_counted_on_every_load(tmp_path, caplog):
    folder = datasets.write_class_folders(tmp_path / "set", TEST)
    for name in ("cat/download", "cat/2.jpg_large", "labels.csv", "README.md"):
        (folder / name).write_bytes(b"")
    (tmp_path / "arrays").mkdir()
    (tmp_path / "arrays/more.npy").write_bytes(b"")
    np.savez(tmp_path / "arrays/a.npz", x=TRAIN[0], y=TRAIN[1], xtest=TEST[0], y_test=TEST[1])
    for _ in ("decoded", "cached"):
        caplog.clear()
        whole(folder), whole(tmp_path / "arrays")
        images, keys, files = caplog.messages
        assert "Skipping 3 file(s)" in images
        assert "a.npz: 'xtest', 'y_test'." in keys
        assert files.endswith(": 'more.npy'.")


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("training_set", "test_set"),
        ("seg_train/seg_train", "seg_test/seg_test"),
        ("train_data", "test"),
        ("TrainImages", "Testing Data"),
        ("trainset", "valset"),
        ("train2017", "val2017"),
    ],
)
def test_a_splits_name_may_be_part_of_its_folders(train, test, tmp_path):
    usual = data.load("auto", datasets.write_class_folders(tmp_path / "usual", TRAIN, TEST))
    datasets.write_class_folders(tmp_path / "set" / train, TRAIN)
    datasets.write_class_folders(tmp_path / "set" / test, TEST)
    assert data.load("auto", tmp_path / "set").fingerprint == usual.fingerprint
    examples = data.read_examples(tmp_path / "set", usual.spec, usual.class_names)
    np.testing.assert_array_equal(examples.labels, usual.test.labels)


@pytest.mark.parametrize("tops", [("entrenamiento", "prueba"), ("a", "test"), [f"fold{i}" for i in range(5)]])
def test_folders_that_may_be_splits_are_classes_only_if_the_user_says_so(tops, tmp_path):
    for top in tops:
        datasets.write_class_folders(tmp_path / top, TEST)
    with pytest.raises(UserError, match=r"same names: cat, dog, fox.*data\.name=folders"):
        whole(tmp_path)
    assert data.load("folders", tmp_path).class_names == tuple(tops)


@pytest.mark.parametrize(
    "folders",
    [
        "test_tube train_station",
        "cat/images dog/images",
        "invalid valid",
        "lab/test_tube lab/flask town/train_station",
        "vehicle/train vehicle/bus animal/cat",
    ],
)
def test_classes_stay_classes(folders, tmp_path, caplog):
    for folder in folders.split():
        datasets.write_image(tmp_path / folder / "0.png", COLOUR)
    loaded = whole(tmp_path)
    assert set(loaded.class_names) == {folder.partition("/")[0] for folder in folders.split()}
    assert (len(loaded.train), loaded.test, caplog.text) == (len(folders.split()), None, "")


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("cat/train dog/train", "cat/test dog/test"),
        ("cat/Training dog/Training", "cat/val dog/val"),
        ("cat/cat_train dog/dog_train", "cat/cat_test dog/dog_test"),
        ("cat/images/train dog/images/train", "cat/images/test dog/images/test"),
        ("cat/train dog", "cat/test"),
        ("cat dog", "cat/test dog/test"),
        ("cat dog", "test/cat test/dog"),
    ],
)
@pytest.mark.parametrize("name", ["auto", "folders"])
def test_splits_inside_or_beside_the_classes_are_kept_apart(name, train, test, tmp_path):
    for folder in (*train.split(), *test.split()):
        datasets.write_image(tmp_path / folder / "0.png", COLOUR)
    loaded = data.load(name, tmp_path)
    assert loaded.class_names == ("cat", "dog")
    new = data.read_examples(tmp_path, loaded.spec, loaded.class_names)
    for split, folders in ((loaded.train, train), (loaded.test, test), (new, test)):
        assert list(split.names) == [f"{folder}/0.png" for folder in folders.split()]
        assert split.labels.tolist() == ["dog" in folder for folder in folders.split()]


@pytest.mark.parametrize(
    "folders",
    [
        "cat cat/test dog",
        "cat_train cat_test dog_train dog_test",
        "bus car train/electric train/steam",
        "a/cat a/dog b/cat b/dog c/cat c/dog d/cat d/dog",
        " ".join(map("/".join, itertools.product("ab", ("train", "test"), ("cat", "dog")))),
    ],
)
def test_a_doubtful_layout_is_refused_until_the_user_decides(folders, tmp_path):
    for folder in folders.split():
        datasets.write_image(tmp_path / folder / "0.png", COLOUR)
    with pytest.raises(UserError, match=r"data\.name=folders"):
        whole(tmp_path)
    classes = data.load("folders", tmp_path, holdout=0).class_names
    assert set(classes) == {folder.partition("/")[0] for folder in folders.split()}


def test_links_are_followed_but_not_in_circles(tmp_path):
    folder = datasets.write_class_folders(tmp_path / "set", TEST)
    (folder / "fox").rename(tmp_path / "elsewhere")
    (folder / "fox").symlink_to(tmp_path / "elsewhere")
    (folder / "cat/loop").symlink_to(folder)
    os.mkfifo(folder / "cat/pipe.png")
    assert np.bincount(whole(folder).train.labels).tolist() == [2, 2, 2]


def test_a_file_name_that_is_not_utf8_stays_printable(tmp_path):
    datasets.write_image(tmp_path / os.fsdecode(b"caf\xe9.png"), COLOUR)
    assert data.read_examples(tmp_path, InputSpec((8, 8, 3)), "ab").names == ["caf\\xe9.png"]

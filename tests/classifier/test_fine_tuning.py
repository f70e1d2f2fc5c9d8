"""Fine-tuning keeps the model's classes, their order, and its rule for reading examples."""

import dataclasses

import datasets
import numpy as np
import pytest
from stored_images import first_pixel
from tiny_classifier import SPEC, classifier, examples

from lipnets import InputSpec, UserError, config, data
from lipnets.images import fit as fitting
from lipnets.images.task import ImageTask

X = examples()[0][:6]
SIZES = ("small", "medium", "large")


@pytest.fixture(params=["fit", "train"])
def read(request, tmp_path, monkeypatch):
    """The data of the task that fine-tunes a model, through `fit` or through a config and a file."""
    monkeypatch.setattr(fitting, "trained", lambda config, task, *_: task)

    def task(model, x, y):
        if request.param == "fit":
            return fitting.fit(x, y, eps=0.1, init=model).data
        np.savez(tmp_path / "d.npz", x=x, y=y)
        settings = {"data.dir": tmp_path / "d.npz", "data.holdout": 0}
        return ImageTask(config.load("custom", settings), init=model).data

    return task


@pytest.mark.parametrize(
    ("known", "y", "classes", "meant"),
    [
        (SIZES, [0, 1, 2], SIZES, SIZES),
        (SIZES, [2, 1, 2], SIZES, ("large", "medium", "large")),
        (SIZES, ["large", "small", "medium"], SIZES, None),
        (SIZES, ["large ", "small", "small"], SIZES, ("large", "small", "small")),
        (SIZES, ["huge", "large", "small"], ("small", "large", "huge"), None),
        (SIZES, ["b", "a", "b"], ("a", "b"), None),
        (("-1", "1", "5"), [5, -1, 5], ("-1", "1", "5"), None),
        (("0", "1", "2"), [0, 1, 0], ("0", "1", "2"), None),
        (("2", "1", "0"), [3, 1, 0], ("0", "1", "2", "3"), None),
    ],
)
def test_classes(known, y, classes, meant, read):
    dataset = read(classifier().replace(class_names=known), X[:3], y)
    assert dataset.class_names == classes
    assert tuple(classes[label] for label in dataset.train.labels) == (meant or tuple(map(str, y)))


@pytest.mark.parametrize(
    ("rules", "x"),
    [
        ({"white": 65535}, X.astype(np.int32)),
        ({"white": 65535}, X.astype(np.int32) * 200),
        ({"white": 255}, X.astype(np.uint16)),
        ({"white": 255}, X.astype(int)),
        ({"white": 1}, (X > 99).astype(int)),
        ({"range": (0, 255)}, X),
        ({"resize": True}, datasets.examples(6, (5, 7, 1))[0]),
    ],
)
def test_pixels_are_read_as_the_model_reads_them(rules, x, read):
    model = classifier().replace(inputs=dataclasses.replace(SPEC, **rules))
    dataset = read(model, x, [0, 1, 2] * 2)
    assert dataset.spec == model.inputs
    np.testing.assert_array_equal(model.logits(dataset.train.images), model.logits(x))


def test_grey_images_tune_a_colour_model(read):
    dataset = read(first_pixel(3), X[:, :2, :2], [0, 1] * 3)
    np.testing.assert_array_equal(dataset.train.images, np.repeat(X[:, :2, :2], 3, axis=-1))


def test_columns_are_put_in_the_model_s_order():
    spec = InputSpec((2,), columns=("a", "b"))
    made = data.from_arrays({"b": [0.5, 1], "a": [0, 0.25]}, [0, 1], inputs=spec)
    assert made.train.images.tolist() == [[0, 0.5], [0.25, 1]]


def test_numbers_that_may_be_names_or_positions_are_refused(read):
    with pytest.raises(UserError, match="names or positions"):
        read(classifier().replace(class_names="123"), X[:2], [1, 2])

import jax
import numpy as np
import pytest
from tiny_classifier import CLASSES, EPS, classifier, examples

from lipnets import Classifier, UserError
from lipnets.images.validation import label_indices

IMAGES, LABELS = examples()


@pytest.mark.parametrize(
    ("images", "message"),
    [
        (IMAGES[0], r"x\[None\]"),
        (IMAGES[:, :3], r"shape \[N, 4, 4, 1\]"),
        (IMAGES * np.uint8([1, 1, 0]), "in colour"),
        (IMAGES.transpose(0, 3, 1, 2), "Channels go last"),
        (IMAGES.astype(float), "divide by 255"),
        (np.full((1, 4, 4, 1), np.nan), "NaN"),
        ([IMAGES[0], IMAGES[1, :2]], "differ in shape"),
        ("digit.png", "not a path"),
    ],
)
def test_every_method_names_a_bad_input(images, message):
    model = classifier()
    for call in (
        model.logits,
        model.radius,
        lambda x: model.certify(x, None, EPS),
        lambda x: model.attack(x, None, EPS),
    ):
        with pytest.raises(UserError, match=message):
            call(images)


@pytest.mark.parametrize("kind", [str, bytes, object, np.dtypes.StringDType()])
def test_labels_may_be_class_names_of_any_text_type(kind):
    names = np.array(CLASSES)[LABELS].astype(kind)
    np.testing.assert_array_equal(label_indices(names, 90, CLASSES), LABELS)


@pytest.mark.parametrize(
    ("names", "labels", "expected"),
    [
        ("-1 1", [-1, 1], [0, 1]),
        ("-1 1", [0, 1], [0, 1]),
        ("1 2 3", [3.0, 1.0, -1], [2, 0, -1]),
        ("1 2 3", [0, 1], [0, 1]),
        ("0 1", [True, False], [1, 0]),
        ("caf\xe9 b", ["cafe\u0301"], [0]),
    ],
)
def test_labels_are_read_in_the_only_way_that_fits(names, labels, expected):
    assert label_indices(labels, len(labels), names.split()).tolist() == expected


def test_a_class_named_minus_one_is_not_taken_for_a_missing_label():
    model = Classifier(classifier().model, classifier().variables, class_names=[-1, 5, 7])
    result = model.certify(IMAGES, np.full(90, -1), 0.0)
    np.testing.assert_array_equal(result.certified, model.predict(IMAGES) == 0)
    assert 0 < result.certified.sum() < 90


def test_numbers_that_may_be_names_or_positions_are_refused():
    with pytest.raises(UserError, match="names or positions"):
        label_indices([1, 2], 2, ("1", "2", "3"))


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (1 - np.eye(3)[LABELS], "one-hot"),
        (np.eye(4)[LABELS], "4 columns, but there are 3 classes"),
        (LABELS + 1, "from 0 to 2"),
        (LABELS + 0.5, "whole numbers"),
        (["Ant"] * 90, "unknown class 'Ant'. The classes are ant, bee, cow"),
    ],
)
def test_bad_labels_are_named(labels, message):
    with pytest.raises(UserError, match=message):
        classifier().certify(IMAGES, labels, EPS)


def test_a_model_that_does_not_fit_its_variables_is_named():
    model, variables = classifier().model, classifier().variables
    for partial in (variables["params"], {"params": variables["params"]}):
        with pytest.raises(UserError, match=r"all that model\.init returns"):
            Classifier(model, partial)
    with pytest.raises(UserError, match="not finite"):
        Classifier(model, jax.tree.map(lambda leaf: np.full(leaf.shape, np.inf), variables))
    with pytest.raises(UserError, match="2 classes are named 'a'"):
        Classifier(model, variables, class_names="aba")

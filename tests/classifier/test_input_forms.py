"""Training, every method of a classifier and `read_examples` read each form of input alike."""

import collections
import dataclasses
import io

import jax.numpy as jnp
import numpy as np
import pandas
import pyarrow
import pytest
from PIL import Image
from scipy import sparse
from tiny_classifier import CLASSES, EPS, SPEC, classifier, examples

import lipnets
from lipnets import Classifier, InputSpec, UserError, batched, data, layers
from lipnets.data import streaming
from lipnets.data.converter import Examples
from lipnets.images.validation import label_indices

X, Y = (part[:12] for part in examples())
FLOATS = X / np.float32(255)
COARSE = FLOATS.astype(jnp.bfloat16)


class Tensor:
    """As much of a PyTorch tensor that needs gradients as matters here."""

    def __init__(self, values, free=False):
        self.values, self.shape, self.free = values, values.shape, free

    def __getitem__(self, rows):
        return Tensor(self.values[rows])

    def __array__(self, dtype=None, copy=None):
        assert self.free
        return self.values

    def detach(self):
        return Tensor(self.values, free=True)

    def cpu(self):
        return self

    def is_floating_point(self):
        return self.values.dtype.kind == "f"

    def element_size(self):
        return self.values.itemsize


class Frame:
    """As much of a pandas DataFrame as matters here."""

    def __init__(self, **columns):
        self.columns, self.values = list(columns), np.array([*columns.values()], object).T

    def __array__(self, dtype=None, copy=None):
        return self.values


FORMS = {
    "grey": (X[..., 0], FLOATS),
    "int64": (X.astype(np.int64), FLOATS),
    "nested lists": (X.tolist(), FLOATS),
    "uint16": (X.astype(">u2") * np.uint16(257), FLOATS),
    "bool": (X > 99, X > 99),
    "bfloat16": (COARSE, COARSE),
    "jax": (jnp.asarray(COARSE), COARSE),
    "tensor": (Tensor(FLOATS), FLOATS),
    "tensors": ([Tensor(x) for x in X], FLOATS),
    "pil": ([Image.fromarray(x[..., 0]) for x in X], FLOATS),
    "palette": ([Image.fromarray(x[..., 0]).convert("RGB").quantize() for x in X], FLOATS),
    "mixed types": ([X[0].astype(np.uint16) * 257, *X[1:]], FLOATS),
}


@pytest.mark.parametrize("name", FORMS)
def test_training_and_prediction_see_the_same_images(name):
    given, expected = FORMS[name][0], FORMS[name][1].astype(np.float32)
    made = data.from_arrays(given, Y)
    np.testing.assert_array_equal(made.spec.to_float(made.train.images), expected)
    np.testing.assert_array_equal(Examples(given, made.spec)[:], expected)
    model = classifier()
    np.testing.assert_array_equal(model.logits(given), model.logits(expected))
    np.testing.assert_array_equal(model.radius(given), model.radius(expected))
    np.testing.assert_array_equal(
        model.certify(given, Y, EPS).certified, model.certify(expected, Y, EPS).certified
    )
    np.testing.assert_array_equal(model.attack(given, Y, 0).adversarial, expected)


def test_a_plot_takes_them_too():
    figure = lipnets.plot(classifier(), FORMS["pil"][0][:2], np.eye(3)[Y[:2]], kind="examples")
    np.testing.assert_array_equal(figure.axes[1].images[0].get_array(), FLOATS[1, ..., 0])


def through_a_file(spec, tmp_path):
    """The spec of a model that was saved and loaded."""
    model = layers.Sequential([layers.Dense(2)])
    last = {"weight": np.zeros((2, np.prod(spec.shape))), "bias": np.zeros(2)}
    Classifier(model, {"params": {"scale": 1, "layers_0": last}}, spec).save(tmp_path / "model.npz")
    return lipnets.load(tmp_path / "model.npz").inputs


BITS = (X > 99).astype(np.int64)


@pytest.mark.parametrize(
    ("trained_on", "one"),
    [(BITS, 1), (X, 1 / 255), (X.astype(np.uint16) * 257, 1 / 65535), (X > 99, 1)],
)
def test_whole_numbers_keep_the_scale_of_training(trained_on, one, tmp_path, caplog):
    spec = through_a_file(data.from_arrays(trained_on, Y).spec, tmp_path)
    np.savez(tmp_path / "train.npz", x=trained_on, y=Y)
    assert data.load("auto", tmp_path / "train.npz", holdout=0).spec == spec
    np.savez(tmp_path / "new.npz", x=BITS)
    from_file = data.read_examples(tmp_path / "new.npz", spec, CLASSES).images
    for read in (Examples(BITS, spec)[:], spec.to_float(BITS), spec.to_float(from_file)):
        np.testing.assert_allclose(read, one * BITS, rtol=1e-6)
    assert not caplog.text


@pytest.mark.parametrize(("trained_on", "given"), [(FLOATS, BITS), (BITS, BITS.astype(np.uint8))])
def test_zeros_and_ones_that_may_be_dark_or_black_and_white_are_refused(trained_on, given):
    with pytest.raises(UserError, match=r"only 0 and 1.*astype\(bool\)"):
        Examples(given, data.from_arrays(trained_on, Y).spec)[:]
    with pytest.raises(UserError, match=r"only 0 and 1.*astype\(bool\)"):
        data.from_arrays(BITS.astype(np.uint8), Y)


def test_whole_numbers_beside_floats_keep_their_scale():
    read = Examples([BITS[0], FLOATS[1], X[2].astype(int)], data.from_arrays(X, Y).spec)[:]
    np.testing.assert_array_equal(read, [BITS[0].astype(np.float32) / 255, FLOATS[1], FLOATS[2]])


def test_a_folder_of_16_bit_files_sets_the_scale_of_whole_numbers(tmp_path):
    for i, x in enumerate(X[..., 0]):
        (tmp_path / CLASSES[Y[i]]).mkdir(exist_ok=True)
        Image.fromarray(x.astype(np.uint16) * 100).save(tmp_path / CLASSES[Y[i]] / f"{i}.png")
    opened = [Image.open(path) for path in tmp_path.glob("*/*.png")]
    assert data.load("auto", tmp_path).spec.white == data.from_arrays(opened, Y).spec.white == 65535


def test_a_dark_chunk_is_read_like_the_rest_of_its_array(monkeypatch):
    monkeypatch.setattr(batched, "CHUNK", 1)
    x = np.concatenate([BITS[:1], X[:1]])
    np.testing.assert_array_equal(classifier().logits(x), classifier().logits(x.astype(np.uint8)))


def test_a_model_that_did_not_record_its_scale_shows_it_in_its_statistics():
    spec = dataclasses.replace(data.from_arrays(BITS, Y, rules=1).spec, white=0)
    assert spec.to_float(BITS).max() == np.float32(1) / 255


def test_resizing_is_stored_and_the_same_for_arrays_images_and_files(tmp_path):
    rng = np.random.default_rng(0)
    photos = [Image.fromarray(rng.integers(0, 256, (side, 9, 3), np.uint8)) for side in (5, 12)]
    photos[0].getexif()[0x0112] = 6  # lying on its side
    for i, photo in enumerate(photos):
        photo.save(tmp_path / f"{i}.png", exif=photo.getexif())
    opened = [Image.open(io.BytesIO((tmp_path / f"{i}.png").read_bytes())) for i in range(2)]
    upright = [np.rot90(np.asarray(photos[0]), -1), np.asarray(photos[1])]
    rounded = np.stack([Image.fromarray(x).resize((4, 4), Image.Resampling.BILINEAR) for x in upright])
    made = data.from_arrays(opened, [0, 1], resize=4)
    expected = made.train.images
    np.testing.assert_allclose(255 * expected, rounded, atol=1.01)
    np.testing.assert_array_equal(data.from_arrays(opened, [0, 1], resize=4, rules=1).rounded, rounded)
    spec = through_a_file(made.spec, tmp_path / "model")
    (tmp_path / "model" / "model.npz").unlink()
    np.testing.assert_array_equal(data.read_examples(tmp_path, spec, CLASSES).images, expected)
    for given in (opened, upright, [x / np.float32(255) for x in upright]):
        np.testing.assert_array_equal(Examples(given, spec)[:], expected)
    assert opened[0].size == (9, 5)
    for single in (upright[1], upright[1].transpose(2, 0, 1)):
        with pytest.raises(UserError, match="takes inputs of shape"):
            Examples(single, spec)
    assert data.from_arrays(opened, [0, 1]).spec.shape == (9, 9, 3), "as many pixels as the median image"


def test_a_run_that_resized_says_so_in_its_config_alone():
    model = classifier().replace(config={"data": {"resize": 4}})
    assert model.inputs == dataclasses.replace(SPEC, resize=True)
    np.testing.assert_array_equal(
        model.logits(np.full((1, 9, 7), 51, np.uint8)), model.logits(np.full((1, 4, 4), 0.2))
    )


AGE, SMOKER = [30.0, 50.0, 70.0], [True, False, True]
TABLE = np.float32([AGE, SMOKER]).T


def structured(**columns):
    return np.rec.fromarrays([*columns.values()], names=list(columns))


def named_tuples(**columns):
    row = collections.namedtuple("Row", columns)
    return [row(*values) for values in zip(*columns.values(), strict=True)]


@pytest.mark.parametrize(
    "frame",
    [
        Frame,
        structured,
        dict,
        lambda **columns: pyarrow.table(columns),
        lambda **columns: pyarrow.table(columns).to_pylist(),
        lambda **columns: list(structured(**columns)),
    ],
)
def test_columns_are_matched_by_name(frame, tmp_path):
    made = data.from_arrays(
        frame(age=AGE, smoker=SMOKER), [0, 1, 0], test=(frame(smoker=SMOKER, age=AGE), [0, 1, 0])
    )
    spec = through_a_file(made.spec, tmp_path)
    assert spec.columns == ("age", "smoker")
    for read in (made.train.images, made.test.images, Examples(frame(smoker=SMOKER, age=AGE), spec)[:]):
        np.testing.assert_array_equal(read, TABLE)
    for unnamed in (TABLE, sparse.coo_matrix(TABLE), frame(**{"0": AGE, "1": SMOKER})):
        np.testing.assert_array_equal(Examples(unnamed, spec)[:], TABLE)
    for columns, message in [
        ({"age": AGE, "Smoker": SMOKER}, "lacks 'smoker' and adds 'Smoker'"),
        ({"age": AGE, "smoker": SMOKER, "id": AGE}, "adds 'id'"),
        ({"age": AGE, "smoker": ["1", "0", "1"]}, "must hold numbers, but its column 'smoker'"),
        ({"age": [1, np.nan, 3], "smoker": SMOKER}, "NaN or infinity in its column 'age'"),
    ]:
        with pytest.raises(UserError, match=message):
            Examples(frame(**columns), spec)


def test_a_spec_alone_does_not_read_swapped_columns_by_position():
    class Frame(list):
        columns = ("smoker", "age")

    spec = InputSpec((2,), (0, 99), columns=Frame.columns)
    np.testing.assert_array_equal(spec.to_float(Frame([[1, 70]])), [[1, 70]])
    with pytest.raises(UserError, match="not in the model's order"):
        InputSpec((2,), (0, 99), columns=("age", "smoker")).to_float(Frame([[1, 70]]))


def test_rows_that_name_their_values_are_never_read_by_position():
    spec = InputSpec((2,), (0, 99), columns=("age", "smoker"))
    rows = named_tuples(smoker=SMOKER, age=AGE)
    np.testing.assert_array_equal(Examples(rows, spec)[:], TABLE)
    np.testing.assert_array_equal(Examples([*rows[:2], {"age": 70, "smoker": 1}], spec)[:], TABLE)
    with pytest.raises(UserError, match="rows that differ in their columns"):
        Examples(rows + named_tuples(age=AGE, id=AGE), spec)
    with pytest.raises(UserError, match=r"its column 'smoker' has shape \[2\]"):
        Examples({"age": AGE, "smoker": SMOKER[:2]}, spec)


def test_paths_are_opened_by_predict_and_pointed_elsewhere_by_from_arrays():
    with pytest.raises(UserError, match=r"a\.png does not exist"):
        classifier().predict(["a.png"] * 12)
    with pytest.raises(UserError, match="read_examples"):
        data.from_arrays(["a.png"] * 12, Y)


@pytest.mark.parametrize(("x", "message"), [(iter(X), "got iterator"), (None, "got NoneType")])
def test_what_holds_no_examples_is_named(x, message):
    for read in (classifier().predict, lambda x: data.from_arrays(x, Y)):
        with pytest.raises(UserError, match=message):
            read(x)


def test_a_sparse_matrix_is_read_and_a_masked_value_is_not():
    np.testing.assert_array_equal(data.from_arrays(sparse.csr_array(TABLE), [0, 1, 0]).train.images, TABLE)
    with pytest.raises(UserError, match="masked"):
        Examples(np.ma.masked_equal(TABLE, 50), InputSpec((2,), (0, 99)))[:]
    with pytest.raises(UserError, match="masked"):
        InputSpec((2,), (0, 99)).to_float(np.ma.masked_equal(TABLE, 50))


HOT = np.eye(3, dtype=bool)[Y]


@pytest.mark.parametrize(
    "y",
    [
        Y[:, None],
        Y + 5,
        HOT,
        HOT.astype(jnp.bfloat16),
        np.eye(9)[3 * Y + 1],
        Tensor(Y),
        np.array(CLASSES)[Y, None],
    ],
)
def test_training_and_certifying_see_the_same_labels(y):
    made = data.from_arrays(X, y)
    assert label_indices(y, len(X), made.class_names).tolist() == made.train.labels.tolist() == Y.tolist()


def test_one_hot_columns_are_matched_by_name():
    x, y = TABLE[:2], Frame(cow=[1, 0], ant=[0, 1])
    assert label_indices(y, 2, CLASSES).tolist() == [2, 0]
    assert data.from_arrays(x, y, class_names=CLASSES).train.labels.tolist() == [2, 0]
    made = data.from_arrays(x, y, test=(x, Frame(ant=[0, 1], cow=[1, 0])))
    assert made.train.labels.tolist() == made.test.labels.tolist() == [0, 1]
    assert made.class_names == ("cow", "ant")
    assert label_indices(Frame(ant=[0, 1], cow=[1, 0]), 2, made.class_names).tolist() == [0, 1]
    with pytest.raises(UserError, match="one-hot columns 'is_cow', 'is_ant', but the classes are cow, ant"):
        label_indices(Frame(is_cow=[1, 0], is_ant=[0, 1]), 2, made.class_names)


def test_blanks_around_a_label_make_no_other_class():
    made = data.from_arrays(TABLE, ["ant", "ant ", " cow"])
    assert [made.class_names[i] for i in made.train.labels] == ["ant", "ant", "cow"]
    assert label_indices(["cow", " ant"], 2, ("ant  ", "cow  ")).tolist() == [1, 0]
    assert label_indices(["ant ", "ant"], 2, ("ant", "ant ")).tolist() == [1, 0]


def test_the_label_is_not_also_a_feature():
    with pytest.raises(UserError, match="column 'smoker', which is also the label"):
        data.from_arrays(Frame(age=AGE, smoker=SMOKER), Frame(smoker=SMOKER))
    numbered = pandas.DataFrame(TABLE)
    with pytest.raises(UserError, match="column '1', which is also the label"):
        data.from_arrays(numbered, numbered[1])
    assert len(data.from_arrays(numbered, pandas.Series([0, 0, 1], name=1)).train) == 3


def test_a_feature_whose_differences_float32_loses_is_refused():
    seconds = 1.7e9 + np.arange(6.0)[:, None]
    with pytest.raises(UserError, match=r"Feature 0 lies near 1.7e\+09.*steps of 128"):
        data.from_arrays(seconds, [0, 1] * 3)
    assert len(data.from_arrays(1.7e9 + 86400 * np.arange(6.0)[:, None], [0, 1] * 3).train) == 6


def test_an_image_that_was_opened_but_cannot_be_read_is_named():
    Image.fromarray(X[0, ..., 0]).save(file := io.BytesIO(), "PNG")
    with pytest.raises(UserError, match=r"input\[0\] is damaged"):
        classifier().predict([Image.open(io.BytesIO(file.getvalue()[:50]))])


def test_numbered_columns_are_matched_by_name(tmp_path):
    rows = [{1: 7, 0: 5}, pandas.Series({0: 5, 1: 7})]
    assert Examples(rows, InputSpec((2,), (0, 9), columns=("1", "0")))[:].tolist() == [[7, 5]] * 2
    (tmp_path / "rows.csv").write_text("0,1\n5.5,7\n")
    [x] = streaming.arrays([tmp_path / "rows.csv"], InputSpec((2,), (0, 9), columns=("1", "0")))
    assert x.tolist() == [[7, 5.5]]


def test_an_accuracy_leaves_out_examples_without_a_label():
    model, x = lipnets.testing.smallest_entry(2), [[0.1, 0.9]] * 4
    result = model.certify(x, [0, 1, -1, -1], 0.1)
    assert result.clean_accuracy == result.certified_accuracy == 0.5
    assert model.attack(x, [0, 1, -1, -1], 0).attacked_accuracy == 0.5
    assert model.certify(x, None, 0.1).certified_accuracy == 1


def test_a_missing_label_among_names_is_no_class():
    with pytest.raises(UserError, match="y holds NaN"):
        data.from_arrays(TABLE, ["ant", np.nan, "cow"])


@pytest.mark.parametrize(
    ("x", "y", "warning"),
    [
        (np.ones((442, 2)), 25 + np.arange(442) % 214, "442 examples have values from 25 to 238"),
        (np.ones((40, 2)), np.arange(40), "targets of a regression"),
        (np.ones((400, 2)), np.arange(400) % 100, ""),
        (np.zeros((2, 50, 3)), [0, 1], "grey images of 50 x 3"),
        (np.zeros((2, 2, 8, 8)), [0, 1], "2 x 8 pixels with 8 channels"),
    ],
)
def test_a_doubtful_reading_is_announced(x, y, warning, caplog):
    data.from_arrays(x, y)
    assert warning in caplog.text if warning else not caplog.text


def test_chunks_and_blocks_are_sized_in_bytes():
    spec, sizes = InputSpec((1024, 1024, 3)), []
    chunks = list(Examples(np.broadcast_to(np.uint8(0), (100, *spec.shape)), spec).chunks())
    assert [rows.stop - rows.start for rows in chunks] == [4] * 25
    large = np.broadcast_to(np.float32(0), (3, *spec.shape))
    classifier().evaluator.map(lambda model, variables, x: sizes.append(len(x)) or x[:, 0, 0], large)
    assert sizes == [1, 1, 1]

"""A radius is about the values that the user stored, by whichever way they come in."""

import csv
import io
import pickle

import numpy as np
import pytest
from PIL import Image
from stored_images import deep_png, drawn, first_pixel, neighbours, palette, pil, pnm, raw_tiff, saved

from lipnets import cli, data
from lipnets.data import sensitivity
from lipnets.data.converter import Examples

RESIZED = pytest.mark.parametrize("resize", [False, True], ids=["as it is", "resized"])
# Each way: white, the stored channels, and what makes a batch or a file of the values.
IN_MEMORY = {
    "uint8": (255, 3, lambda x: x.astype(np.uint8)),
    "uint16": (65535, 1, lambda x: x.astype(np.uint16)),
    "int64": (255, 3, lambda x: x),
    "lists": (255, 1, lambda x: x.tolist()),
    "floats": (4095, 3, lambda x: x / 4095),
    **{
        mode: (65535 if mode == "I;16" else 255, channels, lambda x, mode=mode: [*map(pil(mode), x)])
        for mode, channels in {"L": 1, "I;16": 1, "LA": 2, "RGB": 3, "RGBA": 4, "CMYK": 4}.items()
    },
    "palette": (255, 3, lambda x: [*map(palette, x)]),
    "palette with alpha": (255, 4, lambda x: [*map(palette, x)]),
}
IN_FILES = {
    "RGB": (255, 3, saved(pil("RGB"))),
    "RGBA": (255, 4, saved(pil("RGBA"))),
    "16-bit grey": (65535, 1, saved(pil("I;16"))),
    "palette with alpha": (255, 4, saved(palette)),
    "CMYK": (255, 4, saved(pil("CMYK"), "TIFF")),
    "16-bit grey with alpha": (65535, 2, deep_png),
    "16-bit RGB": (65535, 3, deep_png),
    "16-bit RGBA": (65535, 4, deep_png),
    "16-bit TIFF": (65535, 3, raw_tiff(16)),
    "premultiplied TIFF": (255, 4, raw_tiff(8, [1])),
    "PGM out of 100": (100, 1, pnm(100)),
    "PGM out of 4095": (4095, 1, pnm(4095)),
    "PPM out of 1023": (1023, 3, pnm(1023)),
}


def check(answer, values, white):
    """`answer` gives each example's class and radius."""
    predicted, radius = answer(values)
    assert (radius > 0.02).mean() > 0.5
    for changed in neighbours(values, white, radius):
        np.testing.assert_array_equal(answer(changed)[0], predicted)


@RESIZED
@pytest.mark.parametrize("way", IN_MEMORY)
def test_in_memory(way, resize):
    model, (white, channels, make) = first_pixel(3, resize=resize), IN_MEMORY[way]
    values = drawn(white, channels, resize)
    check(lambda x: (model.predict(make(x)), model.radius(make(x))), values, white)

    given, eps = make(values), 0.1
    radius, (lower, upper) = model.radius(given), model.bounds(given, eps)
    certified = model.certify(given, None, eps).certified
    assert certified[radius > 1.01 * eps].all()
    assert not certified[radius < 0.99 * eps].any()
    for changed in neighbours(values, white, np.full(len(values), eps)):
        logits = model.logits(make(changed))
        assert ((lower <= logits) & (logits <= upper)).all()
    alone = [model.radius(make(values[i : i + 1])).item() for i in range(3)]
    assert alone == radius[:3].tolist()


def written(values, write, folder):
    folder.mkdir(exist_ok=True)
    for i, image in enumerate(values):
        write(image, folder / f"{i}.png")  # the content decides the format
    return folder


@RESIZED
@pytest.mark.parametrize("way", IN_FILES)
def test_in_files(way, resize, tmp_path, capsys):
    model, (white, channels, write) = first_pixel(3, resize=resize), IN_FILES[way]
    model.save(tmp_path / "model.npz")

    def answer(values):
        assert (
            cli.main(["predict", str(tmp_path / "model.npz"), str(written(values, write, tmp_path / "x"))])
            == 0
        )
        rows = list(csv.DictReader(io.StringIO(capsys.readouterr().out)))
        return [row["class"] for row in rows], np.array([float(row["radius"]) for row in rows])

    values = drawn(white, channels, resize)
    check(answer, values, white)
    radius = answer(values)[1]
    images = data.read_examples(tmp_path / "x", model.inputs, model.class_names).images
    np.testing.assert_array_equal(model.radius(images), radius)


@RESIZED
def test_a_data_set_s_splits_know_how_their_files_were_read(resize, tmp_path):
    model, values = first_pixel(3, resize=resize), drawn(255, 4, resize, 10)
    written(values, saved(pil("RGBA")), tmp_path / "a")
    written(values[..., :3], saved(pil("RGB")), tmp_path / "b")
    for _ in ("decoded", "cached"):
        loaded = data.load("auto", tmp_path, resize=2 * resize)
        for split in (loaded.train, loaded.test):
            opened = [Image.open(tmp_path / name) for name in split.names]
            np.testing.assert_array_equal(model.radius(split.images), model.radius(opened))


def test_alpha_halves_a_radius_and_nothing_else_does():
    model, values = first_pixel(3), drawn(255, 3)
    opaque = [pil("RGB")(x).convert("RGBA") for x in values]
    plain = model.radius(values)
    np.testing.assert_array_equal(model.radius(opaque), plain / 2)
    np.testing.assert_array_equal(model.radius([*opaque[:2], *values[2:4]]), plain[:4] / [2, 2, 1, 1])


def test_laying_on_white_and_resizing_are_exact_to_float32():
    values = drawn(255, 4, resized=True) / 255
    laid = values[..., :3] * values[..., 3:] + 1 - values[..., 3:]
    spec = data.from_arrays(laid, np.arange(60) % 2, resize=1).spec
    # A triangle as wide as the image, about its middle.
    rows, columns = (1 - np.abs(np.arange(n) + 0.5 - n / 2) / n for n in laid.shape[1:3])
    expected = np.einsum("nhwc,h,w->nc", laid, rows / rows.sum(), columns / columns.sum())
    found = Examples([*map(pil("RGBA"), drawn(255, 4, resized=True))], spec)[:]
    np.testing.assert_allclose(found[:, 0, 0], expected, rtol=3 * 2.0**-24)


def test_values_that_cancel_in_resizing_pay_for_their_rounding():
    model = first_pixel(1, range=(-1e9, 1e9), resize=True)
    x = np.ones((2, 2, 4, 1))
    # These cancel, so the exact mean is still 1, of class "light". In float32 the 1s beside them are lost.
    x[1, :, :, 0] += 2.0**26 * np.array([-3, 3, 0, -1])
    small, large = model.radius(x)
    assert (small > 0.38, large) == (True, 0)


@pytest.mark.parametrize("mode", ["L", "RGB", "I;16", "LAB", "YCbCr"])
def test_a_jump_in_the_reading_ends_the_proof(mode, tmp_path, capsys):
    image, model = Image.new(mode, (2, 2), 1 if mode in ("L", "I;16") else (1, 128, 128)), first_pixel(3)
    if mode not in ("LAB", "YCbCr"):
        image.info["transparency"] = (0, 128, 128) if mode == "RGB" else 0
    assert model.radius([image]) == 0
    assert not model.certify([image], None, 1e-3).certified
    if mode != "YCbCr":  # a file's decoder gives RGB
        image.save(tmp_path / "a.png", "TIFF" if mode == "LAB" else "PNG")
        model.save(tmp_path / "model.npz")
        assert cli.main(["predict", str(tmp_path / "model.npz"), str(tmp_path / "a.png")]) == 0
        assert "Save them as RGB or RGBA" in capsys.readouterr().err


def test_an_array_keeps_its_sensitivity_when_it_is_cut_or_changed():
    x = sensitivity.marked(np.zeros((3, 2, 2, 1), np.uint8), [[1, 0], [2, 0], [1, 0]])
    spec = first_pixel(1).inputs
    for given, gains in [
        (x[::-1][:2], [1, 2]),
        (x[np.array([1, 2])], [2, 1]),
        (list(x), [1, 2, 1]),
        (x[1][None], [2]),
        (pickle.loads(pickle.dumps(x)), [1, 2, 1]),
        (x / 255, [2, 2, 2]),
        (x[..., 0], [2, 2, 2]),
    ]:
        assert sensitivity.of(Examples(given, spec)[:])[:, 0].tolist() == gains
    assert type(x.max()) is np.uint8

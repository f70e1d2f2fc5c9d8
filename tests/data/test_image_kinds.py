"""Users' image files in every mode, depth and size."""

import io
import struct
import zlib

import datasets
import numpy as np
import pytest
from image_folders import COLOUR, GREY, TEST, TRAIN, image_named, whole
from PIL import Image

from lipnets import data
from lipnets.errors import UserError


def _turned(path):
    exif = Image.Exif()
    exif[0x0112] = 6  # to be shown turned clockwise
    Image.fromarray(np.rot90(COLOUR)).save(path, exif=exif)


HALF_CLEAR = np.dstack([COLOUR, np.where(GREY < 128, 0, 255).astype(np.uint8)])
SAVED = {
    "grey.png": (Image.fromarray(GREY).save, GREY[..., None]),
    "grey.pgm": (Image.fromarray(GREY).save, GREY[..., None]),
    "grey.gif": (Image.fromarray(GREY).save, GREY[..., None]),
    "grey_alpha.png": (Image.fromarray(GREY).convert("LA").save, GREY[..., None]),
    "bilevel.png": (Image.fromarray(GREY > 99).save, (GREY > 99)[..., None] * 255),
    "stretched.png": (Image.fromarray(GREY.astype(np.uint16) * 257).save, GREY[..., None]),
    "palette.png": (Image.fromarray(COLOUR).quantize(256).save, COLOUR),
    "opaque.png": (Image.fromarray(COLOUR).convert("RGBA").save, COLOUR),
    "clear.png": (Image.fromarray(HALF_CLEAR).save, np.where(GREY[..., None] < 128, 255, COLOUR)),
    "cmyk.tif": (Image.fromarray(COLOUR).convert("CMYK").save, COLOUR),
    "colour.BMP": (Image.fromarray(COLOUR).save, COLOUR),
    "misnamed.jpg": (lambda path: Image.fromarray(COLOUR).save(path, "WEBP", lossless=True), COLOUR),
    "turned.png": (_turned, COLOUR),
    "turned.tiff": (_turned, COLOUR),
    "flat.JPEG": (Image.new("L", (8, 8), 80).save, np.full((8, 8, 1), 80)),
}


@pytest.mark.parametrize("name", SAVED)
def test_every_kind_of_image_is_read_as_it_is_shown(tmp_path, name):
    save, expected = SAVED[name]
    datasets.write_image(tmp_path / "a/plain.png", GREY)
    (tmp_path / "b").mkdir()
    save(tmp_path / "b" / name)
    images = whole(tmp_path).train.images
    np.testing.assert_array_equal(images[1], expected.astype(np.uint8), strict=True)
    np.testing.assert_array_equal(images[0], np.broadcast_to(GREY[..., None], expected.shape))


def test_sixteen_bits_are_kept_and_widen_every_split(tmp_path):
    deep = GREY.astype(np.uint16) * 200 + 1
    datasets.write_class_folders(tmp_path, TRAIN, TEST)
    datasets.write_image(tmp_path / "test/dog/deep.png", deep)
    loaded = data.load("auto", tmp_path)
    assert loaded.train.images.dtype == loaded.test.images.dtype == np.float32
    np.testing.assert_allclose(image_named(loaded.test, "deep.png"), np.dstack([deep / 65535] * 3), rtol=1e-7)
    np.testing.assert_array_equal(image_named(loaded.train, "/0.png"), loaded.spec.to_float(TRAIN[0])[0])


def test_an_odd_size_is_stretched_to_that_of_the_others(tmp_path):
    odd = datasets.examples(1, (20, 12, 3))[0][0]
    datasets.write_image(datasets.write_class_folders(tmp_path, TRAIN) / "dog/odd.png", odd)
    loaded = whole(tmp_path)
    assert loaded.fingerprint == whole(tmp_path, resize=8).fingerprint
    expected, rounded = (
        image_named(loaded.train, "odd.png"),
        Image.fromarray(odd).resize((8, 8), Image.Resampling.BILINEAR),
    )
    np.testing.assert_allclose(255 * expected, rounded, atol=1.01)
    again = data.read_examples(tmp_path / "dog/odd.png", loaded.spec, loaded.class_names, resize=8)
    np.testing.assert_array_equal(again.images[0], expected)


def _png_that_declares(side):
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    return (
        b"\x89PNG\r\n\x1a\n"
        + chunk(b"IHDR" + struct.pack(">2I5B", side, side, 8, 0, 0, 0, 0))
        + chunk(b"IDAT")
    )


def _animation():
    Image.fromarray(GREY).save(
        file := io.BytesIO(), "GIF", append_images=[Image.fromarray(~GREY)], save_all=True
    )
    return file.getvalue()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "not an image"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 8 8\n", "not an image"),
        (_png_that_declares(8), "damaged or cut short"),
        (_png_that_declares(9000), "past the limit"),
        (_png_that_declares(2**30), "past the limit"),
        (_animation(), "several frames"),
    ],
    ids=["empty", "postscript", "cut", "large", "huge", "animated"],
)
def test_a_bad_image_is_named(tmp_path, content, message):
    (datasets.write_class_folders(tmp_path, TEST) / "dog/bad.png").write_bytes(content)
    with pytest.raises(UserError, match=f"dog/bad.png .*{message}"):
        whole(tmp_path)

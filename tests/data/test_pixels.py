"""Image files whose tags decide what a viewer shows."""

import io
import struct

import numpy as np
import pytest
from PIL import Image, ImageOps

from lipnets.data.readers import pixels

GREY = np.arange(6, dtype=np.uint8).reshape(2, 3) * 40


def decoded(content):
    return pixels.decode(io.BytesIO(content), "the file")[..., 0]


def saved(values, kind, **options):
    Image.fromarray(values).save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def directory(*tags):
    """A TIFF directory, from each tag's number, type, count and four bytes of value."""
    return struct.pack("<H", len(tags)) + b"".join(struct.pack("<HHII", *tag) for tag in tags) + bytes(4)


@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_each_orientation_is_applied_once(kind, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    upright = ImageOps.exif_transpose(Image.open(io.BytesIO(saved(GREY, "PNG", exif=exif))))
    np.testing.assert_array_equal(decoded(saved(GREY, kind, exif=exif)), upright)


def test_a_mistyped_tag_beside_the_orientation_does_no_harm():
    text_as_resolution = (282, 2, 4, int.from_bytes(b"abc\0", "little"))
    exif = b"Exif\0\0II*\0\x08\0\0\0" + directory((274, 3, 1, 6), text_as_resolution)
    np.testing.assert_array_equal(decoded(saved(GREY, "PNG", exif=exif)), np.rot90(GREY, -1))


def test_damaged_exif_data_is_announced(caplog):
    np.testing.assert_array_equal(decoded(saved(GREY, "PNG", exif=b"Exif\0\0nonsense")), GREY)
    assert "the file has damaged EXIF" in caplog.text


@pytest.mark.parametrize(
    ("bits", "photometric", "sample_format", "raw", "expected"),
    [
        (8, 0, 1, bytes([0, 255]), [1, 0]),
        (16, 0, 1, struct.pack("<2H", 0, 65535), [1, 0]),
        (16, 0, 1, struct.pack("<2H", 1, 65535), [65534 / 65535, 0]),
        (16, 1, 1, struct.pack("<2H", 1, 65535), [1 / 65535, 1]),
        (12, 1, 1, bytes.fromhex("fff000"), [1, 0]),
        (12, 1, 1, bytes.fromhex("800001"), [2048 / 4095, 1 / 4095]),
        (32, 0, 3, struct.pack("<2f", 0, 0.25), [1, 0.75]),
    ],
)
def test_deep_tiffs_are_read_as_they_are_shown(bits, photometric, sample_format, raw, expected):
    tags = {256: 2, 257: 1, 258: bits, 259: 1, 262: photometric, 273: 8, 278: 1, 279: len(raw)}
    entries = [(tag, 3, 1, value) for tag, value in (tags | {339: sample_format}).items()]
    values = decoded(b"II*\0\x10\0\0\0" + raw.ljust(8, b"\0") + directory(*entries))
    np.testing.assert_allclose(values / {1: 255, 2: 65535, 4: 1}[values.itemsize], [expected], rtol=1e-6)


def test_a_clear_grey_of_16_bits_is_white():
    content = saved(np.array([[0, 257]], np.uint16), "PNG", transparency=257)
    assert decoded(content).tolist() == [[0, 255]]

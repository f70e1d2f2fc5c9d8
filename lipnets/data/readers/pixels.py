"""Decoding one image file, and the conversions that make images alike."""

import logging
import warnings
from collections.abc import Iterable, Iterator, Mapping
from typing import IO, Any

import numpy as np
from PIL import ExifTags, Image

from lipnets.data.arrays import as_examples
from lipnets.data.io import limits
from lipnets.data.readers.source import Chunk, blocks
from lipnets.errors import UserError
from lipnets.inputs import UNIT_RANGE

log = logging.getLogger(__name__)

SUFFIXES = (
    *(".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".bmp", ".gif", ".tif", ".tiff", ".webp"),
    *(".pbm", ".pgm", ".ppm", ".pnm"),
)
# The content decides among these, whatever the suffix. Pillow's other decoders may start programs.
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
# What puts an image upright, by its EXIF orientation.
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def decode(file: IO[bytes], origin: str, channels: int = 1) -> np.ndarray:
    """An image as a viewer shows it: upright, on white. Returns [H, W, `channels` or 3], uint8 if exact."""
    with warnings.catch_warnings():
        # Pillow warns of odd metadata, and of sizes that our own limit refuses.
        warnings.simplefilter("ignore")
        try:
            image = Image.open(file, formats=_FORMATS)
        except Image.DecompressionBombError:
            raise UserError(f"{origin} is past the limit of {limits.IMAGE_PIXELS:,} pixels.") from None
        except Image.UnidentifiedImageError:
            raise UserError(
                f"{origin} is not an image that lipnets reads ({', '.join(_FORMATS)}). Replace or remove it."
            ) from None
        limits.check(image.width * image.height, limits.IMAGE_PIXELS, "pixels", origin)
        # A phone's JPEG (MPO) carries previews and depth maps after the photograph.
        if image.format != "MPO" and getattr(image, "is_animated", False):
            raise UserError(f"{origin} holds several frames. Save the one that you mean as its own file.")
        return from_image(image, origin, channels)


def from_image(image: Image.Image, origin: str, channels: int = 1) -> np.ndarray:
    """Like `decode`, for an image that is already open. It is left unchanged."""
    image.load()  # which turns a TIFF upright, and drops its orientation
    deep = image.mode == "F" or image.mode.startswith("I")
    turn = _turn(image, origin)
    upright = image if turn is None else image.transpose(turn)
    values = _deep_grey(upright, getattr(image, "tag_v2", {}), origin) if deep else _eight_bits(upright)
    return widened(values, max(channels, values.shape[-1]), values.dtype)


def _turn(image: Image.Image, origin: str) -> Image.Transpose | None:
    """`ImageOps.exif_transpose` also writes every other tag again, and fails on any that is mistyped."""
    try:
        return _UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # Pillow raises many kinds on damaged metadata
        log.warning("warning: %s has damaged EXIF data, so it is read without turning it.", origin)
        return None


def _deep_grey(image: Image.Image, tiff_tags: Mapping[int, Any], origin: str) -> np.ndarray:
    """Pillow scales and inverts TIFFs of up to 8 bits as their tags ask, and leaves deeper ones raw."""
    values = np.asarray(image)
    inverted = tiff_tags.get(ExifTags.Base.PhotometricInterpretation) == 0
    if values.dtype.kind == "f":
        values = as_examples(values[None], UNIT_RANGE, origin)[0]
        return 1 - values if inverted else values
    white = 4095 if tiff_tags.get(ExifTags.Base.BitsPerSample) == (12,) else 65535
    if values.min() < 0 or values.max() > white:
        raise UserError(f"{origin} has values outside 0 to {white}. Save it with 8 or 16 bits.")
    values = np.atleast_3d(white - values.astype(np.int32) if inverted else values.astype(np.int32))
    if isinstance(clear := image.info.get("transparency"), int):
        values[values == clear] = white
    if not (values * 255 % white).any():
        return (values * 255 // white).astype(np.uint8)
    return values.astype(np.float32) / np.float32(white)


def _eight_bits(image: Image.Image) -> np.ndarray:
    grey, palette = image.mode in ("1", "L", "LA"), image.mode in ("P", "PA")
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    values = np.atleast_3d(np.asarray(image.convert("L" if grey else "RGB")))
    return values[..., :1] if palette and is_grey(values) else values


def is_grey(images: np.ndarray) -> bool:
    return bool((images == images[..., :1]).all())


def widened(images: np.ndarray, channels: int, dtype: np.dtype) -> np.ndarray:
    """Turns grey into colour and uint8 into float32, where asked. Neither loses anything."""
    if images.shape[-1] != channels:
        images = np.repeat(images, channels, axis=-1)
    return images if images.dtype == dtype else images.astype(np.float32) / np.float32(255)


def check_resize(side: int) -> None:
    if isinstance(side, bool) or not isinstance(side, int | np.integer) or not 0 <= side <= limits.SIDE:
        raise UserError(f"resize is a side length from 1 to {limits.SIDE}, or 0 for none; got {side!r}.")


def pieces(chunks: Iterable[Chunk], side: int) -> Iterator[Chunk]:
    """Cuts chunks up so that they stay small when their images are enlarged to `side`."""
    for images, labels, origin in chunks:
        for rows in blocks(len(images), side * side * images.shape[-1] * images.itemsize):
            yield Chunk(images[rows], labels[rows], origin)


def resized(chunk: Chunk, side: int, bounds: tuple[float, float]) -> np.ndarray:
    """Stretches images to `side` x `side`, bilinearly and with antialiasing. 0 leaves them alone."""
    images = chunk.images
    if side and images.ndim != 4:
        raise UserError(f"{chunk.origin} holds feature vectors, which cannot be resized. Set data.resize=0.")
    if not side or images.shape[1:3] == (side, side):
        return images
    limits.check_example((side, side, images.shape[-1]), chunk.origin)
    out = np.empty((len(images), side, side, images.shape[-1]), images.dtype)
    for i, channel in np.ndindex(len(images), images.shape[-1]):
        plane = Image.fromarray(np.ascontiguousarray(images[i, :, :, channel]))
        out[i, :, :, channel] = np.asarray(plane.resize((side, side), Image.Resampling.BILINEAR))
    return out if out.dtype == np.uint8 else out.clip(*np.array(bounds, np.float32))

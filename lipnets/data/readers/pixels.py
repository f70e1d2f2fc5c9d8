"""Decoding one image file, and the conversions that make images alike."""

import contextlib
import logging
import math
import statistics
import warnings
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import IO, Any

import numpy as np
from PIL import ExifTags, Image

from lipnets.data import sensitivity
from lipnets.data.arrays import as_examples
from lipnets.data.readers.source import Chunk
from lipnets.errors import UserError
from lipnets.inputs import UNIT_RANGE
from lipnets.io import limits
from lipnets.io.streams import blocks

log = logging.getLogger(__name__)

SUFFIXES = (
    *(".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".bmp", ".gif", ".tif", ".tiff", ".webp"),
    *(".pbm", ".pgm", ".ppm", ".pnm"),
)
CHOSEN_SIDE = 32  # for images of mixed sizes. Larger ones train longer, and on photographs certify no better.
# The content decides among these, whatever the suffix. Pillow's other decoders may start programs.
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
# Pillow turns these into grey or RGB without rounding, and no change grows on the way.
_PLAIN_MODES = ("1", "L", "P", "RGB", "RGBX")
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
    """An image as a viewer shows it: upright, on white. Returns [H, W, `channels` or 3].

    The type is the narrowest of uint8, uint16 and float32 that holds the values.
    """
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
        lost = _lost_by_decoder(image)
        values = from_image(image, origin, channels)
    if not lost:
        return values
    gain, slack = sensitivity.of(values[None])[0]
    # The high byte of a 16-bit value counts in steps of 256, and not of 257.
    return sensitivity.marked(values, (gain * 257 / 256, slack + gain * lost))


def _lost_by_decoder(image: Any) -> float:
    """How much further apart Pillow's rounding can put two stored values. Loading the image hides that."""
    tags, deep = getattr(image, "tag_v2", {}), _is_deep(image)
    if image.format == "TIFF":
        cut = not deep and max(tags.get(ExifTags.Base.BitsPerSample, (1,))) > 8
        premultiplied = 1 in tags.get(ExifTags.Base.ExtraSamples, ())
        return (cut + premultiplied) / 255
    arguments = image.tile[0][3] if image.tile else ""
    if image.format == "PPM" and isinstance(arguments, tuple) and image.mode != "F":
        white = 65535 if deep else 255
        return bool(white % arguments[-1]) / white
    return (not deep and (";16" in str(arguments) or ";15" in str(arguments))) / 255


def _is_deep(image: Image.Image) -> bool:
    return image.mode == "F" or image.mode.startswith("I")


def from_image(image: Image.Image, origin: str, channels: int = 1) -> np.ndarray:
    """Like `decode`, for an image that is already open. It is left unchanged."""
    image.load()  # which turns a TIFF upright, and drops its orientation
    turn, tags = _turn(image, origin), getattr(image, "tag_v2", {})
    upright = image if turn is None else image.transpose(turn)
    values = _deep_grey(upright, tags, origin) if _is_deep(image) else _eight_bits(upright)
    return sensitivity.marked(widened(values, max(channels, values.shape[-1]), values.dtype), _reach(image))


def _reach(image: Image.Image) -> tuple[float, float]:
    """The gain and slack of `from_image`. A palette image's stored values are its palette's."""
    if image.mode in ("LA", "PA", "RGBA", "CMYK") or (image.mode == "P" and image.has_transparency_data):
        return sensitivity.PRODUCT
    # With one colour that stands for "clear", a pixel that comes to equal it turns white.
    plain = (image.mode in _PLAIN_MODES or _is_deep(image)) and not image.has_transparency_data
    return sensitivity.EXACT if plain else sensitivity.ANY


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
    return _narrowest(values, white)


def _eight_bits(image: Image.Image) -> np.ndarray:
    grey, palette = image.mode in ("1", "L", "LA", "La"), image.mode in ("P", "PA")
    if image.mode == "CMYK":
        light = 255 - np.asarray(image, np.int32)
        return _narrowest(light[..., :3] * light[..., 3:], 255**2)
    if image.has_transparency_data:
        stored = np.asarray(image.convert("LA" if image.mode == "La" else "RGBA"))
        ink = 255 - stored[..., : 1 if grey else 3].astype(np.int32)
        values = _narrowest(255**2 - ink * stored[..., -1:], 255**2)
    else:
        values = np.atleast_3d(np.asarray(image.convert("L" if grey else "RGB")))
    return values[..., :1] if palette and is_grey(values) else values


def _narrowest(values: np.ndarray, white: int) -> np.ndarray:
    """`values / white`, rounded at most once, to float32."""
    if not (values * 255 % white).any():
        return (values * 255 // white).astype(np.uint8)
    return values.astype(np.uint16) if white == 65535 else values.astype(np.float32) / np.float32(white)


def is_grey(images: np.ndarray) -> bool:
    return bool((images == images[..., :1]).all())


def widened(images: np.ndarray, channels: int, dtype: np.dtype) -> np.ndarray:
    """Turns grey into colour and uint8 into float32, where asked. Neither loses anything."""
    wide = images if images.shape[-1] == channels else np.repeat(images, channels, axis=-1)
    wide = wide if wide.dtype == dtype else wide.astype(np.float32) / np.float32(255)
    return sensitivity.marked(wide, sensitivity.of(images)) if images.ndim == 4 else wide


def size_of(file: IO[bytes]) -> tuple[int, int] | None:
    """An upright image's width and height, without decoding it. None leaves the complaint to `decode`."""
    with warnings.catch_warnings(action="ignore"), contextlib.suppress(Exception):
        image = Image.open(file, formats=_FORMATS)
        turned = image.width != image.height and image.getexif().get(ExifTags.Base.Orientation, 1) > 4
        return image.size[::-1] if turned and image.format != "TIFF" else image.size
    return None


def common_side(sizes: Collection[tuple[int, ...]]) -> int:
    """What to stretch images of these sizes to, or 0 if they can be used as they are."""
    if len(set(sizes)) < 2 and all(3 * math.prod(size) <= limits.EXAMPLE_VALUES for size in sizes):
        return 0
    return min(CHOSEN_SIDE, round(math.sqrt(statistics.median(map(math.prod, sizes)))))


def check_resize(side: int) -> None:
    if isinstance(side, bool) or not isinstance(side, int | np.integer) or not 0 <= side <= limits.SIDE:
        raise UserError(f"resize is a side length from 1 to {limits.SIDE}, or 0 for none; got {side!r}.")


def pieces(chunks: Iterable[Chunk], side: int) -> Iterator[Chunk]:
    """Cuts chunks up so that they stay small when their images are enlarged to `side`."""
    for images, labels, origin in chunks:
        for rows in blocks(len(images), 4 * side * side * images.shape[-1]):
            yield Chunk(images[rows], labels[rows], origin)


def resized(chunk: Chunk, side: int, bounds: tuple[float, float], rounded: bool = False) -> np.ndarray:
    """Stretches images to `side` x `side`, bilinearly and with antialiasing. 0 leaves them alone.

    A new pixel is a weighted mean of old ones, so it moves no further than they do. That holds only in
    float32, whose two roundings every certificate allows for.

    rounded: keep 8-bit images in whole levels, as the runs of `data.rules=1` were trained.
    """
    images, reach = np.asarray(chunk.images), sensitivity.of(chunk.images)
    if side and images.ndim != 4:
        raise UserError(f"{chunk.origin} holds feature vectors, which cannot be resized. Set data.resize=0.")
    if rounded and images.dtype != np.uint8 and (reach[:, 0] >= sensitivity.PRODUCT[0]).all():
        images = np.rint(images * 255).astype(np.uint8)
    if not side or images.shape[1:3] == (side, side):
        return images if rounded else chunk.images
    limits.check_example((side, side, images.shape[-1]), chunk.origin)
    out = np.empty((len(images), side, side, images.shape[-1]), images.dtype if rounded else np.float32)
    for i, channel in np.ndindex(len(images), images.shape[-1]):
        plane = np.ascontiguousarray(widened(images[i, :, :, channel, None], 1, out.dtype)[..., 0])
        out[i, :, :, channel] = Image.fromarray(plane).resize((side, side), Image.Resampling.BILINEAR)
    if out.dtype == np.uint8:
        return out
    if bounds[0] < 0:  # values of both signs cancel, and leave roundings that are large beside their mean
        reach = reach - np.outer(images.min(axis=(1, 2, 3), initial=0), (0, 2.0**-20))
    return sensitivity.marked(out.clip(*np.array(bounds, np.float32)), reach)

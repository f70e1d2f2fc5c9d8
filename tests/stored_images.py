"""Images as users store them, and a search for a change of the stored values that breaks a radius."""

import itertools
import math
import struct
import zlib

import numpy as np
from PIL import Image

from lipnets import Classifier, InputSpec, layers

SIDE, THRESHOLD = 2, 0.6123


def first_pixel(channels, **rules):
    """Class 1 where the first input is above THRESHOLD. Its radii are the true ones, but for rounding."""
    spec = InputSpec((SIDE, SIDE, channels), **rules)
    weight = np.zeros((2, math.prod(spec.shape)))
    weight[1, 0] = math.sqrt(weight.shape[1])
    params = {"scale": 1.0, "layers_0": {"weight": weight, "bias": np.array([THRESHOLD, 0])}}
    return Classifier(layers.Sequential([layers.Dense(2)]), {"params": params}, spec, ["dark", "light"])


def drawn(white, channels, resized=False, count=60):
    size = (3, 5) if resized else (SIDE, SIDE)
    return np.random.default_rng(0).integers(0, white + 1, (count, *size, channels))


def neighbours(values, white, radius):
    """The stored values as far away as `radius` allows, with the last channel moved either way."""
    levels = np.floor(np.asarray(radius, float) * white).astype(int)[:, None, None, None]
    for others, last in itertools.product((-1, 1), repeat=2):
        yield np.clip(values + levels * np.r_[[others] * (values.shape[-1] - 1), last].astype(int), 0, white)


def pil(mode):
    def made(values):
        data = values.astype("<u2" if mode == "I;16" else "u1").tobytes()
        return Image.frombytes(mode, values.shape[1::-1], data)

    return made


def palette(values):
    """Each pixel has an entry of its own, so the stored values are the palette's."""
    image = pil("P")(np.arange(values[..., 0].size).reshape(values.shape[:2]))
    image.putpalette(values.astype("u1").tobytes(), "RGBA"[: values.shape[-1]])
    return image


def saved(make, kind="PNG", **options):
    return lambda values, path: make(values).save(path, kind, **options)


def deep_png(values, path):
    """Pillow cannot write 16-bit colour."""

    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    kind = {2: 4, 3: 2, 4: 6}[values.shape[-1]]
    header = b"IHDR" + struct.pack(">2I5B", *values.shape[1::-1], 16, kind, 0, 0, 0)
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in values)
    path.write_bytes(
        b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, (header, b"IDAT" + zlib.compress(rows), b"IEND")))
    )


def pnm(white):
    def write(values, path):
        header = f"P{5 if values.shape[-1] == 1 else 6} {values.shape[1]} {len(values)} {white} "
        path.write_bytes(header.encode() + values.astype(">u2" if white > 255 else "u1").tobytes())

    return write


def raw_tiff(bits, extra=()):
    """RGB of any depth. An `extra` sample of 1 is an alpha by which the colours are already multiplied."""

    def write(values, path):
        raw, (height, width, channels) = values.astype(f"<u{bits // 8}").tobytes(), values.shape
        tags = {256: width, 257: height, 258: bits, 259: 1, 262: 2, 273: 8, 277: channels, 278: height}
        tags |= {279: len(raw)} | dict.fromkeys([338] * len(extra), *extra)
        entries = b"".join(struct.pack("<HHII", tag, 3, 1, value) for tag, value in tags.items())
        start = b"II*\0" + struct.pack("<I", 8 + len(raw))
        path.write_bytes(start + raw + struct.pack("<H", len(tags)) + entries + bytes(4))

    return write

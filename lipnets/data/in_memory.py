"""A data set from examples in memory. It settles the rule by which its model reads later inputs."""

import dataclasses
import logging
from collections.abc import Sequence
from typing import Any

import numpy as np

from lipnets.data import containers
from lipnets.data.arrays import (
    as_examples,
    check_class_names,
    check_examples,
    encode_labels,
    input_range,
    warn_of_regression,
)
from lipnets.data.dataset import Dataset, Decoded, Split, assemble, check_fractions, digest_of
from lipnets.data.io import limits
from lipnets.data.readers import pixels
from lipnets.data.readers.source import Chunk
from lipnets.errors import UserError
from lipnets.inputs import CHANNELS_LAST, UNIT_RANGE, is_uint16

log = logging.getLogger(__name__)


def from_arrays(
    x: Any,
    y: Any,
    *,
    test: tuple[Any, Any] | None = None,
    range: tuple[float, float] | None = None,
    class_names: Sequence[str] | None = None,
    resize: int = 0,
    validation: float = 0.0,
    holdout: float = 0.0,
) -> Dataset:
    """Makes a data set from examples `x` and labels `y`. uint8 and float32 arrays are not copied.

    Args:
        x: images, [N, H, W] or [N, H, W, C], or features, [N, D]. See docs/data.md for the types.
        y: a number or a class name per example, or one-hot rows.
        test: `(x, y)` of the test split.
        range: the values that an input can take. By default features are unbounded and images lie in
            [0, 1], with whole numbers read as 0 to 255 (uint16: 0 to 65535).
        class_names: the name of each label number, or the order of the classes that `y` names.
        resize: the side length to stretch every image to, or 0.
        validation: the fraction of the training examples to hold out for validation.
        holdout: the fraction of `x` that becomes the test split, if `test` is None.

    Example:
        >>> dataset = lipnets.data.from_arrays(np.eye(4), ["no", "yes", "no", "yes"], holdout=0.5)
        >>> dataset.class_names, dataset.train, dataset.test
        (('no', 'yes'), Split(float32[2, 4]), Split(float32[2, 4]))
    """
    check_fractions(validation=validation, holdout=holdout)
    pixels.check_resize(resize)
    given = {"train": ("x", x, "y", y)}
    if test is not None:
        if not isinstance(test, tuple | list) or len(test) != 2:
            raise UserError("test must be a pair (x, y).")
        given["test"] = ("the test x", test[0], "the test y", test[1])
    if class_names is not None:
        class_names = check_class_names(class_names, "class_names")
    classes = {"y": class_names or (), "the test y": class_names or containers.column_names(y)}
    labels, names = encode_labels(
        {key: containers.labels(y, key, classes[key]) for _, _, key, y in given.values()}, class_names
    )
    columns, white = containers.column_names(x), 0
    splits: dict[str, Split] = {}
    for role, (origin, examples, key, _) in given.items():
        opened = containers.opened(examples, origin, columns, decode=input_range(range, 4) == UNIT_RANGE)
        parts = opened if isinstance(opened, list) else [containers.to_numpy(opened, origin)]
        check_examples((sum(map(len, parts)), *parts[0].shape[1:]), labels[key], origin)
        range = input_range(range, parts[0].ndim)
        if role == "train":
            _warn_of_odd_images(parts[0].shape)
            white = _white(parts[0], range)
        splits[role] = Split(_joined(parts, range, origin, resize, white or 255), labels[key])
    shapes = [list(split.images.shape[1:]) for split in splits.values()]
    if shapes[0] != shapes[-1]:
        raise UserError(f"The training examples have shape {shapes[0]}, but the test examples {shapes[-1]}.")
    assert range is not None
    if class_names is None:
        warn_of_regression(names, sum(map(len, splits.values())))
    made = assemble("arrays", Decoded("", splits, names, range, digest_of(splits)), validation, holdout)
    spec = dataclasses.replace(made.spec, resize=bool(resize), white=white, columns=columns)
    return dataclasses.replace(made, spec=spec)


def _white(x: np.ndarray, bounds: tuple[float, float]) -> int:
    if x.ndim == 2 or bounds != UNIT_RANGE or x.dtype.kind not in "iu":
        return 0
    return 65535 if is_uint16(x) else 255


def _joined(
    parts: list[np.ndarray], bounds: tuple[float, float], origin: str, side: int, white: int
) -> np.ndarray:
    read = []
    for part in parts:
        if not side:
            limits.check_example(part.shape[1:], origin)
        chunk = Chunk(as_examples(part, bounds, origin, white), np.empty(0), origin)
        read.append(pixels.resized(chunk, side, bounds))
    if len(read) == 1:
        return read[0]
    shapes = sorted({part.shape[1:] for part in read})
    sizes, channels = {shape[:-1] for shape in shapes}, {shape[-1] for shape in shapes}
    if len(shapes) > 1 and (len(shapes[0]) < 3 or len(sizes) > 1 or channels != {1, 3}):
        hint = " To stretch images to one size, give resize=SIDE." if len(sizes) > 1 else ""
        raise UserError(
            f"{origin} must be an array whose rows have one shape; got {list(shapes[0])} and "
            f"{list(shapes[-1])}.{hint}"
        )
    kind = np.result_type(*{part.dtype for part in read})
    return np.concatenate([pixels.widened(part, max(channels), kind) for part in read])


def _warn_of_odd_images(shape: tuple[int, ...]) -> None:
    if len(shape) == 3 and shape[2] <= 4 < shape[1]:
        log.warning(
            "x is read as grey images of %d x %d pixels in [0, 1], unless a range is given. If it holds "
            "signals, pass x.reshape(len(x), -1).",
            *shape[1:],
        )
    if len(shape) == 4 and shape[1] in (2, 4) and shape[3] > 4:
        log.warning("x is read as images of %d x %d pixels with %d channels.%s", *shape[1:], CHANNELS_LAST)

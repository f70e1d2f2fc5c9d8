"""A data set from examples in memory. It settles the rule by which its model reads later inputs."""

import dataclasses
import logging
from collections.abc import Sequence
from typing import Any

import numpy as np

from lipnets.data import containers, sensitivity
from lipnets.data.arrays import (
    as_examples,
    check_class_names,
    check_examples,
    encode_labels,
    group_numbers,
    in_class_order,
    input_range,
    is_one_hot,
    numerals,
    plain_labels,
    warn_of_regression,
    white_of,
)
from lipnets.data.dataset import (
    Dataset,
    Decoded,
    Split,
    assemble,
    check_fractions,
    check_reading,
    digest_of,
    warn_of_shifted_labels,
)
from lipnets.data.readers import pixels
from lipnets.data.readers.source import RULES, Chunk
from lipnets.errors import UserError
from lipnets.inputs import CHANNELS_LAST, UNIT_RANGE, InputSpec
from lipnets.io import limits

log = logging.getLogger(__name__)


def from_arrays(
    x: Any,
    y: Any,
    *,
    test: tuple[Any, Any] | None = None,
    range: tuple[float, float] | None = None,
    class_names: Sequence[str] | None = None,
    resize: int = 0,
    validation: float | tuple[Any, Any] = 0.0,
    holdout: float = 0.0,
    groups: Any = None,
    inputs: InputSpec | None = None,
    rules: int = RULES,
) -> Dataset:
    """Makes a data set from examples `x` and labels `y`. uint8 and float32 arrays are not copied.

    Args:
        x: images, [N, H, W] or [N, H, W, C], or features, [N, D]. See docs/data.md for the types.
        y: a number or a class name per example, or one-hot rows.
        test: `(x, y)` of the test split.
        range: the values that an input can take. By default features are unbounded and images lie in
            [0, 1], with whole numbers read as 0 to 255 (uint16: 0 to 65535; only 0 and 1: as bool).
        class_names: the name of each label number, or the order of the classes that `y` names.
        resize: the side length to stretch every image to. With 0, only images of mixed sizes are stretched.
        validation: the fraction of the training examples to hold out for validation, or `(x, y)` of others.
        holdout: the fraction of `x` that becomes the test split, if `test` is None.
        groups: a name or number for each example of `x`. Those that share one stay together in every split.
        inputs: those of a model to train further. Its rule for pixels and its order of columns then apply.
        rules: 1 reads and splits as the first releases did, which only their runs need.

    Example:
        >>> dataset = lipnets.data.from_arrays(np.eye(4), ["no", "yes", "no", "yes"], holdout=0.5)
        >>> dataset.class_names, dataset.train, dataset.test
        (('no', 'yes'), Split(float32[2, 4]), Split(float32[2, 4]))
    """
    share, own = (0.0, validation) if isinstance(validation, tuple | list) else (validation, None)
    check_fractions(validation=share, holdout=holdout)
    check_reading(inputs, rules)
    pixels.check_resize(resize)
    given = {"train": ("x", x, "y", y)}
    for role, pair in ("test", test), ("validation", own):
        if pair is not None:
            if not isinstance(pair, tuple | list) or len(pair) != 2:
                raise UserError(f"{role} must be a pair (x, y).")
            given[role] = (f"the {role} x", pair[0], f"the {role} y", pair[1])
    if class_names is not None:
        class_names = check_class_names(class_names, "class_names")
    elif rules > 1:
        class_names = _one_hot_names(y)
    others = class_names or containers.column_names(y)
    plain = {
        key: containers.labels(y, key, class_names or () if key == "y" else others)
        for _, _, key, y in given.values()
    }
    labels, names = encode_labels(plain, class_names)
    columns = containers.column_names(x)
    columns = (inputs.columns if inputs and columns else ()) or columns
    if rules > 1:
        _check_label_is_no_column(x, y)
    white = inputs.known_white if inputs else 0
    splits: dict[str, Split] = {}
    rounded: dict[str, Split] = {}
    for role, (origin, examples, key, _) in given.items():
        opened = containers.opened(examples, origin, columns, decode=input_range(range, 4) == UNIT_RANGE)
        parts = opened if isinstance(opened, list) else [containers.to_numpy(opened, origin)]
        check_examples((sum(map(len, parts)), *parts[0].shape[1:]), labels[key], origin)
        range = input_range(range, parts[0].ndim)
        if role == "train":
            _warn_of_odd_images(parts[0].shape)
            white = white if inputs else white_of(parts, range)
            white = 255 if white == 1 and rules == 1 and parts[0].dtype != bool else white
            side = 0 if resize or rules == 1 else _chosen_side(parts, inputs)
            resize = resize or side
        splits[role] = Split(_joined(parts, range, origin, resize, white), labels[key])
        if rules == 1:
            rounded[role] = Split(_joined(parts, range, origin, resize, white, rounded=True), labels[key])
        first, shape = (list(splits[name].images.shape[1:]) for name in ("train", role))
        if shape != first:
            raise UserError(f"The training examples have shape {first}, but the {role} examples {shape}.")
    if groups is not None:
        numbers = group_numbers(containers.to_numpy(groups, "groups"), len(splits["train"]), "groups")
        splits["train"] = dataclasses.replace(splits["train"], groups=numbers)
    assert range is not None
    numbered = class_names is None and plain_labels(plain["y"], "y").dtype.kind == "i"
    decoded = Decoded("", splits, names, range, digest_of(rounded or splits), (), white, numbered, side)
    earlier = dataclasses.replace(decoded, splits=rounded) if rounded else None
    made = assemble("arrays", decoded, share, holdout, None, rules, earlier, needs_test=False)
    if class_names is None:
        warn_of_regression(names, sum(map(len, splits.values())))
    if not inputs:
        warn_of_shifted_labels(made.class_names)
    return dataclasses.replace(
        made, spec=dataclasses.replace(made.spec, resize=bool(resize), columns=columns)
    )


def _chosen_side(parts: list[np.ndarray], inputs: InputSpec | None) -> int:
    sizes = [part.shape[1:3] for part in parts if part.ndim > 2]
    side = pixels.common_side(sizes) if len(set(sizes)) > 1 else 0
    return inputs.shape[0] if side and inputs and inputs.shape[:-1] == (inputs.shape[0],) * 2 else side


def _one_hot_names(y: Any) -> tuple[str, ...] | None:
    """The columns of a table of one-hot labels name the classes."""
    names = containers.column_names(y)
    if not names or not is_one_hot(containers.to_numpy(y, "y")) or set(names) == set(numerals(len(names))):
        return None
    names = check_class_names(names, "y")
    return in_class_order(names) if all(map(str.isdigit, names)) else names


def _check_label_is_no_column(x: Any, y: Any) -> None:
    features, name = containers.column_names(x), getattr(y, "name", None)
    for label in containers.column_names(y) or (name,):
        if label is None or str(label) not in features:
            continue
        # Columns that are only numbered may come from different tables.
        if not str(label).isdigit() or (hasattr(x, "iloc") and label in x and x[label].equals(y)):
            raise UserError(
                f"x has the column {str(label)!r}, which is also the label, so the model would only copy it. "
                "Drop it from x."
            )


def _joined(
    parts: list[np.ndarray],
    bounds: tuple[float, float],
    origin: str,
    side: int,
    white: int,
    rounded: bool = False,
) -> np.ndarray:
    read = []
    for part in parts:
        if not side:
            limits.check_example(part.shape[1:], origin)
        values = sensitivity.marked(
            as_examples(np.asarray(part), bounds, origin, white), sensitivity.of(part)
        )
        read.append(pixels.resized(Chunk(values, np.empty(0), origin), side, bounds, rounded))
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
    return sensitivity.joined([pixels.widened(part, max(channels), kind) for part in read])


def _warn_of_odd_images(shape: tuple[int, ...]) -> None:
    if len(shape) == 3 and shape[2] <= 4 < shape[1]:
        log.warning(
            "x is read as grey images of %d x %d pixels in [0, 1], unless a range is given. If it holds "
            "signals, pass x.reshape(len(x), -1).",
            *shape[1:],
        )
    if len(shape) == 4 and shape[1] in (2, 4) and shape[3] > 4:
        log.warning("x is read as images of %d x %d pixels with %d channels.%s", *shape[1:], CHANNELS_LAST)

"""What a model takes as input, and the checks on inputs and on eps."""

import dataclasses
import math
import operator
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np

from lipnets.errors import UserError

UNIT_RANGE = (0.0, 1.0)
WHITES = (0, 1, 255, 65535)
CHANNELS_LAST = " Channels go last: x.transpose(0, 2, 3, 1), or in PyTorch x.permute(0, 2, 3, 1)."


@dataclasses.dataclass(frozen=True)
class InputSpec:
    """One example's shape, its range, the norm that eps is measured in, and its normalisation.

    A model computes `(x - mean) / std`. uint8 inputs stand for `x / 255` if `pixels`. The last three
    fields say how a user's inputs are read, and are stored with the model.

    Args:
        shape: one example's shape, without the batch axis.
        range: the least and the greatest value of an entry. Certificates use it.
        norm: "inf" or "2".
        mean: one number, or one for each entry of the last axis.
        std: one number, so that a ball stays a ball.
        resize: whether images of another size are stretched to this one.
        white: the value of a white pixel in whole-number types other than uint8 and uint16; 0 if not known,
            and 1 after training on black and white.
        columns: the features' names, by which a table's columns are matched.

    Example:
        >>> spec = lipnets.InputSpec((28, 28, 1))
        >>> spec.pixels, spec.check_eps("51/255")
        (True, 0.2)
    """

    shape: tuple[int, ...]
    range: tuple[float, float] = (0.0, 1.0)
    norm: str = "inf"
    mean: tuple[float, ...] = (0.0,)
    std: float = 1.0
    resize: bool = dataclasses.field(default=False, kw_only=True)
    white: int = dataclasses.field(default=0, kw_only=True)
    columns: tuple[str, ...] = dataclasses.field(default=(), kw_only=True)

    def __post_init__(self) -> None:
        # Tuples of Python numbers keep the spec hashable, and equal after a trip through JSON.
        forms: dict[str, tuple[Callable[[Any], Any], str]] = {
            "shape": (lambda v: tuple(map(operator.index, v)), "whole numbers, such as (28, 28, 1)"),
            "range": (lambda v: tuple(map(float, v)), "(low, high)"),
            "mean": (lambda v: tuple(map(float, np.ravel(v))), "numbers"),
            "std": (float, "one number for all channels"),
            "resize": (bool, "True or False"),
            "white": (lambda v: WHITES[WHITES.index(v)], "1, 255, 65535, or 0 if it is not known"),
            "columns": (lambda v: tuple(map(str, v)), "names"),
        }
        for name, (plain, wanted) in forms.items():
            value = getattr(self, name)
            try:
                object.__setattr__(self, name, plain(value))
            except (TypeError, ValueError):
                raise UserError(f"An input's {name} must be {wanted}; got {value!r:.80}.") from None
        if not self.shape or min(self.shape) < 1:
            raise UserError(f"An input's shape needs positive sizes; got {self.shape}.")
        if len(self.range) != 2 or not self.range[0] < self.range[1]:
            raise UserError(f"An input's range must be (low, high) with low < high; got {self.range}.")
        if len(self.mean) not in (1, self.shape[-1]) or not all(map(math.isfinite, self.mean)):
            raise UserError(f"mean needs 1 or {self.shape[-1]} finite values; got {self.mean}.")
        if self.norm not in ("inf", "2"):
            raise UserError(f'An input\'s norm must be "inf" or "2"; got {self.norm!r:.80}.')
        if not 1e-20 <= self.std <= 1e20:
            raise UserError(f"std must lie between 1e-20 and 1e20; got {self.std}.")
        if self.resize and (len(self.shape) != 3 or self.shape[0] != self.shape[1]):
            raise UserError(f"Only square images are resized; the input's shape is {self.shape}.")
        if self.columns and self.shape != (len(self.columns),):
            raise UserError(f"{len(self.columns)} columns do not name the features of shape {self.shape}.")

    @property
    def pixels(self) -> bool:
        """Whether the inputs are images in [0, 1]."""
        return len(self.shape) == 3 and self.range == UNIT_RANGE

    def check_shape(self, shape: tuple[int, ...]) -> None:
        """Refuses a batch of another shape. Grey images may lack their channel axis.

        Args:
            shape: the batch's shape, with the batch axis.

        Example:
            >>> lipnets.InputSpec((28, 28, 1)).check_shape((5, 28, 28))
        """
        if tuple(shape[1:]) == self.shape or (len(shape) == 3 and (*shape[1:], 1) == self.shape):
            return
        hint = ""
        if self.shape in (tuple(shape), (*shape, 1)):
            hint = " For one example, pass x[None]."
        elif len(shape) == 4 and (*shape[2:], shape[1]) == self.shape:
            hint = CHANNELS_LAST
        wanted = ", ".join(map(str, self.shape))
        raise UserError(f"The model takes inputs of shape [N, {wanted}]; got {list(shape)}.{hint}")

    def to_float(self, batch: Any) -> np.ndarray:
        """Returns an array of examples as float32, refusing the wrong shape, NaN and values out of range.

        Args:
            batch: an array of examples.

        Example:
            >>> lipnets.InputSpec((1, 1, 1)).to_float(np.uint8([[[255]]])).item()
            1.0
        """
        names = tuple(map(str, getattr(batch, "column_names", getattr(batch, "columns", ()))))
        if names != self.columns and set(names) & set(self.columns):
            raise UserError("This table's columns are not in the model's order. Give it to the classifier.")
        if np.ma.is_masked(batch):
            raise UserError("The input has masked values. Remove or fill those examples.")
        x = np.asarray(batch)
        self.check_shape(x.shape)
        x = as_values(x.reshape(len(x), *self.shape), self.range, "The input", self.known_white)
        return x.astype(np.float32) / np.float32(255) if x.dtype == np.uint8 else x

    @property
    def known_white(self) -> int:
        """`white`, or what the statistics of a model from before that field show."""
        trained_on_dark = max(*self.mean, self.std) < 1 / 255
        return self.white or (255 if trained_on_dark else 0)

    def check_eps(self, eps: float | str) -> float:
        """Returns eps as a number, refusing one that is negative or wider than the range.

        Args:
            eps: a number, or text such as "8/255".
        """
        value = parse_number(eps, "eps")
        if value < 0:
            raise UserError(f"eps must not be negative; got {eps}.")
        low, high = self.range
        if value > high - low:
            hint = f" Did you mean {value:g}/255?" if self.pixels else ""
            raise UserError(f"eps is {value:g}, wider than the inputs' range [{low:g}, {high:g}].{hint}")
        return value


def as_values(x: np.ndarray, bounds: tuple[float, float], origin: str, white: int = 255) -> np.ndarray:
    """Examples as uint8 pixels, or as float32 within `bounds`. Training and prediction both use this."""
    if x.dtype.kind not in "biuf" and not np.can_cast(x.dtype, np.float32):  # such as bfloat16
        raise UserError(f"{origin} must hold numbers; got {x.dtype}.")
    pixels = x.ndim == 4 and bounds == UNIT_RANGE
    if pixels and x.dtype.kind in "biu":
        return _whole_pixels(x, origin, white)
    with np.errstate(over="ignore"):
        x = x.astype(np.float32, copy=False)
        low, high = np.array(bounds, np.float32)
    if x.size:
        least, most = x.min(), x.max()
        if not (np.isfinite(least) and np.isfinite(most)):
            raise UserError(f"{origin} holds NaN or infinity. Remove or fill those examples.")
        if least < low or most > high:
            hint = " Use uint8, or divide by 255; the model normalises by itself." if pixels else ""
            raise UserError(
                f"{origin} must lie in [{low:g}, {high:g}], but spans [{least!s}, {most!s}].{hint}"
            )
    return x


def is_uint16(x: np.ndarray) -> bool:
    return x.dtype.kind == "u" and x.dtype.itemsize == 2  # in either byte order


def _whole_pixels(x: np.ndarray, origin: str, white: int) -> np.ndarray:
    """The scale follows from the type and from `white`, and never from the values. Doubt is refused."""
    own = 1 if x.dtype.kind == "b" else 255 if x.dtype == np.uint8 else 65535 if is_uint16(x) else 0
    in_doubt = white == 1 if own > 1 else not (own or white)
    if in_doubt and x.max(initial=0) == 1:
        raise UserError(
            f"{origin} holds only 0 and 1 as {x.dtype}, so its images may be black and white or nearly "
            "black. Pass x.astype(bool) for the first, or x / 255 for the second."
        )
    if x.dtype == np.uint8:
        return x
    white = own or white or 255
    if x.size and (x.min() < 0 or x.max() > white):
        raise UserError(
            f"{origin} holds whole numbers from {x.min()} to {x.max()}. Pixels must be 0 to {white}, uint8, "
            "uint16, or floats in [0, 1]; for other values train with a range."
        )
    if white == 65535:
        return x.astype(np.float32) / np.float32(white)
    return x.astype(np.uint8) * np.uint8(255 // white)


def parse_number(value: Any, name: str) -> float:
    """Reads a finite number, which may be written as a fraction such as `8/255`."""
    try:
        if isinstance(value, str) and "/" in value:
            top, bottom = value.split("/")
            number = float(Fraction(float(top)) / Fraction(float(bottom)))
        else:
            number = float(value)
    except (TypeError, ValueError, ArithmeticError):
        number = math.nan
    if not math.isfinite(number):
        raise UserError(f"{name} must be a finite number such as 0.1 or 8/255; got {value!r}.")
    return number

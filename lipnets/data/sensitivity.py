"""How far reading an example can move the model's input, so that a certificate is about the stored values.

If each stored value moves by at most eps, each input moves by at most `gain * eps + slack`.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

EXACT = (1.0, 0.0)  # a gain and a slack
PRODUCT = (2.0, 0.0)  # each input is a product of two stored values in [0, 1]
ANY = (1.0, 1.0)  # the least change may turn black into white


class Converted(np.ndarray):
    """Examples with their gain and slack: a row for each, or one for all.

    Chosen rows keep their own. Any other array that NumPy derives from this one gets the largest.
    """

    sensitivity: np.ndarray

    def __array_finalize__(self, source: np.ndarray | None) -> None:
        self.sensitivity = np.reshape(getattr(source, "sensitivity", EXACT), (-1, 2)).max(axis=0, initial=0)

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return np.asarray(array)[()] if array.ndim == 0 else super().__array_wrap__(array, context)

    def __getitem__(self, key: Any) -> Any:
        if self.sensitivity.ndim == 1 or key is None or isinstance(key, tuple) or np.ndim(key) > 1:
            return super().__getitem__(key)
        return marked(np.asarray(self)[key], self.sensitivity[key])

    def __reduce__(self) -> tuple[Any, ...]:
        return marked, (np.asarray(self), self.sensitivity)


def marked(x: np.ndarray, sensitivity: ArrayLike) -> np.ndarray:
    """`x` with this gain and slack. If they change nothing, it is a plain array."""
    x, sensitivity = np.asarray(x), np.asarray(sensitivity, float)
    if (sensitivity == np.array(EXACT)).all():
        return x
    view = x.view(Converted)
    view.sensitivity = sensitivity
    return view


def of(x: np.ndarray) -> np.ndarray:
    """[N, 2]: each example's gain and slack."""
    return np.broadcast_to(getattr(x, "sensitivity", EXACT), (len(x), 2))


def joined(batches: Sequence[np.ndarray]) -> np.ndarray:
    if len(batches) == 1:
        return batches[0]
    return marked(np.concatenate(batches), np.concatenate([of(batch) for batch in batches]))


def input_eps(x: np.ndarray, eps: float) -> np.ndarray:
    """For each example, the change of the model's input that covers a change of its stored values by eps."""
    gain, slack = of(x).T
    return gain * eps + slack


def stored_radius(x: np.ndarray, radius: np.ndarray) -> np.ndarray:
    """The inverse of `input_eps`."""
    gain, slack = of(x).T
    return np.maximum(radius - slack, 0) / gain


def unprovable(x: np.ndarray) -> np.ndarray:
    return of(x)[:, 1] >= ANY[1]

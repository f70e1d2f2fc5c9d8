"""A second feature for a column that spans orders of size, whose small values would otherwise look alike."""

import numpy as np

ROOTS = 16
WIDE = 100  # the ratio of a column's large sizes to its small ones, from which it gets this feature


def signed(x: np.ndarray, knee: np.ndarray | float) -> np.ndarray:
    """Nearly `sign(x) * log(1 + |x| / knee)`.

    Square roots are rounded correctly, unlike `log`. So this never falls when x rises, and is the same in
    every runtime.
    """
    with np.errstate(over="ignore"):
        root = np.abs(x) / knee + 1
    for _ in range(ROOTS):
        root = np.sqrt(root)
    return np.sign(x) * (root - 1) * 2.0**ROOTS


def inverse(y: float, knee: float) -> float:
    with np.errstate(over="ignore"):
        return float(np.sign(y) * knee * np.expm1(2.0**ROOTS * np.log1p(abs(y) / 2.0**ROOTS)))


def knee_of(x: np.ndarray, weights: np.ndarray, eps: float) -> float:
    """The size below which the feature is straight, or 0 if the column needs none."""
    if not (there := np.abs(x) > 1e-150).any():
        return 0.0
    least, small, large = np.quantile(
        np.abs(x[there]), [0.0101, 0.1001, 0.8999], weights=weights[there], method="inverted_cdf"
    )
    return max(float(least) / 4, eps) if large >= WIDE * max(small, eps) else 0.0

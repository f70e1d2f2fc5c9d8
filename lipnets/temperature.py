"""Class probabilities: the softmax of the logits over one temperature, fitted on held-out examples."""

from typing import Any

import numpy as np
from scipy import optimize, special


def probabilities(logits: np.ndarray, temperature: float, offsets: Any = 0.0) -> np.ndarray:
    return special.softmax(logits.astype(float) / temperature + offsets, axis=1)


def fit(logits: np.ndarray, labels: np.ndarray) -> float:
    """The temperature with the least cross-entropy."""
    return _best(logits, labels, 0.0)[0]


def fit_with_offsets(logits: np.ndarray, labels: np.ndarray, offsets: np.ndarray) -> tuple[float, np.ndarray]:
    """The best temperature and multiple of `offsets`. No temperature alone can move a class's share."""
    found = optimize.minimize_scalar(lambda share: _best(logits, labels, share * offsets)[1], bounds=(-4, 4))
    return _best(logits, labels, found.x * offsets)[0], found.x * offsets


def _best(logits: np.ndarray, labels: np.ndarray, offsets: Any) -> tuple[float, float]:
    """One example's worth of doubt is spread over the labels, or a faultless model would become certain."""
    logits, (count, classes) = logits.astype(float), logits.shape
    width = float(np.ptp(logits, axis=1).mean()) or 1.0
    targets = np.full(logits.shape, 1 / (classes * (count + 1)))
    targets[np.arange(count), labels] += count / (count + 1)

    def loss(log_temperature: float) -> float:
        scaled = logits / (width * np.exp(log_temperature)) + offsets
        return -(targets * special.log_softmax(scaled, axis=1)).sum()

    found = optimize.minimize_scalar(loss, bounds=(-12, 8))
    return width * float(np.exp(found.x)), float(found.fun)

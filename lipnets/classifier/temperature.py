"""Class probabilities: the softmax of the logits over one temperature, fitted on held-out examples."""

import numpy as np
from scipy import optimize, special


def probabilities(logits: np.ndarray, temperature: float) -> np.ndarray:
    return special.softmax(logits.astype(float) / temperature, axis=1)


def fit(logits: np.ndarray, labels: np.ndarray) -> float:
    """The temperature with the least cross-entropy.

    One example's worth of doubt is spread over the labels, or a faultless model would become certain.
    """
    logits, (count, classes) = logits.astype(float), logits.shape
    width = float(np.ptp(logits, axis=1).mean()) or 1.0
    targets = np.full(logits.shape, 1 / (classes * (count + 1)))
    targets[np.arange(count), labels] += count / (count + 1)

    def loss(log_temperature: float) -> float:
        return -(targets * special.log_softmax(logits / (width * np.exp(log_temperature)), axis=1)).sum()

    return width * float(np.exp(optimize.minimize_scalar(loss, bounds=(-12, 8)).x))

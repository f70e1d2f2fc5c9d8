"""From a network's outputs to class probabilities, by temperatures that are fitted on held-out rows.

Each answer has its own temperature, since a rare class is seldom answered as surely as a common one.
"""

import dataclasses

import numpy as np
from scipy import optimize, special


@dataclasses.dataclass(frozen=True)
class Calibration:
    """Each array has an entry for each class. `offsets` undo the weights that balanced the classes."""

    temperatures: np.ndarray
    offsets: np.ndarray

    def logits(self, outputs: np.ndarray) -> np.ndarray:
        return outputs / self.temperatures[outputs.argmax(axis=1), None]

    def probabilities(self, outputs: np.ndarray) -> np.ndarray:
        return special.softmax(self.logits(outputs) + self.offsets, axis=1)


def fit_with_offsets(outputs: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> Calibration:
    """For two classes whose boundary was moved, so that the probability there is not known."""

    def at(offset: float) -> Calibration:
        return fit(outputs, labels, weights, np.array([0, offset]))

    def loss(offset: float) -> float:
        return -weights @ np.log(at(offset).probabilities(outputs)[np.arange(len(labels)), labels] + 1e-12)

    return at(optimize.minimize_scalar(loss, bounds=(-10, 10), options={"xatol": 0.02}).x)


def fit(outputs: np.ndarray, labels: np.ndarray, weights: np.ndarray, offsets: np.ndarray) -> Calibration:
    """The temperatures with the least cross-entropy."""
    (count, classes), answers = outputs.shape, outputs.argmax(axis=1)
    width = float(np.ptp(outputs, axis=1).mean()) or 1.0
    # One row's worth of doubt is spread over the labels, or a faultless model would become certain.
    targets = np.full(outputs.shape, 1 / (classes * count))
    targets[np.arange(count), labels] += weights / weights.mean()

    def best(rows: np.ndarray, near: float, pull: float) -> float:
        scores, wanted = outputs[rows] / width, targets[rows]

        def loss(log: float) -> float:
            surprise = -(wanted * special.log_softmax(scores / np.exp(log) + offsets, axis=1)).sum()
            return surprise + pull * (log - near) ** 2

        return optimize.minimize_scalar(loss, bounds=(-12, 8)).x

    # An answer that few rows got stays near the temperature that suits all rows.
    common = best(np.ones(count, bool), 0, 0)
    return Calibration(width * np.exp([best(answers == k, common, 0.5) for k in range(classes)]), offsets)

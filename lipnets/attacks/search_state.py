"""What the searches share: the points they may use, the examples still unbroken, and the test of a break."""

import zlib

import numpy as np

from lipnets.batched import Evaluator
from lipnets.inputs import InputSpec


class SearchState:
    """`x`, `lower`, `upper`, `labels` and `logits` hold the unbroken examples, and shrink as those fall."""

    def __init__(
        self,
        evaluator: Evaluator,
        x: np.ndarray,
        box: tuple[np.ndarray, np.ndarray],
        labels: np.ndarray,
        eps: float,
        seed: int,
    ) -> None:
        self.evaluator, self.eps, self.seed = evaluator, eps, seed
        self.x, (self.lower, self.upper), self.labels = x, box, labels.astype(np.int32)
        self.logits = evaluator.logits(x)
        self.rows = np.arange(len(x))
        self.adversarial, self.broken_by = x.copy(), np.full(len(x), "", "U7")

    def __len__(self) -> int:
        return len(self.rows)

    def generators(self, stream: int) -> list[np.random.Generator]:
        """One per example, seeded by its content, so that its place in a batch never changes a result."""
        return [np.random.default_rng([self.seed, stream, zlib.crc32(row.tobytes())]) for row in self.x]

    def clip(self, points: np.ndarray) -> np.ndarray:
        """Projects into the box. Unlike `np.clip`, this also removes NaN."""
        return np.fmin(np.fmax(points, self.lower), self.upper).astype(np.float32, copy=False)

    def settle(self, search: str, points: np.ndarray, logits: np.ndarray) -> np.ndarray | slice:
        """Drops the examples that `points` break, and returns an index of those that remain.

        `logits` only names the suspects. A break counts once plain inference confirms it, inside the box.
        """
        fallen = logits.argmax(axis=1) != self.labels
        if not fallen.any():
            return slice(None)
        found = points[fallen]
        inside = (self.lower[fallen] <= found) & (found <= self.upper[fallen])
        confirmed = self.evaluator.logits(found).argmax(axis=1) != self.labels[fallen]
        fallen[fallen.copy()] = confirmed & inside.reshape(len(found), -1).all(axis=1)
        self.adversarial[self.rows[fallen]], self.broken_by[self.rows[fallen]] = points[fallen], search
        for name in ("rows", "x", "lower", "upper", "labels", "logits"):
            setattr(self, name, getattr(self, name)[~fallen])
        return ~fallen


FLOAT64_SLACK = 2.0**-50  # covers the float64 roundings of a centre, of eps and of their sum
LARGEST = float(np.finfo(np.float32).max)


def inner_box(given: np.ndarray, inputs: InputSpec, eps: float) -> tuple[np.ndarray, np.ndarray]:
    """Float32 corners between which every point lies in the inputs' range and in the real eps ball.

    In float32, `x + eps` often leaves that ball. The box always holds the example itself.
    """
    x = inputs.to_float(given)
    centres = [x.astype(float)]
    if given.dtype not in (np.uint8, np.float32):
        centres.append(given.astype(float))
    if inputs.pixels:
        # A float that stands for k/255 gets the same box as the byte k.
        level = np.rint(centres[0] * 255) / 255
        centres.append(np.where(level.astype(np.float32) == x, level, x))
    reach = eps - FLOAT64_SLACK * (np.abs(centres[0]) + eps)
    lower = np.maximum(np.max(centres, axis=0) - reach, inputs.range[0])
    upper = np.minimum(np.min(centres, axis=0) + reach, inputs.range[1])
    return np.minimum(_round_up(lower), x), np.maximum(-_round_up(-upper), x)


def _round_up(values: np.ndarray) -> np.ndarray:
    nearest = np.clip(values, -LARGEST, LARGEST).astype(np.float32)
    with np.errstate(over="ignore"):
        return np.where(nearest < values, np.nextafter(nearest, np.float32(np.inf)), nearest)

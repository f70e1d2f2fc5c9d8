"""The search for the largest eps that a method proves."""

import numpy as np

from lipnets.certification.prover import Prover

TOLERANCE = 1e-3  # the search stops when the proved and the failed eps are this close, relatively
MAX_TRIALS = 40


def radius(prover: Prover, x: np.ndarray, logits: np.ndarray, method: str) -> np.ndarray:
    """The largest eps that was tried and proved for each example's prediction; 0 if none was.

    A prover's gap falls almost linearly with eps, so secants need far fewer trials than bisection.
    """
    low, high = prover.inputs.range
    widest = min(high - low, 2.0**64)
    labels = logits.argmax(axis=1)
    top = np.sort(logits.astype(float), axis=1)
    proved, failed = np.zeros(len(x)), np.full(len(x), np.inf)
    with np.errstate(all="ignore"):
        last, last_gap = np.zeros(len(x)), top[:, -1] - top[:, -min(2, top.shape[1])]
    trial = np.full(len(x), min(widest, 4 * prover.inputs.std) / 32)
    rows = np.flatnonzero(last_gap > 0)
    for count in range(MAX_TRIALS):
        if len(rows) == 0:
            break
        eps = trial[rows].astype(np.float32).astype(float)
        # Our layers' intervals are never looser than their margins, but a user's may be.
        gap = prover.least_gap(x[rows], labels[rows], eps, method, cheap_first=bool(prover.user_layers))
        proved[rows] = np.where(gap > 0, eps, proved[rows])
        failed[rows] = np.where(gap > 0, failed[rows], eps)
        below, above = proved[rows], failed[rows]
        with np.errstate(all="ignore"):
            secant = eps - gap * (eps - last[rows]) / (gap - last_gap[rows])
        # Stepping just past the estimate closes the bracket from the other side.
        secant *= np.where(gap > 0, 1 + TOLERANCE / 3, 1 - TOLERANCE / 3)
        halfway = np.where(np.isinf(above), 4 * below, np.where(below > 0, (below + above) / 2, above / 8))
        usable = (below < secant) & (secant < np.minimum(above, 16 * eps)) & (count < 6 or count % 2 == 1)
        trial[rows] = np.minimum(np.where(usable, secant, halfway), widest)
        last[rows], last_gap[rows] = eps, gap
        rows = rows[
            (below < (1 - TOLERANCE) * np.minimum(above, widest)) & (above > 1e-9 * prover.inputs.std)
        ]
    return np.minimum(proved, widest)

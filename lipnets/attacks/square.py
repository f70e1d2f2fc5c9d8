"""The Square attack (Andriushchenko et al., 2020): a random search among corners, without gradients."""

import math

import numpy as np

from lipnets.attacks.search_state import SearchState

FIRST_SHARE = 0.8  # of the entries that one query redraws
HALVINGS = (0.001, 0.005, 0.02, 0.05, 0.1, 0.2, 0.4, 0.6, 0.8)  # fractions of the budget
DRAWN_AHEAD = 64  # queries whose random numbers are drawn at once


def square(state: SearchState, queries: int) -> None:
    """Starts from vertical stripes and redraws ever smaller squares, keeping what does not widen the margin.

    Inputs that are not [height, width, channels] start from random signs and flip runs of entries.
    """
    shape = state.x.shape[1:]
    image = len(shape) == 3
    generators = np.array(state.generators(0))
    stripes = (1, *shape[1:]) if image else shape
    best = np.stack([np.broadcast_to(rng.random(stripes) < 0.5, shape) for rng in generators])
    least = np.full(len(state), np.inf)
    for query in range(queries):
        if query % DRAWN_AHEAD == 0:
            draws = np.stack([rng.random((DRAWN_AHEAD, 2 + shape[-1] * image)) for rng in generators])
        share = FIRST_SHARE / 2 ** sum(query > point * queries for point in HALVINGS)
        propose = _redraw_square if image else _flip_run
        trial = propose(best, share, draws[:, query % DRAWN_AHEAD]) if query else best
        points = np.where(trial, state.upper, state.lower)
        logits = state.evaluator.logits(points)
        margin = _margin(logits, state.labels)
        # Ties are taken too: networks of maxima are flat in most directions.
        taken = margin <= least
        best[taken], least[taken] = trial[taken], margin[taken]
        left = state.settle("square", points, logits)
        if not state:
            return
        generators, draws, best, least = generators[left], draws[left], best[left], least[left]


def _redraw_square(corner: np.ndarray, share: float, draws: np.ndarray) -> np.ndarray:
    height, width = corner.shape[1:3]
    side = max(1, round(math.sqrt(share * height * width)))
    trial = corner.copy()
    tops = (draws[:, 0] * (max(0, height - side) + 1)).astype(int).tolist()
    lefts = (draws[:, 1] * (max(0, width - side) + 1)).astype(int).tolist()
    for image, top, left, signs in zip(trial, tops, lefts, draws[:, 2:] < 0.5, strict=True):
        image[top : top + side, left : left + side] = signs
    # A query that changes nothing would be wasted, so it takes the opposite signs.
    for row in np.flatnonzero((trial == corner).all(axis=(1, 2, 3))):
        trial[row, tops[row] : tops[row] + side, lefts[row] : lefts[row] + side] ^= True
    return trial


def _flip_run(corner: np.ndarray, share: float, draws: np.ndarray) -> np.ndarray:
    size = corner[0].size
    offsets = (np.arange(size)[None] - (draws[:, :1] * size).astype(int)) % size
    return corner ^ (offsets < max(1, round(share * size / 2))).reshape(corner.shape)


def _margin(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    own = np.arange(logits.shape[1])[None] == labels[:, None]
    with np.errstate(invalid="ignore"):
        return logits[own].astype(float) - np.where(own, -np.inf, logits).max(axis=1)

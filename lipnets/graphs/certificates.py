"""How many flips of a node's own edges its prediction provably survives.

k flips move the first layer's output by at most sqrt(k) times its L2 norm, and by at most the sum of its k
longest rows. The later layers' norms and slopes turn that into a bound on each logit gap. All norms are
computed again from the stored matrices in float64, with slack for them and for the logits. So a certificate
covers the exact network and `outputs()`, which runs in float64.
"""

from typing import Any

import numpy as np

from lipnets.models.ernn import FrozenERNN

FLOAT64_UNIT = 2.0**-53
NORM_SLACK = 1 + 1e-6  # far above float64's error in a norm, a sum of norms or LAPACK's singular values
ACTIVATION_STEPS = 4096


def reach(w: np.ndarray) -> np.ndarray:
    """Entry k - 1 bounds the L2 distance that k flips move `row @ w`.

    They move the row by sqrt(k), and they add or subtract k different rows of `w`.
    """
    w = w.astype(float)
    lengths = np.sort(np.linalg.norm(w, axis=1))[::-1]
    return np.minimum(np.sqrt(np.arange(1, len(w) + 1)) * np.linalg.norm(w, 2), lengths.cumsum()) * NORM_SLACK


def evaluation_error(network: FrozenERNN, size: Any = None) -> Any:
    """Bounds float64's error in a logit, from a bound on every magnitude on the way.

    It holds for any 0/1 row, or else for rows whose L2 norms are at most `size`.
    """
    size, steps = np.sqrt(len(network.weights[0])) if size is None else size, 0
    for layer, (w, b) in enumerate(zip(network.weights, network.biases, strict=True)):
        if layer:
            shift = float(np.abs(network.terms[layer - 1][2]).max()) if network.terms else 0.0
            size = network.slopes[layer - 1] * (size + shift * np.sqrt(len(w)))
        size = size * np.linalg.norm(w.astype(float)) + np.linalg.norm(b.astype(float))
        steps += len(w) + ACTIVATION_STEPS
    return 2 * steps * FLOAT64_UNIT * size + 2.0**-500


def survived(network: FrozenERNN, logits: np.ndarray) -> np.ndarray:
    """For each 0/1 row's logits, the most flips that cannot change the winner; -1 if it is a tie."""
    if len(network.weights) == 1:  # then the logits are the features
        last, stretch = np.eye(logits.shape[1]), 1.0
    else:
        norms = [np.linalg.norm(w.astype(float), 2) * NORM_SLACK for w in network.weights[1:-1]]
        last, stretch = network.weights[-1].astype(float), np.prod([*norms, *network.slopes])
    winners, lead = logits.argmax(axis=1), np.empty(len(logits))
    # Two logits, each evaluated before and after the flips.
    gaps = logits.max(axis=1, keepdims=True) - logits - 4 * evaluation_error(network)
    for winner in np.unique(winners):
        lipschitz = stretch * np.linalg.norm(last - last[:, [winner]], axis=0) * NORM_SLACK + 2.0**-500
        lead[winners == winner] = np.delete(gaps[winners == winner] / lipschitz, winner, axis=1).min(axis=1)
    flips = np.searchsorted(reach(network.weights[0]), lead, side="left")
    return np.where((lead > 0) & np.isfinite(logits).all(axis=1), flips, -1)

"""The operations in NumPy float64, written out literally."""

import numpy as np


def masks(keep, size, batch, group_size):
    """[batch, size]: whether each row keeps each index."""
    if keep is None:
        return np.ones((batch, size), bool)
    return np.array([np.isin(np.arange(size), keep[row // group_size]) for row in range(batch)])


def pull_back(slopes, g):
    """dx and dw from dy/dx of shape [batch, d_out, d_in]."""
    return np.einsum("bo,boj->bj", g, slopes), -np.einsum("bo,boj->oj", g, slopes)


def lp(x, w, p, keep_in=None, keep_out=None, group_size=32):
    """The values, and dy/dx."""
    d = np.float64(x)[:, None] - np.float64(w)[None]
    d *= masks(keep_in, w.shape[1], len(x), group_size)[:, None]
    d *= masks(keep_out, len(w), len(x), group_size)[:, :, None]
    largest = np.abs(d).max(axis=2, keepdims=True)
    if p == np.inf:
        first = np.abs(np.float32(d)).argmax(axis=2)[..., None]
        return largest[..., 0], np.sign(d) * (np.arange(w.shape[1]) == first)
    t = np.abs(d) / np.where(largest > 0, largest, 1)
    norm = np.sum(t**p, axis=2, keepdims=True) ** (1 / p)
    return (largest * norm)[..., 0], np.sign(d) * (t / np.maximum(norm, 1)) ** (p - 1)


def geometric(rho, k):
    return (1 - rho) * rho ** np.arange(k) / (1 - rho**k)


def sort(x, w, rho, k=10):
    """The values, and dy/dx. Distances that are equal in float32 tie, and the lowest index wins."""
    d = np.float64(x)[:, None] - np.float64(w)[None]
    c = np.zeros(w.shape[1])
    c[:k] = geometric(rho, min(k, len(c)))
    ranks = np.argsort(np.argsort(-np.abs(np.float32(d)), axis=2, kind="stable"), axis=2)
    return np.sort(np.abs(d), axis=2)[..., ::-1] @ c, np.sign(d) * c[ranks]


def sparse(dense, x, w, index, g, keep_in=None, keep_out=None, group_size=32):
    """`dense(x, w)` for each neuron on the inputs that it lists.

    Returns the values, (dx, dw), and for each of those the sum of its terms' magnitudes.
    """
    alive_in, alive_out = (
        masks(keep_in, x.shape[1], len(x), group_size),
        masks(keep_out, len(w), len(x), group_size),
    )
    y, terms = np.zeros(g.shape), np.zeros((len(x), *w.shape))
    for o, listed in enumerate(index):
        counted = alive_in[:, listed] & alive_out[:, [o]]
        values, slopes = dense(np.where(counted, x[:, listed], w[o]), w[[o]])
        y[:, o], terms[:, o] = values[:, 0], g[:, [o]] * slopes[:, 0]

    def by_input(terms):
        return np.stack([np.bincount(index.ravel(), row.ravel(), x.shape[1]) for row in terms])

    return y, (by_input(terms), -terms.sum(axis=0)), (by_input(np.abs(terms)), np.abs(terms).sum(axis=0))

"""What a vote model learns from besides its labels, and the graph-free classifier that it is held against."""

import numpy as np
from scipy import optimize, sparse, special
from scipy.sparse import linalg

from lipnets.graphs import votes
from lipnets.graphs.features import with_self_loops
from lipnets.models.ernn import FrozenERNN

# These were chosen on validation nodes of Cora and Citeseer.
DECAY, ITERATIONS = 0.1, 100  # of the logistic regression
LABEL_WEIGHT, STEPS = 1.5, 20  # a known label against a guess; the steps of spreading
SMOOTH_DECAY, SMOOTH_ITERATIONS, SMOOTH_SHARE = 0.05, 30, 0.6  # of the regression on neighbourhoods


class Scaling:
    """Puts attributes of any units on one scale, with rows of about unit length. Rare columns stay sparse."""

    def __init__(self, sample: sparse.csr_array, rarity: float = 0.0) -> None:
        """rarity: the power by which a column counts more, the fewer nodes have it."""
        sample = sample.astype(float)
        common = np.flatnonzero((sample != 0).sum(axis=0) > sample.shape[0] / 2)
        dense, widths = sample[:, common].toarray(), abs(sample).max(axis=0).toarray().ravel()
        self.centre = np.zeros(sample.shape[1])
        self.centre[common], widths[common] = dense.mean(axis=0), dense.std(axis=0)
        # A column that does not vary teaches nothing, and in unknown units it could outweigh the rest.
        varies = widths > 1e-7 * abs(self.centre) + 1e-30
        self.factor = varies / np.where(varies, widths, 1)
        counts = (sample != 0).sum(axis=0)
        self.factor *= (counts + 2 * counts.mean() + 1e-9) ** -rarity
        self.factor /= np.sqrt(self(sample).astype(float).power(2).sum(axis=1).mean()) or 1

    def __call__(self, attributes: sparse.csr_array) -> sparse.csr_array:
        centres = sparse.csr_array(np.ones((attributes.shape[0], 1))) @ sparse.csr_array(self.centre[None])
        return sparse.csr_array((attributes - centres) @ sparse.diags_array(self.factor), dtype=np.float32)

    def folded(self, network: FrozenERNN) -> FrozenERNN:
        """The same network on unscaled attributes, so that eps is in the user's units."""
        first = np.float32(network.weights[0] * self.factor[:, None])
        bias = np.float32(network.biases[0] - self.centre @ first)
        weights, biases = (first, *network.weights[1:]), (bias, *network.biases[1:])
        return FrozenERNN(weights, biases, network.activation, network.slopes, network.terms)  # type: ignore[arg-type]


def linear(weights: np.ndarray, bias: np.ndarray) -> FrozenERNN:
    return FrozenERNN((weights.astype(np.float32),), (bias.astype(np.float32),), "relu", (), ())


def logistic_regression(
    rows: sparse.csr_array | linalg.LinearOperator,
    targets: np.ndarray,
    decay: float = DECAY,
    iterations: int = ITERATIONS,
) -> FrozenERNN:
    """From a matrix or a linear operator, and one-hot `targets`."""
    rows = rows if isinstance(rows, linalg.LinearOperator) else rows.astype(float)
    shape = rows.shape[1] + 1, targets.shape[1]

    def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
        weights, bias = flat.reshape(shape)[:-1], flat.reshape(shape)[-1]
        logs = special.log_softmax(rows @ weights + bias, axis=1)
        errors = np.exp(logs) - targets
        gradient = np.vstack([rows.T @ errors + decay * weights, errors.sum(axis=0)])
        return decay / 2 * np.square(weights).sum() - (targets * logs).sum(), gradient.ravel()

    options = {"maxiter": iterations}
    found = optimize.minimize(loss, np.zeros(np.prod(shape)), jac=True, method="L-BFGS-B", options=options).x
    return linear(found.reshape(shape)[:-1], found.reshape(shape)[-1])


def spread_labels(
    adjacency: sparse.csr_array,
    nodes: np.ndarray,
    targets: np.ndarray,
    guesses: np.ndarray | None,
    restart: float,
) -> np.ndarray:
    """A class for every node, or -1 where nothing arrives, from the one-hot `targets` of `nodes`.

    The labels, and the `guesses` of the other nodes' probabilities, spread by personalised PageRank.
    Each counts by its excess over a usual share, or the largest class would flood the graph.
    """
    usual = targets.mean(axis=0) if guesses is None else (guesses.mean(axis=0) + 1 / targets.shape[1]) / 2
    start = np.zeros((adjacency.shape[0], len(usual))) if guesses is None else guesses - usual
    start[nodes] = LABEL_WEIGHT * (targets - usual)
    step, evidence = _smoother(adjacency), start
    for _ in range(STEPS):
        evidence = (1 - restart) * (step @ evidence) + restart * start
    classes = np.where(evidence.any(axis=1), evidence.argmax(axis=1), -1)
    classes[nodes] = targets.argmax(axis=1)
    return classes


def guesses(
    adjacency: sparse.csr_array,
    rows: sparse.csr_array,
    nodes: np.ndarray,
    targets: np.ndarray,
    control: FrozenERNN,
) -> tuple[np.ndarray, np.ndarray]:
    """Each node's probabilities from its attributes: with the help of the edges, and from `control` alone.

    A regression on the labelled nodes' neighbourhoods sees far more attributes than one on those nodes, so
    it is more accurate. But edges that were poisoned around those nodes mislead it.
    """
    step = _smoother(adjacency)
    last, whole, attributes = map(linalg.aslinearoperator, (step[nodes], step, rows.astype(float)))
    # As an operator, since the product would be dense.
    helped = logistic_regression(last @ whole @ whole @ attributes, targets, SMOOTH_DECAY, SMOOTH_ITERATIONS)
    smooth, plain = (special.softmax(votes.scores(network, rows), axis=1) for network in (helped, control))
    return SMOOTH_SHARE * smooth + (1 - SMOOTH_SHARE) * plain, plain


def is_clearly_better(right: np.ndarray, than: np.ndarray) -> bool:
    """Whether one classifier is right more often than another, by over one standard error."""
    return bool(right.sum() - than.sum() > np.sqrt((right != than).sum()))


def _smoother(adjacency: sparse.csr_array) -> sparse.csr_array:
    looped = with_self_loops(adjacency)
    root = sparse.diags_array(np.diff(looped.indptr) ** -0.5)
    return sparse.csr_array(root @ looped @ root)

"""What a vote model learns from besides its labels, and the graph-free classifier that it is held against."""

import numpy as np
from scipy import optimize, sparse, special

from lipnets.graphs.features import with_self_loops
from lipnets.models.ernn import FrozenERNN

# These four were chosen on validation nodes of Cora and Citeseer.
DECAY, ITERATIONS = 0.1, 100  # of the logistic regression
LABEL_WEIGHT, STEPS = 1.5, 20  # a known label against a guess; the steps of spreading


class Scaling:
    """Puts attributes of any units on one scale, with rows of about unit length. Rare columns stay sparse."""

    def __init__(self, sample: sparse.csr_array) -> None:
        sample = sample.astype(float)
        common = np.flatnonzero((sample != 0).sum(axis=0) > sample.shape[0] / 2)
        dense, widths = sample[:, common].toarray(), abs(sample).max(axis=0).toarray().ravel()
        self.centre = np.zeros(sample.shape[1])
        self.centre[common], widths[common] = dense.mean(axis=0), dense.std(axis=0)
        # A column that does not vary teaches nothing, and in unknown units it could outweigh the rest.
        varies = widths > 1e-7 * abs(self.centre) + 1e-30
        self.factor = varies / np.where(varies, widths, 1)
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


def logistic_regression(rows: sparse.csr_array, targets: np.ndarray) -> FrozenERNN:
    """From one-hot `targets`."""
    rows, shape = rows.astype(float), (rows.shape[1] + 1, targets.shape[1])

    def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
        weights, bias = flat.reshape(shape)[:-1], flat.reshape(shape)[-1]
        logs = special.log_softmax(rows @ weights + bias, axis=1)
        errors = np.exp(logs) - targets
        gradient = np.vstack([rows.T @ errors + DECAY * weights, errors.sum(axis=0)])
        return DECAY / 2 * np.square(weights).sum() - (targets * logs).sum(), gradient.ravel()

    options = {"maxiter": ITERATIONS}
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
    Each counts by its excess over the mean, or the largest class would flood the graph.
    """
    usual = (targets if guesses is None else guesses).mean(axis=0)
    start = np.zeros((adjacency.shape[0], len(usual))) if guesses is None else guesses - usual
    start[nodes] = LABEL_WEIGHT * (targets - usual)
    looped = with_self_loops(adjacency)
    root, evidence = np.diff(looped.indptr)[:, None] ** -0.5, start
    for _ in range(STEPS):
        evidence = (1 - restart) * root * (looped @ (root * evidence)) + restart * start
    classes = np.where(evidence.any(axis=1), evidence.argmax(axis=1), -1)
    classes[nodes] = targets.argmax(axis=1)
    return classes

"""The leading eigenpairs of a large graph, in few Lanczos steps."""

import numpy as np
from scipy import sparse
from scipy.linalg import eigh_tridiagonal
from scipy.sparse import linalg

FILTERED_FROM = 4096  # rows; below, a filter saves too little
PROBE_STEPS = 120
SPARE = 1.5  # eigenvalues above the cut for each one wanted, since their count is an estimate
GROWTH, MOST_DEGREE = 1e10, 63  # the filter's value at 1, whose rounding errors reach the other vectors


def leading(matrix: sparse.csr_array, count: int, start: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The `count` largest eigenvalues and their vectors, of a symmetric matrix with a spectrum in [-1, 1].

    The more nodes, the closer these lie, and the more steps ARPACK takes, each over all of its vectors. A
    Chebyshev polynomial of the matrix has the same eigenvectors, and spreads the values above a cut.
    """
    if len(start) >= FILTERED_FROM and (unwanted := _unwanted(matrix, SPARE * count, start)):
        vectors = linalg.eigsh(_filter(matrix, *unwanted), count, which="LA", v0=start, tol=1e-10)[1]
        values = np.einsum("ij,ij->j", vectors, matrix @ vectors)
        if values.min() > unwanted[1]:  # below the cut, the polynomial mixes up their order
            return values, vectors
    return linalg.eigsh(matrix, count, which="LA", v0=start)


def _unwanted(matrix: sparse.csr_array, above: float, start: np.ndarray) -> tuple[float, float] | None:
    """The range of all but about `above` eigenvalues, by Lanczos quadrature from a random vector."""
    vector, previous, diagonal, beside = start / np.linalg.norm(start), 0 * start, list[float](), [0.0]
    while len(diagonal) < PROBE_STEPS:
        product = matrix @ vector - beside[-1] * previous
        diagonal.append(product @ vector)
        product -= diagonal[-1] * vector
        beside.append(float(np.linalg.norm(product)))
        if beside[-1] < 1e-8:  # few different eigenvalues, as in a star
            return None
        vector, previous = product / beside[-1], vector
    points, vectors = eigh_tridiagonal(diagonal, beside[1:-1])
    cut = np.searchsorted(np.cumsum(vectors[0, ::-1] ** 2) * len(start), above) + 1
    return (points[0] - 0.01, points[-1 - cut]) if cut < len(points) else None


def _filter(matrix: sparse.csr_array, low: float, cut: float) -> linalg.LinearOperator:
    """Within [-1, 1] from `low` to `cut`, and rising steeply above. An odd degree sinks what lies below."""
    degree = min(MOST_DEGREE, int(np.log(GROWTH) / np.arccosh((2 - low - cut) / (cut - low)))) | 1
    doubled = (matrix - sparse.eye_array(matrix.shape[0]) * (low + cut) / 2) * (4 / (cut - low))

    def product(vector: np.ndarray) -> np.ndarray:
        previous, vector = vector, doubled @ vector / 2
        for _ in range(degree - 1):
            previous, vector = vector, doubled @ vector - previous
        return vector

    return linalg.LinearOperator(matrix.shape, product, dtype=float)

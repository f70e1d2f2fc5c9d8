"""Finds wild cells, such as one 9999 among temperatures, which would outweigh the rest of their column."""

import numpy as np

FEWEST_ROWS, MOST_WILD = 8, 4  # more far cells than this are a group that can be learned
GAP, SHARE = 2.0, 0.25


def wild_cells(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """A mask like `values`, whose rows each stand for `counts` rows.

    A wild cell lies GAP times as far from the median as any tame one, and its squared distance is at least
    SHARE of the sum of theirs.
    """
    wild = np.zeros(values.shape, bool)
    for j, column in enumerate(values.T):
        there = ~np.isnan(column)
        if (total := counts[there].sum()) < FEWEST_ROWS:
            continue
        distance = np.abs(
            column - np.quantile(column[there], 0.5, weights=counts[there], method="inverted_cdf")
        )
        for edge in np.unique(distance[there])[::-1][1 : MOST_WILD + 1]:
            far, near = distance > edge, distance <= edge
            if edge == 0 or counts[far].sum() > min(MOST_WILD, total / FEWEST_ROWS):
                break
            if distance[far].min() > edge * max(
                GAP, np.sqrt(SHARE * counts[near] @ (distance[near] / edge) ** 2)
            ):
                wild[:, j] = far
    return wild

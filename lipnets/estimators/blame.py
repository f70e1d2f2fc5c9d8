"""Finds the columns whose tolerances keep a row from being certified, or widen its interval most."""

import numpy as np

from lipnets.estimators import networks
from lipnets.estimators.columns import Columns
from lipnets.estimators.networks import TableNetwork


class _Boxes:
    """Rows' boxes, in which any of the columns can be made exact."""

    def __init__(self, table: Columns, values: np.ndarray, eps: np.ndarray) -> None:
        self.sources, self.point, self.ends = table.sources, table.features(values), table.box(values, eps)
        self.movable = np.unique(self.sources[(self.ends[0] < self.ends[1]).any(axis=0)])
        self.single = np.eye(len(table.names), dtype=bool)

    def only(self, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """columns: a mask of those that keep their tolerances, for all rows or for each."""
        lower, upper = (np.where(columns[..., self.sources], end, self.point) for end in self.ends)
        return lower, upper


def for_labels(
    table: Columns, network: TableNetwork, values: np.ndarray, eps: np.ndarray, labels: np.ndarray
) -> np.ndarray:
    """A mask like `values`. With those columns exact a row is certified, and none of them can be spared.

    The tolerances are let in from the least harmful up, and those that would end the proof are to blame.
    """
    boxes, kept = _Boxes(table, values, eps), np.zeros(values.shape, bool)

    def margins(columns: np.ndarray) -> np.ndarray:
        return networks.margins(network, *boxes.only(columns), labels)

    blamed, is_tie = kept.copy(), margins(kept) <= 0
    alone = np.reshape([margins(boxes.single[j]) for j in boxes.movable], (-1, len(values)))
    for j in boxes.movable[np.argsort(-alone, axis=0, kind="stable")]:
        holds = margins(kept | boxes.single[j])[:, None] > 0
        kept, blamed = kept | (boxes.single[j] & holds), blamed | (boxes.single[j] & ~holds)
    return blamed & ~is_tie[:, None]


def for_widths(table: Columns, network: TableNetwork, values: np.ndarray, eps: np.ndarray) -> np.ndarray:
    """A mask like `values`, of the column whose tolerance alone gives the widest interval."""
    boxes, widths = _Boxes(table, values, eps), np.zeros(values.shape)
    for j in boxes.movable:
        widths[:, j] = np.ptp(network.bounds(*boxes.only(boxes.single[j])), axis=0)[:, 0]
    return boxes.single[widths.argmax(axis=1)] & (widths > 0)


def named(table: Columns, blamed: np.ndarray) -> list[str]:
    names = np.array(table.names, object)
    return [", ".join(names[row]) for row in blamed]

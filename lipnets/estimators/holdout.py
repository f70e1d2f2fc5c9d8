"""Which rows of a file are held out for the test, and how they are told from training rows later."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from lipnets.estimators import columns, frames, repeats


def of_new_run(
    inputs: pd.DataFrame, targets: np.ndarray, regression: bool, settings: Mapping[str, Any]
) -> tuple[np.ndarray, bool]:
    """A mask of the test rows, and whether equal rows were kept on one side."""
    kinds = frames.find_categories(inputs, np.zeros(inputs.shape[1], bool))
    values = frames.to_values(inputs, kinds)
    columns.pool_rare(kinds, values, np.ones(len(values)))
    found, numeric = repeats.digests(values), np.array([each is None for each in kinds])
    if repeats.unavoidable(values, numeric, found, len(values)):
        return by_row(targets, regression, settings), False
    order = np.random.default_rng(settings["seed"]).permutation(len(targets))
    leader = np.empty(len(order), int)
    leader[order] = order[repeats.leaders(found[order])]
    # A row with very many copies would be most of the test, or be missed in training.
    sizes = np.bincount(leader, minlength=len(order))
    eligible = (sizes > 0) & (sizes <= max(1, len(order) * max(settings["data.holdout"], 0.2) / 2))
    held = _draw(order[eligible[order]], targets, regression, settings["data.holdout"])[leader]
    if not regression:  # copies may differ in their label, and each class must keep a row to train on
        held &= ~np.isin(leader, leader[~pd.Series(targets).isin(targets[~held])])
    return held, True


def by_row(targets: np.ndarray, regression: bool, settings: Mapping[str, Any]) -> np.ndarray:
    """The split of a model that keeps no digests. Stored runs depend on every step of it."""
    order = np.random.default_rng(settings["seed"]).permutation(len(targets))
    return _draw(order, targets, regression, settings["data.holdout"])


def _draw(order: np.ndarray, targets: np.ndarray, regression: bool, share: float) -> np.ndarray:
    """A mask of the first `share` of each class in `order`. Each keeps a row to train on."""
    kinds = np.zeros(len(order), int) if regression else pd.factorize(targets[order])[0]
    rank = pd.Series(kinds).groupby(kinds).cumcount().to_numpy()
    sizes, held = np.bincount(kinds)[kinds], np.zeros(len(targets), bool)
    held[order] = rank < np.minimum(np.rint(share * sizes), sizes - 1)
    return held

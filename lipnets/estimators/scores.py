"""The scores beside accuracy: how well rare classes are found, and a regression's R^2."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy import stats
from sklearn.metrics import average_precision_score, roc_auc_score


def of_classes(
    names: Sequence[str],
    positive: int | None,
    labels: np.ndarray,
    predicted: np.ndarray,
    possible: np.ndarray,
    probabilities: np.ndarray,
) -> dict[str, Any]:
    """Of labelled rows. possible: [rows, classes], the answers that no proof rules out.

    With two classes, `auc` and `average_precision` are the positive one's, or else the rarer one's. With
    more, they are the means over the classes.
    """
    certified, classes = possible.sum(axis=1) == 1, {}
    for k in np.unique(labels[labels >= 0]).tolist():
        own, answered = labels == k, predicted == k
        found, proved = int((own & answered).sum()), int((own & answered & certified).sum())
        ranked = (own, probabilities[:, k]) if not own.all() else None
        classes[k] = {
            "name": names[k],
            "examples": int(own.sum()),
            "recall": found / int(own.sum()),
            "certified_recall": proved / int(own.sum()),
            "precision": _share(found, int(answered.sum())),
            # At worst, every uncertified row of the class is lost, and every other row that can joins it.
            "certified_precision": _share(proved, proved + int((~own & possible[:, k]).sum())),
            "auc": ranked and float(roc_auc_score(*ranked)),
            "average_precision": ranked and float(average_precision_score(*ranked)),
        }
    scores: dict[str, Any] = {"auc": None, "average_precision": None, "intervals_95": {}}
    if len(classes) > 1:
        rarest, about = min(classes.values(), key=lambda each: each["examples"]), list(classes.values())
        if len(names) == 2:
            about = [rarest if positive is None else classes[positive]]
            scores["ranked_class"] = about[0]["name"]
        for key in ("auc", "average_precision"):
            scores[key] = share = float(np.mean([each[key] for each in about]))
            # Neither varies much more than a share of the rarest class's rows. This is Jeffreys' interval.
            count = rarest["examples"]
            low, high = stats.beta.interval(0.95, share * count + 0.5, (1 - share) * count + 0.5)
            scores["intervals_95"][key] = [min(float(low), share), max(float(high), share)]
    return scores | {"classes": list(classes.values())}


def _share(part: int, whole: int) -> float | None:
    return part / whole if whole else None


def of_numbers(y: np.ndarray, answers: Mapping[str, np.ndarray]) -> dict[str, Any]:
    """Each answer's R^2 under its name, or None if the targets do not vary. `y` is NaN where unknown."""
    known = ~np.isnan(y)
    scores: dict[str, Any] = {"examples": len(y), "labelled_examples": int(known.sum())}
    scores |= dict.fromkeys(answers) | {"intervals_95": {}}
    if not known.any():
        return scores
    spread = (y[known] - y[known].mean()) ** 2
    for name, answer in answers.items() if spread.any() else ():
        errors = (answer - y)[known] ** 2
        lost = float(errors.mean() / spread.mean())
        # The delta method, for the logarithm of that ratio.
        doubt = np.std(errors / (errors.mean() or 1) - spread / spread.mean()) / np.sqrt(len(errors))
        scores[name] = 1 - lost
        scores["intervals_95"][name] = (1 - lost * np.exp([1.96 * doubt, -1.96 * doubt])).tolist()
    return scores | {"root_mean_squared_error": float(np.sqrt(np.mean((answers["r2"] - y)[known] ** 2)))}


def furthest(lower: np.ndarray, upper: np.ndarray, y: np.ndarray) -> np.ndarray:
    return np.where(y - lower > upper - y, lower, upper)

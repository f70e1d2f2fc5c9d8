"""The figures that keep an accuracy honest: the constant answer's score, and those of the classes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

KEYS = (
    "constant_class",
    "constant_accuracy",
    "beats_constant",
    "balanced_clean_accuracy",
    "balanced_certified_accuracy",
    "worst_class",
    "worst_class_certified_accuracy",
    "warning",
)

LINEAR = "Linear model: {linear_certified_accuracy:.2%} certified ({linear_clean_accuracy:.2%} clean)."


def tally(labels: np.ndarray, correct: np.ndarray, certified: np.ndarray, classes: int) -> np.ndarray:
    """[3, classes]: each class's examples, correct ones and certified ones. Tallies of chunks add up."""
    known = labels >= 0
    return np.stack(
        [np.bincount(labels[known & good], minlength=classes) for good in (known, correct, certified)]
    )


def figures(counts: np.ndarray, class_names: Sequence[str]) -> dict[str, Any]:
    """The KEYS of a report, from a `tally`. Classes without examples are left out.

    No perturbation moves a constant answer, so its score is the one for the certified accuracy to beat.
    """
    present = np.flatnonzero(counts[0])
    if len(present) == 0:
        return dict.fromkeys(KEYS)
    examples, correct, certified = np.asarray(counts)[:, present]
    names, total, worst = (
        [class_names[i] for i in present.tolist()],
        examples.sum(),
        np.argmin(certified / examples),
    )
    # Examples of one class say nothing about a constant answer: it would have been told their label.
    beats = bool(certified.sum() > examples.max()) if len(present) > 1 else None
    found = {
        "constant_class": names[examples.argmax()],
        "constant_accuracy": float(examples.max() / total),
        "beats_constant": beats,
        "balanced_clean_accuracy": float(np.mean(correct / examples)),
        "balanced_certified_accuracy": float(np.mean(certified / examples)),
        "worst_class": names[worst],
        "worst_class_certified_accuracy": float(certified[worst] / examples[worst]),
        "warning": None,
    }
    if beats is False:
        found["warning"] = (
            f"The model does not beat the constant answer. Always answering {found['constant_class']!r} is "
            f"right on {examples.max() / total:.2%} under any attack; the model is right on "
            f"{correct.sum() / total:.2%} and certified on {certified.sum() / total:.2%}."
        )
    return found


def sentences(report: Mapping[str, Any]) -> list[str]:
    """The `figures` in a report as lines of text, without the warning."""
    if report.get("constant_accuracy") is None:
        return []
    return [
        "Constant answer: {constant_accuracy:.2%}, by always answering {constant_class!r}.".format(**report),
        *([LINEAR.format(**report)] if "linear_certified_accuracy" in report else []),
        "Balanced certified accuracy, the mean over the classes: {balanced_certified_accuracy:.2%} "
        "({balanced_clean_accuracy:.2%} clean).".format(**report),
        "Worst class: {worst_class!r}, {worst_class_certified_accuracy:.2%} certified.".format(**report),
    ]

"""A classifier's scores on a split, over all hosts, and the temperature that a run gives it."""

import math
from typing import Any

import numpy as np

from lipnets import temperature
from lipnets.batched import CHUNK_BYTES, chunks
from lipnets.data import Dataset, Split, copies
from lipnets.images.classifier import Classifier
from lipnets.images.validation import Indices
from lipnets.reports import baseline
from lipnets.training import hosts

BINS = 15  # of confidence, as in Guo et al. (2017)
TEMPERATURE_EXAMPLES = 4096


def accuracies(model: Classifier, split: Split | None, eps: float) -> dict[str, float]:
    return _accuracies(_tally(model, split, eps)) if split else {}


def of_linear(rival: Classifier, split: Split | None, eps: float) -> dict[str, float]:
    return {f"linear_{key}": value for key, value in accuracies(rival, split, eps).items()}


def final(model: Classifier, split: Split | None, eps: float) -> dict[str, Any]:
    if not split:
        return {}
    counts = _tally(model, split, eps)
    figures = baseline.figures(counts, model.class_names)
    return {**_accuracies(counts), "calibration_error": calibration_error(model, split), **figures}


def unseen(model: Classifier, split: Split) -> np.ndarray:
    """The rows that may be scored: all but the labelled copies of training examples, and their groups."""
    seen = model.was_trained_on(split.images)
    if split.groups is not None:
        seen = np.isin(split.groups, split.groups[seen])
    return np.flatnonzero(~seen | (split.labels < 0))


def split_name(model: Classifier, role: str) -> str:
    """What a report may call examples that are `unseen`."""
    return role if copies.is_complete(model.seen) else "unverified"


def class_offsets(dataset: Dataset) -> tuple[float, ...]:
    """What takes logits that were trained on equal shares of the classes back to their true shares."""
    logs = np.log(np.bincount(dataset.train.labels, minlength=len(dataset.class_names)).clip(1))
    return tuple(logs - logs.mean()) if np.ptp(logs) else ()


def with_temperature(model: Classifier, split: Split | None) -> Classifier:
    """Fitted on held-out examples as they are: not augmented, and with the classes at their own shares."""
    if not split:
        return model
    count = min(len(split), TEMPERATURE_EXAMPLES, max(64, 4 * CHUNK_BYTES // _row_bytes(split)))
    rows = np.sort(np.random.default_rng(0).choice(len(split), count, replace=False))
    return model.fit_temperature(split.images[rows], Indices(split.labels[rows]))


def answers(model: Classifier, images: Any) -> tuple[np.ndarray, np.ndarray]:
    """Each prediction and its probability. With offsets, another class may be more probable."""
    logits = model.logits(images)
    predicted = logits.argmax(axis=1)
    probabilities = temperature.probabilities(logits, model.effective_temperature, model.offsets or 0.0)
    return predicted, probabilities[np.arange(len(logits)), predicted]


def calibration_error(model: Classifier, split: Split) -> float:
    """The mean gap between confidence and accuracy, over bins of the prediction's probability."""
    excess = np.zeros(BINS)
    for rows in _my_chunks(split):
        predicted, confidence = answers(model, split.images[rows])
        correct = predicted == split.labels[rows]
        bins = np.minimum(np.nan_to_num(confidence) * BINS, BINS - 1).astype(int)
        excess += np.bincount(bins, confidence - correct, BINS)
    return float(np.abs(np.sum(hosts.gather(excess.tolist()), axis=0)).sum() / len(split))


def _tally(model: Classifier, split: Split, eps: float) -> np.ndarray:
    """Each class's examples, correct ones and certified ones."""
    counts = np.zeros((3, len(model.class_names)), np.int64)
    for rows in _my_chunks(split):
        result = model.certify(split.images[rows], Indices(split.labels[rows]), eps)
        counts += baseline.tally(split.labels[rows], result.correct, result.certified, counts.shape[1])
    return np.reshape(hosts.total(counts.ravel().tolist()), counts.shape)


def _accuracies(counts: np.ndarray) -> dict[str, float]:
    examples, correct, certified = counts.sum(axis=1).tolist()
    return {"clean_accuracy": correct / examples, "certified_accuracy": certified / examples}


def _my_chunks(split: Split) -> list[np.ndarray]:
    mine = np.arange(len(split))[hosts.share(len(split))]
    return [mine[part] for part in chunks(len(mine), _row_bytes(split))]


def _row_bytes(split: Split) -> int:
    return 4 * math.prod(split.images.shape[1:])

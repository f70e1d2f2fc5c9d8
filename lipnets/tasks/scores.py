"""A classifier's scores on a split, over all hosts, and the temperature that a run gives it."""

import math
from typing import Any

import numpy as np

from lipnets.batched import CHUNK_BYTES, chunks
from lipnets.classifier import Classifier
from lipnets.classifier.validation import Indices
from lipnets.data import Dataset, Split
from lipnets.reports import baseline
from lipnets.training import hosts

BINS = 15  # of confidence, as in Guo et al. (2017)
TEMPERATURE_EXAMPLES = 4096


def accuracies(model: Classifier, split: Split | None, eps: float) -> dict[str, float]:
    return _accuracies(_tally(model, split, eps)) if split else {}


def final(model: Classifier, split: Split | None, eps: float) -> dict[str, Any]:
    if not split:
        return {}
    counts = _tally(model, split, eps)
    figures = baseline.figures(counts, model.class_names)
    return {**_accuracies(counts), "calibration_error": calibration_error(model, split), **figures}


def temperature_role(dataset: Dataset) -> str:
    """Without a validation split the training examples serve, since the test split must stay unseen."""
    return "validation" if dataset.validation else "train"


def with_temperature(model: Classifier, dataset: Dataset) -> Classifier:
    """Fitted on examples as they are: not augmented, and with the classes at their own frequencies."""
    split = getattr(dataset, temperature_role(dataset))
    count = min(len(split), TEMPERATURE_EXAMPLES, max(64, 4 * CHUNK_BYTES // _row_bytes(split)))
    rows = np.sort(np.random.default_rng(0).choice(len(split), count, replace=False))
    return model.fit_temperature(split.images[rows], Indices(split.labels[rows]))


def calibration_error(model: Classifier, split: Split) -> float:
    """The mean gap between confidence and accuracy, over bins of the top probability."""
    excess = np.zeros(BINS)
    for rows in _my_chunks(split):
        probabilities = model.probabilities(split.images[rows])
        confidence, correct = probabilities.max(axis=1), probabilities.argmax(axis=1) == split.labels[rows]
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

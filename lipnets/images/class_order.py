"""Which output of an imported network is which class. A checkpoint does not say."""

import logging
import math
from collections.abc import Sequence

import numpy as np

from lipnets.data import Split
from lipnets.images.classifier import Classifier
from lipnets.layers import Bias, Dense
from lipnets.layers.distance import SortLayer

log = logging.getLogger(__name__)

UNKNOWN = "unknown {}"  # names an output whose class is not known
SAMPLE = 1000  # examples by which an order is chosen


def candidates(names: Sequence[str]) -> dict[str, np.ndarray]:
    """The output of each class, for each way of naming class folders. PyTorch sorts those as text."""
    numbers = np.arange(len(names))
    folders = {
        "labels": numbers,
        "names": np.array(names),
        "from0": numbers.astype(str),
        "from1": (numbers + 1).astype(str),
    }
    return {order: np.argsort(np.argsort(keys)) for order, keys in folders.items()}


def by_accuracy(classifier: Classifier, examples: Split) -> str | None:
    """The order under which clearly the most examples are classified rightly, if there is one."""
    labelled = np.flatnonzero(examples.labels >= 0)
    sample = examples.take(labelled[:: max(1, math.ceil(len(labelled) / SAMPLE))])
    predicted = classifier.predict(sample.images)
    correct, seen = {}, set()
    for order, outputs in candidates(classifier.class_names).items():
        if tuple(outputs) not in seen:
            seen.add(tuple(outputs))
            correct[order] = outputs[sample.labels] == predicted
    scores = ", ".join(f"{order} {right.sum():,}" for order, right in correct.items())
    log.info("Correct under each class order, of %s examples: %s.", f"{len(sample):,}", scores)
    best, *others = sorted(correct, key=lambda order: -correct[order].sum())
    for other in others:
        # A sign test on the examples where the two differ, at two standard deviations.
        wins, losses = (correct[best] > correct[other]).sum(), (correct[best] < correct[other]).sum()
        if wins - losses <= 2 * math.sqrt(wins + losses):
            return None
    return best


def applied(classifier: Classifier, order: str | None) -> Classifier:
    """The classifier with its outputs in its class names' order. None renames them as unknown."""
    if order is None:
        return classifier.replace(class_names=[UNKNOWN.format(i) for i in range(len(classifier.class_names))])
    outputs, params = candidates(classifier.class_names)[order], dict(classifier.variables["params"])
    for layer in reversed(classifier.model.bind(classifier.variables).layers):
        if isinstance(layer, Bias | Dense | SortLayer):
            params[layer.name] = {
                name: np.asarray(array)[outputs] for name, array in params[layer.name].items()
            }
            if not isinstance(layer, Bias):
                break
    return classifier.replace(variables=classifier.variables | {"params": params})

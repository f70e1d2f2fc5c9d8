"""What a run on images says before it starts, of its size and its data."""

import logging
import math

import jax
import numpy as np
from ml_collections import ConfigDict

from lipnets.data import Dataset
from lipnets.images import separation

log = logging.getLogger(__name__)

DAY_ON_A_CPU = 1e10  # hidden weights times epochs, for a data set of USUAL_EXAMPLES
USUAL_EXAMPLES = 50_000
WIDE = 2048  # from this width on, steps are slow enough for a user to watch the first ones
SKEWED = 4  # the ratio of the largest class to the smallest from which balancing is suggested
HOPELESS = 0.2  # the share of the constant answer's errors that a classifier must be able to mend


def warn_if_long(config: ConfigDict) -> None:
    """Judges by the config alone, so that the warning comes before any download."""
    width, dense = config.model.width, config.train.prune_end
    read = dense * width + (1 - dense) * min(width, config.model.fan_in or width)
    hidden = width * read * (config.model.depth - 1)
    until_the_pause = config.train.max_steps * config.train.batch_size / USUAL_EXAMPLES or math.inf
    long = hidden * min(config.train.epochs, until_the_pause) > DAY_ON_A_CPU
    if long and jax.default_backend() == "cpu":
        log.warning(
            "This run is sized for a GPU, and may take a CPU days. For minutes, use a small preset such as "
            "mnist_cpu or cifar10_cpu; `lipnets configs` lists them."
        )


def warn_of_skew(dataset: Dataset) -> None:
    present, counts = np.unique(dataset.train.labels, return_counts=True)
    if counts.max() >= SKEWED * counts.min():
        log.warning(
            "warning: the classes are skewed: %r has %s training examples and %r has %s. Training may give "
            "the rare ones up. To draw all classes equally often, set train.balance=true (in fit, "
            "balance=True).",
            *(dataset.class_names[present[counts.argmax()]], f"{counts.max():,}"),
            *(dataset.class_names[present[counts.argmin()]], f"{counts.min():,}"),
        )


def warn_of_overlap(dataset: Dataset, eps: float) -> None:
    found = separation.measure(dataset.train, eps)
    if found.constant < 1 and found.ceiling <= max(0.5, found.constant + HOPELESS * (1 - found.constant)):
        log.warning(
            "warning: eps %g is too large for this data: no classifier can certify more than %.1f%% of %s "
            "sampled training examples, and a constant answer certifies %.1f%%. Two examples of different "
            "classes within 2 * eps cannot both be certified, and the nearest such example is typically %.3g "
            "away. Choose an eps well below %.3g.",
            *(eps, 100 * found.ceiling, f"{found.examples:,}", 100 * found.constant),
            *(found.nearest, min(eps, found.nearest / 2)),
        )


def slow_start(classes: int) -> str:
    return (
        f"In the first steps the loss falls while accuracy stays at chance, {100 / classes:.2g}%. That is "
        "expected: the network starts with random logits, and first learns to shrink them. This takes the "
        f"cross-entropy down to that of an even guess, {math.log(classes):.2f}, and corrects no answer."
    )

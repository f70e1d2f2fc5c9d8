"""What `predict` writes: a line of CSV for each example, a batch at a time."""

import collections
import logging
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, Any

import numpy as np

from lipnets.classifier import Classifier
from lipnets.data import sensitivity
from lipnets.data.streaming import Item
from lipnets.evaluation.images import QUIET_SECONDS
from lipnets.reports import tables
from lipnets.tasks import scores

log = logging.getLogger(__name__)

COLUMNS = ("file", "row", "class", "probability", "radius", "certified", "error")
SHOWN_ERRORS = 3


def write(
    file: IO[str], classifier: Classifier, batches: Iterable[Sequence[Item]], eps: float | None
) -> collections.Counter[str]:
    """Counts the examples that were "classified", "certified", "unprovable" and "unread"."""
    counts, spoke = collections.Counter[str](), time.monotonic()
    tables.write_rows(file, [COLUMNS])
    for batch in batches:
        rows, answers = [], _answers(classifier, [item.x for item in batch if not item.error], eps)
        for item in batch:
            answer = ("",) * 4 if item.error else next(answers)
            rows.append((item.file, item.row, *answer, item.error))
            counts["unread" if item.error else "classified"] += 1
            counts["certified"] += answer[-1] == "true"
            counts["unprovable"] += not item.error and sensitivity.unprovable(item.x[None]).item()
            if item.error and counts["unread"] <= SHOWN_ERRORS:
                log.error("error: %s", tables.visible(item.error))
        tables.write_rows(file, rows)
        file.flush()
        if time.monotonic() - spoke > QUIET_SECONDS and not file.isatty():
            log.info("classified %s", f"{counts['classified']:,}")
            spoke = time.monotonic()
    return counts


def _answers(
    classifier: Classifier, examples: list[np.ndarray], eps: float | None
) -> Iterator[tuple[Any, ...]]:
    """Class, probability, radius and verdict. A radius keeps all its digits: rounding could raise it."""
    x = sensitivity.joined([example[None] for example in examples])
    radius, (predicted, probability) = classifier.radius(x), scores.answers(classifier, x)
    verdicts = [""] * len(x)
    if eps is not None:
        result = classifier.certify(x, None, eps)
        # The search may stop just short of an eps that was proved too.
        radius = np.maximum(radius, eps * result.certified)
        verdicts = np.where(result.certified | ((radius >= eps) & (radius > 0)), "true", "false").tolist()
    names = [classifier.class_names[index] for index in predicted]
    yield from zip(names, probability.astype(float).round(6).tolist(), radius.tolist(), verdicts, strict=True)

"""A classifier of whole graphs, as the commands see it: the flips that each class survives, and attacks."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lipnets import temperature
from lipnets.batched import fair_sample
from lipnets.errors import UserError
from lipnets.graphs.kinds import shared
from lipnets.graphs.kinds.shared import READING_FIELDS as READING_FIELDS
from lipnets.graphs.kinds.shared import TRAINING_FIELDS as TRAINING_FIELDS
from lipnets.graphs.kinds.shared import export as export
from lipnets.graphs.kinds.shared import train as train
from lipnets.graphs.model_files import read as read
from lipnets.graphs.sets import examination, reading, rows
from lipnets.graphs.sets.classifier import GraphClassifier
from lipnets.graphs.sets.examiner import Examiner
from lipnets.graphs.tasks.whole_graphs import FOLD_MODEL
from lipnets.reports.findings import Findings
from lipnets.runs.kind import Answers, Request, StoredModel
from lipnets.training import hosts

log = logging.getLogger(__name__)

NOUN = "a classifier of whole graphs"
FLAGS: tuple[str, ...] = ("--flips", "--data", "--split", "--limit", "--attack", "--seed", *hosts.FLAGS)
ATTACKS: tuple[str, ...] = examination.ATTACKS


def examine(stored: StoredModel, request: Request) -> Findings:
    """Certifies and attacks the graphs."""
    _check(stored, request)
    examiner, facts = _other_graphs(stored, request) if request.data else _own_graphs(stored, request)
    log.info(examiner.graphs.describe())
    return examination.examine(examiner, facts, shared.flips_of(request), request.attack, request.seed or 0)


def predict(stored: StoredModel, paths: Sequence[Path], request: Request, out: Path | None) -> Answers:
    _check(stored, request)
    model = stored.model

    def answer(path: Path) -> shared.Lines:
        examiner = Examiner([model], reading.read_files(path, shared.choices_for(stored, request)))
        logits, survived = examiner.logits(), None if model._refusal() else examiner.flips()
        classes = [model.class_names[y] for y in logits.argmax(axis=1)]
        return examiner.graphs.names, classes, temperature.probabilities(logits, model.temperature), survived

    return shared.answers("graph", answer, paths, request, model._refusal())


def _check(stored: StoredModel, request: Request) -> None:
    if not isinstance(stored.model, GraphClassifier):
        raise UserError(
            f"{stored.source} was stored by an earlier release, which did not record its node and edge "
            "labels. Train it again, in a new folder."
        )
    if request.split == "validation":
        raise UserError("A set of graphs is cross-validated, and has no validation split. Drop --split.")


def _own_graphs(stored: StoredModel, request: Request) -> tuple[Examiner, dict[str, Any]]:
    task, source = shared.stored_task(stored, request), stored.source
    if request.split == "test" and not source.is_dir():
        raise UserError(
            f"{source} was trained on all graphs of its set. Name the run folder, which has a network for "
            "each fold; or give --data PATH, or --split train."
        )
    sample = fair_sample(len(task.fold), request.limit)
    graphs, facts = rows.take(task.data, sample), shared.own_facts(stored, task, request.split)
    if not task.leak:
        del facts["split"]  # the examiner knows better
    size = f"{'the poisoned' if task.config.graph.poison else 'a'} set of {task.data!r}"
    if request.split == "train":
        return Examiner([stored.model], graphs), facts | {"data": f"the training graphs, {size}"}
    models: list[Any] = [read(source / FOLD_MODEL.format(fold)) for fold in range(task.folds)]
    facts["data"] = f"{size}, each by the network that held it out"
    # Folds that are drawn again move with each graph that has come or gone.
    seen, fold = Examiner(models, graphs).seen_by(), task.fold[sample]
    return Examiner(
        models, graphs, np.where(seen[fold, np.arange(len(fold))], seen.argmin(axis=0), fold)
    ), facts


def _other_graphs(stored: StoredModel, request: Request) -> tuple[Examiner, dict[str, Any]]:
    assert request.data is not None
    graphs = reading.read_files(request.data, shared.choices_for(stored, request))
    facts = {"data": f"{request.data}, a set of {graphs!r}"}
    return Examiner([stored.model], rows.take(graphs, fair_sample(len(graphs.classes), request.limit))), facts

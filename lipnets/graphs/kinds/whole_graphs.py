"""A classifier of whole graphs, as the commands see it: the flips that each class survives, and attacks."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lipnets.batched import fair_sample
from lipnets.errors import UserError
from lipnets.graphs import findings
from lipnets.graphs.attacks import edge_list, rnd
from lipnets.graphs.kinds import shared
from lipnets.graphs.kinds.shared import READING_FIELDS as READING_FIELDS
from lipnets.graphs.kinds.shared import TRAINING_FIELDS as TRAINING_FIELDS
from lipnets.graphs.kinds.shared import export as export
from lipnets.graphs.kinds.shared import train as train
from lipnets.graphs.model_files import read as read
from lipnets.graphs.sets import reading, rows
from lipnets.graphs.sets.classifier import GraphClassifier
from lipnets.graphs.sets.examiner import Examiner
from lipnets.graphs.tasks.whole_graphs import FOLD_MODEL
from lipnets.reports.findings import Findings
from lipnets.runs.kind import Answers, Request, StoredModel
from lipnets.training import hosts

log = logging.getLogger(__name__)

NOUN = "a classifier of whole graphs"
FLAGS: tuple[str, ...] = ("--flips", "--data", "--split", "--limit", "--attack", "--seed", *hosts.FLAGS)
ATTACKS: tuple[str, ...] = ("rl_s2v", "rnd")


def examine(stored: StoredModel, request: Request) -> Findings:
    """Certifies and attacks the graphs."""
    _check(stored, request)
    flips = 1 if request.flips is None else request.flips
    examiner, facts = _other_graphs(stored, request) if request.data else _own_graphs(stored, request)
    graphs, class_names = examiner.graphs, stored.model.class_names
    log.info(graphs.describe())
    predicted, truth = examiner.logits().argmax(axis=1), examiner.truth()
    # A model without a certificate is refused, unless there is an attack to report.
    certifying = request.attack == "none" or not examiner.refusal
    survived = examiner.flips() if certifying else np.full(len(truth), -1)
    figures = examiner.report(predicted, survived, flips)
    if not certifying:
        kept = (
            "examples",
            "labelled_examples",
            "flips",
            "accuracy",
            "graph_free_accuracy",
            *examiner.scored[1],
        )
        figures = {key: figures[key] for key in kept} | {"covers": [examiner.refusal]}
    report = {"task": "graphs", **facts}
    report |= {"method": "flips" if certifying else "none", **figures, "attack": request.attack}
    report |= {key: facts[key] for key in ("split", "warning") if key in facts}
    columns: dict[str, Any] = {
        "graph": graphs.names,
        "label": [(*class_names, "")[y] for y in truth],
        "prediction": [class_names[y] for y in predicted],
        "flips": survived.tolist() if certifying else [""] * len(truth),
    }

    fewest, rng = np.full(len(truth), np.inf), np.random.default_rng(request.seed or 0)

    def outcome(pairs: np.ndarray) -> np.ndarray:
        now = examiner.logits(pairs).argmax(axis=1)
        used = np.bincount(graphs.owner[pairs[:, 0]], minlength=len(truth))
        np.minimum(fewest, np.where(now != predicted, used, np.inf), out=fewest)
        return now

    if request.attack in ("rl_s2v", "all"):
        pairs = examiner.attack(flips, rng)
        now = outcome(pairs)
        share = examiner.share(now)
        report |= {"attacked_accuracy": share, "attacked_by_flips": {str(flips): share}}
        columns |= _changes(examiner, pairs, [class_names[y] for y in now])
    if request.attack in ("rnd", "all"):
        rate, edges = stored.config().graph.attack_rate, graphs.union.adjacency
        share = examiner.share(outcome(edge_list(abs(rnd(edges, rate, rng, graphs.owner) - edges))))
        report |= {"graph_attacks": {"rnd": share}, "attack_rate": rate}
        report.setdefault("attacked_accuracy", share)
    if request.attack != "none" and certifying:
        report["broken_certificates"] = [graphs.names[i] for i in np.flatnonzero(fewest <= survived)]
    columns["split"] = shared.splits(examiner.scored[0].tolist(), columns["label"], report)

    labels = np.where(examiner.scored[0], truth, -1)
    return findings.of(
        report, findings.verdicts(report, class_names, columns, labels, predicted, fewest), columns
    )


def predict(stored: StoredModel, paths: Sequence[Path], request: Request, out: Path | None) -> Answers:
    return shared.answers(examine, stored, paths, request)


def _check(stored: StoredModel, request: Request) -> None:
    if not isinstance(stored.model, GraphClassifier):
        raise UserError(
            f"{stored.source} was stored by an earlier release, which did not record its node and edge "
            "labels. Train it again, in a new folder."
        )
    if request.split == "validation":
        raise UserError("A set of graphs is cross-validated, and has no validation split. Drop --split.")


def _changes(examiner: Examiner, pairs: np.ndarray, answers: list[str]) -> dict[str, list[Any]]:
    """The attack's columns. They are empty for a graph that it left alone."""
    union, cells = examiner.graphs.union, [("", "", "", "")] * len(answers)
    flips: dict[int, tuple[list[str], list[str]]] = {}
    for a, b in np.sort(pairs).tolist():
        own = flips.setdefault(int(examiner.graphs.owner[a]), ([], []))
        own[int(union.adjacency[a, b])].append(f"{union.ids[a]} {union.ids[b]}")
    for graph, (added, removed) in flips.items():
        cells[graph] = str(len(added + removed)), answers[graph], "|".join(added), "|".join(removed)
    return dict(zip(shared.ATTACK_COLUMNS, map(list, zip(*cells, strict=True)), strict=True))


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

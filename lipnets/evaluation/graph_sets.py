"""`certify` for a classifier of whole graphs: the flips that each graph's class survives, and attacks."""

import logging
from pathlib import Path
from typing import Any

import numpy as np

from lipnets import files
from lipnets.batched import fair_sample
from lipnets.errors import UserError
from lipnets.evaluation import nodes
from lipnets.evaluation.images import EXAMPLES, PAGE
from lipnets.evaluation.stored_run import Subject
from lipnets.graphs.attacks import edge_list, rnd
from lipnets.graphs.sets import reading, rows
from lipnets.graphs.sets.classifier import GraphClassifier
from lipnets.graphs.sets.panel import Panel
from lipnets.graphs.tasks.whole_graphs import FOLD_MODEL
from lipnets.reports import graph_page, tables
from lipnets.runs import folder

log = logging.getLogger(__name__)

ATTACKS = ("rl_s2v", "rnd")


def examine(subject: Subject, request: nodes.Request, out: Path) -> dict[str, Any]:
    """Certifies and attacks the graphs, and writes the reports to `out`."""
    _check(subject, request)
    panel, facts = _other_graphs(subject, request) if request.other else _own_graphs(subject, request)
    graphs, class_names = panel.graphs, subject.classifier.class_names
    log.info(graphs.describe())
    predicted, truth = panel.logits().argmax(axis=1), panel.truth()
    # A model without a certificate is refused, unless there is an attack to report.
    certifying = request.attack == "none" or not panel.refusal
    survived = panel.flips() if certifying else np.full(len(truth), -1)
    figures = panel.report(predicted, survived, request.flips)
    if not certifying:
        kept = ("examples", "labelled_examples", "flips", "accuracy", "graph_free_accuracy", *panel.scored[1])
        figures = {key: figures[key] for key in kept} | {"covers": [panel.refusal]}
    report = {"task": "graphs", "model": str(subject.source), **facts}
    report |= {"method": "flips" if certifying else "none", **figures, "attack": request.attack}
    report |= {key: facts[key] for key in ("split", "warning") if key in facts}
    columns: dict[str, Any] = {
        "graph": graphs.names,
        "label": [(*class_names, "")[y] for y in truth],
        "prediction": [class_names[y] for y in predicted],
        "flips": survived.tolist() if certifying else [""] * len(truth),
    }

    broken, rng = np.zeros(len(truth), bool), np.random.default_rng(request.seed)

    def outcome(pairs: np.ndarray) -> np.ndarray:
        now = panel.logits(pairs).argmax(axis=1)
        used = np.bincount(graphs.owner[pairs[:, 0]], minlength=len(truth))
        broken[(now != predicted) & (used <= survived)] = True
        return now

    if request.attack in ("rl_s2v", "all"):
        pairs = panel.attack(request.flips, rng)
        now = outcome(pairs)
        share = panel.share(now)
        report |= {"attacked_accuracy": share, "attacked_by_flips": {str(request.flips): share}}
        columns |= _changes(panel, pairs, [class_names[y] for y in now])
    if request.attack in ("rnd", "all"):
        rate, edges = subject.config(None).graph.attack_rate, graphs.union.adjacency
        share = panel.share(outcome(edge_list(abs(rnd(edges, rate, rng, graphs.owner) - edges))))
        report |= {"graph_attacks": {"rnd": share}, "attack_rate": rate}
        report.setdefault("attacked_accuracy", share)
    if request.attack != "none" and certifying:
        report["broken_certificates"] = [graphs.names[i] for i in np.flatnonzero(broken)]
    columns["split"] = nodes.splits(panel.scored[0], columns["label"], report)

    with files.replacing_set(out, (EXAMPLES, PAGE, folder.REPORT)) as scratch:
        tables.write_csv(scratch / EXAMPLES, tuple(columns), zip(*columns.values(), strict=True))
        graph_page.write(scratch / PAGE, report)
        files.write_json(scratch / folder.REPORT, report)
    return report


def terminal(report: dict[str, Any]) -> str:
    text = nodes.terminal(report)
    if report["method"] == "none" and report["accuracy"] is not None:  # then no table of flips has them
        names = ("accuracy", "attacked_accuracy", "graph_free_accuracy")
        text += "\n" + "\n".join(f"{name.replace('_', ' ')}: {report[name]:.2%}" for name in names)
    return text


def _check(subject: Subject, request: nodes.Request) -> None:
    if not isinstance(subject.classifier, GraphClassifier):
        raise UserError(
            f"{subject.source} was stored by an earlier release, which did not record its node and edge "
            "labels. Train it again, in a new folder."
        )
    if request.attack not in ("none", "all", *ATTACKS):
        known = ", ".join(ATTACKS)
        raise UserError(f"A classifier of graphs takes --attack {known} or all; got {request.attack}.")
    if request.eps:
        raise UserError("A classifier of graphs is certified against --flips alone. Drop --eps.")
    if request.role == "validation":
        raise UserError("A set of graphs is cross-validated, and has no validation split. Drop --split.")


def _changes(panel: Panel, pairs: np.ndarray, answers: list[str]) -> dict[str, list[Any]]:
    """The attack's columns. They are empty for a graph that it left alone."""
    union, cells = panel.graphs.union, [("", "", "", "")] * len(answers)
    flips: dict[int, tuple[list[str], list[str]]] = {}
    for a, b in np.sort(pairs).tolist():
        own = flips.setdefault(int(panel.graphs.owner[a]), ([], []))
        own[int(union.adjacency[a, b])].append(f"{union.ids[a]} {union.ids[b]}")
    for graph, (added, removed) in flips.items():
        cells[graph] = str(len(added + removed)), answers[graph], "|".join(added), "|".join(removed)
    return dict(zip(nodes.ATTACK_COLUMNS, map(list, zip(*cells, strict=True)), strict=True))


def _own_graphs(subject: Subject, request: nodes.Request) -> tuple[Panel, dict[str, Any]]:
    task, source = nodes.stored_task(subject, request), subject.source
    if request.role == "test" and not source.is_dir():
        raise UserError(
            f"{source} was trained on all graphs of its set. Name the run folder, which has a network for "
            "each fold; or give --data PATH, or --split train."
        )
    sample = fair_sample(len(task.fold), request.limit)
    graphs, facts = rows.take(task.data, sample), nodes.own_facts(subject, task, request.role)
    if not task.leak:
        del facts["split"]  # the panel knows better
    size = f"{'the poisoned' if task.config.graph.poison else 'a'} set of {task.data!r}"
    if request.role == "train":
        return Panel([subject.classifier], graphs), facts | {"data": f"the training graphs, {size}"}
    models = [folder.load(source / FOLD_MODEL.format(fold)) for fold in range(task.folds)]
    facts["data"] = f"{size}, each by the network that held it out"
    # Folds that are drawn again move with each graph that has come or gone.
    seen, fold = Panel(models, graphs).seen_by(), task.fold[sample]
    return Panel(models, graphs, np.where(seen[fold, np.arange(len(fold))], seen.argmin(axis=0), fold)), facts


def _other_graphs(subject: Subject, request: nodes.Request) -> tuple[Panel, dict[str, Any]]:
    assert request.other is not None
    graphs = reading.read_files(request.other, nodes.choices_for(subject, request))
    facts = {"data": f"{request.other}, a set of {graphs!r}"}
    return Panel(
        [subject.classifier], rows.take(graphs, fair_sample(len(graphs.classes), request.limit))
    ), facts

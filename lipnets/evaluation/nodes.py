"""`certify` for a node classifier: the flips that each node's prediction survives, and attacks on it."""

import dataclasses
import logging
from pathlib import Path
from typing import Any

import numpy as np

from lipnets import config as configs
from lipnets import files, tasks
from lipnets.batched import fair_sample
from lipnets.errors import UserError
from lipnets.evaluation.images import EXAMPLES, PAGE
from lipnets.evaluation.stored_run import Subject
from lipnets.graphs import controls, node_attacks, trained_on
from lipnets.graphs.attacks import ATTACKS
from lipnets.graphs.graph import Graph
from lipnets.graphs.graph_model import check_certifiable
from lipnets.graphs.node_attacks import Break
from lipnets.graphs.readers import loading
from lipnets.graphs.readers.columns import Choices
from lipnets.graphs.vote_model import VoteModel
from lipnets.reports import baseline, graph_page, tables
from lipnets.runs import folder

log = logging.getLogger(__name__)

COLUMNS = ("node", "label", "prediction", "flips")
ATTACK_COLUMNS = ("attack_flips", "attack_prediction", "added", "removed")
GREEDY = "greedy"  # attacks each node apart. Those of `ATTACKS` change the whole graph at once

# A graph, the nodes to examine, every node's role in training if it is known, and facts for the report.
_Nodes = tuple[Graph, np.ndarray, np.ndarray | None, dict[str, Any]]


@dataclasses.dataclass(frozen=True)
class Request:
    """`other` is a graph to examine whole, in place of the split `role` of the model's own.

    `reading` has the fields of `config.READING` that the user sets for the files at hand.
    """

    other: Path | None = None
    moved_to: str | None = None
    role: str = "test"
    limit: int | None = None
    flips: int = 1
    eps: float = 0.0
    attack: str = "none"
    seed: int = 0
    reading: dict[str, str] = dataclasses.field(default_factory=dict)


def examine(subject: Subject, request: Request, out: Path) -> dict[str, Any]:
    """Certifies and attacks the nodes, and writes the reports to `out`."""
    model, refusal = subject.classifier, _refusal(subject, request)
    graph, nodes, roles, facts = (_other_graph if request.other else _own_graph)(subject, request)
    log.info(graph.describe())
    nodes = nodes[fair_sample(len(nodes), request.limit)]
    # A node without a label has class -1, and so the empty name.
    labels = np.array([*graph.class_names, ""])[graph.classes[nodes]].tolist()
    scored = np.isin(np.arange(len(graph)), nodes) & (graph.label_counts > 0)
    if "split" not in facts:
        scored, split = trained_on.scored(roles, scored)
        graph, facts = trained_on.with_labels_at(graph, scored), facts | split
    predicted = model.outputs(graph).argmax(axis=1)
    truth = controls.Truth(graph, nodes, model.class_names, getattr(model, "multilabel", False))
    if isinstance(model, VoteModel):
        _, survived, figures = model._examine(graph, nodes, request.flips, request.eps)
    else:
        survived = np.full(len(graph), -1) if refusal else model.flips(graph)
        figures = controls.figures(truth, predicted[nodes], survived[nodes], request.flips)
        covers = [controls.EVASION, controls.NO_POISONING, controls.seen_sentence(len(nodes), 0)]
        figures |= {"covers_poisoning": False, "covers": covers}
    if refusal:
        kept = ("examples", "labelled_examples", "accuracy")
        figures = {key: figures[key] for key in kept} | {"covers": [refusal]}
    report = {"task": subject.settings["task"], "model": str(subject.source), **facts}
    report |= {"method": "none" if refusal else "flips", **figures, "attack": request.attack}

    columns: list[Any] = [
        [graph.ids[node] for node in nodes],
        labels,
        [model.class_names[i] for i in predicted[nodes]],
        [""] * len(nodes) if refusal else survived[nodes].tolist(),
    ]
    fewest = np.full(len(nodes), np.inf)  # flips of its own edges with which any attack changed a node
    if request.attack in (GREEDY, "all") and not refusal:
        listed = controls.listed(request.flips, request.eps)
        if isinstance(model, VoteModel):
            found = node_attacks.against_votes(model, graph, nodes, max(listed), request.eps)
        else:
            found = node_attacks.against_rows(model, graph, nodes, max(listed))
        fewest = np.array([found[node].flips if node in found else np.inf for node in nodes])
        shares = {str(k): truth.share(truth.right(predicted[nodes]) & (fewest > k)) for k in listed}
        report |= {"attacked_accuracy": shares[str(request.flips)], "attacked_by_flips": shares}
        columns += zip(*(_cells(found.get(node), graph, model.class_names) for node in nodes), strict=True)
    rate = subject.config(None).graph.attack_rate
    for name in (name for name in ATTACKS if request.attack in (name, "all") and graph.adjacency.nnz):
        edges = ATTACKS[name](graph.adjacency, rate, np.random.default_rng(request.seed))
        now, used = (
            model.outputs(graph.rewired(edges)).argmax(axis=1),
            abs(edges - graph.adjacency).sum(axis=1),
        )
        fewest = np.minimum(fewest, np.where(now != predicted, used, np.inf)[nodes])
        report.setdefault("graph_attacks", {})[name] = truth.share(truth.right(now[nodes]))
        report["attack_rate"] = rate
        if request.attack == name or refusal:
            shares = report["graph_attacks"].values()
            report["attacked_accuracy"] = min(shares) if truth.labelled.any() else None
    if request.attack != "none" and not refusal:
        report["broken_certificates"] = [graph.ids[node] for node in nodes[fewest <= survived[nodes]]]

    with files.replacing_set(out, (EXAMPLES, PAGE, folder.REPORT)) as scratch:
        header = (*COLUMNS, *ATTACK_COLUMNS)[: len(columns)]
        columns.append(splits(scored[nodes], labels, report))
        tables.write_csv(scratch / EXAMPLES, (*header, "split"), zip(*columns, strict=True))
        graph_page.write(scratch / PAGE, report)
        files.write_json(scratch / folder.REPORT, report)
    return report


def splits(scored: np.ndarray, labels: list[str], report: dict[str, Any]) -> list[str]:
    """The column that tells the examples of the accuracies from those that training knew."""
    return [
        report["split"] if counts else "left out" * bool(y) for counts, y in zip(scored, labels, strict=True)
    ]


def terminal(report: dict[str, Any]) -> str:
    changed = " The data differs from that in training." if report.get("data_changed") else ""
    parts = [tables.visible(f"{report['examples']:,} of {report['data']}.{changed}")]
    if not report["labelled_examples"]:
        parts[0] += f" None has a label, so see {EXAMPLES} for each prediction and its flips."
    parts += [
        tables.aligned(rows) for rows in (graph_page.by_flips(report), graph_page.by_attack(report)) if rows
    ]
    parts += ["\n".join(graph_page.remarks(report)), "\n".join(baseline.sentences(report))]
    return "\n\n".join(filter(None, [*parts, *tables.cautions(report)]))


def _refusal(subject: Subject, request: Request) -> str:
    """Why the model has no certificate, if an attack on the whole graph is still of use."""
    if request.attack not in ("none", "all", GREEDY, *ATTACKS):
        known = ", ".join([GREEDY, *ATTACKS])
        raise UserError(f"A node classifier takes --attack {known} or all; got {request.attack}.")
    if isinstance(subject.classifier, VoteModel):
        subject.classifier._checked_eps(request.eps)
        return ""
    if request.eps:
        raise UserError(
            "--eps needs a model of configs/ernn_votes.py that was trained with graph.attributes."
        )
    try:
        check_certifiable(subject.classifier)
    except UserError as error:
        if subject.settings.get("task") != "nodes":
            raise
        if request.attack in ("none", GREEDY):
            raise UserError(f"{error} This one can still be attacked, with --attack all.") from None
        return str(error)
    return ""


def _cells(change: Break | None, graph: Graph, class_names: tuple[str, ...]) -> tuple[Any, ...]:
    if change is None:
        return ("",) * len(ATTACK_COLUMNS)
    ends = ("|".join(graph.ids[node] for node in nodes) for nodes in (change.added, change.removed))
    return change.flips, class_names[change.prediction], *ends


def stored_task(subject: Subject, request: Request) -> Any:
    """The model's task, on the data that its files hold now."""
    config = configs.override(subject.config(request.moved_to), request.reading)
    if config.data.name == "arrays" or "data.name" not in subject.settings:  # as `fit_graph` records it
        raise UserError(f"{subject.source} does not record where its data is. Give --data PATH.")
    config.ernn.error_budget = 0.0  # it would train a network
    return tasks.create(config)


def own_facts(subject: Subject, task: Any, role: str) -> dict[str, Any]:
    """What can be said of the split `role`: a model knows its examples, and an old run its fingerprint."""
    facts = {} if subject.fingerprint is None else {"data_changed": subject.fingerprint != task.fingerprint}
    proved = subject.classifier.trained_on or facts.get("data_changed") is False
    return facts | (task.doubts() if task.leak else {"split": role if proved else "unverified"})


def choices_for(subject: Subject, request: Request) -> Choices:
    """How to read other files. Columns that are chosen for them must be there."""
    given = configs.override(configs.defaults(), request.reading).graph
    said = {name: given[name] for name in (field.removeprefix("graph.") for field in request.reading)}
    return Choices.for_model(
        subject.classifier, **said, strict=any(name.endswith("_columns") for name in said)
    )


def _roles(model: Any, graph: Graph, own: bool) -> np.ndarray | None:
    if isinstance(model, VoteModel):
        return model._roles(graph, own)
    return trained_on.node_roles(model.trained_on, graph, False) if model.trained_on else None


def _own_graph(subject: Subject, request: Request) -> _Nodes:
    task, role = stored_task(subject, request), request.role
    nodes, roles = task.split[role], _roles(subject.classifier, task.data, own=True)
    if roles is not None:  # a split that is drawn again moves with each label that has come or gone
        listed = (
            nodes
            if role == "test" and task.config.graph.split_file
            else np.flatnonzero(task.data.label_counts)
        )
        nodes = listed[roles[listed] == ("" if role == "test" else role)]
    if not len(nodes):
        raise UserError(f"The graph has no {role} nodes. Choose another --split.")
    facts = own_facts(subject, task, role)
    kind = "the poisoned training graph" if task.config.graph.poison else "a graph"
    which = f"{role} nodes" if facts["split"] == role else "nodes"
    return task.data, nodes, roles, {"data": f"the {which} of {kind} of {task.data!r}", **facts}


def _other_graph(subject: Subject, request: Request) -> _Nodes:
    """The graph as it is in the file: no attack or split of the training run applies to it."""
    assert request.other is not None
    model = subject.classifier
    graph = loading.load_chosen(request.other, "auto", choices_for(subject, request))
    is_foreign = not (getattr(model, "reads_attributes", False) or set(graph.ids) <= set(model.node_ids))
    if is_foreign and subject.settings.get("graph.largest_component"):
        graph = graph.largest_component()
    facts = {"data": f"the nodes of {request.other}, a graph of {graph!r}"}
    return graph, np.arange(len(graph)), _roles(model, graph, own=False), facts

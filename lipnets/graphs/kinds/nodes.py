"""A node classifier, as the commands see it: the flips that each prediction survives, and attacks on it."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lipnets.batched import fair_sample
from lipnets.errors import UserError
from lipnets.graphs import attacks, controls, findings, node_attacks, trained_on
from lipnets.graphs.graph import Graph
from lipnets.graphs.graph_model import check_certifiable
from lipnets.graphs.kinds import shared
from lipnets.graphs.kinds.shared import READING_FIELDS as READING_FIELDS
from lipnets.graphs.kinds.shared import TRAINING_FIELDS as TRAINING_FIELDS
from lipnets.graphs.kinds.shared import export as export
from lipnets.graphs.kinds.shared import train as train
from lipnets.graphs.model_files import read as read
from lipnets.graphs.node_attacks import Break
from lipnets.graphs.readers import loading
from lipnets.graphs.vote_model import VoteModel
from lipnets.inputs import parse_number
from lipnets.reports.findings import Findings
from lipnets.runs.kind import Answers, Request, StoredModel
from lipnets.training import hosts

log = logging.getLogger(__name__)

GREEDY = "greedy"  # attacks each node apart. Those of `attacks.ATTACKS` change the whole graph at once

NOUN = "a node classifier"
FLAGS: tuple[str, ...] = (
    "--flips",
    "--eps",
    "--data",
    "--split",
    "--limit",
    "--attack",
    "--seed",
    *hosts.FLAGS,
)
ATTACKS: tuple[str, ...] = (GREEDY, *attacks.ATTACKS)

# A graph, the nodes to examine, every node's role in training if it is known, and facts for the report.
_Nodes = tuple[Graph, np.ndarray, np.ndarray | None, dict[str, Any]]


def examine(stored: StoredModel, request: Request) -> Findings:
    """Certifies and attacks the nodes."""
    flips, eps = 1 if request.flips is None else request.flips, parse_number(request.eps or 0, "--eps")
    model, refusal = stored.model, _refusal(stored, request, eps)
    graph, nodes, roles, facts = (_other_graph if request.data else _own_graph)(stored, request)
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
        _, survived, figures = model._examine(graph, nodes, flips, eps)
    else:
        survived = np.full(len(graph), -1) if refusal else model.flips(graph)
        figures = controls.figures(truth, predicted[nodes], survived[nodes], flips)
        covers = [controls.EVASION, controls.NO_POISONING, controls.seen_sentence(len(nodes), 0)]
        figures |= {"covers_poisoning": False, "covers": covers}
    if refusal:
        kept = ("examples", "labelled_examples", "accuracy")
        figures = {key: figures[key] for key in kept} | {"covers": [refusal]}
    report = {"task": stored.settings["task"], **facts}
    report |= {"method": "none" if refusal else "flips", **figures, "attack": request.attack}

    columns: list[Any] = [
        [graph.ids[node] for node in nodes],
        labels,
        [model.class_names[i] for i in predicted[nodes]],
        [""] * len(nodes) if refusal else survived[nodes].tolist(),
    ]
    fewest = np.full(len(nodes), np.inf)  # flips of its own edges with which any attack changed a node
    if request.attack in (GREEDY, "all") and not refusal:
        listed = controls.listed(flips, eps)
        if isinstance(model, VoteModel):
            found = node_attacks.against_votes(model, graph, nodes, max(listed), eps)
        else:
            found = node_attacks.against_rows(model, graph, nodes, max(listed))
        fewest = np.array([found[node].flips if node in found else np.inf for node in nodes])
        shares = {str(k): truth.share(truth.right(predicted[nodes]) & (fewest > k)) for k in listed}
        report |= {"attacked_accuracy": shares[str(flips)], "attacked_by_flips": shares}
        columns += zip(*(_cells(found.get(node), graph, model.class_names) for node in nodes), strict=True)
    rate = stored.config().graph.attack_rate
    for name in (name for name in attacks.ATTACKS if request.attack in (name, "all") and graph.adjacency.nnz):
        edges = attacks.ATTACKS[name](graph.adjacency, rate, np.random.default_rng(request.seed or 0))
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

    table = dict(zip(("node", "label", "prediction", "flips", *shared.ATTACK_COLUMNS), columns, strict=False))
    table["split"] = shared.splits(scored[nodes].tolist(), labels, report)
    # Of several labels, the one that was predicted counts.
    classes = np.where(truth.right(predicted[nodes]), predicted[nodes], truth.classes)
    classes = np.where(truth.labelled & (classes < 0), len(model.class_names), classes)
    return findings.of(
        report, findings.verdicts(report, model.class_names, table, classes, predicted[nodes], fewest), table
    )


def predict(stored: StoredModel, paths: Sequence[Path], request: Request, out: Path | None) -> Answers:
    return shared.answers(examine, stored, paths, request)


def _refusal(stored: StoredModel, request: Request, eps: float) -> str:
    """Why the model has no certificate, if an attack on the whole graph is still of use."""
    if isinstance(stored.model, VoteModel):
        stored.model._checked_eps(eps)
        return ""
    if eps:
        raise UserError(
            "--eps needs a model of configs/ernn_votes.py that was trained with graph.attributes."
        )
    try:
        check_certifiable(stored.model)
    except UserError as error:
        if stored.settings.get("task") != "nodes":
            raise
        if request.attack in ("none", GREEDY):
            raise UserError(f"{error} This one can still be attacked, with --attack all.") from None
        return str(error)
    return ""


def _cells(change: Break | None, graph: Graph, class_names: tuple[str, ...]) -> tuple[Any, ...]:
    if change is None:
        return ("",) * len(shared.ATTACK_COLUMNS)
    ends = ("|".join(graph.ids[node] for node in nodes) for nodes in (change.added, change.removed))
    return change.flips, class_names[change.prediction], *ends


def _roles(model: Any, graph: Graph, own: bool) -> np.ndarray | None:
    if isinstance(model, VoteModel):
        return model._roles(graph, own)
    return trained_on.node_roles(model.trained_on, graph, False) if model.trained_on else None


def _own_graph(stored: StoredModel, request: Request) -> _Nodes:
    task, role = shared.stored_task(stored, request), request.split
    nodes, roles = task.split[role], _roles(stored.model, task.data, own=True)
    if roles is not None:  # a split that is drawn again moves with each label that has come or gone
        listed = (
            nodes
            if role == "test" and task.config.graph.split_file
            else np.flatnonzero(task.data.label_counts)
        )
        nodes = listed[roles[listed] == ("" if role == "test" else role)]
    if not len(nodes):
        raise UserError(f"The graph has no {role} nodes. Choose another --split.")
    facts = shared.own_facts(stored, task, role)
    kind = "the poisoned training graph" if task.config.graph.poison else "a graph"
    which = f"{role} nodes" if facts["split"] == role else "nodes"
    return task.data, nodes, roles, {"data": f"the {which} of {kind} of {task.data!r}", **facts}


def _other_graph(stored: StoredModel, request: Request) -> _Nodes:
    """The graph as it is in the file: no attack or split of the training run applies to it."""
    assert request.data is not None
    model = stored.model
    graph = loading.load_chosen(request.data, "auto", shared.choices_for(stored, request))
    is_foreign = not (getattr(model, "reads_attributes", False) or set(graph.ids) <= set(model.node_ids))
    if is_foreign and stored.settings.get("graph.largest_component"):
        graph = graph.largest_component()
    facts = {"data": f"the nodes of {request.data}, a graph of {graph!r}"}
    return graph, np.arange(len(graph)), _roles(model, graph, own=False), facts

"""A node classifier, as the commands see it: the flips that each prediction survives, and attacks on it."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lipnets.batched import fair_sample
from lipnets.errors import UserError
from lipnets.graphs import node_examination
from lipnets.graphs.graph import Graph
from lipnets.graphs.kinds import shared
from lipnets.graphs.kinds.shared import READING_FIELDS as READING_FIELDS
from lipnets.graphs.kinds.shared import TRAINING_FIELDS as TRAINING_FIELDS
from lipnets.graphs.kinds.shared import export as export
from lipnets.graphs.kinds.shared import train as train
from lipnets.graphs.model_files import read as read
from lipnets.graphs.node_classifier import chosen_labels
from lipnets.reports.findings import Findings
from lipnets.runs.kind import Answers, Request, StoredModel
from lipnets.training import hosts

log = logging.getLogger(__name__)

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
ATTACKS: tuple[str, ...] = node_examination.ATTACKS

# A graph, the nodes to examine, every node's role in training if it is known, and facts for the report.
_Nodes = tuple[Graph, np.ndarray, np.ndarray | None, dict[str, Any]]


def examine(stored: StoredModel, request: Request) -> Findings:
    """Certifies and attacks the nodes."""
    model, eps = stored.model, stored.model._checked_eps(request.eps or 0)
    node_examination.check_possible(model, request.attack)
    graph, nodes, roles, facts = (_other_graph if request.data else _own_graph)(stored, request)
    log.info(graph.describe())
    nodes = nodes[fair_sample(len(nodes), request.limit)]
    options = shared.flips_of(request), eps, request.attack, request.seed or 0
    return node_examination.examine(model, graph, nodes, roles, facts, *options)


def predict(stored: StoredModel, paths: Sequence[Path], request: Request, out: Path | None) -> Answers:
    model, eps = stored.model, stored.model._checked_eps(request.eps or 0)
    names, refusal = np.array(model.class_names), model._refusal()

    def answer(path: Path) -> shared.Lines:
        graph = _read(stored, request, path)
        logits = model._logits(graph)
        classes = ["|".join(names[row]) for row in chosen_labels(logits, model.multilabel)]
        return graph.ids, classes, model._chances(logits), None if refusal else model._survived(graph, eps)

    return shared.answers("node", answer, paths, request, refusal, eps)


def _read(stored: StoredModel, request: Request, path: Path) -> Graph:
    """The graph as it is in the file: no attack or split of the training run applies to it."""
    return stored.model._read(path, None, choices=shared.choices_for(stored, request)).graph


def _own_graph(stored: StoredModel, request: Request) -> _Nodes:
    task, role = shared.stored_task(stored, request), request.split
    nodes, roles = task.split[role], stored.model._roles(task.data, own=True)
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
    assert request.data is not None
    graph = _read(stored, request, request.data)
    facts = {"data": f"the nodes of {request.data}, a graph of {graph!r}"}
    return graph, np.arange(len(graph)), stored.model._roles(graph), facts

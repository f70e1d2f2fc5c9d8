"""Certifies and attacks the nodes of a graph, for `lipnets certify` and `lipnets.report` alike."""

from typing import Any

import numpy as np

from lipnets import config as configs
from lipnets.errors import UserError
from lipnets.graphs import attacks, controls, findings, trained_on
from lipnets.graphs.graph import Graph
from lipnets.graphs.graph_model import WHOLE_ATTACKS
from lipnets.graphs.node_attacks import Break
from lipnets.graphs.node_classifier import NodeClassifier, checked_flips
from lipnets.reports.findings import Findings, examined
from lipnets.results import accuracies

GREEDY = "greedy"  # attacks each node apart. Those of `attacks.ATTACKS` change the whole graph at once
ATTACKS = (GREEDY, *attacks.ATTACKS)


@examined.register
def of_given(
    model: NodeClassifier,
    graph: Any,
    labels: Any,
    *,
    attributes: Any = None,
    flips: int = 1,
    eps: float = 0.0,
    attack: str = "none",
    seed: int = 0,
) -> Findings:
    graph = model._read(graph, attributes, labels).graph
    findings.check_attack(attack, ATTACKS)
    check_possible(model, attack)
    options = checked_flips(flips), model._checked_eps(eps), attack, checked_flips(seed, "seed")
    facts = {"data": f"the nodes of a graph of {graph!r}"}
    return examine(model, graph, np.arange(len(graph)), model._roles(graph), facts, *options)


def check_possible(model: NodeClassifier, attack: str) -> None:
    """A model without a certificate is refused, unless an attack on the whole graph is asked for."""
    if (refusal := model._refusal()) and attack in ("none", GREEDY):
        raise UserError(f"{refusal} {WHOLE_ATTACKS}")


def examine(
    model: NodeClassifier,
    graph: Graph,
    nodes: np.ndarray,
    roles: np.ndarray | None,
    facts: dict[str, Any],
    flips: int,
    eps: float,
    attack: str,
    seed: int,
) -> Findings:
    """roles: every node's in training, if known. facts: for the report; with a `split`, all `nodes` count."""
    settings = configs.completed({"task": "votes"} | model.config)
    # A node without a label has class -1, and so the empty name.
    labels = np.array([*graph.class_names, ""])[graph.classes[nodes]].tolist()
    scored = np.isin(np.arange(len(graph)), nodes) & (graph.label_counts > 0)
    if "split" not in facts:
        scored, split = trained_on.scored(roles, scored)
        graph, facts = trained_on.with_labels_at(graph, scored), facts | split
    if refusal := model._refusal():
        predicted, survived = model._logits(graph).argmax(axis=1), np.full(len(graph), -1)
    else:
        predicted, survived, figures = model._examine(graph, nodes, flips, eps)
    truth = controls.Truth(graph, nodes, model.class_names, model.multilabel)
    if refusal:
        figures = accuracies(truth.labelled, clean=truth.right(predicted[nodes])) | {"covers": [refusal]}
    report = {"task": settings["task"], **facts}
    report |= {"method": "none" if refusal else "flips", **figures, "attack": attack}

    columns: list[Any] = [
        [graph.ids[node] for node in nodes],
        labels,
        [model.class_names[i] for i in predicted[nodes]],
        [""] * len(nodes) if refusal else survived[nodes].tolist(),
    ]
    fewest = np.full(len(nodes), np.inf)  # flips of its own edges with which any attack changed a node
    if attack in (GREEDY, "all") and not refusal:
        listed = controls.listed(flips, eps)
        found = model._breaks(graph, nodes, max(listed), eps)
        fewest = np.array([found[node].flips if node in found else np.inf for node in nodes])
        shares = {str(k): truth.share(truth.right(predicted[nodes]) & (fewest > k)) for k in listed}
        report |= {"attacked_accuracy": shares[str(flips)], "attacked_by_flips": shares}
        columns += zip(*(_cells(found.get(node), graph, model.class_names) for node in nodes), strict=True)
    rate = settings["graph.attack_rate"]
    for name in (name for name in attacks.ATTACKS if attack in (name, "all") and graph.adjacency.nnz):
        edges = attacks.ATTACKS[name](graph.adjacency, rate, np.random.default_rng(seed))
        now, used = (
            model._logits(graph.rewired(edges)).argmax(axis=1),
            abs(edges - graph.adjacency).sum(axis=1),
        )
        fewest = np.minimum(fewest, np.where(now != predicted, used, np.inf)[nodes])
        report.setdefault("graph_attacks", {})[name] = truth.share(truth.right(now[nodes]))
        report["attack_rate"] = rate
        if attack == name or refusal:
            shares = report["graph_attacks"].values()
            report["attacked_accuracy"] = min(shares) if truth.labelled.any() else None
    if attack != "none" and not refusal:
        report["broken_certificates"] = [graph.ids[node] for node in nodes[fewest <= survived[nodes]]]

    table = dict(
        zip(("node", "label", "prediction", "flips", *findings.ATTACK_COLUMNS), columns, strict=False)
    )
    table["split"] = findings.splits(scored[nodes].tolist(), labels, report)
    # Of several labels, the one that was predicted counts.
    classes = np.where(truth.right(predicted[nodes]), predicted[nodes], truth.classes)
    classes = np.where(truth.labelled & (classes < 0), len(model.class_names), classes)
    return findings.of(
        report, findings.verdicts(report, model.class_names, table, classes, predicted[nodes], fewest), table
    )


def _cells(change: Break | None, graph: Graph, class_names: tuple[str, ...]) -> tuple[Any, ...]:
    if change is None:
        return ("",) * len(findings.ATTACK_COLUMNS)
    ends = ("|".join(graph.ids[node] for node in nodes) for nodes in (change.added, change.removed))
    return change.flips, class_names[change.prediction], *ends

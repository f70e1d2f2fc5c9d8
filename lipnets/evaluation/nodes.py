"""`certify` for a node classifier: the flips of its own edges that each node's prediction survives."""

import logging
from pathlib import Path
from typing import Any

import numpy as np

from lipnets import files
from lipnets.data.arrays import match_classes
from lipnets.errors import UserError
from lipnets.evaluation.images import EXAMPLES, PAGE
from lipnets.evaluation.stored_run import Subject
from lipnets.graphs.graph import Graph
from lipnets.graphs.graph_model import check_certifiable
from lipnets.graphs.readers import loading
from lipnets.graphs.readers.columns import Choices
from lipnets.graphs.tasks.nodes import NodesTask
from lipnets.reports import baseline, tables
from lipnets.runs import folder

log = logging.getLogger(__name__)

COLUMNS = ("node", "label", "prediction", "flips")
LISTED = (1, 2, 3, 5, 10)


def examine(
    subject: Subject, other: Path | None, moved_to: str | None, role: str, limit: int | None, out: Path
) -> dict[str, Any]:
    """Certifies a split of the model's own graph, or all of `other`, and writes the reports to `out`."""
    model = subject.classifier
    check_certifiable(model)
    graph, nodes, facts = _other_graph(subject, other) if other else _own_graph(subject, moved_to, role)
    log.info(graph.describe())
    nodes = nodes[:limit]
    predicted, flips = model.outputs(graph).argmax(axis=1)[nodes], model.flips(graph)[nodes]
    # A node without a label has class -1, and so the empty name.
    labels = np.array([*graph.class_names, ""])[graph.classes[nodes]]
    predictions, counts = np.array(model.class_names)[predicted], graph.label_counts[nodes]
    correct, labelled = (labels == predictions) & (counts == 1), counts > 0

    def share(good: np.ndarray) -> float | None:
        return float((correct & good)[labelled].mean()) if labelled.any() else None

    single = np.where(counts == 1, graph.classes[nodes], -1)
    tally = baseline.tally(single, correct, correct & (flips >= 1), len(graph.class_names))
    report = {
        "task": "nodes",
        "model": str(subject.source),
        **facts,
        "examples": len(nodes),
        "labelled_examples": int(labelled.sum()),
        "method": "flips",
        "accuracy": share(correct),
        "certified_accuracy": share(flips >= 1),
        "certified_by_flips": {str(k): share(flips >= k) for k in LISTED},
        **baseline.figures(tally, graph.class_names),
    }
    ids = [graph.ids[node] for node in nodes]
    rows = zip(ids, labels.tolist(), predictions.tolist(), flips.tolist(), strict=True)
    with files.replacing_set(out, (EXAMPLES, PAGE, folder.REPORT)) as scratch:
        tables.write_csv(scratch / EXAMPLES, COLUMNS, rows)
        files.write_json(scratch / folder.REPORT, report)
    return report


def terminal(report: dict[str, Any]) -> str:
    changed = " The graph differs from the one in training." if report.get("data_changed") else ""
    head = tables.visible(f"{report['examples']:,} of {report['data']}.{changed}")
    if not report["labelled_examples"]:
        return f"{head} None has a label, so see {EXAMPLES} for each node's prediction and flips."
    shares = {"0": report["accuracy"], **report["certified_by_flips"]}
    rows = [("flips", "correct and certified"), *((k, f"{v:.2%}") for k, v in shares.items())]
    parts = [head, tables.aligned(rows), "\n".join(baseline.sentences(report)), *tables.cautions(report)]
    return "\n\n".join(filter(None, parts))


def _own_graph(subject: Subject, moved_to: str | None, role: str) -> tuple[Graph, np.ndarray, dict[str, Any]]:
    config = subject.config(moved_to)
    config.ernn.error_budget = 0.0  # it would train a network
    task = NodesTask(config)
    if not len(task.split[role]):
        raise UserError(f"The graph has no {role} nodes. Choose another --split.")
    kind = "the poisoned training graph" if config.graph.poison else "a graph"
    facts: dict[str, Any] = {"data": f"the {role} nodes of {kind} of {task.data!r}"}
    if subject.fingerprint is not None:
        facts["data_changed"] = subject.fingerprint != task.fingerprint
    return task.data, task.split[role], facts


def _other_graph(subject: Subject, place: Path) -> tuple[Graph, np.ndarray, dict[str, Any]]:
    """The graph as it is in the file: no attack or split of the training run applies to it."""
    settings = {field.removeprefix("graph."): value for field, value in subject.settings.items()}
    graph = loading.load_chosen(place, "auto", Choices.of(settings, strict=False))
    if graph.ids != subject.classifier.node_ids and subject.settings.get("graph.largest_component"):
        graph = graph.largest_component()
    if graph.ids == subject.classifier.node_ids:  # or else the model names the odd nodes
        match_classes(graph.class_names, subject.classifier.class_names, str(place))
    return graph, np.arange(len(graph)), {"data": f"the nodes of {place}, a graph of {graph!r}"}

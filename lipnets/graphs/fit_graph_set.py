"""Training a classifier of whole graphs in one call."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from lipnets.errors import UserError
from lipnets.graphs.fit_graph import configured
from lipnets.graphs.readers.columns import Choices
from lipnets.graphs.sets import reading
from lipnets.graphs.tasks.whole_graphs import GraphsTask
from lipnets.runs.calls import trained
from lipnets.runs.driver import Callback

FIELDS = (
    "seed model.width model.depth model.activation train.epochs train.batch_size train.lr train.weight_decay "
    "graph.folds graph.margin graph.offset graph.rows ernn.sharpness ernn.constraint ernn.slopes ernn.terms "
    "graph.header graph.label_check"
)
SETTINGS = {field.rpartition(".")[2]: field for field in FIELDS.split()}


def fit_graph_set(
    graphs: Any,
    labels: Any = None,
    *,
    node_labels: Any = None,
    edge_labels: Any = None,
    attributes: Any = None,
    workdir: str | os.PathLike[str] | None = None,
    callbacks: Sequence[Callback] = (),
    **settings: Any,
) -> Any:
    """Trains a `graphs.GraphClassifier`, which classifies whole graphs and is certified against edge flips.

    Args:
        graphs: a list of graphs, each in a form that `fit_graph` takes; or a path, as for `GraphClassifier`.
        labels: each graph's class. A TU set has its own.
        node_labels, edge_labels: as for `GraphClassifier`.
        attributes: as for `GraphClassifier`. Files bring their own, which False leaves out.
        workdir: a run folder, which keeps the cross-validated accuracy and lets the same call resume.
        callbacks: functions of each epoch's metrics. One that returns True pauses the run, and the model
            so far is returned. With a `workdir`, the same call resumes it.
        settings: config fields by their last name, such as margin, folds, width, epochs or seed.

    Example:
        >>> paths, cliques = [np.eye(n, k=1) for n in (5, 6)], [1 - np.eye(n) for n in (5, 6)]
        >>> labels, small = ["path", "path", "clique", "clique"], {"folds": 2, "depth": 1, "batch_size": 4}
        >>> model = lipnets.fit_graph_set(paths + cliques, labels, epochs=2, lr=0.1, **small)
        >>> model.predict([np.eye(4, k=1), 1 - np.eye(7)])
        ['path', 'clique']
    """
    config = configured("ernn_graphs_certified", settings, workdir, fields=SETTINGS)
    # Every graph needs a class, so -1 is one.
    choices = Choices.of(config.graph, attributes=attributes is not False, missing_labels="")
    found, _ = reading.read(graphs, node_labels, edge_labels, attributes, choices)
    classes: tuple[Any, ...] = ()
    if labels is not None:
        found, classes = reading.with_classes(found, labels, choices)
    if len(bare := np.flatnonzero(found.classes < 0)):
        raise UserError(
            f"The graph at position {bare[0]} has no class. Give labels, with one for each graph."
        )
    config.graph.attributes = attributes is not False and found.union.attributes is not None
    task = GraphsTask(config, found)
    task.classes = classes
    return trained(config, task, workdir, callbacks)

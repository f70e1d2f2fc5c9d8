"""Training on a graph in one call."""

import os
from collections.abc import Sequence
from typing import Any

from ml_collections import ConfigDict

from lipnets import config as configs
from lipnets import forking
from lipnets.errors import UserError
from lipnets.graphs import objects
from lipnets.graphs.readers.columns import Choices
from lipnets.graphs.tasks.votes import VotesTask
from lipnets.io.files import user_path
from lipnets.runs import folder
from lipnets.runs.calls import check_names, preset_for_devices, trained
from lipnets.runs.driver import Callback

FIELDS = (
    "seed data.validation data.holdout model.width model.depth model.activation train.epochs "
    "train.batch_size train.lr train.weight_decay graph.inductive graph.teacher graph.restart graph.keep "
    "ernn.own_vote ernn.sharpness ernn.constraint ernn.slopes ernn.terms graph.missing_labels graph.header "
    "graph.label_check graph.edge_file graph.label_file graph.feature_file"
)
SETTINGS = {field.rpartition(".")[2]: field for field in FIELDS.split()}


def fit_graph(
    graph: Any,
    labels: Any = None,
    *,
    attributes: Any = None,
    workdir: str | os.PathLike[str] | None = None,
    callbacks: Sequence[Callback] = (),
    **settings: Any,
) -> Any:
    """Trains a `graphs.VoteModel`, a node classifier that is certified against flips of edges.

    Args:
        graph: a NetworkX graph; an adjacency matrix, sparse or dense; an `edge_index` array, [2, edges]; a
            data frame with an edge in each row; a `graphs.Graph`; or a path. Direction and weights are
            dropped.
        labels: the known labels, as a dict or series by node; or one for each node in order, with None or
            NaN where there is none; or the name of a NetworkX node attribute. A file brings its own.
        attributes: numbers for every node, as a dict or data frame by node; or a matrix in the nodes' order;
            or the names of NetworkX node attributes. With them, the model takes nodes that it never saw.
            A file brings its own, which False leaves out.
        workdir: a run folder, which keeps the metrics and the report, and lets the same call resume.
        callbacks: functions of each epoch's metrics. One that returns True pauses the run, and the model
            so far is returned. With a `workdir`, the same call resumes it.
        settings: config fields by their last name, such as own_vote, teacher, depth, epochs or seed.
            `validation` (0.1) is the share of the labels that is not learned. It calibrates the
            probabilities, and judges whether the edges around the labelled nodes can be trusted.
            `missing_labels=-1` says that -1 is no label, and `missing_labels=""` that it is a class.
            `edge_file`, `label_file` and `feature_file` name the files of a folder.

    Example:
        >>> edges = np.array([[0, 1, 2, 3, 4, 5], [1, 2, 0, 4, 5, 3]])
        >>> model = lipnets.fit_graph(edges, {0: "red", 3: "blue"}, epochs=1, batch_size=8, lr=0.1)
        >>> model.predict(edges)
        {0: 'red', 1: 'red', 2: 'red', 3: 'blue', 4: 'blue', 5: 'blue'}
    """
    config = configured("ernn_votes", settings, workdir, {"data.holdout": 0.0, "data.validation": 0.1})
    choices = Choices.of(config.graph, attributes=attributes is not False)
    given = objects.read(graph, labels, None if attributes is False else attributes, choices)
    if len(given.classes) < 2:
        raise UserError(f"fit_graph needs labels of at least two classes; got {given.classes or 'none'}.")
    config.graph.attributes = attributes is not False and given.graph.attributes is not None
    task = VotesTask(config, given.graph)
    task.classes = tuple(given.classes)
    return trained(config, task, workdir, callbacks)


def configured(
    preset: str,
    settings: dict[str, Any],
    workdir: str | os.PathLike[str] | None,
    usual: dict[str, Any] | None = None,
    fields: dict[str, str] = SETTINGS,
) -> ConfigDict:
    """A shipped config for data in memory, with `usual` by dotted field and then the user's `settings`."""
    forking.check()
    check_names(settings, fields, "There is no setting")
    reading = Choices.of(settings)  # which spells -1 and False as a config does
    settings = settings | {
        name: vars(reading)[name] for name in settings.keys() & {"missing_labels", "header"}
    }
    chosen = {fields[name]: value for name, value in settings.items()}
    config = preset_for_devices(preset, {"data.name": "arrays"} | (usual or {}) | chosen)
    return (
        config
        if workdir is None
        else configs.override(config, folder.earlier_values(user_path(workdir, "workdir"), config))
    )

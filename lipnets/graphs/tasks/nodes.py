"""Node classification, with one label a node or several."""

import dataclasses
import functools
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from scipy import sparse

from lipnets import temperature
from lipnets.errors import UserError
from lipnets.graphs import features, label_leak, trained_on
from lipnets.graphs.graph import Graph
from lipnets.graphs.graph_model import GraphModel
from lipnets.graphs.node_classifier import chosen_labels
from lipnets.graphs.readers import loading
from lipnets.graphs.tasks.base import GraphTask, Params
from lipnets.ops.sparse_rows import SparseRows
from lipnets.reports import text
from lipnets.training import losses
from lipnets.training.state import TrainState

log = logging.getLogger(__name__)

PREDICTIONS = "predictions.csv"


def label_scores(logits: np.ndarray, graph: Graph, nodes: np.ndarray) -> dict[str, float]:
    """Accuracy is the share of nodes whose likeliest class is among their labels."""
    if not len(nodes) or graph.labels is None:
        return {}
    logits, truth = logits[nodes], graph.labels[nodes].toarray() > 0
    scores = {"accuracy": float(truth[np.arange(len(nodes)), logits.argmax(axis=1)].mean())}
    if graph.label_counts.max() > 1:
        chosen = chosen_labels(logits, True)
        scores["micro_f1"] = float(2 * (chosen & truth).sum() / (chosen.sum() + truth.sum()))
    return scores


def with_every_class(split: Mapping[str, np.ndarray], graph: Graph) -> dict[str, np.ndarray]:
    """Moves a node of each class that training lacks into it, since that class could never be learned."""
    assert graph.labels is not None
    held = np.r_[split["validation"], split["test"]]
    lacking = graph.labels[held][:, np.flatnonzero(graph.labels[split["train"]].sum(axis=0) == 0)].tocsc()
    moved = held[lacking.sorted_indices().indices[lacking.indptr[:-1][np.diff(lacking.indptr) > 0]]]
    rest = {role: np.setdiff1d(nodes, moved) for role, nodes in split.items()}
    return rest | {"train": np.union1d(split["train"], moved)}


class NodesTask(GraphTask):
    metrics: tuple[str, ...] = ("loss", "accuracy")
    takes_new_nodes = False

    def prepare(self) -> None:
        graph, loss = self.data, self.config.train.loss
        if len(graph.class_names) < 2:
            raise UserError(
                "Node classification needs labels of at least two classes. Put a file such as labels.csv, "
                "with a node and its label in each line, beside the edge list, and name their folder."
            )
        self.multilabel, labelled = bool(graph.label_counts.max() > 1), np.flatnonzero(graph.label_counts)
        if loss not in ("cross_entropy", "margin"):
            raise UserError(f"For nodes, train.loss must be cross_entropy or margin; got {loss!r}.")
        if loss == "margin" and self.multilabel:
            node = graph.ids[graph.label_counts.argmax()]
            raise UserError(f"The margin loss needs one label a node, and node {node} has several.")
        self.check_no_label(label_leak.among_nodes)
        if self.config.graph.split_file:
            listed = loading.load_split(self.config.graph.split_file, graph)
            self.split = {role: np.intersect1d(nodes, labelled) for role, nodes in listed.items()}
            if bare := sum(map(len, listed.values())) - sum(map(len, self.split.values())):
                log.warning("warning: Skipping %d node(s) of graph.split_file that have no label.", bare)
            if not len(self.split["train"]):
                raise UserError(f"No training node in {self.config.graph.split_file} has a label.")
        else:
            self.split = self.split_at_random(labelled, "labelled nodes")
            if not self.config.graph.earlier_rules:
                self.split = with_every_class(self.split, graph)
        self.rows, self.outputs = self.node_rows(), len(graph.class_names)

    def node_rows(self) -> sparse.csr_array:
        return features.node_rows(self.data, self.config.graph)

    def draw(self, step: int) -> np.ndarray:
        return self.split["train"][self.shuffled(step, len(self.split["train"]))]

    def inputs(self, examples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return examples, self.data.labels[examples].toarray()

    @property
    def sharpness(self) -> float:
        """Of the loss."""
        return self.config.ernn.sharpness

    def objective(self, params: Params, rows: SparseRows, targets: Array) -> dict[str, Array]:
        logits = self.apply(params, rows)
        sharp, labels = self.sharpness * logits, targets.argmax(axis=1)
        if self.multilabel:
            loss = optax.losses.sigmoid_binary_cross_entropy(sharp, targets).sum(axis=1)
        elif self.config.train.loss == "margin":
            # In units of the most that one flip can move a gap, so that theta counts flips.
            first, _ = self.model.bind({"params": params}).affines[0].affine()
            flip = jnp.sqrt(2 * jnp.square(first).sum(axis=1).max())
            loss = losses.soft_hinge(logits / flip, labels, self.config.train.theta)
        else:
            loss = losses.cross_entropy(sharp, labels)
        hits = jnp.take_along_axis(targets, logits.argmax(axis=1)[:, None], axis=1)
        return {"loss": loss.mean(), "accuracy": hits.mean()}

    @functools.cached_property
    def record(self) -> trained_on.Record:
        """With the label among the attributes, no node is left to test on."""
        return {} if self.leak else trained_on.of_nodes(self.data, self.split, self.takes_new_nodes)

    def names(self) -> dict[str, Any]:
        labels = {"class_names": self.data.class_names, "multilabel": self.multilabel}
        return super().names() | labels | {"trained_on": self.record}

    def snapshot(self, state: TrainState, final: bool) -> Any:
        model, validation = super().snapshot(state, final), self.split["validation"]
        if self.multilabel or not len(validation):
            return model
        logits = model.outputs(self.rows[validation], prepared=True)
        return dataclasses.replace(model, temperature=temperature.fit(logits, self.data.classes[validation]))

    def facts(self) -> dict[str, Any]:
        return dict.fromkeys(("examples", "labelled_examples"), len(self.split["test"]))

    def scores(self, model: GraphModel, data: Graph, role: str) -> dict[str, Any]:
        return label_scores(model.outputs(data), data, self.split[role])

    def write_results(self, model: GraphModel, folder: Path) -> None:
        graph, names = self.data, np.array(self.data.class_names)
        roles = {node: role for role, nodes in self.split.items() for node in nodes.tolist()}
        known = np.split(graph.labels.indices, graph.labels.indptr[1:-1])
        chosen = chosen_labels(model.outputs(graph), self.multilabel)
        lines = (
            (name, "|".join(names[chosen[i]]), "|".join(names[known[i]]), roles.get(i, ""))
            for i, name in enumerate(graph.ids)
        )
        text.write_csv(folder / PREDICTIONS, ("node", "prediction", "label", "split"), lines)

"""A trained classifier of whole graphs, and what its model file adds to a graph model's."""

import dataclasses
import math
import os
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse

from lipnets import seen, temperature
from lipnets.data.arrays import class_name
from lipnets.errors import UserError
from lipnets.graphs import graph_model, trained_on
from lipnets.graphs.graph import Graph, GraphSet
from lipnets.graphs.graph_model import GraphNetwork
from lipnets.graphs.node_classifier import checked_flips
from lipnets.graphs.readers.columns import Choices
from lipnets.graphs.results import Breaks, GraphCertificates, Targets
from lipnets.graphs.sets import reading, rows
from lipnets.graphs.sets.examiner import Examiner, SetModel
from lipnets.io import model_file
from lipnets.io.files import user_path

KEY = "whole_graphs"  # in the header, beside a graph model's fields


class Rewiring(NamedTuple):
    """Flips that change a graph's class to `prediction`. Added edges have the label `edge_label`, if any."""

    prediction: Any
    added: list[tuple[Any, Any]]
    removed: list[tuple[Any, Any]]
    edge_label: str | None


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class GraphClassifier(SetModel):
    """Classifies whole graphs. A graph's logits are the sum of its nodes' `outputs`, plus `offset`.

    `graphs` is a list of graphs in any form that `fit_graph` takes, or a path: a TU set, or a folder
    with a file or a folder for each graph. With a list, the methods take three more keywords:

    - `node_labels`: a NetworkX attribute's name (by default "label"), or for each graph its nodes' labels.
    - `edge_labels`: the same; for each graph a dict such as `{(0, 1): "double"}`.
    - `attributes`: a NetworkX attribute's name, or for each graph its nodes' attributes.

    With a path they take `header`, as `load_graph` does.

    Attributes:
        node_labels, edge_labels: those that training saw, in the order of a row's columns.
        classes: each output's label as it was given, if not as text.
        offset: a constant for each class, or nothing.
        temperature: divides the logits for `probabilities`.
        control: the weights of a logistic regression that reads no edge, with the bias last.

    Example:
        Each node adds half of its degree to "dense" and 1 to "sparse":

        >>> from lipnets.models.ernn import FrozenERNN
        >>> network = FrozenERNN((np.float32([[0, 1], [0.5, 0]]),), (np.float32([0, 0]),), "relu", (), ())
        >>> config = {"task": "graphs", "graph": {"rows": "adjacency"}}
        >>> model = lipnets.graphs.GraphClassifier(network, config, (), ("dense", "sparse"))
        >>> graphs = [1 - np.eye(6), np.eye(4, k=1)]  # 15 edges, and a path
        >>> model.predict(graphs), model.logits(graphs).tolist(), model.flips(graphs).tolist()
        (['dense', 'sparse'], [[15.0, 6.0], [3.0, 4.0]], [8, 0])
        >>> model.certify(graphs, ["dense", "sparse"], flips=2).certified
        [True, False]
        >>> model.attack(graphs, flips=2)[1].prediction
        'dense'
        >>> model.save("graphs.npz")
        >>> lipnets.load("graphs.npz").probabilities(graphs).round(2).tolist()
        [[1.0, 0.0], [0.27, 0.73]]
    """

    def __post_init__(self) -> None:
        outputs, columns = (
            len(self.network.biases[-1]),
            len(self.node_labels) * (1 + (len(self.edge_labels) or 1)),
        )
        if not 2 <= len(self.class_names) == outputs or len(self.offset) not in (0, outputs):
            raise UserError(
                "A graph classifier needs two classes or more, and an output and offset for each."
            )
        if self.classes and tuple(map(class_name, self.classes)) != self.class_names:
            raise UserError("A graph classifier's classes and class_names must agree. Replace both.")
        repeats = any(len(set(names)) < len(names) for names in (self.node_labels, self.edge_labels))
        if repeats or not 0 < columns <= len(self.network.weights[0]):
            raise UserError("A graph classifier's node and edge labels must fit its inputs, once each.")
        if any(len(row) != outputs for row in self.control):
            raise UserError("A graph classifier's control needs a weight for each class in each row.")
        if not (0 < self.temperature < math.inf and all(map(math.isfinite, self.offset))):
            raise UserError("A graph classifier needs a finite offset, and a finite temperature above 0.")

    def logits(self, graphs: Any, **parts: Any) -> Float[np.ndarray, "graphs classes"]:
        """The logits in float64.

        Args:
            graphs: a list of graphs, or a path.
            parts: `node_labels`, `edge_labels` and `attributes`.
        """
        return Examiner([self], self._read(graphs, parts)[0]).logits()

    def predict(self, graphs: Any, **parts: Any) -> list[Any]:
        """Each graph's class.

        Args:
            graphs, parts: as for `logits`.
        """
        return self._named(self.logits(graphs, **parts).argmax(axis=1))

    def probabilities(self, graphs: Any, **parts: Any) -> Float[np.ndarray, "graphs classes"]:
        """In the order of `class_names`, and calibrated on the cross-validation's predictions.

        Args:
            graphs, parts: as for `logits`.
        """
        return temperature.probabilities(self.logits(graphs, **parts), self.temperature)

    def flips(self, graph: Any, *, prepared: bool = False, **parts: Any) -> Int[np.ndarray, " graphs"]:
        """`certify(...).flips` as an array.

        Args:
            graph, parts: the graphs, as for `logits`.
            prepared: must be false, since rows do not say which graph they belong to.
        """
        if prepared:
            raise UserError("Prepared rows cannot be certified for whole graphs. Pass a list of graphs.")
        return Examiner([self], self._read(graph, parts)[0]).flips()

    def certify(self, graphs: Any, labels: Any = None, *, flips: int = 1, **parts: Any) -> GraphCertificates:
        """Proves which predictions survive `flips` added or removed edges, anywhere in their graph.

        Args:
            graphs, parts: as for `logits`.
            labels: each graph's class, to score against. A TU set has its own.
            flips: how many edges may be added or removed.
        """
        flips, examiner = checked_flips(flips), Examiner([self], self._read(graphs, parts, labels)[0])
        truth, predicted, survived = examiner.truth(), examiner.logits().argmax(axis=1), examiner.flips()
        correct = (truth == predicted) | (truth < 0)
        return GraphCertificates(
            self._named(predicted),
            survived.tolist(),
            (correct & (survived >= flips)).tolist(),
            examiner.report(predicted, survived, flips),
            correct.tolist(),
            examiner.scored[0].tolist(),
        )

    def attack(
        self, graphs: Any, labels: Any = None, *, flips: int = 1, seed: int = 0, **parts: Any
    ) -> Breaks[Rewiring]:
        """By RL-S2V: for each graph whose prediction it can change, its position and the change.

        Args:
            graphs, labels, parts: as for `certify`.
            flips: how many edges are added or removed in each graph.
            seed: of the attack.
        """
        flips, (found, nodes) = checked_flips(flips), self._read(graphs, parts, labels)
        judge = Examiner([self], found)
        truth, clean = judge.truth(), judge.logits().argmax(axis=1)
        correct = (truth == clean) | (truth < 0)
        targets = Targets("graph", range(len(truth)), self._named(clean), correct, *judge.scored)
        unlabelled = dataclasses.replace(found, classes=np.full(len(found.classes), -1), class_names=())
        examiner, changes = Examiner([self], unlabelled), dict[int, Rewiring]()
        pairs = examiner.attack(flips, np.random.default_rng(checked_flips(seed, "seed")))
        predicted, kinds = (
            self._named(examiner.logits(pairs).argmax(axis=1)),
            examiner.with_flips(pairs).kinds,
        )
        label = self.edge_labels[rows.commonest_kind(examiner.graphs) - 1] if self.edge_labels else None
        for a, b in np.sort(pairs).tolist():
            graph = int(found.owner[a])
            change = changes.setdefault(graph, Rewiring(predicted[graph], [], [], label))
            (change.added if kinds[a, b] else change.removed).append((nodes[a], nodes[b]))
        return Breaks(changes, targets, flips)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes one portable file, which `lipnets.load` reads.

        Args:
            path: where to, usually ending in `.npz`.
        """
        description, arrays = graph_model.packed(self.network)
        own = dict(vars(self))
        header = {field.name: own.pop(field.name) for field in dataclasses.fields(GraphNetwork)}
        del header["network"]
        header["trained_on"] = trained_on.to_header(self.trained_on)
        header |= {graph_model.KEY: description, KEY: own}
        model_file.write(user_path(path, "The model file"), "graphs", header, arrays)

    def _read(self, graphs: Any, parts: dict[str, Any], labels: Any = None) -> tuple[GraphSet, list[Any]]:
        known = ("node_labels", "edge_labels", "attributes", "header")
        if unknown := parts.keys() - known:
            raise UserError(f"There is no argument {min(unknown)}. There are {', '.join(known)}.")
        header = {"header": parts.pop("header")} if "header" in parts else {}
        found, nodes = reading.read(graphs, **parts, choices=Choices.for_model(self, **header))
        if labels is not None:
            found, _ = reading.with_classes(found, labels, Choices.for_model(self, missing_labels="auto"))
        return found, nodes

    def _named(self, outputs: np.ndarray) -> list[Any]:
        return [(self.classes or self.class_names)[output] for output in outputs]

    def _node_rows(self, graph: Graph) -> sparse.csr_array:
        return Examiner([self], self._read([graph], {})[0]).rows

    def __repr__(self) -> str:
        labels = f"{len(self.node_labels)} node and {len(self.edge_labels)} edge labels"
        return f"GraphClassifier({len(self.class_names)} classes, {labels})"


def read(stored: model_file.Archive) -> GraphClassifier:
    model, own = graph_model.read(stored), dict(stored.header[KEY])
    lists = {"node_labels": str, "edge_labels": str, "classes": str | int, "offset": float | int}
    for name, kind in lists.items():
        if not (isinstance(own[name], list) and all(isinstance(item, kind) for item in own[name])):
            raise ValueError(f"its {name.replace('_', ' ')} are malformed")
        own[name] = tuple(own[name])
    own["control"] = tuple(tuple(map(float, row)) for row in own["control"])
    if "seen" in own:  # as format 2 has the digests
        found = seen.digests(colour.encode() for colour in own.pop("seen"))
        model = dataclasses.replace(model, trained_on={"train": seen.Seen.of(found)})
    return GraphClassifier(**vars(model) | own)

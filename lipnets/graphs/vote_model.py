"""A trained node classifier whose logits are sums of votes, and what its model file holds."""

import dataclasses
import math
import os
from typing import Any

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse

from lipnets import temperature
from lipnets.data.arrays import class_name, some
from lipnets.errors import UserError
from lipnets.graphs import controls, objects, spelling, teacher, trained_on, votes
from lipnets.graphs.graph import Graph, indicator
from lipnets.graphs.graph_model import check_network, packed, unpacked
from lipnets.graphs.node_attacks import Break, against_votes
from lipnets.graphs.node_classifier import NodeClassifier
from lipnets.graphs.trained_on import Record
from lipnets.inputs import parse_number
from lipnets.io import model_file
from lipnets.io.files import user_path
from lipnets.models.ernn import FrozenERNN

KEY = "votes"
MOST = 10_000  # of the own vote and the sharpness, so that `votes.SUM_SLACK` stays far above their rounding


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class VoteModel(NodeClassifier):
    """A node classifier whose logits are sums of votes, as `lipnets.fit_graph` returns it.

    Its methods take a graph and its attributes in any form that `fit_graph` does, and answer under that
    graph's node ids. A model on attributes takes any nodes; one without knows only those of training.

    Attributes:
        network: gives a node's scores from its attributes, or else has a row of scores for each node.
        config: that of its run.
        classes: each output's label, as it was given.
        node_ids: the nodes that training saw.
        own_vote: what a node's own vote counts. A neighbour's counts 1.
        sharpness: multiplies the scores in the softmax that spreads the own vote over the classes.
        reads_attributes: whether the votes come from attributes.
        attribute_names: the columns by which a graph's attributes are matched.
        edges_trained: whether any edge could affect training.
        control: a logistic regression on the same attributes and labels, the graph-free control.
        temperature: divides the logits for `probabilities`.
        trained_on: digests of the nodes whose labels taught it, which no test score may count.

    Example:
        Node 0 is joined to three others. All four have the one attribute -1, which votes "low":

        >>> from lipnets.models.ernn import FrozenERNN
        >>> network = FrozenERNN((np.float32([[-1, 1]]),), (np.float32([0, 0]),), "relu", (), ())
        >>> model = lipnets.graphs.VoteModel(network, {}, ("low", "high"), own_vote=1.5)
        >>> edges, x = np.array([[0, 0, 0], [1, 2, 3]]), np.float32([-1, -1, -1, -1, 1])
        >>> model.predict(edges, attributes=x)
        {0: 'low', 1: 'low', 2: 'low', 3: 'low', 4: 'high'}
        >>> model.outputs(edges, attributes=x)[0].round(2).tolist(), model.flips(edges, attributes=x).tolist()
        ([4.5, 0.0], [4, 2, 2, 2, 1])
        >>> model.certify(edges, attributes=x, flips=3, eps=0.5).certified
        {0: True, 1: False, 2: False, 3: False, 4: False}
        >>> dict(model.attack(edges, attributes=x, flips=2))
        {4: Break(prediction='low', added=[0, 1], removed=[], shift=None)}
        >>> model.save("votes.npz")
        >>> round(lipnets.load("votes.npz").probabilities(edges, attributes=x)[0]["low"], 2)
        0.99
    """

    network: FrozenERNN
    config: dict[str, Any]
    classes: tuple[Any, ...]
    node_ids: tuple[str, ...] = ()
    own_vote: float = 6.5
    sharpness: float = 20.0
    reads_attributes: bool = True
    attribute_names: tuple[str, ...] = ()
    edges_trained: bool = True
    control: FrozenERNN | None = None
    temperature: float = 1.0
    trained_on: Record = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        if not (
            0 <= self.own_vote <= MOST and 0 < self.sharpness <= MOST and 0 < self.temperature < math.inf
        ):
            raise UserError(f"A vote model needs an own vote in [0, {MOST}] and a sharpness in (0, {MOST}].")
        if not 2 <= len(set(self.class_names)) == len(self.classes) == len(self.network.biases[-1]):
            raise UserError("A vote model needs two classes or more, and one output for each.")

    @property
    def class_names(self) -> tuple[str, ...]:  # type: ignore[override]
        """The classes as text, as files and reports have them."""
        return tuple(map(class_name, self.classes))

    def outputs(self, graph: Any, *, attributes: Any = None) -> Float[np.ndarray, "nodes classes"]:
        """The logits in float64, in the graph's order of nodes.

        Args:
            graph, attributes: as for `fit_graph`.
        """
        graph = self._graph(graph, attributes)
        scores = votes.scores(self.network, self._rows(graph))
        return votes.tally(graph.adjacency, scores, self.own_vote, self.sharpness)

    def flips(self, graph: Any, *, attributes: Any = None, eps: float = 0.0) -> Int[np.ndarray, " nodes"]:
        """`certify(...).flips` as an array, in the graph's order of nodes.

        Args:
            graph, attributes, eps: as for `certify`.
        """
        check_network(self.network)
        graph, eps = self._graph(graph, attributes), self._checked_eps(eps)
        rows = self._rows(graph)
        scores = votes.scores(self.network, rows)
        winners = votes.tally(graph.adjacency, scores, self.own_vote, self.sharpness).argmax(axis=1)
        bounds = votes.lead_bounds(self.network, rows, scores, eps)
        return votes.survived(graph.adjacency, winners, bounds, self.own_vote, self.sharpness)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes one portable file, which `lipnets.load` reads.

        Args:
            path: where to, usually ending in `.npz`.
        """
        description, arrays = packed(self.network)
        if self.control is not None:
            arrays |= {"control/weight": self.control.weights[0], "control/bias": self.control.biases[0]}
        header = vars(self) | {"network": description, "control": self.control is not None}
        header["trained_on"] = trained_on.to_header(self.trained_on)
        header = {"config": header.pop("config"), KEY: header}
        model_file.write(user_path(path, "The model file"), KEY, header, arrays)

    @property
    def _classes(self) -> tuple[Any, ...]:
        return self.classes

    def _logits(self, graph: Graph) -> np.ndarray:
        return self.outputs(graph)

    def _chances(self, logits: np.ndarray) -> np.ndarray:
        return temperature.probabilities(logits, self.temperature)

    def _survived(self, graph: Graph, eps: float) -> np.ndarray:
        return self.flips(graph, eps=eps)

    def _breaks(self, graph: Graph, nodes: np.ndarray, flips: int, eps: float) -> dict[int, Break]:
        return against_votes(self, graph, nodes, flips, eps)

    def _graph(self, given: Any, attributes: Any) -> Graph:
        """Unlike `_read`, this lets a `Graph` repeat an id, as an attack's copies of a node do."""
        if isinstance(given, Graph) and attributes is None:
            return objects.tidy(given)
        return self._read(given, attributes).graph

    def _roles(self, graph: Graph, own: bool = False) -> np.ndarray | None:
        if not self.trained_on:
            return None
        if self.reads_attributes:
            graph = dataclasses.replace(graph, attributes=self._rows(graph))
        return trained_on.node_roles(self.trained_on, graph, self.reads_attributes, own)

    def _examine(
        self, graph: Graph, nodes: np.ndarray, flips: int, eps: float
    ) -> tuple[np.ndarray, np.ndarray, dict[str, Any]]:
        predicted, survived = self.outputs(graph).argmax(axis=1), self.flips(graph, eps=eps)
        rows, answers = self._rows(graph)[nodes], []
        seen = spelling.find([graph.ids[node] for node in nodes], self.node_ids) >= 0
        # The own votes ignore the graph too, unless they have learned from these nodes' edges.
        for network in filter(
            None, [self.control, None if self.edges_trained and seen.any() else self.network]
        ):
            scores = votes.scores(network, rows)
            kept = votes.keeps_its_class(votes.lead_bounds(network, rows, scores, eps)[1])
            answers.append(np.where(kept, scores.argmax(axis=1), -1))
        truth = controls.Truth(graph, nodes, self.class_names)
        report = controls.figures(truth, predicted[nodes], survived[nodes], flips, eps, seen, answers)
        covers = [controls.EVASION]
        if self.reads_attributes:
            covers.append("An added edge may lead to a new node, with any attributes.")
        if eps:
            covers.append(f"Every attribute of every node may also change by up to {eps:g}, after training.")
        if self.edges_trained:
            covers.append(controls.NO_POISONING)
        else:
            covers.append("Training read no edge, so flips before training (poisoning) are covered too.")
        covers.append(controls.seen_sentence(len(nodes), report["unseen_examples"]))
        return predicted, survived, report | {"covers_poisoning": not self.edges_trained, "covers": covers}

    def _checked_eps(self, given: object) -> float:
        eps = parse_number(given, "eps")
        if not 0 <= eps <= float(np.finfo(np.float32).max):
            raise UserError(f"eps must be at least 0, and within float32's range; got {given}.")
        if eps and not self.reads_attributes:
            raise UserError("eps is a change of attributes, and this model was trained without any.")
        return eps

    def _rows(self, graph: Graph) -> sparse.csr_array:
        inputs = len(self.network.weights[0])
        if not self.reads_attributes:
            places = spelling.find(graph.ids, self.node_ids)
            if new := [repr(graph.ids[node]) for node in np.flatnonzero(places < 0)]:
                raise UserError(
                    f"The graph's nodes are not those that the model was trained on: see {some(new, 3)}. "
                    "Only a model that was trained with attributes takes new nodes."
                )
            return indicator(range(len(graph)), places, (len(graph), inputs))
        rows = graph.with_columns(self.attribute_names).attributes
        if rows is None or rows.shape != (len(graph), inputs):
            has = "none. Pass them as in training" if rows is None else f"{rows.shape[1]:,}"
            raise UserError(f"The model reads {inputs:,} attributes of each node, and the graph has {has}.")
        return rows

    def __repr__(self) -> str:
        source = "attributes" if self.reads_attributes else "nodes"
        return f"VoteModel({len(self.classes)} classes, votes of {len(self.network.weights[0]):,} {source})"


def read(stored: model_file.Archive) -> VoteModel:
    fields = stored.header[KEY] | {"trained_on": trained_on.from_header(stored.header[KEY])}
    inputs, *_, outputs = fields["network"]["sizes"]
    shapes = {"control/weight": (inputs, outputs), "control/bias": (outputs,)} if fields["control"] else {}
    fields["network"], arrays = unpacked(stored, fields["network"], shapes)
    fields["control"] = teacher.linear(*(arrays[name] for name in shapes)) if shapes else None
    for name, kind in {"classes": str | int, "node_ids": str, "attribute_names": str}.items():
        if not (isinstance(fields[name], list) and all(isinstance(item, kind) for item in fields[name])):
            raise ValueError(f"its {name.replace('_', ' ')} are malformed")
        fields[name] = tuple(fields[name])
    for field in dataclasses.fields(VoteModel)[2:]:
        if isinstance(field.default, bool) != isinstance(fields[field.name], bool):
            raise ValueError(f"its {field.name} is malformed")
    if not fields["reads_attributes"] and len(set(fields["node_ids"])) != inputs:
        raise ValueError("its names do not fit its layers")
    return VoteModel(config=stored.header["config"], **fields)

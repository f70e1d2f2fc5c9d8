"""The verbs that every classifier of nodes has, whether it sums votes or reads a node's row of the graph."""

import numbers
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from lipnets.errors import UserError
from lipnets.graphs import controls, node_data, objects, trained_on
from lipnets.graphs.graph import Graph, largest_component, subgraph
from lipnets.graphs.node_attacks import Break
from lipnets.graphs.readers.columns import Choices
from lipnets.graphs.results import Breaks, NodeCertificates, Targets


def chosen_labels(logits: np.ndarray, multilabel: bool) -> np.ndarray:
    """The largest logit's class and, with several labels a node, each whose logit is positive."""
    return (np.arange(logits.shape[1]) == logits.argmax(axis=1)[:, None]) | (multilabel & (logits > 0))


def checked_flips(flips: object, name: str = "flips") -> int:
    if isinstance(flips, bool) or not isinstance(flips, numbers.Integral) or flips < 0:
        raise UserError(f"{name} must be a whole number of at least 0; got {flips!r}.")
    return int(flips)


class NodeClassifier:
    """The methods take a graph in any form that `fit_graph` does, and answer under that graph's node ids."""

    config: dict[str, Any]
    node_ids: tuple[str, ...]
    trained_on: trained_on.Record
    class_names: tuple[str, ...]
    multilabel: bool = False
    reads_attributes: bool = False  # and nothing else, so that it takes new nodes

    def predict(self, graph: Any, *, attributes: Any = None) -> dict[Any, Any]:
        """Each node's class, or a list of its classes if nodes have several.

        Args:
            graph, attributes: as for `fit_graph`.
        """
        given, classes = self._read(graph, attributes), np.array(self._classes, object)
        chosen = chosen_labels(self._logits(given.graph), self.multilabel)
        answers = [classes[row].tolist() for row in chosen] if self.multilabel else classes[chosen.argmax(1)]
        return dict(zip(given.nodes, answers, strict=True))

    def probabilities(self, graph: Any, *, attributes: Any = None) -> dict[Any, dict[Any, float]]:
        """Each node's probability of each class, calibrated on the validation nodes if there were any.

        Where nodes have several labels, each class has a probability of its own, which is not calibrated.

        Args:
            graph, attributes: as for `fit_graph`.
        """
        given, classes = self._read(graph, attributes), self._classes
        table = self._chances(self._logits(given.graph)).tolist()
        return dict(zip(given.nodes, (dict(zip(classes, row, strict=True)) for row in table), strict=True))

    def certify(
        self, graph: Any, labels: Any = None, *, attributes: Any = None, flips: int = 1, eps: float = 0.0
    ) -> NodeCertificates:
        """Proves which predictions survive `flips` flips of their node's edges together with `eps`.

        Args:
            graph, attributes: as for `fit_graph`.
            labels: the labels to score against, as for `fit_graph`. Those of training count in no accuracy.
            flips: how many edges may be added or removed.
            eps: for votes, the largest change of any one attribute, in its own units, at all nodes at once.
        """
        given, flips = self._read(graph, attributes, labels), checked_flips(flips)
        everyone, classes = np.arange(len(given.nodes)), self._classes
        truth = controls.Truth(given.graph, everyone, self.class_names)
        fresh, facts = trained_on.scored(self._roles(given.graph), truth.labelled)
        scored = np.flatnonzero(fresh) if fresh.any() else everyone
        predicted, survived, report = self._examine(given.graph, scored, flips, self._checked_eps(eps))
        correct = truth.right(predicted) | ~truth.labelled

        def by_node(column: np.ndarray) -> dict[Any, Any]:
            return dict(zip(given.nodes, column.tolist(), strict=True))

        return NodeCertificates(
            by_node(np.array(classes, object)[predicted]),
            by_node(survived),
            by_node(correct & (survived >= flips)),
            report | facts,
            by_node(correct),
            by_node(fresh),
        )

    def attack(
        self,
        graph: Any,
        nodes: Iterable[Any] | None = None,
        *,
        labels: Any = None,
        attributes: Any = None,
        flips: int = 1,
        eps: float = 0.0,
    ) -> Breaks[Break]:
        """For each node whose prediction it can change, the change. Each one applies to the graph alone.

        Args:
            graph, labels, attributes, flips, eps: as for `certify`.
            nodes: those to attack; by default all.
        """
        given, flips, classes = self._read(graph, attributes, labels), checked_flips(flips), self._classes
        if isinstance(nodes, str) or sparse.issparse(nodes) or not (nodes is None or np.iterable(nodes)):
            raise UserError(f"nodes must be a list of nodes, such as [{nodes!r:.80}].")
        places = node_data.positions(given.nodes if nodes is None else list(nodes), given.graph.ids, "nodes")
        places = np.unique(places)
        changes = {
            given.nodes[node]: change.renamed(classes, given.nodes)
            for node, change in sorted(
                self._breaks(given.graph, places, flips, self._checked_eps(eps)).items()
            )
        }
        truth, roles = controls.Truth(given.graph, places, self.class_names), self._roles(given.graph)
        scored, facts = trained_on.scored(None if roles is None else roles[places], truth.labelled)
        predicted = self._logits(given.graph)[places].argmax(axis=1)
        names = [given.nodes[node] for node in places], [classes[i] for i in predicted]
        correct = truth.right(predicted) | ~truth.labelled
        return Breaks(changes, Targets("node", *names, correct, scored, facts), flips)

    def _read(
        self, graph: Any, attributes: Any, labels: Any = None, choices: Choices | None = None
    ) -> objects.Given:
        """Of the graph of training, only the part that was trained on."""
        choices = choices or Choices.for_model(self, **{"attributes": True} if self.reads_attributes else {})
        given = objects.read(graph, labels, None if attributes is False else attributes, choices)
        is_cut = self.config.get("graph", {}).get("largest_component") and not self.reads_attributes
        if not is_cut or set(given.graph.ids) <= set(self.node_ids):
            return given
        kept = largest_component(given.graph.adjacency)
        return given._replace(graph=subgraph(given.graph, kept), nodes=[given.nodes[node] for node in kept])

    def _roles(self, graph: Graph, own: bool = False) -> np.ndarray | None:
        """Each node's role in training, unless the model's file is too old to say."""
        return trained_on.node_roles(self.trained_on, graph, False) if self.trained_on else None

    @property
    def _classes(self) -> Sequence[Any]:
        raise NotImplementedError

    def _logits(self, graph: Graph) -> np.ndarray:
        raise NotImplementedError

    def _chances(self, logits: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def _refusal(self) -> str:
        """Why the model has no certificate, if so."""
        return ""

    def _checked_eps(self, given: object) -> float:
        raise NotImplementedError

    def _survived(self, graph: Graph, eps: float) -> np.ndarray:
        raise NotImplementedError

    def _examine(
        self, graph: Graph, nodes: np.ndarray, flips: int, eps: float
    ) -> tuple[np.ndarray, np.ndarray, dict[str, Any]]:
        """Every node's class and flips, and the report on `nodes`."""
        raise NotImplementedError

    def _breaks(self, graph: Graph, nodes: np.ndarray, flips: int, eps: float) -> dict[int, Break]:
        """The greedy attack, with classes and nodes as positions."""
        raise NotImplementedError

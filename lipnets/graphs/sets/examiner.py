"""Predicts, certifies and attacks a set of graphs, each with the classifier that is chosen for it."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from lipnets import config as configs
from lipnets.errors import UserError
from lipnets.graphs import controls, spelling, trained_on
from lipnets.graphs.attacks import flipped
from lipnets.graphs.graph import GraphSet
from lipnets.graphs.graph_model import GraphNetwork, check_network
from lipnets.graphs.sets import certificate, reading, rl_s2v, rows
from lipnets.reports import baseline

COVERS = [
    "A certificate covers flips anywhere in the graph after training: removed edges, and added ones of any "
    "label. Changing an edge's label counts as two flips.",
    "The nodes, with their labels and attributes, must stay as they are.",
]


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class SetModel(GraphNetwork):
    """The fields of a `GraphClassifier`, which describes them."""

    node_labels: tuple[str, ...] = ("0",)
    edge_labels: tuple[str, ...] = ()
    classes: tuple[Any, ...] = ()
    offset: tuple[float, ...] = ()
    temperature: float = 1.0
    control: tuple[tuple[float, ...], ...] = ()

    def _refusal(self) -> str:
        """Why the model has no certificate, if so."""
        if (kind := self._settings()["rows"]) == "adjacency":
            return ""
        return (
            f"This model cannot be certified: graph.rows is {kind}. A graph classifier needs "
            "graph.rows=adjacency, as configs/ernn_graphs_certified.py has."
        )


class Examiner:
    """`models` come from one run. Graph i goes to `models[chosen[i]]`, by default the first."""

    def __init__(
        self, models: Sequence[SetModel], graphs: GraphSet, chosen: np.ndarray | None = None
    ) -> None:
        self.models, model = models, models[0]
        self.settings = configs.DEFAULTS["graph"] | {"earlier_rules": True} | model.config.get("graph", {})
        self.kinds, self.sizes = max(1, len(model.edge_labels)), np.bincount(graphs.owner)
        self.chosen = np.zeros(len(self.sizes), int) if chosen is None else chosen
        graphs = reading.in_order_of(graphs, model.node_labels, model.edge_labels)
        self.graphs = dataclasses.replace(graphs, union=graphs.union.with_columns(model.attribute_names))
        self.rows = self._rows(self.graphs)
        if extra := self.rows.shape[1] - len(model.network.weights[0]):
            has = 0 if graphs.union.attributes is None else graphs.union.attributes.shape[1]
            raise UserError(f"The model reads {has - extra} attributes of a node, and the graphs have {has}.")

    def logits(self, pairs: np.ndarray | None = None) -> np.ndarray:
        """[graphs, classes] in float64; with these pairs of nodes flipped, if any."""
        table = self.rows if pairs is None else self._rows(self.with_flips(pairs))
        logits = np.empty((len(self.sizes), len(self.models[0].class_names)))
        for model, graphs, own in self._shares(table):
            starts = self.sizes[graphs].cumsum() - self.sizes[graphs]
            logits[graphs] = np.add.reduceat(model.outputs(own, prepared=True), starts) + (model.offset or 0)
        return logits

    def flips(self) -> np.ndarray:
        """For each graph, the most flips that its class provably survives; -1 marks a tie."""
        if refusal := self.models[0]._refusal():
            raise UserError(refusal)
        logits, survived = self.logits(), np.empty(len(self.sizes), int)
        for model, graphs, own in self._shares(self.rows):
            check_network(model.network)
            survived[graphs] = certificate.survived(
                model.network, own, self.sizes[graphs], logits[graphs], len(model.node_labels), self.kinds
            )
        return survived

    def attack(self, budgets: np.ndarray | int, rng: np.random.Generator, **options: Any) -> np.ndarray:
        """RL-S2V's pairs of nodes. A graph without a class is to lose its predicted one."""
        truth = self.truth()
        classes = np.where(truth < 0, self.logits().argmax(axis=1), truth)
        most = self.sizes * (self.sizes - 1) // 2
        budgets = np.minimum(most, budgets, dtype=object).astype(int)  # of any size
        return rl_s2v.rl_s2v(
            self.graphs, classes, lambda pairs: self.logits(pairs).argmax(axis=1), budgets, rng, **options
        )

    def with_flips(self, pairs: np.ndarray) -> GraphSet:
        return rows.rewired(self.graphs, flipped(self.graphs.union.adjacency, pairs))

    def truth(self) -> np.ndarray:
        """Each graph's class in the models' order, or -1."""
        places = spelling.find_classes(
            self.graphs.class_names, self.models[0].class_names, "The set of graphs"
        )
        return np.r_[places, -1][self.graphs.classes]

    def share(self, predicted: np.ndarray, good: np.ndarray | bool = True) -> float | None:
        """Of the graphs that are `scored`, those that are predicted and `good`."""
        scored = self.scored[0]
        return float(((predicted == self.truth()) & good)[scored].mean()) if scored.any() else None

    @functools.cached_property
    def scored(self) -> tuple[np.ndarray, dict[str, Any]]:
        """The graphs that count in an accuracy, and what a report says of them."""
        roles, labelled = np.where(self.seen(), "train", ""), self.truth() >= 0
        scored, facts = trained_on.scored(roles if self.models[0].trained_on else None, labelled)
        # An old file's digests leave the attributes out, so they cannot show that a graph is a copy.
        if facts["split"] == "train" and self.settings["attributes"] and self.settings["earlier_rules"]:
            return trained_on.scored(None, labelled)
        return scored, facts

    def graph_free(self) -> np.ndarray:
        """Each graph's class by the control that reads no edge, or the constant answer if that is better."""
        truth, weights = (
            np.where(self.scored[0], self.truth(), -1),
            np.array([model.control for model in self.models]),
        )
        answers = [np.full(len(truth), np.bincount(truth[truth >= 0], minlength=1).argmax())]
        if weights.size:
            sums = np.c_[rows.edge_free_rows(self.graphs, self.settings), np.ones(len(truth))]
            if sums.shape[1] != weights.shape[1]:
                raise UserError("The model's control does not fit its node labels and attributes.")
            answers.insert(0, np.einsum("gi,gic->gc", sums, weights[self.chosen]).argmax(axis=1))
        return max(answers, key=lambda answer: np.count_nonzero(answer == truth))

    def seen_by(self) -> np.ndarray:
        """[models, graphs]: whether the model was trained on a copy of the graph."""
        digests = rows.digests(
            self.graphs, self.settings["attributes"] and not self.settings["earlier_rules"]
        )
        return np.array([trained_on.roles(model.trained_on, digests) != "" for model in self.models])

    def seen(self) -> np.ndarray:
        """The same, for each graph and its own model."""
        return self.seen_by()[self.chosen, np.arange(len(self.chosen))]

    def report(self, predicted: np.ndarray, survived: np.ndarray, flips: int) -> dict[str, Any]:
        (scored, facts), names = self.scored, self.models[0].class_names
        truth, seen, free = np.where(scored, self.truth(), -1), self.seen(), self.graph_free()
        correct = predicted == truth
        tally = baseline.tally(truth, correct, correct & (survived >= flips), len(names))
        memory = f"Training saw a copy of {seen.sum():,} of these {len(seen):,} graphs."
        if not seen.any():
            memory = "Training saw none of these graphs, so no answer can be memorised."
        return {
            "examples": len(truth),
            "labelled_examples": int((truth >= 0).sum()),
            "unseen_examples": int((~seen).sum()),
            **facts,
            "flips": flips,
            "clean_accuracy": self.share(predicted),
            "certified_accuracy": self.share(predicted, survived >= flips),
            "memorised_accuracy": self.share(np.where(seen, predicted, free)),
            "graph_free_accuracy": self.share(free),
            "certified_by_flips": {
                str(k): self.share(predicted, survived >= k) for k in controls.listed(flips, 0)
            },
            **baseline.figures(tally, names),
            "covers_poisoning": False,
            "covers": [*COVERS, controls.NO_POISONING, memory],
        }

    def _rows(self, graphs: GraphSet) -> sparse.csr_array:
        return rows.node_rows(graphs, range(1, self.kinds + 1), self.settings)

    def _shares(self, table: sparse.csr_array) -> Iterator[tuple[SetModel, np.ndarray, sparse.csr_array]]:
        """Each model, its graphs, and their nodes' rows."""
        for number in np.unique(self.chosen):
            graphs = self.chosen == number
            yield self.models[number], graphs, table[np.flatnonzero(graphs[self.graphs.owner])]

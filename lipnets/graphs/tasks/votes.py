"""Node classification by votes: the network learns what each node votes for.

With `graph.teacher`, the known labels first spread over the graph (see `teacher`), and the network learns the
classes that result at every node. Without, it learns from the labelled nodes alone.

With fewer such nodes than attributes, a network can fit them in many ways. The scarcer they are, the more
training then softens its loss, weighs rare attributes up and evens the classes out.
"""

import dataclasses
from typing import Any

import numpy as np
from scipy import sparse

from lipnets import results, temperature
from lipnets.config import record
from lipnets.errors import UserError
from lipnets.graphs import generated, spelling, teacher, votes
from lipnets.graphs.graph import Graph, subgraph
from lipnets.graphs.tasks.base import DRAW
from lipnets.graphs.tasks.nodes import NodesTask
from lipnets.graphs.vote_model import MOST, VoteModel
from lipnets.models.ernn import FrozenERNN
from lipnets.training import loop
from lipnets.training.state import TrainState

# Powers that were chosen on validation nodes of Cora and Citeseer. Hardening gives the softer scores back
# their weight in the own vote.
SOFTENING, HARDENING, RARITY = 0.5, 0.75, 0.5


class VotesTask(NodesTask):
    """`seen` are the nodes that training may look at, and `taught` those with a class in `targets`."""

    classes: tuple[Any, ...] = ()  # as the user wrote them, if in Python
    plenty = 1.0  # the nodes that teach, for each attribute, up to 1

    def load(self) -> Graph:
        graph = super().load()
        wanted = self.config.graph.attributes and not self.config.data.dir
        return generated.with_words(graph) if wanted else graph

    def prepare(self) -> None:
        self._check()
        self.takes_new_nodes = self.config.graph.attributes
        super().prepare()
        graph, settings, train = self.data, self.config.graph, self.split["train"]
        known, self.control, control = graph.labels[train].toarray(), None, None
        if settings.attributes:
            control = teacher.logistic_regression(self.rows[train], known)
            self.control = self.scaling.folded(control)
        self.targets = np.full(len(graph), -1)
        self.targets[train] = graph.classes[train]
        teaching = settings.teacher and len(self.seen) > len(train)
        if teaching:
            self.targets[self.seen] = self._spread(known, control)
        self.taught = np.flatnonzero(self.targets >= 0)
        # The edges also decide which nodes the largest component has.
        self.edges_trained = teaching or settings.largest_component or not settings.attributes

    def node_rows(self) -> sparse.csr_array:
        hidden = [self.split[role] for role in ("test", "validation")] if self.config.graph.inductive else []
        self.seen = np.setdiff1d(np.arange(len(self.data)), np.concatenate([np.zeros(0, int), *hidden]))
        if not self.config.graph.attributes:
            return super().node_rows()
        read = self.seen if self.config.graph.teacher else self.split["train"]
        if not self.config.graph.earlier_rules:
            self.plenty = min(1.0, len(read) / self.data.attributes.shape[1])
        self.scaling = teacher.Scaling(self.data.attributes[read], RARITY * (1 - self.plenty))
        return self.scaling(self.data.attributes)

    def draw(self, step: int) -> np.ndarray:
        if self.plenty == 1:
            return self.taught[self.shuffled(step, len(self.taught))]
        classes = self.targets[self.taught]
        weights = np.bincount(classes)[classes] ** (self.plenty - 1)
        return self.random(DRAW, step).choice(
            self.taught, self.config.train.batch_size, p=weights / weights.sum()
        )

    @property
    def sharpness(self) -> float:
        return self.config.ernn.sharpness * self.plenty**SOFTENING

    def inputs(self, examples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return examples, (self.targets[examples, None] == np.arange(self.outputs)).astype(np.float32)

    def snapshot(self, state: TrainState, final: bool) -> VoteModel:
        graph, config, network = self.data, self.config, self.networks(loop.to_host(state.params))[-1]
        if config.graph.attributes:
            network = self.scaling.folded(network)
        else:
            # The scores are stored, so that a later flip cannot change what any node votes for.
            network = teacher.linear(votes.scores(network, self.rows), np.zeros(self.outputs))
        model = VoteModel(
            network,
            record(config),
            self.classes or spelling.as_values(graph.class_names),
            tuple(graph.ids[node] for node in self.seen),
            own_vote=config.ernn.own_vote,
            sharpness=min(MOST, config.ernn.sharpness / self.plenty**HARDENING),
            reads_attributes=config.graph.attributes,
            attribute_names=self.names()["attribute_names"],
            edges_trained=self.edges_trained,
            control=self.control,
            trained_on=self.record,
        )
        if not len(validation := self.split["validation"]):
            return model
        kept = np.union1d(self.seen, validation)
        logits = model.outputs(subgraph(graph, kept))[np.searchsorted(kept, validation)]
        return dataclasses.replace(model, temperature=temperature.fit(logits, graph.classes[validation]))

    def evaluate(self, model: VoteModel) -> dict[str, Any]:
        test = self.split["test"]
        certified = model._examine(self.data, test, 1, 0.0)[2] if len(test) else {}
        report = certified | super().evaluate(model)
        return report | {"intervals_95": results.intervals(report)}

    def _spread(self, known: np.ndarray, control: FrozenERNN | None) -> np.ndarray:
        """A class for each seen node. The validation labels only choose between two ways to find them."""
        edges, restart = self.data.adjacency[self.seen][:, self.seen], self.config.graph.restart
        places = np.searchsorted(self.seen, self.split["train"])
        if control is None:
            return teacher.spread_labels(edges, places, known, None, restart)
        helped, plain = (
            teacher.spread_labels(edges, places, known, guesses, restart)
            for guesses in teacher.guesses(edges, self.rows[self.seen], places, known, control)
        )
        judges, truth = np.isin(self.seen, self.split["validation"]), self.data.classes[self.seen]
        distrusted = teacher.is_clearly_better((plain == truth)[judges], than=(helped == truth)[judges])
        return plain if distrusted else helped

    def _check(self) -> None:
        graph, config = self.data, self.config
        if config.graph.attributes and graph.attributes is None:
            raise UserError("graph.attributes is set, but the data has no node attributes.")
        if config.graph.inductive and not config.graph.attributes:
            raise UserError("An unseen node votes by its attributes: graph.inductive needs graph.attributes.")
        if config.train.loss != "cross_entropy":
            raise UserError(f"Votes are trained with train.loss=cross_entropy; got {config.train.loss!r}.")
        if max(config.ernn.own_vote, config.ernn.sharpness) > MOST:
            raise UserError(f"For votes, ernn.own_vote and ernn.sharpness must be at most {MOST:,}.")
        if graph.label_counts.max() > 1:
            raise UserError(
                f"A node votes for one class, and node {graph.ids[graph.label_counts.argmax()]} has several "
                "labels. Train configs/ernn_nodes.py."
            )

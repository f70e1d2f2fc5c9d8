"""Graph classification. A graph's logits are the sum of its nodes', and all folds train side by side."""

import dataclasses
import functools
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import sparse

from lipnets import temperature
from lipnets.config import record
from lipnets.errors import UserError
from lipnets.graphs import generated, label_leak, spelling, teacher
from lipnets.graphs.attacks import rnd
from lipnets.graphs.graph import GraphSet
from lipnets.graphs.readers import loading
from lipnets.graphs.sets import rows as set_rows
from lipnets.graphs.sets.classifier import GraphClassifier
from lipnets.graphs.sets.examiner import Examiner
from lipnets.graphs.tasks.base import ATTACK, SPARE, SPLIT, GraphTask, Params
from lipnets.graphs.tasks.nodes import PREDICTIONS
from lipnets.io import files
from lipnets.models.ernn import FrozenERNN
from lipnets.ops.sparse_rows import SparseRows
from lipnets.reports import text
from lipnets.seen import Seen
from lipnets.training import loop, losses
from lipnets.training.state import TrainState

FOLD_MODEL = "fold-{}.npz"  # in the run folder: the classifier that never saw that fold
EDGE_SCALE_SPEED = 4  # so that the logit of the edges' scale can cross its range in a short run


def dealt(order: np.ndarray, copies: np.ndarray, folds: int) -> np.ndarray:
    """Each graph's fold. In `order`, each goes to the smallest fold so far, together with its copies."""
    counts, sizes = np.bincount(copies), np.zeros(folds, int)
    fold = np.full(len(counts), -1, np.int32)
    for group in copies[order]:
        if fold[group] < 0:
            fold[group] = sizes.argmin()
            sizes[fold[group]] += counts[group]
    return fold[copies]


class GraphsTask(GraphTask):
    """Network i never sees fold i, and is scored on it. One more network sees all graphs, and is stored."""

    spare_rows = SPARE
    model_attacks = ("rl_s2v",)
    classes: tuple[Any, ...] = ()  # as `fit_graph_set` was given them

    def load(self) -> GraphSet:
        source, earlier = self.config.data, self.config.graph.earlier_rules
        if self.config.graph.largest_component:
            raise UserError("graph.largest_component is for the tasks nodes and embedding.")
        return loading.load_set(source.dir, source.name, earlier) if source.dir else generated.trees()

    def attack(self, name: str) -> GraphSet:
        data, settings = self.data, self.config.graph
        if settings.attacked_file:
            other = loading.load_set(settings.attacked_file, earlier_rules=settings.earlier_rules)
            if not np.array_equal(other.owner, data.owner):
                raise UserError(
                    f"{settings.attacked_file} does not have the same graphs and nodes as the data."
                )
            adjacency = other.union.adjacency
        elif name == "rnd":
            adjacency = rnd(data.union.adjacency, settings.attack_rate, self.random(ATTACK), data.owner)
        else:
            raise UserError(
                f"{name} attacks one large graph. For a set of graphs, set graph.attack=rnd or rl_s2v."
            )
        return set_rows.rewired(data, adjacency)

    def attack_model(self, model: list[GraphClassifier], **options: Any) -> GraphSet:
        """RL-S2V, against the network that never saw each graph."""
        examiner = self.examiner(model, self.data)
        budgets = set_rows.shares_of_budget(self.data, self.config.graph.attack_rate)
        return examiner.with_flips(examiner.attack(budgets, self.random(ATTACK), **options))

    def prepare(self) -> None:
        data, self.folds = self.data, self.config.graph.folds
        if len(data.class_names) < 2 or len(data.classes) < self.folds:
            raise UserError(
                f"{self.folds} folds need as many graphs, of two classes or more; there are {data!r}."
            )
        if self.config.graph.margin and self.config.graph.rows != "adjacency":
            raise UserError("graph.margin counts flips, which needs graph.rows=adjacency.")
        self.check_no_label(label_leak.among_graphs)
        self.sizes = np.bincount(data.owner)
        self.kinds = np.unique(data.kinds.data) if data.kinds.nnz else np.ones(1, int)
        self.rows = set_rows.node_rows(data, self.kinds, self.config.graph)
        ranks = data.kinds.copy()  # a stored model numbers only the edge labels that occur
        ranks.data = 1 + np.searchsorted(self.kinds, ranks.data)
        earlier = self.config.graph.earlier_rules
        self.digests = set_rows.digests(
            dataclasses.replace(data, kinds=ranks), self.config.graph.attributes and not earlier
        )
        copies = np.arange(len(self.sizes)) if earlier else np.unique(self.digests, return_inverse=True)[1]
        if not copies.any():
            raise UserError(
                f"All {len(copies):,} graphs are copies of one, so nothing tells their classes apart. Give "
                "the node labels, edge labels or attributes in which they differ."
            )
        order = self.random(SPLIT).permutation(len(data.classes))
        self.fold = dealt(order[np.argsort(data.classes[order], kind="stable")], copies, self.folds)
        self.split = {"fold": self.fold}
        self.starts = self.sizes.cumsum() - self.sizes
        self.outputs, blocks = (
            len(data.class_names),
            np.arange(self.rows.shape[1]) // len(data.union.class_names),
        )
        self.counts_edges = (blocks >= 1) & (blocks <= len(self.kinds))

    def init(self, key: Array) -> dict[str, Any]:
        variables = jax.vmap(super().init)(jax.random.split(key, self.folds + 1))
        if self.config.graph.offset:
            variables["params"]["offset"] = jnp.zeros((self.folds + 1, self.outputs))
        if self.config.graph.margin:
            variables["params"]["edge_scale"] = jnp.zeros(self.folds + 1)
        return variables

    def input_scales(self, params: Params) -> Array:
        """An orthonormal first layer weighs all inputs alike, so a margin in flips needs this as well."""
        return jnp.where(self.counts_edges, jax.nn.sigmoid(EDGE_SCALE_SPEED * params["edge_scale"]), 1)

    def draw(self, step: int) -> np.ndarray:
        return self.shuffled(step, len(self.sizes))

    def inputs(self, examples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        nodes = np.concatenate(
            [self.starts[graph] + np.arange(self.sizes[graph]) for graph in examples.tolist()]
        )
        return nodes, np.stack([self.sizes, self.data.classes, self.fold], axis=1)[examples]

    def objective(self, params: Params, rows: SparseRows, targets: Array) -> dict[str, Array]:
        sizes, labels, folds = targets.T
        # Padding rows fall past the last graph, where the sum drops them.
        owner = jnp.searchsorted(sizes.cumsum(), jnp.arange(rows.shape[0]), side="right")

        def loss(own: Params, held_out: Array) -> Array:
            scaled, lead = rows, jnp.zeros(())
            if margin := self.config.graph.margin:
                scales = self.input_scales(own)
                scaled = dataclasses.replace(rows, values=rows.values * scales[rows.columns])
                # The most that a flip can move a gap: two rows, by a Lipschitz constant of sqrt(2) each.
                lead = margin * 8**0.5 * scales[self.counts_edges.argmax()]
            sums = jax.ops.segment_sum(self.apply(own, scaled), owner, len(sizes))
            logits = (sums - lead * jax.nn.one_hot(labels, self.outputs)) / float(self.sizes.mean())
            if self.config.graph.offset:
                logits += own["offset"][None]
            return (
                losses.cross_entropy(self.config.ernn.sharpness * logits, labels) * (folds != held_out)
            ).mean()

        return {"loss": jax.vmap(loss)(params, jnp.arange(self.folds + 1)).mean()}

    def networks(self, params: Params) -> list[FrozenERNN]:
        networks = []
        for member in (jax.tree.map(lambda leaf, i=i: leaf[i], params) for i in range(self.folds + 1)):
            network = self.model.freeze({"params": member})
            if self.config.graph.margin:
                first = network.weights[0] * np.asarray(self.input_scales(member))[:, None]
                network = dataclasses.replace(network, weights=(first, *network.weights[1:]))
            networks.append(network)
        return networks

    @functools.cached_property
    def controls(self) -> list[dict[str, Any]]:
        """Beside each network, the graphs that it sees and a logistic regression on them without edges."""
        sums, found = set_rows.edge_free_rows(self.data, self.config.graph), []
        for seen in (self.fold != fold for fold in range(self.folds + 1)):
            centre, targets = sums[seen].mean(axis=0), np.eye(self.outputs)[self.data.classes[seen]]
            fitted = teacher.logistic_regression(sparse.csr_array(sums[seen] - centre), targets)
            weights = np.vstack([fitted.weights[0], fitted.biases[0] - centre @ fitted.weights[0]])
            control = tuple(map(tuple, weights.tolist()))
            found.append({"control": control, "trained_on": {"train": Seen.of(self.digests[seen])}})
        return found

    def snapshot(self, state: TrainState, final: bool) -> list[GraphClassifier]:
        data, params = self.data, loop.to_host(state.params)
        offsets = self.sizes.mean() * params.get("offset", np.empty((self.folds + 1, 0))).astype(float)
        classifier = functools.partial(
            GraphClassifier,
            config=record(self.config),
            class_names=data.class_names,
            attribute_names=data.union.attribute_names if self.config.graph.attributes else (),
            node_labels=data.union.class_names,
            edge_labels=tuple(data.kind_names[kind - 1] for kind in self.kinds) if data.kind_names else (),
            classes=self.classes or spelling.as_values(data.class_names),
        )
        models = [
            classifier(network, offset=tuple(offset.tolist()), **controls)
            for network, offset, controls in zip(self.networks(params), offsets, self.controls, strict=True)
        ]
        examiner = self.examiner(models, data)
        scored = examiner.scored[0]
        fitted = temperature.fit(examiner.logits()[scored], data.classes[scored])
        return [dataclasses.replace(model, temperature=fitted) for model in models]

    def examiner(self, models: list[GraphClassifier], data: GraphSet) -> Examiner:
        """Each graph goes to the network that never saw it."""
        return Examiner(models, data, self.fold)

    def predict(self, models: list[GraphClassifier], data: GraphSet) -> np.ndarray:
        return self.examiner(models, data).logits().argmax(axis=1)

    def facts(self) -> dict[str, Any]:
        majority = float(np.bincount(self.data.classes).max() / len(self.sizes))
        return {"examples": len(self.sizes), "folds": len(set(self.fold)), "majority_accuracy": majority}

    def scores(self, model: list[GraphClassifier], data: GraphSet, role: str) -> dict[str, Any]:
        if role != "test":
            return {}
        return {"accuracy": self.examiner(model, self.data).share(self.predict(model, data))}

    def evaluate(self, model: list[GraphClassifier]) -> dict[str, Any]:
        examiner = self.examiner(model, self.data)
        return (
            examiner.scored[1]
            | {"labelled_examples": int(examiner.scored[0].sum())}
            | super().evaluate(model)
            | {"graph_free_accuracy": examiner.share(examiner.graph_free())}
        )

    def save(self, model: list[GraphClassifier], path: Path) -> None:
        names, predicted = self.data.class_names, self.predict(model, self.data)
        graphs = self.data.names or range(1, len(predicted) + 1)
        lines = (
            (graphs[i], names[predicted[i]], names[y], int(self.fold[i]))
            for i, y in enumerate(self.data.classes)
        )
        with files.replacing_set(path.parent, [path.name]) as scratch:
            for fold, member in enumerate(model[:-1]):
                member.save(scratch / FOLD_MODEL.format(fold))
            model[-1].save(scratch / path.name)
            text.write_csv(scratch / PREDICTIONS, ("graph", "prediction", "label", "fold"), lines)

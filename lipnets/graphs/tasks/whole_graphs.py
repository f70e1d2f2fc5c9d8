"""Graph classification. A graph's logits are the sum of its nodes', and all folds train side by side."""

import dataclasses
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import sparse

from lipnets import files
from lipnets.errors import UserError
from lipnets.graphs import generated
from lipnets.graphs.attacks import rnd
from lipnets.graphs.features import structure, unit_length, with_attributes
from lipnets.graphs.graph import GraphSet
from lipnets.graphs.graph_model import GraphModel
from lipnets.graphs.readers import loading
from lipnets.graphs.tasks.base import ATTACK, SPARE, SPLIT, GraphTask
from lipnets.graphs.tasks.nodes import PREDICTIONS
from lipnets.models.ernn import FrozenERNN
from lipnets.ops.sparse_rows import SparseRows
from lipnets.reports import tables
from lipnets.training import loop, losses
from lipnets.training.task import TrainState


class GraphsTask(GraphTask):
    """Network i never sees fold i, and is scored on it. One more network sees all graphs, and is stored."""

    spare_rows = SPARE

    def load(self) -> GraphSet:
        source = self.config.data
        if self.config.graph.largest_component:
            raise UserError("graph.largest_component is for the tasks nodes and embedding.")
        return loading.load_set(source.dir, source.name) if source.dir else generated.trees()

    def attack(self, name: str) -> GraphSet:
        """New edges take the commonest label."""
        data, settings = self.data, self.config.graph
        if settings.attacked_file:
            other = loading.load_set(settings.attacked_file)
            if not np.array_equal(other.owner, data.owner):
                raise UserError(
                    f"{settings.attacked_file} does not have the same graphs and nodes as the data."
                )
            adjacency = other.union.adjacency
        elif name == "rnd":
            adjacency = rnd(data.union.adjacency, settings.attack_rate, self.random(ATTACK), data.owner)
        else:
            raise UserError(f"{name} attacks one large graph. For a set of graphs, set graph.attack=rnd.")
        added = adjacency - adjacency.multiply(data.union.adjacency)
        kinds = data.kinds.multiply(adjacency) + added * np.bincount(data.kinds.data, minlength=1).argmax()
        return dataclasses.replace(data, union=data.union.rewired(adjacency), kinds=kinds.astype(int))

    def prepare(self) -> None:
        data, self.folds = self.data, self.config.graph.folds
        if len(data.class_names) < 2 or len(data.classes) < self.folds:
            raise UserError(
                f"{self.folds} folds need as many graphs, of two classes or more; there are {data!r}."
            )
        order = self.random(SPLIT).permutation(len(data.classes))
        self.fold = np.empty(len(order), np.int32)
        self.fold[order[np.argsort(data.classes[order], kind="stable")]] = np.arange(len(order)) % self.folds
        self.split = {"fold": self.fold}
        self.sizes, self.kinds = np.bincount(data.owner), np.unique(data.kinds.data)
        self.starts = self.sizes.cumsum() - self.sizes
        self.rows, self.outputs = self.rows_of(data), len(data.class_names)

    def rows_of(self, data: GraphSet) -> sparse.csr_array:
        """A node's label, its neighbours' labels counted for each edge label, and if diffused its walks'."""
        labels, settings = data.union.labels, self.config.graph
        parts = [labels, *((data.kinds == kind).astype(np.float32) @ labels for kind in self.kinds)]
        if settings.rows != "adjacency":
            parts.append(unit_length(structure(data.union, settings) @ labels))
        return with_attributes(sparse.hstack(parts, format="csr"), data.union, settings)

    def init(self, key: Array) -> dict[str, Any]:
        return jax.vmap(super().init)(jax.random.split(key, self.folds + 1))

    def draw(self, step: int) -> np.ndarray:
        return self.shuffled(step, len(self.sizes))

    def inputs(self, examples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        nodes = np.concatenate(
            [self.starts[graph] + np.arange(self.sizes[graph]) for graph in examples.tolist()]
        )
        return nodes, np.stack([self.sizes, self.data.classes, self.fold], axis=1)[examples]

    def objective(self, params: Any, rows: SparseRows, targets: Array) -> dict[str, Array]:
        sizes, labels, folds = targets.T
        # Padding rows fall past the last graph, where the sum drops them.
        owner = jnp.searchsorted(sizes.cumsum(), jnp.arange(rows.shape[0]), side="right")

        def loss(own: Any, held_out: Array) -> Array:
            logits = jax.ops.segment_sum(self.apply(own, rows), owner, len(sizes)) / float(self.sizes.mean())
            return (
                losses.cross_entropy(self.config.ernn.sharpness * logits, labels) * (folds != held_out)
            ).mean()

        return {"loss": jax.vmap(loss)(params, jnp.arange(self.folds + 1)).mean()}

    def networks(self, params: Any) -> list[FrozenERNN]:
        members = (jax.tree.map(lambda leaf, i=i: leaf[i], params) for i in range(self.folds + 1))
        return [self.model.freeze({"params": member}) for member in members]

    def snapshot(self, state: TrainState, final: bool) -> list[GraphModel]:
        config, names = self.config.to_dict(), self.data.class_names
        return [
            GraphModel(network, config, (), names) for network in self.networks(loop.to_host(state.params))
        ]

    def predict(self, models: list[GraphModel], data: GraphSet) -> np.ndarray:
        """Each graph's class, by the network that never saw it."""
        rows, logits = self.rows_of(data), np.empty((len(data.owner), self.outputs))
        for fold, model in enumerate(models[:-1]):
            nodes = np.flatnonzero(self.fold[data.owner] == fold)
            logits[nodes] = model.outputs(rows[nodes])
        return np.add.reduceat(logits, self.starts).argmax(axis=1)

    def facts(self) -> dict[str, Any]:
        majority = float(np.bincount(self.data.classes).max() / len(self.sizes))
        return {"examples": len(self.sizes), "folds": self.folds, "majority_accuracy": majority}

    def scores(self, model: list[GraphModel], data: GraphSet, role: str) -> dict[str, Any]:
        return (
            {"accuracy": float((self.predict(model, data) == data.classes).mean())} if role == "test" else {}
        )

    def save(self, model: list[GraphModel], path: Path) -> None:
        names, predicted = self.data.class_names, self.predict(model, self.data)
        lines = (
            (i + 1, names[predicted[i]], names[y], int(self.fold[i])) for i, y in enumerate(self.data.classes)
        )
        with files.replacing_set(path.parent, [path.name]) as scratch:
            model[-1].save(scratch / path.name)
            tables.write_csv(scratch / PREDICTIONS, ("graph", "prediction", "label", "fold"), lines)

"""Aligns two graphs from anchor links. A node's row holds its ties to the anchors, which both share."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from scipy import sparse

from lipnets.errors import UserError
from lipnets.graphs import generated, gma, trained_on
from lipnets.graphs.attacks import ATTACKS
from lipnets.graphs.features import structure, unit_length, with_attributes
from lipnets.graphs.graph import Graph, GraphPair, indicator
from lipnets.graphs.graph_model import GraphModel
from lipnets.graphs.readers import loading
from lipnets.graphs.readers.columns import Choices
from lipnets.graphs.tasks.base import ATTACK, SPLIT, GraphTask, Params
from lipnets.ops.sparse_rows import SparseRows
from lipnets.reports import text
from lipnets.seen import Seen
from lipnets.training import losses
from lipnets.training.loop import AXIS

MATCHES = "matches.csv"
BEST = 10  # candidates written for each node
BLOCK_ENTRIES = 2**21  # similarities held at once
TIE = 1e-9


def directions(x: Any) -> Any:
    return x / (1e-12 + (x * x).sum(axis=-1, keepdims=True)) ** 0.5


class MatchingTask(GraphTask):
    model_attacks = ("gma",)

    def load(self) -> GraphPair:
        source = self.config.data
        if self.config.graph.largest_component:
            raise UserError("graph.largest_component is for the tasks nodes and embedding.")
        if not source.dir:
            return generated.noisy_copies()
        return loading.load_pair(source.dir, source.name, Choices.of(self.config.graph))

    def attack(self, name: str) -> GraphPair:
        """Both graphs are attacked; a supplied graph replaces the second."""
        pair, settings = self.data, self.config.graph
        if settings.attacked_file:
            return dataclasses.replace(pair, second=self.rewired_by_file(pair.second))
        first, second = (
            graph.rewired(ATTACKS[name](graph.adjacency, settings.attack_rate, self.random(ATTACK, side)))
            for side, graph in enumerate((pair.first, pair.second))
        )
        return dataclasses.replace(pair, first=first, second=second)

    def attack_model(self, model: GraphModel) -> GraphPair:
        """GMA. Each graph is attacked against the other one as it was."""
        pair, settings = self.data, self.config.graph
        graphs, points = (pair.first, pair.second), directions(model.outputs(self.rows))
        sides = [
            gma.Side(graph.adjacency, anchors, self.ties(graph, anchors), own)
            for graph, anchors, own in zip(
                graphs, self.anchors.T, np.split(points, [len(pair.first)]), strict=True
            )
        ]

        def embed(ties: sparse.csr_array) -> np.ndarray:
            rows = ties.copy()
            rows.resize(rows.shape[0], self.rows.shape[1])  # an edge passes no attributes on
            return directions(model.outputs(rows))

        how = embed, settings.restart if settings.rows == "diffused" else None, self.config.ernn.sharpness
        first, second = (
            graph.rewired(gma.gma(sides[i], sides[1 - i], *how, settings.attack_rate, self.random(ATTACK, i)))
            for i, graph in enumerate(graphs)
        )
        return dataclasses.replace(pair, first=first, second=second)

    def prepare(self) -> None:
        pair = self.data
        if pair.anchors is None:
            self.split = self.split_at_random(np.arange(len(pair.links)), "links")
        else:
            given = self.random(SPLIT).permutation(np.flatnonzero(pair.anchors))
            held, kept = np.split(given, [int(self.config.data.validation * len(given))])
            self.split = {"train": np.sort(kept), "validation": held, "test": np.flatnonzero(~pair.anchors)}
        self.anchors = pair.links[self.split["train"]]
        self.rows, self.outputs = self.rows_of(pair), self.config.ernn.outputs

    def ties(self, graph: Graph, anchors: np.ndarray) -> sparse.csr_array:
        rows = structure(graph, self.config.graph, tuple(anchors.tolist()))
        # An anchor's tie to itself would give its match away, and no other node has one.
        return rows - rows.multiply(indicator(anchors, np.arange(len(anchors)), rows.shape))

    def rows_of(self, pair: GraphPair) -> sparse.csr_array:
        """The first graph's rows above the second's."""
        blocks = [
            with_attributes(unit_length(self.ties(graph, anchors)), graph, self.config.graph)
            for graph, anchors in zip((pair.first, pair.second), self.anchors.T, strict=True)
        ]
        if blocks[0].shape[1] != blocks[1].shape[1]:
            raise UserError("The two graphs have different numbers of attributes.")
        return sparse.vstack(blocks, format="csr")

    def draw(self, step: int) -> np.ndarray:
        return self.anchors[self.shuffled(step, len(self.anchors))] + [0, len(self.data.first)]

    def objective(self, params: Params, rows: SparseRows, targets: Array) -> dict[str, Array]:
        """Each anchor must pick its match among the batch's nodes of the other graph."""
        ends = directions(self.apply(params, rows)).reshape(len(targets), 2, -1)
        everyone, names = lax.all_gather((ends, targets[:, 0]), AXIS, tiled=True)
        own = lax.axis_index(AXIS) * len(targets) + jnp.arange(len(targets))
        # With fewer anchors than a batch, a match is there more than once.
        repeats = (targets[:, :1] == names[None]) & (own[:, None] != jnp.arange(len(names))[None])
        similarities = (ends[:, side] @ everyone[:, 1 - side].T for side in (0, 1))
        sharp = (jnp.where(repeats, -1e9, self.config.ernn.sharpness * s) for s in similarities)
        return {"loss": jnp.stack([losses.cross_entropy(logits, own) for logits in sharp]).mean()}

    def names(self) -> dict[str, Any]:
        links = self._link_digests()
        return {"trained_on": {role: Seen.of(links[self.split[role]]) for role in trained_on.ROLES}}

    def split_as_for(self, model: GraphModel) -> None:
        """Takes the anchors that trained `model`, whose inputs they are, and tests on the other links."""
        roles = trained_on.roles(model.trained_on, self._link_digests())
        self.split = {role or "test": np.flatnonzero(roles == role) for role in ("", *trained_on.ROLES)}
        self.anchors = self.data.links[self.split["train"]]
        if Seen.of(self._link_digests()[self.split["train"]]) != model.trained_on["train"]:
            raise UserError("The data lacks anchor links that the model reads. Restore them, or train again.")
        self.rows = self.rows_of(self.data)

    def _link_digests(self) -> np.ndarray:
        sides = zip((self.data.first, self.data.second), self.data.links.T, strict=True)
        return trained_on.by_id(*([graph.ids[node] for node in nodes] for graph, nodes in sides))

    def facts(self) -> dict[str, Any]:
        return {"examples": len(self.split["test"]), "anchors": len(self.anchors)}

    def similarities(
        self, model: GraphModel, pair: GraphPair, nodes: np.ndarray
    ) -> Iterator[tuple[slice, np.ndarray]]:
        """Blocks of cosines from `nodes` of the first graph to the second's, whose anchors are taken."""
        first, second = np.split(directions(model.outputs(self.rows_of(pair))), [len(pair.first)])
        size = max(1, BLOCK_ENTRIES // len(second))
        for part in (slice(start, start + size) for start in range(0, len(nodes), size)):
            block = first[nodes[part]] @ second.T
            block[:, self.anchors[:, 1]] = -np.inf
            yield part, block

    def scores(self, model: GraphModel, data: GraphPair, role: str) -> dict[str, Any]:
        links = data.links[self.split[role]]
        if not len(links):
            return {}
        ranks = np.zeros(len(links), int)
        for part, block in self.similarities(model, data, links[:, 0]):
            # A tie counts against the true match, so that the nodes' order cannot give it away.
            ranks[part] = (block >= np.take_along_axis(block, links[part, 1:], axis=1) - TIE).sum(axis=1)
        return {f"hits_at_{k}": float((ranks <= k).mean()) for k in (1, 10)}

    def write_results(self, model: GraphModel, folder: Path) -> None:
        first, second = self.data.first, self.data.second
        nodes = np.setdiff1d(np.arange(len(first)), self.anchors[:, 0])
        count = min(BEST, len(second) - len(self.anchors))

        def lines() -> Iterator[tuple[str, int, str, float]]:
            yield from ((first.ids[a], 0, second.ids[b], 1.0) for a, b in self.anchors)
            for part, block in self.similarities(model, self.data, nodes if count else nodes[:0]):
                for node, cosines in zip(nodes[part], block, strict=True):
                    best = np.argpartition(-cosines, count - 1)[:count]
                    for rank, other in enumerate(best[np.argsort(-cosines[best])], 1):
                        yield first.ids[node], rank, second.ids[other], round(float(cosines[other]), 6)

        text.write_csv(folder / MATCHES, ("node", "rank", "match", "similarity"), lines())

"""What the graph tasks share: the network, sparse batches, splits, and the attacked copy of the data."""

import functools
import logging
import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from ml_collections import ConfigDict
from scipy import sparse

from lipnets import results
from lipnets.config import record
from lipnets.errors import UserError
from lipnets.graphs import findings, generated, model_files
from lipnets.graphs.attacks import ATTACKS
from lipnets.graphs.features import node_rows
from lipnets.graphs.graph import Graph, fingerprint
from lipnets.graphs.graph_model import GraphModel
from lipnets.graphs.readers import loading
from lipnets.graphs.readers.columns import Choices
from lipnets.inputs import parse_number
from lipnets.io import files
from lipnets.models.ernn import ERNN, FrozenERNN, slopes_from_budget
from lipnets.ops.sparse_rows import SparseRows, stack
from lipnets.reports import page, writer
from lipnets.training import batches, hosts, loop
from lipnets.training.state import TrainState
from lipnets.training.task import Task

log = logging.getLogger(__name__)

SPARE = 1.25  # room in a batch's arrays beyond the first batch's need, so that they rarely have to double
SPLIT, ATTACK, DRAW, CLUSTER = range(4)  # streams of random numbers

Params = dict[str, Any]


class GraphTask(Task):
    """A subclass sets `rows` and `outputs` in `prepare`, and writes `draw`, `objective` and the results.

    The defaults here are for one graph. `data` replaces the config's.
    """

    steps_per_epoch = 50
    spare_rows = 1.0  # above 1 where the examples differ in their number of rows
    rows: sparse.csr_array
    split: Mapping[str, np.ndarray] = {}
    outputs: int
    model_attacks: tuple[str, ...] = ()  # values of graph.attack that see the model; see `attack_model`
    leak = ""  # the attributes that repeat the label, which only a run under earlier rules may have
    attack_seed: int | None = None  # if the attacks are not to follow the run's seed

    def __init__(self, config: ConfigDict, data: Any = None) -> None:
        hosts.check_batch_size(config.train.batch_size)
        self.config, self.seed = config, config.seed
        self.model = _network(config)
        self._check_attack()
        if config.graph.attack != "none" and config.graph.attacked_file:
            raise UserError("Set either graph.attack or graph.attacked_file.")
        if config.graph.split_file and config.task not in ("nodes", "votes"):
            raise UserError(f"graph.split_file is for the task nodes; {config.task} would ignore it.")
        if config.graph.inductive and config.task != "votes":
            raise UserError(f"graph.inductive is for configs/ernn_votes.py; {config.task} would ignore it.")
        if data is None and not config.data.dir:
            log.info("There is no data.dir, so this run uses a small generated graph.")
        self.data: Any = self.load() if data is None else data
        self.attacked: Any = None
        if config.graph.attack in ATTACKS or config.graph.attacked_file:
            self.attacked = self.attack(config.graph.attack)
        elif config.graph.poison:
            raise UserError(
                "graph.poison trains on the attacked graph. Set graph.attack or graph.attacked_file."
            )
        supplied = self.attacked if config.graph.attacked_file else None
        self.fingerprint = fingerprint(self.data, supplied)
        if config.graph.poison:
            self.data, self.attacked = self.attacked, None
        self.prepare()
        # NumPy may change its random streams, and training examples must not turn into test ones unseen.
        # What the seed draws follows a slash, so that the runs of a sweep share the part before it.
        self.fingerprint += f"{'' if config.graph.split_file else '/'}{fingerprint(*self.split.values())}"
        self.model = self.model.clone(outputs=self.outputs)
        steps = self.steps_per_epoch * config.train.epochs
        self.optimizer = optax.adamw(
            optax.cosine_decay_schedule(config.train.lr, steps), weight_decay=config.train.weight_decay
        )
        self.fixed = {row: value for row, value in ((0, config.ernn.alpha), (2, config.ernn.shift)) if value}
        if self.fixed:
            hold = optax.stateless(lambda updates, _: _with_terms(updates, dict.fromkeys(self.fixed, 0.0)))
            self.optimizer = optax.chain(self.optimizer, hold)
        if config.ernn.error_budget and self.model.activation == "weibull" and self.model.depth > 1:
            self.model = self.model.clone(slopes=self._budget_slopes())
        size = sum(leaf.size for leaf in jax.tree.leaves(jax.eval_shape(self.init, jax.random.key(0))))
        self.summary = f"ERNN with {size:,} parameters for the task {config.task} ({self.data!r})"

    def _check_attack(self) -> None:
        name, known = self.config.graph.attack, ("none", *ATTACKS, *self.model_attacks)
        if name not in known:
            raise UserError(
                f"For the task {self.config.task}, graph.attack must be {', '.join(known)}; got {name!r}."
            )
        if name in self.model_attacks and self.config.graph.poison:
            raise UserError(f"{name} attacks the trained model, so it cannot go with graph.poison.")

    def load(self) -> Any:
        source = self.config.data
        if source.dir:
            graph = loading.load_chosen(source.dir, source.name, Choices.of(self.config.graph))
        else:
            graph = generated.communities()
        return graph.largest_component() if self.config.graph.largest_component else graph

    def rewired_by_file(self, graph: Graph) -> Graph:
        settings = self.config.graph
        return graph.rewired(
            loading.load_rewiring(settings.attacked_file, graph, Choices.of(settings, strict=False))
        )

    def attack(self, name: str) -> Any:
        """The data under one of `ATTACKS`, or under the user's own."""
        if self.config.graph.attacked_file:
            return self.rewired_by_file(self.data)
        adjacency = ATTACKS[name](self.data.adjacency, self.config.graph.attack_rate, self.random(ATTACK))
        return self.data.rewired(adjacency)

    def attack_model(self, model: Any) -> Any:
        """The data under the task's attack on the trained model."""
        raise NotImplementedError

    def prepare(self) -> None:
        self.rows, self.outputs = node_rows(self.data, self.config.graph), self.config.ernn.outputs

    def check_no_label(self, find: Callable[[Any], str]) -> None:
        """`find` names the attributes of the data that repeat its label."""
        settings = self.config.graph
        self.leak = find(self.data) if settings.attributes and settings.label_check else ""
        if self.leak and not settings.earlier_rules:
            raise UserError(
                f"The label is among the attributes ({self.leak}), which would give every test answer away. "
                "Leave that out. If it is known before the label is, set --config.graph.label_check=false "
                "(in Python: label_check=False)."
            )

    def draw(self, step: int) -> np.ndarray:
        """A step's global batch of examples."""
        raise NotImplementedError

    def inputs(self, examples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The numbers of the rows that one device's examples need, and their targets."""
        return examples.ravel(), examples

    def objective(self, params: Params, rows: SparseRows, targets: Array) -> dict[str, Array]:
        """One device's mean of each of `metrics`."""
        raise NotImplementedError

    def scores(self, model: Any, data: Any, role: str) -> dict[str, Any]:
        raise NotImplementedError

    def write_results(self, model: Any, folder: Path) -> None:
        raise NotImplementedError

    def random(self, *stream: int) -> np.random.Generator:
        seed = self.attack_seed if stream[0] == ATTACK and self.attack_seed is not None else self.seed
        # The 1 keeps these apart from the shuffles of `batch_indices`.
        return np.random.default_rng([seed, 0, 1, *stream])

    def split_at_random(self, examples: np.ndarray, what: str) -> dict[str, np.ndarray]:
        shares = self.config.data.holdout, self.config.data.validation
        ends = np.cumsum([round(share * len(examples)) for share in shares])
        if ends[-1] >= len(examples):
            raise UserError(
                f"data.holdout and data.validation leave none of {len(examples)} {what} to train on."
            )
        parts = np.split(self.random(SPLIT).permutation(examples), ends)
        return dict(zip(("test", "validation", "train"), map(np.sort, parts), strict=True))

    def shuffled(self, step: int, count: int) -> np.ndarray:
        return batches.batch_indices(self.seed, step, count, self.config.train.batch_size)

    def init(self, key: Array) -> dict[str, Any]:
        variables = dict(self.model.init(key, jnp.zeros((1, self.rows.shape[1]), jnp.float32)))
        return _with_terms(variables, self.fixed)

    def batch(self, step: int) -> tuple[SparseRows, np.ndarray]:
        # Every host sizes the arrays by all devices' parts, so that they compile the same step.
        parts = self._parts(step)
        rows, entries = (
            usual * 2 ** max(0, math.ceil(math.log2(need / usual)))
            for need, usual in zip(self._needs(parts), self._usual, strict=True)
        )
        mine = parts[hosts.share(len(parts))]
        return stack([self.rows[numbers] for numbers, _ in mine], rows, entries), np.stack(
            [t for _, t in mine]
        )

    def loss(self, variables: dict[str, Any], batch: Any, key: Array, step: Array) -> tuple[Array, Any]:
        metrics = self.objective(variables["params"], *batch)
        return metrics["loss"], ({}, metrics)

    def apply(self, params: Params, rows: SparseRows) -> Any:
        return self.model.apply({"params": params}, rows)

    def networks(self, params: Params) -> list[FrozenERNN]:
        """The trained networks; the last is the one that is stored."""
        return [self.model.freeze({"params": params})]

    def snapshot(self, state: TrainState, final: bool) -> Any:
        return GraphModel(self.networks(loop.to_host(state.params))[-1], record(self.config), **self.names())

    def names(self) -> dict[str, Any]:
        """What the model file records of the data."""
        columns = self.data.attribute_names if self.config.graph.attributes else ()
        return {"node_ids": self.data.ids, "attribute_names": columns}

    def monitor(self, model: Any) -> dict[str, float]:
        return {
            f"validation_{key}": value for key, value in self.scores(model, self.data, "validation").items()
        }

    def evaluate(self, model: Any) -> dict[str, Any]:
        scores = self.scores(model, self.data, "test")
        clean = {"clean_accuracy" if key == "accuracy" else key: value for key, value in scores.items()}
        report = {**self.facts(), **clean, **self.monitor(model)}
        if self.config.graph.attack in self.model_attacks:
            self.attacked = self.attack_model(model)
        if self.attacked is not None:
            report |= {
                f"attacked_{key}": value for key, value in self.scores(model, self.attacked, "test").items()
            }
        if self.attacked is not None or self.config.graph.poison:
            attack = self.config.graph.attacked_file or self.config.graph.attack
            report["attack"] = f"{attack}, {'before' if self.config.graph.poison else 'after'} training"
        if self.leak:
            report |= self.doubts()
        return report | {
            "intervals_95": results.intervals(report),
            "slopes": list(self.model.layer_slopes()),
            "data": self.config.data.dir or "generated",
        }

    def doubts(self) -> dict[str, Any]:
        return {"split": "unverified", "warning": f"The label is among the attributes ({self.leak})."}

    def facts(self) -> dict[str, Any]:
        return {"examples": len(self.data)}

    def save(self, model: Any, path: Path) -> None:
        with files.replacing_set(path.parent, [path.name]) as scratch:
            model.save(scratch / path.name)
            self.write_results(model, scratch)

    def read(self, path: Path) -> Any:
        return model_files.read(path)

    def write_page(self, workdir: Path, report: dict[str, Any], history: Sequence[dict[str, Any]]) -> None:
        page.write(workdir / writer.PAGE, findings.of(report), history)

    def schedule(self, done: Array) -> dict[str, Any]:
        return {"lr": optax.cosine_decay_schedule(self.config.train.lr, 1)(done)}

    def introduction(self, step: int) -> list[str]:
        return [self.data.describe()]

    def _parts(self, step: int) -> list[tuple[np.ndarray, np.ndarray]]:
        return [self.inputs(part) for part in np.split(self.draw(step), jax.device_count())]

    def _needs(self, parts: list[tuple[np.ndarray, np.ndarray]]) -> tuple[int, int]:
        starts = self.rows.indptr
        entries = max(int((starts[numbers + 1] - starts[numbers]).sum()) for numbers, _ in parts)
        return max(len(numbers) for numbers, _ in parts), max(1, entries)

    @functools.cached_property
    def _usual(self) -> tuple[int, int]:
        rows, entries = self._needs(self._parts(0))
        longest = int(np.diff(self.rows.indptr).max(initial=1))
        rows = math.ceil(self.spare_rows * rows)
        return rows, min(math.ceil(SPARE * entries), rows * longest)

    def _budget_slopes(self) -> tuple[float, ...]:
        """Trains the unconstrained ReLU twin for an epoch, and holds ERNN against it on one batch.

        This is our reading of Theorem 3's first bound. The slopes are cut to [1, 2.5].
        """
        ours = self.model.clone(slopes=1.0)
        self.model = ours.clone(activation="relu", constraint="none")
        *_, (state, _) = loop.run(self, loop.start(self), range(self.steps_per_epoch))
        trained = loop.to_host(state.params)
        free = self.networks(trained)[-1]
        self.model = ours
        projected = self.networks(jax.jit(self.init)(jax.random.key(0))["params"] | trained)[-1]
        rows = self.rows[self.inputs(self.draw(0))[0]]
        return slopes_from_budget(projected, free, rows, self.config.ernn.error_budget)


def _with_terms(tree: Any, values: Mapping[int, float]) -> Params:
    """Sets these rows of each Weibull activation's terms, where 0 is alpha and 2 is mu."""

    def changed(path: jax.tree_util.KeyPath, leaf: Array) -> Array:
        for row, value in values.items() if path[-1].key == "terms" else ():
            leaf = leaf.at[..., row, :].set(value)
        return leaf

    return jax.tree.map_with_path(changed, tree)


def _network(config: ConfigDict) -> ERNN:
    if config.model.name != "ernn":
        raise UserError(f"The task {config.task} trains model.name=ernn; got {config.model.name!r}.")
    slopes = tuple(
        parse_number(text, "ernn.slopes") for text in config.ernn.slopes.strip("([, ])").split(",")
    )
    model, ernn = config.model, config.ernn
    return ERNN(
        1, model.width, model.depth, slopes, model.activation or "weibull", ernn.constraint, ernn.terms
    )

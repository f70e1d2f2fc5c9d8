"""A trained graph model, and what its model file holds."""

import copy
import dataclasses
import itertools
import math
import os
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from jaxtyping import Float, Int
from numpy.typing import ArrayLike
from scipy import sparse, special

from lipnets import config as configs
from lipnets import temperature as temperatures
from lipnets.batched import chunks
from lipnets.errors import UserError
from lipnets.graphs import certificates, controls, node_data, objects, spelling, trained_on
from lipnets.graphs.features import node_rows
from lipnets.graphs.graph import Graph, subgraph
from lipnets.graphs.node_attacks import Break, against_rows
from lipnets.graphs.node_classifier import NodeClassifier
from lipnets.graphs.readers.columns import Choices
from lipnets.graphs.trained_on import Record
from lipnets.inputs import parse_number
from lipnets.io import model_file
from lipnets.io.files import user_path
from lipnets.layers.weibull import MAX_TERMS, SLOPES
from lipnets.models.ernn import ACTIVATIONS, FrozenERNN

KEY = "ernn"  # in the header of a graph model's file
WHOLE_ATTACKS = (
    "This one can still be attacked on the whole graph, with --attack all (in Python: "
    'lipnets.report(model, graph, labels, attack="all")).'
)
_AS_GRAPH = (
    "Pass a Graph, whose rows are prepared as in training: lipnets.graphs.load_graph(path), or "
    "Graph(scipy.sparse.csr_array(adjacency), model.node_ids) with the nodes in that order."
)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class GraphNetwork:
    """The fields and methods that `GraphModel`, which describes them, shares with whole graphs."""

    network: FrozenERNN
    config: dict[str, Any]
    node_ids: tuple[str, ...] = ()
    class_names: tuple[str, ...] = ()
    multilabel: bool = False
    attribute_names: tuple[str, ...] = ()
    trained_on: Record = dataclasses.field(default_factory=dict, kw_only=True)

    def replace(self, **changes: Any) -> Self:
        """An independent copy.

        Args:
            **changes: new values of its fields.
        """
        if (name := min(changes.keys() - vars(self).keys(), default=None)) is not None:
            raise UserError(f"A graph model has no {name} to replace. It has {', '.join(vars(self))}.")
        return copy.deepcopy(dataclasses.replace(self, **changes))

    def outputs(
        self, graph: Graph | ArrayLike | sparse.sparray, *, prepared: bool = False
    ) -> Float[np.ndarray, "rows outputs"]:
        """Logits or embeddings in float64: for each node of a graph, or for each row of a matrix.

        Args:
            graph: a `Graph` with the nodes of training, or a matrix of rows.
            prepared: take a matrix as the network's rows, even if it looks like a bare adjacency matrix.
        """
        rows = self._rows(graph, prepared)
        if not rows.shape[0]:
            return np.empty((0, len(self.network.biases[-1])))
        first, *later = self.network.weights
        network = dataclasses.replace(self.network, weights=(first.astype(float), *later))
        return np.concatenate([network(rows[part]) for part in chunks(rows.shape[0])])

    def flips(
        self, graph: Graph | ArrayLike | sparse.sparray, *, prepared: bool = False
    ) -> Int[np.ndarray, " rows"]:
        """For each node or 0/1 row, how many flips of its own edges its prediction provably survives.

        -1 marks a tie between the two largest logits.

        Args:
            graph: a `Graph` with the nodes of training, or a matrix of rows.
            prepared: take a matrix as the network's rows, even if it looks like a bare adjacency matrix.
        """
        check_certifiable(self)
        rows = self._rows(graph, prepared)
        if not np.isin(rows.data, (0, 1)).all():
            raise UserError("Flips are certified on rows of 0 and 1 only.")
        return certificates.survived(self.network, self.outputs(rows, prepared=True))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes one portable file, which `lipnets.load` reads.

        Args:
            path: where to, usually ending in `.npz`.
        """
        description, arrays = packed(self.network)
        header = {KEY: description} | {name: value for name, value in vars(self).items() if name != "network"}
        header["trained_on"] = trained_on.to_header(self.trained_on)
        model_file.write(user_path(path, "The model file"), self.config.get("task", "nodes"), header, arrays)

    def _rows(self, given: Graph | ArrayLike | sparse.sparray, prepared: bool) -> sparse.csr_array:
        is_graph, inputs = isinstance(given, Graph), len(self.network.weights[0])
        rows = self._node_rows(given) if isinstance(given, Graph) else _matrix(given)
        if rows.ndim != 2 or rows.shape[1] != inputs:
            hint = f" {_AS_GRAPH}" if self.node_ids and not is_graph else ""
            raise UserError(
                f"The model takes rows of {inputs:,} entries; got the shape {list(rows.shape)}.{hint}"
            )
        if not np.isfinite(rows.data).all():
            raise UserError("The rows hold NaN or infinity.")
        if inputs == len(self.node_ids) and not (is_graph or prepared):
            kind = self._settings()["rows"]
            if _is_bare(rows, kind):
                wanted = "diffused rows" if kind == "diffused" else "0/1 rows with self-loops"
                raise UserError(
                    f"This looks like a bare adjacency matrix, but the model was trained on {wanted}. "
                    f"{_AS_GRAPH} If these are prepared rows, add prepared=True."
                )
        return rows

    def _settings(self) -> dict[str, Any]:
        return configs.DEFAULTS["graph"] | self.config.get("graph", {})

    def _node_rows(self, graph: Graph) -> sparse.csr_array:
        if not self.node_ids:
            raise UserError("Only a model of the tasks nodes and embedding reads a graph. Pass its rows.")
        graph, places = self._in_order(objects.tidy(graph).with_columns(self.attribute_names))
        return node_rows(graph, self._settings())[places]

    def _in_order(self, graph: Graph) -> tuple[Graph, np.ndarray]:
        """The graph with its nodes in the order of the inputs, and where each node has gone."""
        if graph.ids == self.node_ids:
            return graph, np.arange(len(graph))
        places = spelling.find(graph.ids, self.node_ids)
        if sorted(places) != list(range(len(self.node_ids))):
            odd = sorted(set(graph.ids) ^ set(self.node_ids))[:3]
            raise UserError(f"The graph's nodes are not those that the model was trained on: see {odd}.")
        return subgraph(graph, np.argsort(places)), places


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class GraphModel(GraphNetwork, NodeClassifier):
    """A trained ERNN, as `lipnets.load` returns it for a graph task.

    A classifier of nodes has the verbs of a `VoteModel`, for a graph with the nodes of training. An
    embedding or a matching has only `outputs`.

    Nothing is cached, so outputs and certificates always come from the same arrays.

    Attributes:
        network: the weights and activations.
        config: that of its run.
        node_ids: the node behind each input, where there is one.
        class_names: the name of each output, for a classifier.
        multilabel: whether a node may have several labels.
        attribute_names: the columns by which a graph's attributes are matched.
        trained_on: digests of the examples that taught it, which no test score may count.
        temperature: divides the logits for `probabilities`. None takes the scale of training's loss.

    Example:
        Each of four nodes votes for a class, and a node's logits are the votes in its row:

        >>> from lipnets.models.ernn import FrozenERNN
        >>> votes = FrozenERNN((np.eye(2)[[0, 0, 0, 1]] / 2,), (np.zeros(2),), "weibull", (), ())
        >>> config = {"task": "nodes", "graph": {"rows": "adjacency"}, "ernn": {"constraint": "2"}}
        >>> model = lipnets.graphs.GraphModel(votes, config)
        >>> model.outputs([[1, 1, 1, 0]]).tolist(), model.flips([[1, 1, 1, 0]]).tolist()
        ([[1.5, 0.0]], [2])
        >>> model.replace(class_names=("yes", "no")).save("votes.npz")
        >>> lipnets.load("votes.npz").class_names
        ('yes', 'no')
    """

    temperature: float | None = dataclasses.field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        if self.temperature is not None and not 0 < self.temperature < math.inf:
            raise UserError("A graph model needs a finite temperature above 0.")

    def _read(
        self, graph: Any, attributes: Any, labels: Any = None, choices: Choices | None = None
    ) -> objects.Given:
        if not (self.node_ids and self.class_names):
            raise UserError(
                f"This model of the task {self.config.get('task')} does not classify nodes, so it cannot "
                "predict, certify or attack. Its outputs() gives a vector for each row."
            )
        return super()._read(graph, attributes, labels, choices)

    @property
    def _classes(self) -> tuple[Any, ...]:
        return spelling.as_values(self.class_names)

    def _logits(self, graph: Graph) -> np.ndarray:
        return self.outputs(graph)

    def _chances(self, logits: np.ndarray) -> np.ndarray:
        scale = self.temperature or 1 / configs.completed(self.config)["ernn.sharpness"]
        return special.expit(logits / scale) if self.multilabel else temperatures.probabilities(logits, scale)

    def _refusal(self) -> str:
        try:
            check_certifiable(self)
        except UserError as error:
            return str(error)
        return ""

    def _checked_eps(self, given: object) -> float:
        if parse_number(given, "eps"):
            raise UserError("eps needs a model of configs/ernn_votes.py that was trained with attributes.")
        return 0.0

    def _survived(self, graph: Graph, eps: float) -> np.ndarray:
        return self.flips(graph)

    def _examine(
        self, graph: Graph, nodes: np.ndarray, flips: int, eps: float
    ) -> tuple[np.ndarray, np.ndarray, dict[str, Any]]:
        survived, predicted = self.flips(graph), self.outputs(graph).argmax(axis=1)
        truth = controls.Truth(graph, nodes, self.class_names)
        report = controls.figures(truth, predicted[nodes], survived[nodes], flips)
        covers = [controls.EVASION, controls.NO_POISONING, controls.seen_sentence(len(nodes), 0)]
        return predicted, survived, report | {"covers_poisoning": False, "covers": covers}

    def _breaks(self, graph: Graph, nodes: np.ndarray, flips: int, eps: float) -> dict[int, Break]:
        if self._refusal():
            raise UserError(f"Only a model with a certificate is attacked node by node. {WHOLE_ATTACKS}")
        ordered, places = self._in_order(graph)
        back, classes = np.argsort(places).tolist(), range(len(self.class_names))
        found = against_rows(self.network, ordered, places[nodes], flips)
        return {back[node]: change.renamed(classes, back) for node, change in found.items()}

    def __repr__(self) -> str:
        sizes = [len(self.network.weights[0]), *map(len, self.network.biases)]
        return f"GraphModel({self.config.get('task')}, layers of {sizes})"


def _matrix(given: Any) -> sparse.csr_array:
    kind = f"{type(given).__module__}.{type(given).__name__}".removeprefix("builtins.")
    if kind.startswith("networkx."):
        raise UserError(
            f"A {kind} is not read directly. Save it with networkx.write_edgelist(graph, path), "
            "and pass lipnets.graphs.load_graph(path)."
        )
    if np.ma.is_masked(given) or (isinstance(given, list | tuple) and any(map(node_data.is_masked, given))):
        raise UserError("The rows have masked values. Remove or fill them.")
    try:
        rows = sparse.csr_array(given, dtype=float, copy=True)
    except (TypeError, ValueError):
        raise UserError(
            f"Pass a matrix of rows, or what lipnets.graphs.load_graph returns; got {kind}."
        ) from None
    rows.sum_duplicates()
    rows.eliminate_zeros()
    return rows


def _is_bare(rows: sparse.csr_array, kind: str) -> bool:
    """Whether a matrix has the marks of an adjacency matrix, and lacks those of the rows of this kind."""
    square, binary = rows.shape[0] == rows.shape[1], (rows.data == 1).all()
    symmetric = square and abs(rows - rows.T).max() <= 1e-6
    hollow = square and not rows.diagonal().any()
    if kind == "diffused":
        lengths = rows.power(2).sum(axis=1)
        return bool((binary or symmetric or hollow) and ((lengths > 0) & (abs(lengths - 1) > 1e-3)).any())
    return bool(hollow or (symmetric and not (binary and rows.diagonal().all())))


def _has_true_slopes(activation: str, slopes: Sequence[float], depth: int) -> bool:
    """A certificate trusts the slopes, and only a Weibull activation computes with them."""
    low, high = SLOPES if activation == "weibull" else (1, 1)
    return activation in ACTIVATIONS and len(slopes) == depth - 1 and all(low <= k <= high for k in slopes)


def check_network(network: FrozenERNN) -> None:
    if not _has_true_slopes(network.activation, network.slopes, len(network.weights)):
        raise UserError(f"This model cannot be certified: {network.slopes} are not its activations' slopes.")
    if not all(np.isfinite(array).all() for array in (*network.weights, *network.biases, *network.terms)):
        raise UserError("This model cannot be certified: its weights hold NaN or infinity.")


def check_certifiable(model: GraphNetwork) -> None:
    check_network(model.network)
    settings = configs.result_fields(model.config)
    needed = {
        "task": "nodes",
        "graph.rows": "adjacency",
        "graph.attributes": False,
        "ernn.constraint": "2",
    }
    wrong = [f"{field} is {settings[field]}" for field, value in needed.items() if settings[field] != value]
    if wrong or model.multilabel:
        raise UserError(
            f"This model cannot be certified: {wrong[0] if wrong else 'its nodes have several labels'}. "
            "Flips are certified for a single-label node classifier on adjacency rows under the L2 "
            "constraint, such as configs/ernn_certified.py trains."
        )


def packed(network: FrozenERNN) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """A network as a model file holds it: its description for the header, and its arrays."""
    description = {
        "sizes": [len(network.weights[0]), *map(len, network.biases)],
        "activation": network.activation,
        "slopes": network.slopes,
        "terms": network.terms[0].shape[1] if network.terms else 0,
    }
    groups = {"weight": network.weights, "bias": network.biases, "terms": network.terms}
    arrays = {
        f"{name}/{i}": np.asarray(array, np.float32)
        for name, group in groups.items()
        for i, array in enumerate(group)
    }
    return description, arrays


def unpacked(
    stored: model_file.Archive, description: dict[str, Any], others: dict[str, Any] | None = None
) -> tuple[FrozenERNN, dict[str, np.ndarray]]:
    """The network of a file, and all of the file's arrays. `others` has the shapes of any further ones."""
    sizes, activation, slopes = description["sizes"], description["activation"], tuple(description["slopes"])
    weibull, depth = activation == "weibull", len(sizes) - 1
    if not _has_true_slopes(activation, slopes, depth):
        raise ValueError("its activations are malformed")
    if weibull and slopes and not 1 <= description["terms"] <= MAX_TERMS:
        raise ValueError("its activations are malformed")
    shapes: dict[str, Any] = {f"terms/{i}": (3, description["terms"]) for i in range(len(slopes) * weibull)}
    for i, (inputs, outputs) in enumerate(itertools.pairwise(sizes)):
        shapes |= {f"weight/{i}": (inputs, outputs), f"bias/{i}": (outputs,)}
    arrays = stored.arrays(shapes | (others or {}))
    weights, biases, terms = (
        tuple(array for name, array in arrays.items() if name.startswith(group))
        for group in ("weight", "bias", "terms")
    )
    return FrozenERNN(weights, biases, activation, slopes, terms), arrays


def read(stored: model_file.Archive) -> GraphModel:
    (network, _), sizes = unpacked(stored, stored.header[KEY]), stored.header[KEY]["sizes"]
    ids, names = stored.names("node_ids"), stored.names("class_names")
    if len(names) not in (0, sizes[-1]) or len(ids) > sizes[0]:
        raise ValueError("its names do not fit its layers")
    columns = stored.names("attribute_names") if "attribute_names" in stored.header else ()
    fields = stored.header["config"], ids, names, bool(stored.header["multilabel"]), columns
    record, temperature = trained_on.from_header(stored.header), stored.header.get("temperature")
    return GraphModel(network, *fields, trained_on=record, temperature=temperature)

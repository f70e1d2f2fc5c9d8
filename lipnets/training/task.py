"""What the loop and a run need of a task, and the state that they train."""

from pathlib import Path
from typing import Any, Protocol

import optax
from flax import struct
from flax.training import train_state
from jax import Array


class Problem(Protocol):
    """What the loop needs of a task. A step must depend on the seed and the step number alone.

    A problem may also have `initial`, the variables to start from in place of those of `init`,
    and `pruning`, a `Pruning` that changes the variables' shapes on the way.
    """

    seed: int
    steps_per_epoch: int
    metrics: tuple[str, ...]  # the names of the means that `loss` reports, "loss" among them
    optimizer: optax.GradientTransformation

    def init(self, key: Array) -> dict[str, Any]:
        """The model's variables."""

    def batch(self, step: int) -> Any:
        """This process's share of a step's batch, as arrays of shape [local devices, ...]."""

    def loss(self, variables: dict[str, Any], batch: Any, key: Array, step: Array) -> tuple[Array, Any]:
        """One device's mean loss, and `(batch_stats, metrics)`. It runs under `pmap` over `AXIS`."""


class TrainState(train_state.TrainState):
    batch_stats: Any
    totals: dict[str, Array]  # this epoch's sums, kept here so that a checkpoint holds them
    # The model's other collections, which no step changes. Empty, they leave no trace in a checkpoint.
    others: dict[str, Any] = struct.field(default_factory=dict)

    @property
    def variables(self) -> dict[str, Any]:
        return {"params": self.params, "batch_stats": self.batch_stats, **self.others}


class Task(Problem, Protocol):
    """Every process calls each method, except `save`, which the leader alone calls."""

    fingerprint: str  # of the data, which may move but not change during a run
    summary: str  # one line on the model and the data

    def snapshot(self, state: TrainState, final: bool) -> Any:
        """The inference model of a replicated state, which it leaves untouched."""

    def monitor(self, model: Any) -> dict[str, float]:
        """The periodic evaluation, for `metrics.jsonl`."""

    def evaluate(self, model: Any) -> dict[str, Any]:
        """The final evaluation, for `report.json`."""

    def save(self, model: Any, path: Path) -> None:
        """Writes the inference model to `path`, and any other results beside it."""

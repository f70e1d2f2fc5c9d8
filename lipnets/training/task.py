"""What the loop and a run need of a task."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import optax
from jax import Array

from lipnets.training.pruning import Pruning
from lipnets.training.state import TrainState


class Task:
    """What is learned. A step must depend on the seed and the step number alone.

    Every process calls each method, except those that write, which the leader alone calls.
    """

    seed: int
    steps_per_epoch: int
    optimizer: optax.GradientTransformation
    fingerprint: str  # of the data, which may move but not change during a run
    summary: str  # one line on the model and the data
    metrics: tuple[str, ...] = ("loss",)  # the names of the means that `loss` reports
    initial: dict[str, Any] | None = None  # variables to start from, in place of those of `init`
    pruning: Pruning | None = None  # it changes the variables' shapes on the way
    given: Mapping[str, str] = {}  # digests of the parts that the config does not describe
    validates = False  # whether `monitor` scores validation data, which may be watched freely
    example_size = 0  # numbers in one example, where a batch holds them all

    def init(self, key: Array) -> dict[str, Any]:
        """The model's variables."""
        raise NotImplementedError

    def batch(self, step: int) -> Any:
        """This process's share of a step's batch, as arrays of shape [local devices, ...]."""
        raise NotImplementedError

    def loss(self, variables: dict[str, Any], batch: Any, key: Array, step: Array) -> tuple[Array, Any]:
        """One device's mean loss, and `(batch_stats, metrics)`. It runs under `pmap` over `AXIS`."""
        raise NotImplementedError

    def schedule(self, done: Array) -> dict[str, Any]:
        """The settings that move, such as the rate, when the fraction `done` of the run is done."""
        return {}

    def introduction(self, step: int) -> list[str]:
        """What to tell the user before this step, such as what the data holds."""
        return []

    def snapshot(self, state: TrainState, final: bool) -> Any:
        """The inference model of a replicated state, which it leaves untouched."""
        raise NotImplementedError

    def monitor(self, model: Any) -> dict[str, float]:
        """The periodic evaluation, for `metrics.jsonl`."""
        raise NotImplementedError

    def evaluate(self, model: Any) -> dict[str, Any]:
        """The final evaluation, for `report.json`."""
        raise NotImplementedError

    def save(self, model: Any, path: Path) -> None:
        """Writes the inference model to `path`, and any other results beside it."""
        model.save(path)

    def read(self, path: Path) -> Any:
        """What `save` wrote."""
        raise NotImplementedError

    def write_page(self, workdir: Path, report: dict[str, Any], history: Sequence[dict[str, Any]]) -> None:
        """For a task whose finished run has a page of its own."""

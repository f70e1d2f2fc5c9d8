"""What a step changes, and a checkpoint holds."""

from typing import Any

from flax import struct
from flax.training import train_state
from jax import Array


class TrainState(train_state.TrainState):
    batch_stats: Any
    totals: dict[str, Array]  # this epoch's sums, kept here so that a checkpoint holds them
    # The model's other collections, which no step changes. Empty, they leave no trace in a checkpoint.
    others: dict[str, Any] = struct.field(default_factory=dict)

    @property
    def variables(self) -> dict[str, Any]:
        return {"params": self.params, "batch_stats": self.batch_stats, **self.others}

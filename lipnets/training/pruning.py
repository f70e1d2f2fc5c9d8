"""Pruning while training: a network starts dense, and is cut to `fan_in` inputs a neuron in a few stages.

A neuron keeps the inputs whose gradients have lately been largest, which Adam's second moment records.
Each cut changes the state's shapes, so the step is compiled once for each stage.
"""

import bisect
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax

from lipnets.errors import UserError
from lipnets.layers.sparse import best_columns
from lipnets.training import hosts
from lipnets.training.state import TrainState

DECAY = 0.99  # of the squared gradients' running mean, as in the recipe's AdamW


class Stage(NamedTuple):
    first_step: int
    model: nn.Module
    shapes: dict[str, Any]  # of its variables


class Pruning:
    """The stages from `first` to the same model with `fan_in`. The fan-in falls geometrically.

    cut_steps: the steps before which a cut is made. Of several at one step, the last counts.
    """

    def __init__(self, first: nn.Module, fan_in: int, example: tuple[int, ...], cut_steps: list[int]) -> None:
        def stage(step: int, model: nn.Module) -> Stage:
            x = jax.ShapeDtypeStruct((1, *example), np.float32)
            return Stage(step, model, dict(jax.eval_shape(model.init, jax.random.key(0), x)))

        self.stages = [stage(0, first)]
        # The layers that are sparse in the end.
        self.names = list(stage(0, first.clone(fan_in=fan_in)).shapes.get("constants", {}))
        widest = self.fan_in(self.stages[0].shapes["params"])
        sizes = {
            step: round(fan_in * (widest / fan_in) ** (1 - number / len(cut_steps)))
            for number, step in enumerate(cut_steps, 1)
        }
        for step, size in sizes.items():
            if fan_in <= size < self.fan_in(self.stages[-1].shapes["params"]):
                self.stages.append(stage(step, first.clone(fan_in=size)))

    def fan_in(self, params: Any) -> int:
        """The most inputs of any neuron that is pruned, which tells the stages apart."""
        return max((params[name]["weight"].shape[-1] for name in self.names), default=0)

    def at(self, step: int) -> Stage:
        return self.stages[max(0, bisect.bisect_right([stage.first_step for stage in self.stages], step) - 1)]

    def model_of(self, params: Any) -> nn.Module:
        return next(s.model for s in self.stages if self.fan_in(s.shapes["params"]) == self.fan_in(params))

    def is_due(self, params: Any, step: int) -> bool:
        return self.fan_in(params) > self.fan_in(self.at(step).shapes["params"])

    def describe(self) -> str:
        cuts = [f"{self.fan_in(s.shapes['params']):,} at step {s.first_step:,}" for s in self.stages[1:]]
        left = sum(leaf.size for leaf in jax.tree.leaves(self.stages[-1].shapes["params"]))
        return f"Pruning cuts a neuron's inputs to {', then '.join(cuts)}. That leaves {left:,} parameters."

    def cut(self, state: TrainState, step: int) -> TrainState:
        """An unreplicated NumPy state, in the shapes of the stage of `step`."""
        shapes, indices = self.at(step).shapes, state.others.get("constants", {})
        leaves = {_name(path): leaf for path, leaf in jax.tree.leaves_with_path(state.opt_state)}
        kept, constants = {}, {}
        for name in shapes["constants"]:
            moment = next(leaf for path, leaf in leaves.items() if path.endswith(f"nu-{name}-weight"))
            # Weights without any gradient go by size, or all their neurons would keep the same first inputs.
            scores = np.where(moment > 0, moment, -1 / (1 + np.abs(state.params[name]["weight"])))
            columns = best_columns(scores, shapes["params"][name]["weight"].shape[1])
            kept[name] = columns = np.asarray(hosts.broadcast(columns))
            index = np.take_along_axis(indices[name]["index"], columns, 1) if name in indices else columns
            constants[name] = {"index": index}

        def narrowed(path: Any, leaf: np.ndarray) -> np.ndarray:
            name = self._owner(path, leaf, state.params)
            return np.take_along_axis(leaf, kept[name], 1) if name in kept else leaf

        params, opt_state = jax.tree.map_with_path(narrowed, (state.params, state.opt_state))
        return state.replace(
            params=params, opt_state=opt_state, others=state.others | {"constants": constants}
        )

    def scoring(self, optimizer: optax.GradientTransformation) -> optax.GradientTransformation:
        """A user's optimiser, behind a record of the squared gradients. Its state must follow the cuts."""
        first, last = (self.stages[i].shapes["params"] for i in (0, -1))
        after = jax.tree.leaves(jax.eval_shape(optimizer.init, last))
        for (path, leaf), cut in zip(
            jax.tree.leaves_with_path(jax.eval_shape(optimizer.init, first)), after, strict=True
        ):
            name = self._owner(path, leaf, first)
            if cut.shape != (last[name]["weight"] if name else leaf).shape:
                raise UserError(
                    f"This optimizer's state ({_name(path)}) cannot be pruned with the weights. With "
                    "fan_in, use one that keeps a number for each weight, such as optax.adam."
                )

        def init(params: Any) -> Any:
            return {"nu": {name: jax.tree.map(jnp.zeros_like, params[name]) for name in self.names}}

        def update(grads: Any, state: Any, params: Any = None) -> tuple[Any, Any]:
            ours = {name: grads[name] for name in self.names}
            return grads, {"nu": optax.tree.update_moment(ours, state["nu"], DECAY, 2)}

        return optax.chain(optax.GradientTransformation(init, update), optimizer)

    def _owner(self, path: Any, leaf: Any, params: Any) -> str | None:
        """The pruned layer for whose every weight `leaf` holds a number, if any."""
        for name in self.names:
            if _name(path).endswith(f"-{name}-weight") and leaf.shape == params[name]["weight"].shape:
                return name
        return None


def cut_steps(total_steps: int, start: float, end: float, cuts: int) -> list[int]:
    """Evenly spaced from `start` to `end`, and a single one at `end`. A step follows the last."""
    points = np.linspace(end, start, cuts)[::-1]
    return [min(max(1, round(point * total_steps)), total_steps - 1) for point in points.tolist()]


def _name(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator="-")

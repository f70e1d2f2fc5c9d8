"""The one training loop: an Optax train state, stepped under `pmap`."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import jax_utils
from jax import Array, lax

from lipnets import forking
from lipnets.errors import UserError
from lipnets.training import strides
from lipnets.training.batches import prefetch
from lipnets.training.state import TrainState
from lipnets.training.task import Task

AXIS = "batch"


class Diverged(UserError):
    """The loss or a weight is no longer finite."""


class Readings(NamedTuple):
    step: int  # how many are done
    recent_loss: float  # of the call before
    on_device: Array
    layers: list[str]

    def gradient_norms(self) -> dict[str, float]:
        """Of this step, which it waits for: the whole gradient's, and each layer's."""
        _, *norms = to_host(self.on_device).tolist()
        each = {f"grad_norm/{name}": norm for name, norm in zip(self.layers, norms, strict=True)}
        return {"grad_norm": math.hypot(*norms), **each}


def keys(seed: int) -> tuple[Array, Array, Array]:
    """Independent keys for initialisation, for the steps and for evaluation."""
    forking.check()
    with jax.ensure_compile_time_eval():  # or every step would derive them again
        bits = np.asarray(jax.random.key_data(jax.random.split(jax.random.key(np.uint32(seed)), 3)))
    first, second, third = map(jax.random.wrap_key_data, bits)
    return first, second, third


def new_state(task: Task, variables: dict[str, Any] | None = None) -> TrainState:
    variables = variables or task.init(keys(task.seed)[0])
    return TrainState(
        step=jnp.zeros((), jnp.int32),
        apply_fn=None,  # type: ignore[arg-type]
        params=variables["params"],
        tx=task.optimizer,
        opt_state=task.optimizer.init(variables["params"]),
        batch_stats=variables.get("batch_stats", {}),
        totals={name: jnp.zeros((), jnp.float32) for name in task.metrics},
        others={name: tree for name, tree in variables.items() if name not in ("params", "batch_stats")},
    )


def template(task: Task, step: int = 0) -> TrainState:
    """The shapes of the state after `step` steps."""
    pruning = task.pruning
    return jax.eval_shape(functools.partial(new_state, task), pruning and pruning.at(step - 1).shapes)


def stages(task: Task, steps: range) -> list[range]:
    """`steps`, split where the state changes its shapes."""
    pruning = task.pruning
    inner = [stage.first_step for stage in pruning.stages if stage.first_step in steps[1:]] if pruning else []
    return [range(*ends) for ends in itertools.pairwise([steps.start, *inner, steps.stop])]


def ready_for(task: Task, state: TrainState, step: int) -> TrainState:
    """The replicated state, pruned if `step` begins another stage."""
    pruning = task.pruning
    if pruning is None or not pruning.is_due(state.params, step):
        return state
    # A copy, so that the result holds on to no part of the larger state.
    return start(task, jax.tree.map(np.array, pruning.cut(to_host(state), step)))


def starter(task: Task, restored: TrainState | None = None) -> Callable[[], TrainState]:
    """Each call puts the state on every device. A new one is made in place there, which spares a copy."""
    if restored is not None:
        return functools.partial(jax_utils.replicate, restored, axis_name=AXIS)
    make = jax.pmap(lambda _, variables: new_state(task, variables), AXIS, in_axes=(0, None))
    return functools.partial(make, np.zeros(jax.local_device_count()), task.initial)


def start(task: Task, restored: TrainState | None = None) -> TrainState:
    return starter(task, restored)()


def to_host(tree: Any) -> Any:
    """One device's copy. On a CPU these are views, which spares the state's size in memory."""
    return jax.tree.map(lambda leaf: np.asarray(leaf.addressable_data(0))[0, ...], tree)


def gradients(task: Task, state: TrainState, batch: Any) -> tuple[Any, Any, dict[str, Array]]:
    """The global batch's gradients, batch statistics and metrics."""
    key = jax.random.fold_in(keys(task.seed)[1], state.step)

    def loss(params: Any) -> tuple[Array, Any]:
        return task.loss(state.variables | {"params": params}, batch, key, jnp.asarray(state.step))

    grads, (stats, metrics) = jax.grad(loss, has_aux=True)(state.params)
    if lax.axis_size(AXIS) > 1:
        grads, metrics = lax.pmean((grads, metrics), AXIS)
    return grads, stats, metrics


def _step(task: Task, state: TrainState, batch: Any) -> tuple[TrainState, Array]:
    """The next state, and the loss followed by the norm of each layer's gradient."""
    grads, stats, metrics = gradients(task, state, batch)
    fresh = state.step % task.steps_per_epoch == 0
    totals = {name: jnp.where(fresh, 0, total) + metrics[name] for name, total in state.totals.items()}
    return state.apply_gradients(grads=grads, batch_stats=stats, totals=totals), jnp.stack(
        [metrics["loss"], *(optax.tree.norm(grads[name]) for name in sorted(grads))]
    )


def compiled_step(task: Task, stride: int = 1) -> Any:
    """It takes the state, and what `strides.batches` gives: at a stride of 1, a batch."""
    step = functools.partial(_step, task)
    return jax.pmap(
        step if stride == 1 else functools.partial(strides.repeated, step), AXIS, donate_argnums=0
    )


def compile_stages(task: Task, step: Any, steps: range, stride: int) -> None:
    """Compiles `step` for each stage, while Python traces the next one.

    Only on one host's CPU: a GPU times candidates as it compiles, and hosts hold only parts of an array.
    """
    if len(parts := stages(task, steps)) == 1 or jax.default_backend() != "cpu" or jax.process_count() > 1:
        return
    like, batch = jax_utils.replicate(np.int32(0), axis_name=AXIS), strides.batches(task, steps[:1], stride)

    def replicated(leaf: Any) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct((*like.shape, *leaf.shape), leaf.dtype, sharding=like.sharding)

    states = (jax.tree.map(replicated, template(task, part.stop)) for part in parts)
    with ThreadPoolExecutor(2) as pool:
        for compiling in [pool.submit(step.lower(each, batch).compile) for each in states]:
            compiling.result()


def run(
    task: Task, state: TrainState, steps: range, step: Callable | None = None, stride: int = 1
) -> Iterator[tuple[TrainState, Readings]]:
    """Yields the state and its readings after every `stride` steps, and at the end of each epoch.

    Advancing destroys the state before.
    """
    step, pending, loss = step or compiled_step(task, stride), None, math.nan
    calls = strides.parts(stages(task, steps), task.steps_per_epoch, stride)
    for part, batch in prefetch(lambda part: (part, strides.batches(task, part, stride)), calls):
        state, latest = step(ready_for(task, state, part.start), batch)
        # Reading the loss one call late keeps the devices busy.
        if pending is not None:
            loss = float(np.asarray(pending.addressable_data(0))[0, 0])
            if not math.isfinite(loss):
                raise Diverged(f"The loss became {loss} by step {part.start}.")
        pending = latest
        yield state, Readings(part.stop, loss, latest, sorted(state.params))

"""Agreement between the processes of one run. With a single process, each function is trivial."""

import json
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils

from lipnets.errors import UserError
from lipnets.training import slurm

T = TypeVar("T")
FLAGS = ("--coordinator", "--processes", "--process-id", "--independent")  # the arguments of `connect`


def connect(
    coordinator: str | None, processes: int | None, process_id: int | None, independent: bool = False
) -> None:
    """Joins the other hosts named by the flags, or by SLURM if `srun` started several tasks.

    An `independent` task joins nobody, and only keeps off the other tasks' GPUs.
    """
    given = [value is not None for value in (coordinator, processes, process_id)]
    if independent:
        if any(given):
            raise UserError("--independent joins no other process. Drop it, or the flags for several hosts.")
        if devices := slurm.own_devices():
            jax.config.update("jax_cuda_visible_devices", ",".join(map(str, devices)))
        return
    if slurm.tasks() <= 1:
        if not any(given):
            return
        if not all(given):
            raise UserError(
                "Several hosts need all of --coordinator HOST:PORT, --processes and --process-id."
            )
    if coordinator is not None and not coordinator.rpartition(":")[2].isdigit():
        raise UserError(f"--coordinator must be HOST:PORT; got {coordinator!r}.")
    if processes is not None and process_id is not None and not 0 <= process_id < processes:
        raise UserError(f"--process-id must lie between 0 and {processes - 1}; got {process_id}.")
    # JAX's preemption service would swallow SIGTERM, on which a run saves and stops.
    jax.config.update("jax_enable_preemption_service", False)
    jax.distributed.initialize(coordinator, processes, process_id, local_device_ids=slurm.own_devices())
    counts = [len(jax.local_devices(process)) for process in range(jax.process_count())]
    if len(set(counts)) > 1:
        raise UserError(f"The processes have {counts} devices. Give each the same number.")


def is_leader() -> bool:
    return jax.process_index() == 0


def share(count: int) -> slice:
    """This process's part of `count` things."""
    index, processes = jax.process_index(), jax.process_count()
    return slice(count * index // processes, count * (index + 1) // processes)


def shard(indices: np.ndarray) -> np.ndarray:
    """This process's part of a global batch, as [local devices, per device]."""
    return indices[share(len(indices))].reshape(jax.local_device_count(), -1)


def check_batch_size(batch_size: int) -> None:
    devices = jax.device_count()
    if batch_size % devices:
        nearest = max(1, round(batch_size / devices)) * devices
        raise UserError(
            f"train.batch_size is {batch_size}, which {devices} devices cannot share equally. Set it to "
            f"{nearest}; any multiple of {devices} is as fast."
        )


def total(values: list[int]) -> list[int]:
    """Sums over the processes."""
    if jax.process_count() == 1:
        return values
    return np.sum(multihost_utils.process_allgather(np.array(values, np.int32)), axis=0).tolist()


def broadcast(tree: Any) -> Any:
    """The leader's arrays, on every process."""
    return tree if jax.process_count() == 1 else jax.tree.map(multihost_utils.broadcast_one_to_all, tree)


def gather(value: Any) -> list[Any]:
    """Each process's `value`, through JSON."""
    if jax.process_count() == 1:
        return [value]
    text = json.dumps(value).encode()
    longest = int(multihost_utils.process_allgather(np.int32(len(text))).max())
    texts = multihost_utils.process_allgather(np.frombuffer(text.ljust(longest), np.uint8))
    return [json.loads(row.tobytes()) for row in texts]


def on_all(action: Callable[[], T]) -> T:
    """Runs `action` on every process. If it fails on one, it fails on all, so that none hangs."""
    if jax.process_count() == 1:
        return action()
    failure = None
    try:
        result = action()
    except (UserError, OSError) as error:
        failure = str(error)
    for process, message in enumerate(gather(failure)):
        if message is not None:
            raise UserError(f"On process {process}: {message}" if process else message)
    return result


def on_leader(action: Callable[[], Any]) -> Any:
    """Runs `action` on the leader. Every process gets its JSON result, or its error."""
    return gather(on_all(lambda: action() if is_leader() else None))[0]


def check_same(facts: dict[str, Any]) -> None:
    """Refuses processes that differ in any of `facts`: their gradients would be averaged all the same."""
    first, *others = gather(facts)
    for process, other in enumerate(others, 1):
        differences = [
            f"{name} is {first.get(name)!r} on process 0 and {other.get(name)!r} on process {process}"
            for name in first | other
            if first.get(name) != other.get(name)
        ]
        if differences:
            raise UserError(
                f"The processes of one run must agree, but {'; '.join(differences)}. Give them the same "
                "command and data. If they are separate runs under srun, pass --independent."
            )

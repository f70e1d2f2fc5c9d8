"""What `srun` tells a task: whether it has peers, and which GPUs are its own."""

import os


def tasks() -> int:
    """The tasks of this job step; 0 outside one."""
    return int(os.environ.get("SLURM_STEP_NUM_TASKS", "0"))


def own_devices() -> list[int] | None:
    """This task's GPUs, numbered among those that it sees. Empty means all; None leaves the choice to JAX.

    JAX would give a task the one GPU of its rank on the node, whatever SLURM gave it.
    """
    env = os.environ
    if chosen := env.get("JAX_LOCAL_DEVICE_IDS"):  # JAX itself reads this only when processes join
        return [int(number) for number in chosen.split(",")]
    if not tasks():
        return None
    rank = int(env.get("SLURM_LOCALID", "0"))
    here = len(env["SLURM_GTIDS"].split(",")) if "SLURM_GTIDS" in env else _tasks_per_node()
    asked = int(env.get("SLURM_GPUS_PER_TASK", "0").rpartition(":")[2])  # "2" or "a100:2"
    if not env.get("CUDA_VISIBLE_DEVICES"):
        return [] if here == 1 or asked else [rank]
    seen = list(range(len(env["CUDA_VISIBLE_DEVICES"].split(","))))
    share = asked or max(1, int(env.get("SLURM_GPUS_ON_NODE", len(seen))) // here)
    # A task that sees too few GPUs for all its node's tasks has been bound to its own.
    return seen if here == 1 or len(seen) < share * here else seen[rank * share : (rank + 1) * share]


def _tasks_per_node() -> int:
    return -(-tasks() // int(os.environ.get("SLURM_STEP_NUM_NODES", "1")))

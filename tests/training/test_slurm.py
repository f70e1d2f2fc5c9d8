"""SLURM's layouts as mock variables, through JAX's own resolver. No socket is opened."""

from unittest import mock

import jax
import pytest
from jax._src import distributed

from lipnets import UserError
from lipnets.training import hosts

FOUR, NO_FLAGS = "0,1,2,3", (None, None, None)


@pytest.fixture
def srun(monkeypatch):
    """Connects as the last task of the first node. Gives the processes joined and the GPUs that JAX takes."""
    state, chosen = distributed.State(), {}
    monkeypatch.setattr(distributed, "_jax", mock.Mock())
    monkeypatch.setattr(distributed.config, "update", chosen.__setitem__)
    monkeypatch.setattr(jax.config, "update", chosen.__setitem__)
    monkeypatch.setattr(jax.distributed, "initialize", state.initialize)

    def connect(here, nodes=1, visible=None, flags=NO_FLAGS, independent=False, ids=None, **more):
        variables = {"JOB_ID": 1, "STEP_NODELIST": "node[1-2]", "STEP_NUM_NODES": nodes}
        variables |= dict.fromkeys(("NTASKS", "STEP_NUM_TASKS"), here * nodes)
        variables |= dict.fromkeys(("PROCID", "LOCALID"), here - 1) | more
        env = {f"SLURM_{name}": str(value) for name, value in variables.items()}
        env |= {"JAX_LOCAL_DEVICE_IDS": ids} if ids else {}
        with mock.patch.dict(
            "os.environ", env | ({"CUDA_VISIBLE_DEVICES": visible} if visible else {}), True
        ):
            hosts.connect(*flags, independent)
        return state.num_processes, chosen.get("jax_cuda_visible_devices", "all")

    return connect


LAYOUTS = {
    "one task": ({"here": 1, "visible": FOUR}, 1, "all"),
    "a task a node": ({"here": 1, "nodes": 2, "visible": "2,3"}, 2, "0,1"),
    "a task a node, no list of GPUs": ({"here": 1, "nodes": 2}, 2, "all"),
    "flags inside srun -n1": ({"here": 1, "flags": ("node1:7777", 2, 1)}, 2, "all"),
    "--gpus-per-node=4, four tasks": ({"here": 4, "nodes": 2, "visible": FOUR}, 8, "3"),
    "--gpus-per-node=4, two tasks": ({"here": 2, "visible": FOUR, "GPUS_ON_NODE": 4}, 2, "2,3"),
    "four tasks, no list of GPUs": ({"here": 4}, 4, "3"),
    "--gpus-per-task=1": ({"here": 4, "visible": "3", "GPUS_PER_TASK": 1}, 4, "0"),
    "--gpus-per-task=1, no list of GPUs": ({"here": 4, "GPUS_PER_TASK": 1}, 4, "all"),
    "--gpus-per-task=a100:2": ({"here": 2, "visible": "2,3", "GPUS_PER_TASK": "a100:2"}, 2, "0,1"),
    "--gpus-per-task=2 --gpu-bind=none": ({"here": 2, "visible": FOUR, "GPUS_PER_TASK": 2}, 2, "2,3"),
    "--gpu-bind=per_task:2": ({"here": 2, "visible": "2,3", "GPUS_ON_NODE": 4}, 2, "0,1"),
    "uneven nodes": ({"here": 2, "nodes": 2, "visible": "0,1,2", "GTIDS": "0,1,2", "LOCALID": 2}, 4, "2"),
    "chosen by hand": ({"here": 2, "visible": FOUR, "ids": "0,2"}, 2, "0,2"),
    "independent, chosen by hand": ({"here": 2, "visible": FOUR, "ids": "1", "independent": True}, 1, "1"),
    "independent": ({"here": 2, "visible": FOUR, "independent": True}, 1, "2,3"),
    "independent, bound": ({"here": 4, "visible": "3", "GPUS_PER_TASK": 1, "independent": True}, 1, "0"),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_each_layout_gets_its_own_devices(name, srun):
    layout, processes, devices = LAYOUTS[name]
    assert srun(**layout) == (processes, devices)


def test_an_independent_task_takes_no_coordinator(srun):
    with pytest.raises(UserError, match="joins no other process"):
        srun(2, flags=("node1:7777", 2, 1), independent=True)


def test_processes_with_unequal_numbers_of_devices_are_refused(srun, monkeypatch):
    monkeypatch.setattr(jax, "process_count", lambda: 2)
    monkeypatch.setattr(jax, "local_devices", lambda process: [None] * (process + 1))
    with pytest.raises(UserError, match=r"have \[1, 2\] devices"):
        srun(1, nodes=2)

"""Timing for the benchmarks. Compare times only within one run."""

import os
import platform
import time
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

import jax


def best_seconds(call: Callable[[], Any], budget: float = 0.5) -> float:
    """The shortest time of `call()`, over about `budget` seconds of repeats after one to compile."""
    return compare({"": call}, budget)[""]


def compare(calls: Mapping[str, Callable[[], Any]], budget: float = 0.5) -> dict[str, float]:
    """`best_seconds` of several calls. They take turns, so that a busy spell cannot favour one."""
    for call in calls.values():
        _seconds(call)
    times: dict[str, list[float]] = {name: [] for name in calls}
    rounds = 3
    for done in range(1, rounds + 1):
        for name, call in calls.items():
            while sum(times[name]) < budget * done / rounds:
                times[name].append(_seconds(call))
    return {name: min(each) for name, each in times.items()}


def _seconds(call: Callable[[], Any]) -> float:
    start = now()
    jax.block_until_ready(call())
    return now() - start


def now() -> float:
    """The wall clock. Pinned to one core it is the process's CPU time, which other programs disturb less."""
    return time.process_time() if _on_one_core() else time.perf_counter()


def _cores() -> int | None:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()


@cache
def _on_one_core() -> bool:
    return _cores() == 1 and jax.default_backend() == "cpu"


def machine() -> str:
    """A line that says what the times were measured on."""
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    cores = "CPU time on one core" if _on_one_core() else f"{_cores()} cores"
    device = jax.devices()[0].device_kind
    return f"{cores} of {names[0] if names else platform.machine()}, JAX {jax.__version__} on {device}"
